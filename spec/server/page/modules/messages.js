// One message on the page. `actions` maps its buttons' labels to what they do.
import { button, copyButton, isSending, make } from "./dom.js";
import { comparison, explanation, headline, waiting } from "./figures.js";
import { picture } from "./images.js";
import { MarkdownView } from "./markdown.js";
import { hasText } from "./replies.js";
import { setting } from "./settings.js";

const buttons = (actions) => Object.entries(actions).map(([label, action]) => button(label, action));

export class QuestionView {
  element = make("article", { className: "user" });
  #editing = false;

  // `resend` takes the edited text, and returns whether it could be sent now.
  constructor(message, resend) {
    Object.assign(this, { message, resend });
  }

  edit() {
    this.#editing = true;
    const field = make("textarea", { value: this.message.text, rows: 4, ariaLabel: "Edited message" });
    const close = () => {
      this.#editing = false;
      this.update();
    };
    const send = () => field.value.trim() && this.resend(field.value) && close();
    field.onkeydown = (event) => isSending(event) && (event.preventDefault(), send());
    const choices = make(
      "div",
      { className: "actions" },
      button("Send again", send, "primary"),
      button("Cancel", close, ""),
    );
    this.element.replaceChildren(make("form", {}, field, choices));
    field.focus();
  }

  update() {
    if (this.#editing) return;
    const { images, text } = this.message;
    this.element.replaceChildren(
      make("div", {}, ...images.map(picture)),
      make("div", { className: "text", hidden: !text }, text),
      make(
        "div",
        { className: "actions" },
        button("Edit", () => this.edit()),
      ),
    );
  }
}

export class ReplyView {
  #parts = { reasoning: new MarkdownView(), content: new MarkdownView() };
  #progress = make("div");
  #reasoning = make("details", { className: "reasoning" }, make("summary"), this.#parts.reasoning.element);
  #figures = make("details", { className: "figures" }, make("summary"), make("ul"));
  #comparison = make("div");
  #actions = make("div", { className: "actions" });
  element = make("article", { className: "assistant" });

  constructor(message) {
    this.message = message;
    this.#parts.content.element.classList.add("content");
    this.element.append(
      this.#progress,
      this.#reasoning,
      this.#parts.content.element,
      this.#figures,
      this.#comparison,
      this.#actions,
    );
  }

  // While it is `busy`, it is being written or compared.
  update({ actions, busy }) {
    const reply = this.message;
    const growing = busy && !reply.ending && !reply.comparison;
    this.#progress.replaceChildren(...(growing && !hasText(reply) ? [waiting(reply)] : []));
    for (const [name, view] of Object.entries(this.#parts)) view.update(reply[name], setting("colour"));
    this.#reasoning.hidden = !reply.reasoning.text;
    this.#reasoning.firstChild.textContent = growing && !reply.content.text ? "Reasoning…" : "Reasoning";
    this.#figures.hidden = !reply.timings;
    if (reply.timings) {
      this.#figures.firstChild.textContent =
        headline(reply) + (growing || reply.ending ? "" : " · stopped early");
      this.#figures.lastChild.replaceChildren(...explanation(reply).map((line) => make("li", {}, line)));
    }
    this.#comparison.replaceChildren(
      ...(reply.comparison && (busy || reply.comparison.same !== undefined)
        ? [comparison(reply.comparison)]
        : []),
    );
    this.#actions.replaceChildren(
      ...(growing ? [] : [copyButton(() => reply.content.text), ...buttons(actions)]),
    );
  }
}
