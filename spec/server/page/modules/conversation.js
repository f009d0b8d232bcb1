// What can be done to a conversation. One request runs at a time, and it goes on if another chat is opened.
import { Problem } from "./api.js";
import { keep } from "./chats.js";
import { compare, hasText, newReply, receive, tokensUsed } from "./replies.js";
import { setting, temperatureProblem } from "./settings.js";

const SAVE_MS = 1000;

export const activity = {
  running: null, // { chat, reply, stop }
  problems: new Map(), // by a chat's id: { problem, retry }
  // The page sets these: one for a reply that has grown, and one for anything else.
  onProgress() {},
  onChange() {},
};

const historyOf = (chat, end) => chat.messages.slice(chat.first, end);

async function run(chat, reply, work, retry, tidy = () => {}) {
  const controller = new AbortController();
  const running = { chat, reply, stop: () => controller.abort(), deleted: false };
  const save = () => running.deleted || keep(chat);
  const saving = setInterval(save, SAVE_MS);
  activity.running = running;
  activity.problems.delete(chat.id);
  save();
  activity.onChange();
  try {
    await work(controller.signal);
  } catch (problem) {
    if (!controller.signal.aborted) activity.problems.set(chat.id, { problem, retry });
  }
  clearInterval(saving);
  tidy();
  save();
  activity.running = null;
  activity.onChange();
}

// Answers the last question. An earlier reply to it stays, unless the new one says something.
export function answer(chat) {
  const earlier = chat.messages.at(-1).role === "assistant" ? [chat.messages.pop()] : [];
  chat.first = Math.min(chat.first, chat.messages.length - 1);
  const [history, reply] = [historyOf(chat), newReply(setting("speculate"))];
  chat.messages.push(reply);
  const work = (signal) => {
    if (temperatureProblem()) throw new Problem(temperatureProblem(), "temperature");
    return receive(reply, history, signal, activity.onProgress);
  };
  const tidy = () => hasText(reply) || reply.ending || chat.messages.splice(-1, 1, ...earlier);
  return run(chat, reply, work, () => answer(chat), tidy);
}

export function measure(chat) {
  const reply = chat.messages.at(-1);
  const work = (signal) => compare(reply, historyOf(chat, -1), signal, activity.onProgress);
  return run(chat, reply, work, () => measure(chat));
}

export function isCutByContext(message, contextSize) {
  return message?.ending === "length" && tokensUsed(message) >= contextSize;
}

// Where to start sending from, so as to leave out the older half. Undefined if only the last question is sent.
export function laterStart(chat) {
  const questions = chat.messages.flatMap((message, index) =>
    index > chat.first && message.role === "user" ? [index] : [],
  );
  return questions[Math.floor(questions.length / 2)];
}
