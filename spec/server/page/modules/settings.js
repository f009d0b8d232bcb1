// The settings' fields, which the browser remembers.
import { element } from "./dom.js";
import { recall, remember } from "./store.js";

const TEXTS = ["system", "temperature", "key"];
const SWITCHES = ["speculate", "colour"];

export const setting = (name) =>
  SWITCHES.includes(name) ? element(name).checked : element(name).value.trim();

// Undefined leaves it to the server. Much of the world writes 0,7.
export const temperature = () =>
  setting("temperature") ? Number(setting("temperature").replace(",", ".")) : undefined;

export function temperatureProblem() {
  const text = setting("temperature");
  if (!text || /^(\d{1,2}([.,]\d*)?|[.,]\d+)$/.test(text)) return "";
  return `The temperature "${text}" is not a number from 0 to 99. Write one like 0.7, or leave it empty.`;
}

export function openSettings(field = "system") {
  element("settings").showModal();
  element(field).focus();
}

export function startSettings() {
  const check = () => (element("temperature-problem").textContent = temperatureProblem());
  for (const name of [...TEXTS, ...SWITCHES]) {
    const [field, property] = [element(name), SWITCHES.includes(name) ? "checked" : "value"];
    const storage = name === "key" ? "sessionStorage" : "localStorage";
    field[property] = recall(name, storage) ?? field[property];
    field.addEventListener("input", () => {
      remember(name, field[property], storage);
      check();
    });
  }
  check();
  element("show-settings").onclick = () => openSettings();
}
