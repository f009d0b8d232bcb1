// What speculation did for a reply, in words.
import { make } from "./dom.js";

const count = (number) => number.toLocaleString();
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

export function headline({ timings, speculation, speculates }) {
  const parts = [`${count(timings.predicted_n)} tokens`];
  if (timings.rounds) parts.push(`${timings.predicted_per_second.toFixed(1)} a second`);
  if (!speculates) return [...parts, "speculation off"].join(" · ");
  if (timings.rounds) parts.push(`${((timings.predicted_n - 1) / timings.rounds).toFixed(2)} a round`);
  if (speculation?.gain) parts.push(`about ${speculation.gain.toFixed(1)}× the speed without speculation`);
  return parts.join(" · ");
}

export function explanation({ timings, speculation, speculates }) {
  const reused = timings.cache_n ? `, and ${count(timings.cache_n)} more were reused from before` : "";
  const lines = [
    `Reading ${count(timings.prompt_n)} tokens of the prompt took ${(timings.prompt_ms / 1000).toFixed(2)} s${reused}.`,
  ];
  if (!speculates) return [...lines, "Nothing was guessed, so the model ran once for each token."];
  lines.push(
    `A round is one run of the model. Drafters guessed ${count(timings.draft_n_accepted)} tokens right, ` +
      `so it ran ${count(timings.rounds)} times instead of ${count(timings.predicted_n - 1)}.`,
  );
  if (!speculation) return lines;
  if (!speculation.gain) lines.push("The gain cannot be estimated for this reply, but Compare measures it.");
  const [, controller, reasons] = speculation.reason.match(/^(?:(\w+): )?([^]*)$/);
  const [first, ...rest] = reasons.split("; ");
  return [
    ...lines,
    `The ${controller ?? ""} controller decides how much to guess: ${first}.`,
    ...rest.filter(Boolean).map(sentence),
  ];
}

export function waiting({ prompt_progress: progress }) {
  if (!progress) return make("label", { className: "hint" }, "Waiting for the model…", make("progress"));
  const { processed, total } = progress;
  const text = `Reading the prompt: ${count(processed)} of ${count(total)} tokens`;
  return make("label", { className: "hint" }, text, make("progress", { value: processed, max: total }));
}

export function comparison({ speculative, plain, same }) {
  const longest = Math.max(speculative?.predicted_ms ?? 0, plain?.predicted_ms ?? 0, 1);
  const bar = (label, timings) => {
    const time = timings
      ? `${(timings.predicted_ms / 1000).toFixed(2)} s for ${count(timings.predicted_n)} tokens`
      : "waiting";
    return make(
      "label",
      {},
      `${label}: ${time}`,
      make("progress", { value: timings?.predicted_ms ?? 0, max: longest }),
    );
  };
  let verdict = "Writing the same reply twice, with one seed…";
  if (same !== undefined) {
    const text = same
      ? "The text is the same, to the letter."
      : "The texts differ. Rounding on a GPU can do that; on a CPU, please report it.";
    verdict = `${text} Speculation ran at ${(plain.predicted_ms / speculative.predicted_ms).toFixed(2)}× the speed, not counting the prompt.`;
  }
  const bars = [bar("With speculation", speculative), bar("Without", plain)];
  return make("div", { className: "comparison" }, ...bars, make("strong", {}, verdict));
}
