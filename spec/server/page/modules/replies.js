// Asks for replies. A reply's `content` and `reasoning` are each { text, sources }, where `sources` lists
// [the offset at which a run of text ends, the drafter that guessed it or null].
import { completion } from "./api.js";
import { setting, temperature } from "./settings.js";

const emptyText = () => ({ text: "", sources: [] });

export function newReply(speculates) {
  const asked = {
    seed: Math.floor(Math.random() * 2 ** 31),
    temperature: temperature(),
    system: setting("system"),
  };
  return { role: "assistant", content: emptyText(), reasoning: emptyText(), speculates, asked };
}

export const hasText = (reply) => Boolean(reply.content.text || reply.reasoning.text);

// As OpenAI's routes take it.
export function asSent(message) {
  if (message.role === "assistant") {
    return { role: "assistant", content: message.content.text, reasoning_content: message.reasoning.text };
  }
  const images = message.images.map((url) => ({ type: "image_url", image_url: { url } }));
  return {
    role: "user",
    content: images.length ? [...images, { type: "text", text: message.text }] : message.text,
  };
}

function extend(part, text, source = null) {
  if (!text) return;
  part.text += text;
  if (part.sources.at(-1)?.[1] === source) part.sources.pop();
  part.sources.push([part.text.length, source]);
}

// Fills in `reply`, and calls `onChange` after each chunk.
export async function receive(reply, history, signal, onChange, more = {}) {
  const { system, ...sampling } = reply.asked;
  const messages = [...(system ? [{ role: "system", content: system }] : []), ...history.map(asSent)];
  const drafting = reply.speculates ? {} : { "speculative.n_max": 0 };
  for await (const chunk of completion({ messages, ...sampling, ...drafting, ...more }, signal)) {
    const [choice] = chunk.choices;
    extend(reply.reasoning, choice?.delta.reasoning_content, chunk.source);
    extend(reply.content, choice?.delta.content, chunk.source);
    reply.ending = choice?.finish_reason ?? reply.ending;
    for (const field of ["prompt_progress", "timings", "speculation"])
      reply[field] = chunk[field] ?? reply[field];
    onChange();
  }
}

// The tokens that a reply and all before it take in the context.
export const tokensUsed = ({ timings }) =>
  timings ? timings.cache_n + timings.prompt_n + timings.predicted_n : 0;

// Writes the reply twice more with its own seed. Neither run may use the prompt cache, since n-grams would then
// draft from the first time.
export async function compare(reply, history, signal, onChange) {
  const runs = [true, false].map((speculates) => ({ ...newReply(speculates), asked: reply.asked }));
  const more = { cache_prompt: false, max_tokens: reply.timings.predicted_n };
  const report = (same) => {
    const [speculative, plain] = runs.map((run) => run.timings);
    reply.comparison = { speculative, plain, same };
    onChange();
  };
  try {
    report();
    for (const run of runs) await receive(run, history, signal, () => report(), more);
    report(["content", "reasoning"].every((part) => runs[0][part].text === runs[1][part].text));
  } catch (error) {
    delete reply.comparison;
    throw error;
  }
}
