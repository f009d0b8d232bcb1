// The list of conversations. A chat's messages before `first` are shown, but no longer sent.
import { button, download, element, make } from "./dom.js";
import { asSent } from "./replies.js";
import { VERSION, deleteChat, remember, saveChat, storedChats } from "./store.js";

const TITLE_LENGTH = 60;

const chats = new Map();

export const newChat = (messages = []) => ({
  id: `${Date.now()}-${Math.random()}`,
  changed: 0,
  first: 0,
  messages,
});
export const findChat = (id) => chats.get(id);

const titleOf = (chat) => chat.messages[0].text.trim().slice(0, TITLE_LENGTH) || "An image";

// `inUse` is being written to, so this tab's copy of it is the newer.
export async function loadChats(inUse) {
  const stored = await storedChats();
  chats.clear();
  for (const chat of [...stored, ...(inUse ? [inUse] : [])]) chats.set(chat.id, chat);
}

export function keep(chat) {
  chat.changed = Date.now();
  chats.set(chat.id, chat);
  saveChat(chat);
}

export function forget(chat) {
  chats.delete(chat.id);
  remember(`draft ${chat.id}`, null);
  deleteChat(chat.id);
}

function exported(some) {
  const withFigures = (message) => ({ ...asSent(message), ...message.asked, timings: message.timings });
  const plain = (chat) => ({
    title: titleOf(chat),
    changed: new Date(chat.changed),
    messages: chat.messages.map(withFigures),
  });
  download("spec-chats.json", { version: VERSION, conversations: some.map(plain) });
}

export function showChats(current, open, remove) {
  const newestFirst = [...chats.values()].sort((a, b) => b.changed - a.changed);
  const item = (chat) =>
    make(
      "li",
      { ariaCurrent: chat.id === current.id ? "page" : null },
      button(titleOf(chat), () => open(chat), "quiet title"),
      Object.assign(
        button("↓", () => exported([chat])),
        { ariaLabel: "Export", title: "Export" },
      ),
      Object.assign(
        button("✕", () => confirm(`Delete "${titleOf(chat)}"?`) && remove(chat)),
        { ariaLabel: "Delete", title: "Delete" },
      ),
    );
  element("chat-list").replaceChildren(...newestFirst.map(item));
  Object.assign(element("export-all"), { disabled: !chats.size, onclick: () => exported(newestFirst) });
}
