"""Spec-Bench's own table and answer files (Xia et al., 2024)."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from spec.experiments.intervals import Bootstrap, Estimate, Sums
from spec.experiments.measures import TIMES
from spec.experiments.report.document import Block, Heading, Table
from spec.experiments.report.view import View
from spec.experiments.results import Pair, Reply, Row
from spec.experiments.study.workloads import digest

_MT_BENCH = ("writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities")
_TASKS = dict.fromkeys(_MT_BENCH, "MT-Bench") | {
    "translation": "Translation",
    "summarization": "Summary",
    "qa": "QA",
    "math_reasoning": "Maths",
    "rag": "RAG",
}
_TERMS = {
    "Spec-Bench's speed-up": "The mean of each question's tokens a second, with its prompt's time and all "
    "its turns, over plain decoding's mean. A short reply counts as much as a long one, unlike above.",
    "MT-Bench": "The eight categories of two-turn chats, together.",
    "Mean accepted tokens": "Spec-Bench's name for tokens a round.",
}

Question = list[Pair]  # the turns of one prompt, with one seed


def is_spec_bench(view: View) -> bool:
    rows = view.run.rows
    # Release 53c5032 kept no ids, so two of its tasks must do.
    known = (
        all(row.question_id is not None for row in rows) or len({_TASKS.get(r.category) for r in rows}) > 1
    )
    return known and all(row.category in _TASKS and not row.setting.rate for row in rows)


def _questions(pairs: Sequence[Pair]) -> list[Question]:
    turns = defaultdict(list)
    for pair in pairs:
        turns[pair.row.prompt_id, pair.row.seed].append(pair)
    return [*turns.values()]


def _speed(replies: Sequence[Reply]) -> float:
    return sum(reply.tokens for reply in replies) / max(sum(reply.latency_seconds for reply in replies), 1e-9)


def _speed_ups(pairs: Sequence[Pair]) -> dict[str, Estimate | None]:
    """By task, and under "" overall."""

    def terms(question: Question) -> dict[str, float]:
        own, plain = (
            _speed([row.reply for row in rows])
            for rows in ([p.row for p in question], [p.plain for p in question])
        )
        task = _TASKS[question[0].row.category]
        return {"": own, "plain ": plain, task: own, f"plain {task}": plain}

    bootstrap = Bootstrap((question[0].cluster, terms(question)) for question in _questions(pairs))

    def estimate(task: str) -> Estimate | None:
        def ratio(sums: Sums) -> Any:
            return sums[task] / sums[f"plain {task}"]

        return bootstrap.estimate(ratio)

    return {task: estimate(task) for task in (*dict.fromkeys(_TASKS.values()), "")}


def table(view: View) -> Table:
    rows = []
    for cell, summary in view.summaries.items():
        *tasks, overall = _speed_ups(summary.pairs).values()
        shown = (TIMES.format(each.value) if each else "" for each in tasks)
        accepted = summary.show("tokens_per_round", interval=False)
        rows.append([view.labels[cell], *shown, accepted, overall.show(TIMES) if overall else ""])
    return Table([view.heading, *dict.fromkeys(_TASKS.values()), "Mean accepted tokens", "Overall"], rows)


def section(view: View) -> Iterator[Block]:
    if is_spec_bench(view):
        yield Heading("Spec-Bench's table")
        yield from view.explain(others=_TERMS)
        yield table(view)


def _accept_lengths(reply: Reply) -> list[int]:
    """A server does not tell each round's tokens, so they are spread evenly."""
    whole, spare = divmod(reply.tokens - 1, max(reply.rounds, 1))
    return reply.emitted or [whole + (round < spare) for round in range(reply.rounds)]


def _answer(turns: Sequence[Row], model: str, stamp: float) -> dict[str, Any]:
    first, replies = turns[0], [row.reply for row in turns]
    choice = {
        "index": 0,
        "turns": [reply.text.strip() for reply in replies],
        "decoding_steps": [reply.rounds for reply in replies],
        "new_tokens": [reply.tokens for reply in replies],
        "wall_time": [reply.latency_seconds for reply in replies],
        "accept_lengths": [length for reply in replies for length in _accept_lengths(reply)],
    }
    names = {"question_id": first.question_id, "category": first.category}
    return names | {
        "answer_id": digest(model, first.prompt_id)[:22],
        "model_id": model,
        "choices": [choice],
        "tstamp": stamp,
    }


def answer_files(view: View) -> Iterator[tuple[str, str]]:
    """(name, text) for each cell and seed, and for the plain replies that were timed beside it."""
    if any(row.question_id is None for row in view.run.rows):
        return
    try:
        stamp = datetime.fromisoformat(view.run.facts.started).timestamp()
    except ValueError:
        stamp = 0.0
    for number, cell in enumerate(view.cells, 1):
        words = re.sub(r"[^A-Za-z0-9.]+", "-", view.labels[cell])[:100].strip("-")
        for seed, summary in view.seeds[cell].items():
            questions = _questions(summary.pairs)
            questions.sort(key=lambda turns: str(turns[0].row.question_id).zfill(20))
            for side, suffix in (("row", ""), ("plain", "-plain")):
                model = f"{number}-{words}-seed-{seed}{suffix}"
                records = (
                    _answer([getattr(pair, side) for pair in turns], model, stamp) for turns in questions
                )
                yield f"{model}.jsonl", "".join(json.dumps(record) + "\n" for record in records)
