"""vLLM and SGLang, through their chat route. Times are taken here, from a stream's first and last tokens."""

import itertools
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from httpx_sse import EventSource
from prometheus_client.parser import text_string_to_metric_families

from spec.experiments.records import Count, Record
from spec.experiments.results import Reply
from spec.experiments.study.contest import Job
from spec.experiments.study.definition import Definition
from spec.experiments.study.server_client import Connection, Server, Tokens, derived_rounds
from spec.experiments.study.workloads import Messages
from spec.support.errors import SpecError, first_line

_CHAT = "/v1/chat/completions"
_SAME_NAMES = ("temperature", "seed", "top_k", "top_p", "min_p", "presence_penalty", "frequency_penalty")
_SETTINGS = {name: name for name in (*_SAME_NAMES, "stop", "ignore_eos", "logit_bias")}
_SETTINGS |= {"repeat_penalty": "repetition_penalty"}


class ServedModel(Record):
    id: str
    owned_by: str = ""
    root: str | None = None


class _Delta(Record):
    content: str | None = None
    reasoning: str | None = None  # vLLM's
    reasoning_content: str | None = None  # SGLang's


class _Choice(Record):
    delta: _Delta = _Delta()
    finish_reason: str | None = None
    token_ids: list[int] | None = None


class _Usage(Record):
    prompt_tokens: Count
    completion_tokens: Count


class _Speculation(Record):
    spec_num_proposed_drafts: Count
    spec_num_correct_drafts: Count
    spec_verify_ct: Count
    spec_correct_drafts_histogram: list[Count] = []


class _Extension(Record):
    spec_tokens_details: _Speculation | None = None


class _Chunk(Record):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    sglext: _Extension | None = None
    error: Any = None


def _by_position(accepted_lengths: Mapping[int, int], depth: int) -> dict[str, Any]:
    """A reply's histograms. These servers do not tell each draft's depth, so all count as `depth` deep."""
    tried = Counter[int]()
    for length, rounds in accepted_lengths.items():
        tried[min(length + 1, depth)] += rounds
    return {
        "accepted_lengths": dict(accepted_lengths),
        "depths": {depth: tried.total()},
        "tried": dict(tried),
    }


