// Joins the page's parts, and shows the open conversation.
import { advise, adviseOn } from "./modules/advice.js";
import { properties } from "./modules/api.js";
import { findChat, forget, keep, loadChats, newChat, showChats } from "./modules/chats.js";
import { setDrafters } from "./modules/colours.js";
import { activity, answer, measure } from "./modules/conversation.js";
import { button, element, isSending, make } from "./modules/dom.js";
import { hasImages, startImages, takeImages } from "./modules/images.js";
import { QuestionView, ReplyView } from "./modules/messages.js";
import { tokensUsed } from "./modules/replies.js";
import { setting, startSettings } from "./modules/settings.js";
import { onChangeElsewhere, recall, remember } from "./modules/store.js";

// The model often shares this machine's cores, so a growing reply is drawn only so often.
const DRAW_MS = 60;
const RECONNECT_MS = 1000;

const views = new WeakMap();
let chat = newChat();
let server = { contextSize: Infinity, drafts: false };
let connectionProblem = null;
let drawing = null;

const draftName = () => `draft ${chat.messages.length ? chat.id : "new"}`;

function viewOf(message) {
  if (!views.has(message)) {
    views.set(
      message,
      message.role === "user"
        ? new QuestionView(message, (text) => resend(message, text))
        : new ReplyView(message),
    );
  }
  return views.get(message);
}

function showMessage(message) {
  const actions = {};
  if (message === chat.messages.at(-1) && !activity.running) {
    actions.Regenerate = () => answer(chat);
    const canCompare = server.drafts && message.timings?.rounds && chat.first < chat.messages.length;
    if (canCompare) actions["Compare with and without speculation"] = () => measure(chat);
  }
  viewOf(message).update({ actions, busy: activity.running?.reply === message });
}

function showContext() {
  const used = Math.min(
    tokensUsed(chat.messages.slice(chat.first).findLast((each) => each.timings) ?? {}),
    server.contextSize,
  );
  element("context").hidden = !used || server.contextSize === Infinity;
  element("context").firstElementChild.value = used / server.contextSize;
  element("context").lastElementChild.textContent =
    `Context: ${used.toLocaleString()} of ${server.contextSize.toLocaleString()}`;
}

function stayingAtEnd(change) {
  const log = element("log");
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 80;
  change();
  showContext();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

function show() {
  stayingAtEnd(() => {
    const elements = chat.messages.map((message, index) => {
      showMessage(message);
      viewOf(message).element.classList.toggle("left-out", index < chat.first);
      return viewOf(message).element;
    });
    const divider = make(
      "p",
      { className: "hint" },
      "The model no longer sees the messages above. ",
      button("Include them", () => sendFrom(0)),
    );
    const wanted = chat.first ? elements.toSpliced(chat.first, 0, divider) : elements;
    const shown = element("messages").children;
    // Moving an element would take the focus from a message that is being edited.
    if (shown.length !== wanted.length || wanted.some((each, index) => each !== shown[index]))
      element("messages").replaceChildren(...wanted);
    element("welcome").hidden = chat.messages.length > 0;
    element("legend").hidden = !setting("colour");
    element("stop").hidden = !activity.running;
    element("send").disabled = Boolean(activity.running);
    const editLast = () => viewOf(chat.messages.at(-1)).edit();
    if (connectionProblem && !activity.problems.has(chat.id)) adviseOn(connectionProblem, connect);
    else advise(chat, server.contextSize, { sendFrom, editLast, startChat: () => open(newChat()) });
  });
  showChats(chat, open, remove);
}

function showProgress() {
  drawing ??= setTimeout(() => {
    drawing = null;
    if (activity.running?.chat === chat) stayingAtEnd(() => showMessage(activity.running.reply));
  }, DRAW_MS);
}

function showList(shown) {
  element("chats").classList.toggle("open", shown);
  element("show-chats").ariaExpanded = shown;
}

function open(other) {
  chat = other;
  remember("open", chat.id);
  remember("open", chat.id, "sessionStorage");
  element("prompt").value = recall(draftName()) ?? "";
  showList(false);
  show();
  element("log").scrollTop = element("log").scrollHeight;
}

function remove(other) {
  if (activity.running?.chat.id === other.id) Object.assign(activity.running, { deleted: true }).stop();
  forget(other);
  other.id === chat.id ? open(newChat()) : show();
}

function sendFrom(index) {
  chat.first = index;
  keep(chat);
  show();
}

function send() {
  const text = element("prompt").value;
  if (activity.running || !(text.trim() || hasImages())) return;
  remember(draftName(), null);
  element("prompt").value = "";
  chat.messages.push({ role: "user", text, images: takeImages() });
  answer(chat);
  element("log").scrollTop = element("log").scrollHeight;
}

// Later questions would be lost, so where there are any, the edit starts a chat of its own.
function resend(message, text) {
  if (activity.running) return false;
  const index = chat.messages.indexOf(message);
  const messages = [...chat.messages.slice(0, index), { ...message, text }];
  if (chat.messages.slice(index + 1).some((each) => each.role === "user"))
    open({ ...newChat(structuredClone(messages)), first: chat.first });
  else chat.messages = messages;
  answer(chat);
  return true;
}

async function connect() {
  try {
    const found = await properties();
    server = {
      contextSize: found.default_generation_settings.n_ctx,
      drafts: found.speculative.types.length > 0,
    };
    element("model").textContent = found.model_alias;
    element("attach").hidden = !found.modalities.vision;
    setDrafters(found.speculative.types);
    connectionProblem = null;
  } catch (problem) {
    connectionProblem = problem;
    if (problem.kind === "loading") setTimeout(connect, RECONNECT_MS);
  }
  show();
}

async function followOtherTabs() {
  await loadChats(activity.running?.chat);
  const stored = findChat(chat.id);
  if (stored && stored.changed > chat.changed) chat = stored;
  show();
}

function listen() {
  element("composer").onsubmit = (event) => (event.preventDefault(), send());
  element("prompt").onkeydown = (event) => void (isSending(event) && (event.preventDefault(), send()));
  element("prompt").oninput = () => remember(draftName(), element("prompt").value || null);
  element("stop").onclick = () => activity.running?.stop();
  element("new-chat").onclick = () => (open(newChat()), element("prompt").focus());
  element("show-chats").onclick = () => showList(!element("chats").classList.contains("open"));
  element("colour").onchange = show;
  element("settings").onclose = connect;
  activity.onProgress = showProgress;
  activity.onChange = () => {
    if (activity.running) connectionProblem = null;
    else connect(); // the server may have been started anew, with another model
    show();
  };
  onChangeElsewhere(followOtherTabs);
}

startSettings();
startImages();
await loadChats();
// What was typed while the page loaded comes before an older draft.
const early = element("prompt").value;
listen();
open(findChat(recall("open", "sessionStorage") ?? recall("open")) ?? chat);
if (early) element("prompt").value = early;
connect();
