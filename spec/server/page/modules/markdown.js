// Shows a model's Markdown. Its HTML stays text and its images become links, so it can run and fetch nothing.
import purifier from "../vendor/dompurify.js";
import highlighter from "../vendor/highlight.js";
import { Marked } from "../vendor/marked.js";
import { colourByDrafter } from "./colours.js";
import { copyButton, make } from "./dom.js";

const LONGEST_HIGHLIGHTED = 50_000;
const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table tbody td th thead tr ul".split(
      " ",
    ),
  ALLOWED_ATTR: ["href", "class", "align", "start", "title"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

const escaped = (text) => make("span", {}, text).innerHTML.replaceAll('"', "&quot;");

const marked = new Marked({
  breaks: true,
  // Without these two, HTML is not even recognised.
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: {
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    image: ({ href, text }) => `<a href="${escaped(href)}">${escaped(text || href)}</a>`,
    code({ text, lang = "" }) {
      const [language] = lang.split(/\s/);
      const known = highlighter.getLanguage(language) && text.length < LONGEST_HIGHLIGHTED;
      const html = known ? highlighter.highlight(text, { language }).value : escaped(text);
      return `<pre title="${escaped(language)}"><code>${html}</code></pre>`;
    },
  },
});

function frameCode(pre) {
  const [frame, language] = [
    make("div", { className: "code" }),
    make("span", { className: "hint" }, pre.title),
  ];
  pre.removeAttribute("title");
  pre.replaceWith(frame);
  frame.append(
    make(
      "div",
      {},
      language,
      copyButton(() => pre.textContent),
    ),
    pre,
  );
}

function blocksOf(text) {
  try {
    return marked.lexer(text);
  } catch {
    return [{ type: "code", raw: text, text }]; // it is nested too deeply
  }
}

export class MarkdownView {
  element = make("div", { className: "markdown" });
  #shown = [];

  // Blocks that have not changed keep their elements, which keeps a long reply cheap and a selection in place.
  update({ text, sources }, coloured) {
    const blocks = blocksOf(text);
    const keys = blocks.map((block) => `${coloured} ${block.raw}`);
    let offset = 0;
    blocks.forEach((block, index) => {
      if (keys[index] !== this.#shown[index]) {
        const view = make("div", {}, purifier.sanitize(marked.parser([block]), ALLOWED));
        if (coloured) colourByDrafter(view, text, sources, offset);
        view.querySelectorAll("pre").forEach(frameCode);
        for (const link of view.querySelectorAll("a"))
          Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
        this.element.children[index]?.replaceWith(view);
        if (!view.parentNode) this.element.append(view);
      }
      offset += block.raw.length;
    });
    while (this.element.children.length > blocks.length) this.element.lastChild.remove();
    this.#shown = keys;
  }
}