class _OpenAiServer(Server):
    asks: ClassVar[dict[str, Any]]  # in each request

    def __init__(self, connection: Connection, definition: Definition, model: ServedModel) -> None:
        super().__init__(connection, definition)
        self._model, self.facts = model.id, {"program": model.owned_by, "model": model.id, "root": model.root}
        for name in definition.sampling.keys() - _SETTINGS.keys():
            raise SpecError(f"{self.url} has no setting like sampling.{name}; leave it out")

    def render(self, messages: Messages) -> str:
        """Only for lengths and flags: the server applies its own template."""
        return "\n".join(message["content"] for message in messages)

    def encode(self, text: str) -> list[int]:
        return self._connection.ask("/tokenize", Tokens, {"model": self._model, "prompt": text}).tokens

    def _chunks(self, job: Job) -> Iterator[_Chunk]:
        body = {_SETTINGS[name]: value for name, value in self._sampling(job).items()} | self.asks
        body |= {
            "model": self._model,
            "messages": job.messages,
            "max_tokens": job.sampling.max_tokens,
            "top_k": job.sampling.top_k or -1,
            "chat_template_kwargs": self._definition.chat_template_kwargs,
            "cache_salt": secrets.token_hex(16),  # so that no prefix is cached
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        with self._connection.opened(_CHAT, body) as response:
            for event in EventSource(response).iter_sse():
                if event.data == "[DONE]":
                    return
                if (chunk := self._connection.parsed(_CHAT, _Chunk, event.data)).error:
                    raise SpecError(f"{self.url} failed in a reply ({chunk.error!s:.200}); check its log")
                yield chunk

    def _counts(self, chunks: Sequence[_Chunk], tokens: int) -> dict[str, Any]:
        return {"rounds": derived_rounds(tokens, 0), "drafted": 0, "accepted": 0}

    def _complete(self, job: Job, depth: int | None) -> Reply:
        start, chunks, times = time.perf_counter(), [], []
        for chunk in self._chunks(job):
            chunks.append(chunk)
            if any(
                each.token_ids or each.finish_reason or any(dict(each.delta).values())
                for each in chunk.choices
            ):
                times.append(time.perf_counter() - start)
        choices = [choice for chunk in chunks for choice in chunk.choices]
        usage = next((chunk.usage for chunk in reversed(chunks) if chunk.usage), None)
        if not (usage and times):
            raise SpecError(f"{self.url} ended a reply without its usage; check its log")
        return Reply(
            text="".join(each.delta.content or "" for each in choices),
            ids=[token for each in choices for token in each.token_ids or ()],
            tokens=usage.completion_tokens,
            finish_reason="length" if any(each.finish_reason == "length" for each in choices) else "stop",
            prompt_tokens=usage.prompt_tokens,
            first_token_seconds=times[0],
            decode_seconds=times[-1] - times[0],
            busy_seconds=0,
            **self._counts(chunks, usage.completion_tokens),
        )


class SglangServer(_OpenAiServer):
    """It counts each request's drafts."""

    asks: ClassVar = {"return_spec_tokens_details": True}

    def _counts(self, chunks: Sequence[_Chunk], tokens: int) -> dict[str, Any]:
        details = (chunk.sglext.spec_tokens_details for chunk in chunks if chunk.sglext)
        if not (found := next(filter(None, details), None)) or not found.spec_verify_ct:
            return super()._counts(chunks, tokens)
        rounds, drafted = found.spec_verify_ct, found.spec_num_proposed_drafts
        counts = {"rounds": rounds, "drafted": drafted, "accepted": found.spec_num_correct_drafts}
        lengths = {length: count for length, count in enumerate(found.spec_correct_drafts_histogram) if count}
        return counts | (_by_position(lengths, max(*lengths, drafted // rounds, 1)) if lengths else {})


def _shares(total: int, weights: Sequence[int]) -> list[int]:
    """Whole numbers that add up to the total."""
    ends = np.rint(np.cumsum(weights) * total / max(sum(weights), 1)).astype(int)
    return [*np.diff(ends, prepend=0).tolist()]


class VllmServer(_OpenAiServer):
    """It counts drafts for the whole server, so its counters are read around each wave."""

    asks: ClassVar = {"return_token_ids": True}
    _PREFIX = "vllm:spec_decode_num_"

    def _counters(self) -> Counter[tuple[str, str]]:
        """By name and position, added up over its engines."""
        counters = Counter[tuple[str, str]]()
        with self._connection.opened("/metrics") as response:
            text = response.read().decode(errors="replace")
        try:
            for name, labels, value, *_ in (
                s for each in text_string_to_metric_families(text) for s in each.samples
            ):
                if name.startswith(self._PREFIX) and name.endswith("_total"):
                    counters[name[len(self._PREFIX) : -len("_total")], labels.get("position", "")] += int(
                        value
                    )
        except (ValueError, OverflowError) as error:
            raise SpecError(f"cannot read {self.url}/metrics ({first_line(error)}); check the URL") from error
        return counters

    def run(self, wave: Sequence[Job], depth: int | None, at_once: int) -> list[Reply]:
        before, replies = self._counters(), super().run(wave, depth, at_once)
        counted = (after := self._counters()) - before
        weights = [max(reply.tokens - 1, 0) for reply in replies]
        drafted, accepted = (
            _shares(counted[name, ""], weights) for name in ("draft_tokens", "accepted_tokens")
        )
        changes: list[dict[str, Any]] = [
            {"drafted": offered, "accepted": kept, "rounds": derived_rounds(reply.tokens, kept)}
            for reply, offered, kept in zip(replies, drafted, accepted, strict=True)
        ]
        if (drafts := counted["drafts", ""]) and (deepest := sum(bool(position) for _, position in after)):
            reached = [drafts, *(counted["accepted_tokens_per_pos", str(at)] for at in range(deepest)), 0]
            lengths = {
                at: here - on for at, (here, on) in enumerate(itertools.pairwise(reached)) if here > on
            }
            changes[0] |= _by_position(lengths, deepest)
        return [reply.model_copy(update=change) for reply, change in zip(replies, changes, strict=True)]


OPENAI_SERVERS: dict[str, type[_OpenAiServer]] = {"vllm": VllmServer, "sglang": SglangServer}
