// Colours rendered text by the drafter that guessed it.
import { element, make } from "./dom.js";

const COLOURS = 4;
const LONGEST_MARKUP = 400; // between two words that are shown, such as a link's address
// A link's address, or a code block's language.
const UNSHOWN = /^[*_`]*\]\(\w+:[^)]*\)|^\s*(```|~~~).*\n/;
const MEANINGS = { ngram: "copies from earlier text", draft: "is a small model" };

let drafters = [];

const colourOf = (name) => `source-${Math.max(drafters.indexOf(name), 0) % COLOURS}`;

export function setDrafters(names) {
  drafters = names;
  const entries = names.flatMap((name) => [
    make("span", { className: colourOf(name) }, name),
    ` ${MEANINGS[name] ?? "is a drafter made for this model"}. `,
  ]);
  const lead =
    "Coloured text was guessed by a drafter and then confirmed by the model, which wrote the rest itself. ";
  element("legend").replaceChildren(
    ...(names.length ? [lead, ...entries] : ["This server has no drafters."]),
  );
}

// Each word of the `view` is found again in the Markdown `text`, from `offset` on, which tells its source.
export function colourByDrafter(view, text, sources, offset) {
  const [walker, nodes] = [document.createTreeWalker(view, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  let run = 0;
  for (const node of nodes) {
    const pieces = [];
    offset += text.slice(offset, offset + LONGEST_MARKUP).match(UNSHOWN)?.[0].length ?? 0;
    for (const word of node.data.match(/\s+|\w+|[^]/gu) ?? []) {
      const found = word.trim()
        ? text.slice(offset, offset + LONGEST_MARKUP + word.length).indexOf(word)
        : -1;
      offset += Math.max(found, 0);
      // A word may be several tokens. Spaces, and what is not in the Markdown, go with what follows.
      for (const character of word) {
        while (sources[run]?.[0] <= offset) run += 1;
        const source = sources[run]?.[1] ?? null;
        if (pieces.at(-1)?.source === source) pieces.at(-1).text += character;
        else pieces.push({ source, text: character });
        if (found >= 0 || text[offset] === character) offset += character.length;
      }
    }
    if (!node.data.trim() && !node.parentElement.closest("p, pre")) continue;
    const coloured = ({ source, text }) =>
      make("span", { className: colourOf(source), title: `Guessed by ${source}` }, text);
    node.replaceWith(...pieces.map((piece) => (piece.source ? coloured(piece) : piece.text)));
  }
}
