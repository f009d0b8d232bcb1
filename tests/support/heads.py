"""Watches what a head drafts, through the real engine, while another drafter forces acceptances."""

import copy
import functools
import itertools

import numpy as np

import spec
from spec.drafters.draft_tree import DraftTree

DEPTH = 3
SAMPLING = {"temperature": 0.8, "seed": 5, "ignore_eos": True}


def watched(head):
    """A copy that notes in `seen` each (text, drafted tokens, logits) that it offers."""
    other = copy.copy(head)
    other.seen, propose = [], functools.partial(type(head).propose, other)

    def noting(text, rank, row, drafted, required):
        other.seen.append((text, tuple(drafted), row.numpy().copy()))
        return rank(row, drafted, required)

    def noting_propose(job):
        for draft in job.drafts:
            draft.rank = functools.partial(noting, tuple(draft.tokens), draft.rank)
        propose(job)

    other.propose = noting_propose
    return other


class Knowing(spec.Drafter):
    """It is right for 3, 0, 1 and 2 tokens in turn."""

    name, advice = "knowing", ""

    def __init__(self, *texts):
        self._texts, self._right = texts, itertools.cycle([3, 0, 1, 2])

    def propose(self, job):
        for draft in job.drafts:
            start = len(draft.tokens)
            text = next(each for each in self._texts if each[:start] == list(draft.tokens))
            draft.offer_chain(text[start : start + next(self._right)])


class WholeTree(spec.Controller):
    """Each drafter gives a node two children, and every node is continued and verified."""

    def new_tree(self, root_token, max_depth):
        return DraftTree(root_token, max_depth, 2)

    def expand(self, drafter, round, done):
        return [
            [node for node in range(len(lane.tree)) if known is not None and lane.tree.can_grow(node)]
            for lane, known in zip(round.lanes, done, strict=True)
        ]

    def select(self, round):
        return [list(range(1, len(lane.tree))) for lane in round.lanes]


def forced_engine(model, head, texts, **options):
    head.advice = ""
    return spec.Engine(model, [Knowing(*texts), head], WholeTree(), draft_max=DEPTH, **options)


def drafts_along(model, head, prompts, count=12):
    """What the head offers while the replies are written together. Those must be plain decoding's."""
    plain = [spec.Engine(model).generate(each, max_tokens=count, **SAMPLING).ids for each in prompts]
    texts = [prompt + reply for prompt, reply in zip(prompts, plain, strict=True)]
    engine = forced_engine(model, head := watched(head), texts, slots=len(prompts))
    replies = [engine.stream(each, max_tokens=count, **SAMPLING) for each in prompts]
    for reply in replies:
        engine.submit(reply)
    while engine.step():
        pass
    assert [reply.ids for reply in replies] == plain
    assert all(reply.statistics.accepted >= 3 for reply in replies)
    assert {len(drafted) for _, drafted, _ in head.seen} == set(range(DEPTH))
    return head.seen


def assert_like(seen, oracle, tolerance):
    """`oracle(text, drafted)` gives the logits with no cache. `tolerance` is a share of their spread."""
    for text, drafted, logits in seen:
        wanted = oracle(text, drafted)[: len(logits)]
        np.testing.assert_allclose(logits, wanted, atol=tolerance * wanted[np.isfinite(wanted)].std())
