"""Rewrites a history for templates that take only some forms of it."""

import itertools
from collections.abc import Sequence

from spec.chat.formats import CallFormat
from spec.target.tokenizer.chat_template import Message

# For a turn that a template needs, and a history lacks.
_FILLERS = {"user": "Continue.", "assistant": "Done."}


def with_past_ids(messages: Sequence[Message], calls: CallFormat) -> list[Message]:
    """The calls, and their results, with the ids that the model itself would have given them."""
    if not calls.past_id:
        return list(messages)
    numbers, ids, rewritten = itertools.count(), dict[object, str](), list[Message]()
    for message in map(dict, messages):
        if message.get("tool_calls"):
            own = [calls.past_id(call["function"]["name"], next(numbers)) for call in message["tool_calls"]]
            ids |= {call.get("id"): new for call, new in zip(message["tool_calls"], own, strict=True)}
            message["tool_calls"] = [
                {**call, "id": new} for call, new in zip(message["tool_calls"], own, strict=True)
            ]
        elif message["role"] == "tool":
            message["tool_call_id"] = ids.get(message.get("tool_call_id")) or calls.past_id("unknown", 0)
        rewritten.append(message)
    return rewritten


def with_one_call_each(messages: Sequence[Message]) -> list[Message]:
    """A message with several calls becomes one for each, which its result follows."""
    rewritten, rest = list[Message](), list(reversed(messages))
    while rest:
        if len(calls := (message := rest.pop()).get("tool_calls") or ()) < 2:
            rewritten.append(message)
            continue
        results = []
        while rest and rest[-1]["role"] == "tool":
            results.append(rest.pop())
        for index, call in enumerate(calls):
            rewritten.append(
                {**({"role": "assistant", "content": ""} if index else message), "tool_calls": [call]}
            )
            if own := next((each for each in results if each.get("tool_call_id") == call.get("id")), None):
                rewritten.append(results.pop(results.index(own)))
        rewritten += results
    return rewritten


def in_turns(messages: Sequence[Message]) -> list[Message]:
    """After any system message, the user and the assistant take turns, and each result follows a call."""
    rewritten = list[Message]()

    def fill(role: str) -> None:
        rewritten.append({"role": role, "content": _FILLERS[role]})

    for message in messages:
        last: Message = rewritten[-1] if rewritten else {"role": "system"}
        role, awaits_result = message["role"], last["role"] == "tool" or bool(last.get("tool_calls"))
        if role == "tool" and not awaits_result:
            role, message = "user", {"role": "user", "content": f"A tool returned:\n{message['content']}"}
        elif role not in ("user", "assistant", "tool") and (rewritten or role != "system"):
            role, message = "user", {"role": "user", "content": message["content"]}
        if role == "assistant" and last["role"] == "system":
            fill("user")
        elif role == "user" and awaits_result:
            fill("assistant")
        elif role == last["role"] != "tool" and rewritten and not awaits_result:
            message = {**message, "content": f"{rewritten.pop()['content']}\n\n{message['content']}".strip()}
        rewritten.append(message)
    if all(each["role"] == "system" for each in rewritten):
        fill("user")
    return rewritten
