"""Chooses a study's prompts, and lengthens them to a context size."""

import hashlib
import itertools
import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from spec.chat.prompt_file import FilePrompt, read_prompts
from spec.experiments.grading import right_answer
from spec.experiments.records import Record
from spec.experiments.study.definition import Workload
from spec.support.errors import SpecError, unknown_choice

BUILT_IN = Path(__file__).with_name("prompts.jsonl")
_MOST_FILLER_CHARACTERS = 1 << 20  # beyond this, it repeats

Messages = list[dict[str, str]]


class Prompt(Record):
    id: str  # from what it says, so that runs can be paired wherever their files lie
    place: str
    category: str
    messages: Messages
    later_turns: list[str]
    question_id: int | str | None = None
    answer: str | None = None  # the right number

    @property
    def said(self) -> list[str]:
        """The user's message in each turn."""
        return [self.messages[-1]["content"], *self.later_turns]

    def labels(self, turn: int) -> dict[str, Any]:
        """The fields of a row that change nothing in a reply."""
        answer = None if turn else self.answer
        return {"category": self.category, "question_id": self.question_id, "answer": answer}


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def _chosen(workload: Workload, folder: Path, seed: int) -> list[FilePrompt]:
    """The categories take turns, so that a limit or an unfinished run covers them evenly."""
    path = folder / Path(workload.path).expanduser() if workload.path else BUILT_IN
    by_category = defaultdict(list)
    for prompt in read_prompts(str(path), workload.column):
        category = prompt.category or workload.category or path.name.partition(".")[0]
        later = prompt.later_turns[: workload.turns and workload.turns - 1]
        by_category[category].append(prompt._replace(category=category, later_turns=later))
    for category in workload.categories or ():
        if category not in by_category:
            raise unknown_choice("category", category, by_category)
    groups = [by_category[category] for category in dict.fromkeys(workload.categories or by_category)]
    if workload.per_category or workload.limit:
        for group in groups:
            random.Random(seed).shuffle(group)
    turns = itertools.zip_longest(*(group[: workload.per_category] for group in groups))
    return [prompt for turn in turns for prompt in turn if prompt][: workload.limit]


def read_workloads(workloads: Sequence[Workload], folder: Path, seed: int) -> list[Prompt]:
    prompts, seen = [], Counter[str]()
    for each in itertools.chain.from_iterable(_chosen(workload, folder, seed) for workload in workloads):
        messages, later = [dict(message) for message in each.messages], list(each.later_turns)
        seen[key := digest(messages)[:12]] += 1
        name = key if seen[key] == 1 else f"{key}-{seen[key]}"
        prompts.append(
            Prompt(
                id=name,
                place=each.place,
                category=each.category,
                messages=messages,
                later_turns=later,
                question_id=each.question_id,
                answer=right_answer(each.reference),
            )
        )
    return prompts


def filler_for(prompt: Prompt, prompts: Sequence[Prompt], tokens: int) -> str:
    """Other prompts' text. A prompt that is alone gets the built-in ones'."""
    texts = [each.messages[-1]["content"] for each in prompts if each.messages != prompt.messages]
    texts = texts or [each.text for each in read_prompts(str(BUILT_IN))]
    random.Random(prompt.id).shuffle(texts)
    return ("\n\n".join(texts) + "\n\n")[: min(8 * tokens, _MOST_FILLER_CHARACTERS)]


def padded(messages: Messages, filler: str, length: int, encode: Callable[[Messages], list[int]]) -> Messages:
    """With filler before the user's first message, up to `length` tokens or just short of that."""
    first = next(index for index, message in enumerate(messages) if message["role"] == "user")

    def with_filler(characters: int) -> Messages:
        text = (filler * (characters // len(filler) + 1))[:characters]
        content = f"{text}\n\n{messages[first]['content']}" if text else messages[first]["content"]
        return [*messages[:first], {"role": "user", "content": content}, *messages[first + 1 :]]

    fits, too_long = 0, length
    while len(encode(with_filler(too_long))) <= length:
        if too_long > 64 * length:
            raise SpecError("the chat template leaves out the user's text; set no context")
        fits, too_long = too_long, 2 * too_long
    while too_long - fits > 1:
        middle = (fits + too_long) // 2
        fits, too_long = (middle, too_long) if len(encode(with_filler(middle))) <= length else (fits, middle)
    return with_filler(fits)
