// Says why a conversation cannot go on as it is, and offers the ways on.
import { activity, answer, isCutByContext, laterStart } from "./conversation.js";
import { hideNotice, showNotice } from "./notice.js";
import { openSettings } from "./settings.js";

const LARGER = "A larger context needs the server's -c.";

// `page` has the actions that change what is shown.
function waysToMakeRoom(chat, page) {
  const [start, actions] = [laterStart(chat), {}];
  if (start !== undefined) {
    actions["Leave out older messages and try again"] = () => {
      chat.first = start;
      answer(chat);
    };
  } else if (chat.messages.at(-1).role === "assistant") {
    actions["Go on without these messages"] = () => page.sendFrom(chat.messages.length);
  } else {
    actions["Shorten the message"] = page.editLast;
  }
  return { ...actions, "Start a new chat": page.startChat };
}

export function adviseOn(problem, retry) {
  const field = { key: "Enter the key", temperature: "Change it" }[problem.kind];
  showNotice(problem.message, {
    ...(field && { [field]: () => openSettings(problem.kind) }),
    "Try again": retry,
  });
}

export function advise(chat, contextSize, page) {
  const [last, { problem, retry } = {}] = [chat.messages.at(-1), activity.problems.get(chat.id)];
  if (activity.running || !last || chat.first >= chat.messages.length) return hideNotice();
  if (problem?.kind === "context")
    return showNotice(`${problem.message} ${LARGER}`, waysToMakeRoom(chat, page));
  if (problem) return adviseOn(problem, retry);
  if (isCutByContext(last, contextSize)) {
    return showNotice(
      `The reply was cut short, because the context is full. ${LARGER}`,
      waysToMakeRoom(chat, page),
    );
  }
  if (last.ending === "length")
    return showNotice("The reply was cut short by the server's limit on tokens, which -n sets.");
  if (last.role === "user")
    return showNotice("This message has no reply yet.", { "Answer it": () => answer(chat) });
  hideNotice();
}
