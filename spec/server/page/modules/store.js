// What the browser keeps. Conversations are in IndexedDB, since images would overflow localStorage.
import { showNotice } from "./notice.js";

export const VERSION = 1;
// Servers with different prefixes may share an origin.
const NAME = `spec ${new URL(".", location.href).pathname}`;
const otherTabs = new BroadcastChannel(NAME);

function warn(error) {
  showNotice(
    `This browser will not keep the chat (${error.name}). Export it, and delete old ones or allow this site's storage.`,
  );
}

export function recall(name, storage = "localStorage") {
  try {
    return JSON.parse(window[storage].getItem(`${NAME} ${name}`));
  } catch {
    return null;
  }
}

// Null forgets it.
export function remember(name, value, storage = "localStorage") {
  try {
    if (value === null) window[storage].removeItem(`${NAME} ${name}`);
    else window[storage].setItem(`${NAME} ${name}`, JSON.stringify(value));
  } catch (error) {
    warn(error);
  }
}

const database = new Promise((resolve, reject) => {
  const request = indexedDB.open(NAME, VERSION);
  request.onupgradeneeded = () => request.result.createObjectStore("chats", { keyPath: "id" });
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

async function transact(mode, action) {
  try {
    const transaction = (await database).transaction("chats", mode);
    const request = action(transaction.objectStore("chats"));
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    if (mode === "readwrite") otherTabs.postMessage(null);
    return request.result;
  } catch (error) {
    warn(error);
  }
}

export const saveChat = (chat) => transact("readwrite", (chats) => chats.put(chat));
export const deleteChat = (id) => transact("readwrite", (chats) => chats.delete(id));
export const storedChats = async () => (await transact("readonly", (chats) => chats.getAll())) ?? [];
export const onChangeElsewhere = (listener) => otherTabs.addEventListener("message", listener);
