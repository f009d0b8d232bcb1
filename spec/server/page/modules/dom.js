// Making elements. Strings among the children become text nodes, and so can never be markup.

export const element = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const button = (label, onclick, className = "quiet") =>
  make("button", { type: "button", className, onclick }, label);

// Browsers keep navigator.clipboard from a page that comes over plain HTTP, as it does on a home network.
export function copyButton(getText) {
  const copy = button("Copy", () => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", getText());
      event.preventDefault();
    };
    const held = make("textarea", { value: " ", readOnly: true });
    copy.after(held);
    held.select();
    held.addEventListener("copy", fill);
    copy.textContent = document.execCommand("copy") ? "Copied" : "Not allowed to copy";
    held.remove();
    copy.focus();
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  });
  return copy;
}

export function download(name, value) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(value, null, 1)], { type: "application/json" }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const isSending = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing;
