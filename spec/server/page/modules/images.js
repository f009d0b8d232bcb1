// The images that go with the next message, as data URLs.
import { button, element, make } from "./dom.js";
import { showNotice } from "./notice.js";

const MOST_MEGABYTES = 20;

let attached = [];

export const picture = (src) => make("img", { src, className: "picture", alt: "An attached image" });
export const hasImages = () => attached.length > 0;

function show(images) {
  attached = images;
  const remove = (index) => () => show(attached.toSpliced(index, 1));
  element("attachments").replaceChildren(
    ...images.map((src, index) => make("span", {}, picture(src), button("Remove", remove(index)))),
  );
}

export function takeImages() {
  const images = attached;
  show([]);
  return images;
}

function problemWith(file) {
  if (element("attach").hidden)
    return "This model takes no images. Start the server with a model that does, and its --mmproj.";
  if (!file.type.startsWith("image/")) return `${file.name} is not an image. Paste its text instead.`;
  return file.size > MOST_MEGABYTES * 2 ** 20
    ? `${file.name} is over ${MOST_MEGABYTES} MB. Make it smaller.`
    : "";
}

function attach(files) {
  for (const file of files) {
    if (problemWith(file)) {
      showNotice(problemWith(file));
      continue;
    }
    const reader = new FileReader();
    reader.onload = () => show([...attached, reader.result]);
    reader.onerror = () => showNotice(`${file.name} cannot be read. Choose it again.`);
    reader.readAsDataURL(file);
  }
}

export function startImages() {
  element("attach").onclick = () => element("files").click();
  element("files").onchange = ({ target }) => {
    attach([...target.files]);
    target.value = "";
  };
  // Office programs copy a picture of the text along with it.
  element("prompt").addEventListener(
    "paste",
    ({ clipboardData: data }) => data.getData("text") || attach(data.files),
  );
  document.addEventListener(
    "dragover",
    (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
  );
  document.addEventListener("drop", (event) => {
    if (event.dataTransfer.files.length) event.preventDefault();
    attach(event.dataTransfer.files);
  });
}
