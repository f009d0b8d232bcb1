// The one place that says what went wrong, and offers ways on.
import { button, element, make } from "./dom.js";

// `actions` maps each button's label to what it does.
export function showNotice(text, actions = {}) {
  const buttons = Object.entries(actions).map(([label, action]) => button(label, action, ""));
  element("notice").replaceChildren(make("p", {}, text), make("div", { className: "actions" }, ...buttons));
  element("notice").hidden = false;
}

export function hideNotice() {
  element("notice").hidden = true;
}
