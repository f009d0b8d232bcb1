"""Each rule must give the target's distribution over whole replies, whatever the drafter."""

import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats
from support.scripted import PROMPT, ScriptedModel
from support.studies import EXAMPLES

from spec import Drafter, Engine, SpecError
from spec.adaptive.baselines.tree import TreeController
from spec.engine import rules
from spec.engine.rules import BlockVerification, Proposal, RejectionSampling, draw
from spec.engine.verification import Verifier
from spec.testing import check_lossless

TOKENS, LENGTH, TEMPERATURE, PENALTY = [20, 21, 22], 5, 0.9, 0.4
# Logits by the token before. The drafter's are far from the target's.
TARGET, DRAFT = np.random.default_rng(3).normal(0, 0.8, (2, 3, 3))


def row(table, before, size):
    logits = np.full(size, -1e4, np.float32)
    logits[TOKENS] = table[before % 3]
    return logits


class Markov(ScriptedModel):
    def score(self, segments, layers=()):
        outputs = super().score(segments, layers)
        for output, segment in zip(outputs, segments, strict=True):
            rows = output.scores.numpy()
            rows[:] = [row(TARGET, token, rows.shape[1]) for token in segment.tokens[-len(rows) :]]
        return outputs


class Sampled(Drafter):
    advice = ""

    def propose(self, job):
        for step in job.steps:
            for draft, nodes in step:
                for node in nodes:
                    draft.offer_logits(node, row(DRAFT, draft.tree.tokens[node], draft.vocabulary_size))


class Named(Sampled):
    def propose(self, job):
        for draft in job.drafts:
            draft.offer_chain([20, 22, 20][: draft.tokens[-1] - 19])


def chance_of(reply):
    chance = 1.0
    for index, (before, token) in enumerate(itertools.pairwise([PROMPT[-1], *reply])):
        logits = TARGET[before % 3] - PENALTY * np.array([reply[:index].count(each) for each in TOKENS])
        chance *= special.softmax(logits / TEMPERATURE)[TOKENS.index(token)]
    return chance


def p_value(vocabulary, rule, drafter, controller="fixed", samples=2500):
    engine = Engine(Markov(vocabulary, [20]), [drafter], controller, verification=rule, cache_ram=0)
    settings = {"temperature": TEMPERATURE, "frequency_penalty": PENALTY, "top_k": 3, "top_p": 1, "min_p": 0}
    replies = [engine.generate(PROMPT, max_tokens=LENGTH, seed=seed, **settings) for seed in range(samples)]
    assert (
        0.1 < sum(r.statistics.accepted for r in replies) / sum(r.statistics.drafted for r in replies) < 0.9
    )
    counts, chances = Counter(tuple(reply.ids[1:]) for reply in replies), Counter()
    for reply in itertools.product(TOKENS, repeat=LENGTH):
        chances[reply[1:]] += chance_of(reply)
    common = [key for key, chance in chances.items() if chance * samples >= 8]
    seen, expected = [counts[key] for key in common], [chances[key] * samples for key in common]
    return stats.chisquare([*seen, samples - sum(seen)], [*expected, samples - sum(expected)]).pvalue


@pytest.mark.parametrize("drafter", [Sampled, pytest.param(Named, marks=pytest.mark.slow)])
@pytest.mark.parametrize("rule", ["keyed", "rejection", "block"])
def test_replies_follow_the_targets_distribution(vocabulary, rule, drafter):
    assert p_value(vocabulary, rule, drafter()) > 1e-3


# The first tree is cut to its likeliest nodes, and the second controller gets the drafter's best tokens.
@pytest.mark.parametrize("controller", ["tree(depth=3, width=2, nodes=4)", "threshold(least_confidence=0.3)"])
def test_rejection_sampling_takes_trees_and_any_controller(vocabulary, controller):
    assert p_value(vocabulary, "rejection", Sampled(), controller) > 1e-3


def test_that_test_sees_a_rule_that_redraws_from_the_target(vocabulary, monkeypatch):
    monkeypatch.setattr(rules, "_excess", lambda target, _: target)
    assert p_value(vocabulary, "rejection", Sampled()) < 1e-6


def test_that_test_sees_siblings_that_are_ranked_by_their_own_chance(vocabulary, monkeypatch):
    def by_own_chance(self, source):
        drawn = honest(self, source)
        return drawn._replace(
            confidences=dict(zip(drawn.confidences, source[[*drawn.confidences]], strict=True))
        )

    honest = Verifier._draw_siblings
    monkeypatch.setattr(Verifier, "_draw_siblings", by_own_chance)
    monkeypatch.setattr(
        TreeController,
        "select",
        lambda _, round: [[n for n, c in enumerate(round.lanes[0].tree.chances) if c > 0.3]],
    )
    assert p_value(vocabulary, "rejection", Sampled(), "tree(depth=3, width=1)", 1500) < 1e-6


@pytest.mark.parametrize("size", [1, 511, 512, 513, 5000])
def test_a_rule_draws_the_token_that_numpy_would(size):
    for seed in range(100):
        random = np.random.default_rng(seed)
        weights = random.random(size) ** 9 * (random.random(size) < random.choice([0.002, 1]))
        weights[random.integers(size)] = 0.5
        expected = np.random.default_rng(seed).choice(size, p=weights / weights.sum())
        assert draw(weights, np.random.default_rng(seed)) == expected
        for end, token in ((0.0, 0), (np.nextafter(1, 0), -1)):
            at_end = draw(weights.round(3), SimpleNamespace(random=lambda end=end: end))
            assert at_end == np.flatnonzero(weights.round(3))[token]


class ChainsOnly(RejectionSampling):
    """It forgets that a second sibling was drawn without the first."""

    def verify(self, proposal, random):
        eldest = {child: each[0] for each in proposal.children for child in each}
        return super().verify(
            proposal._replace(drawn_from=lambda node: proposal.drawn_from(eldest[node])), random
        )


@pytest.mark.parametrize("rule", ["rejection", "block"])
def test_the_helper_passes_lossless_rules(rule):
    check_lossless(rule, samples=2000)


@pytest.mark.parametrize(
    ("rule", "case"),
    [(str(EXAMPLES / "typical_rule.py"), "chains that were drawn"), (ChainsOnly, "trees that were drawn")],
)
def test_the_helper_names_where_a_rule_is_lossy(rule, case):
    with pytest.raises(AssertionError, match=f"on {case}: chi-squared is"):
        check_lossless(rule, samples=1000)


@pytest.mark.parametrize("answer", [None, [], [99, 20], [10**6], ["a"]])
def test_a_rules_wrong_answer_is_named(vocabulary, answer):
    rule = type("Mine", (RejectionSampling,), {"verify": lambda *_: answer})()
    with pytest.raises(SpecError, match=r"Mine\.verify returned .* a path from the root"):
        Engine(Markov(vocabulary, [20]), [Sampled()], "fixed", verification=rule).generate(
            PROMPT, max_tokens=5
        )


@pytest.mark.parametrize(("rule", "accepted"), [(RejectionSampling, 10 / 9), (BlockVerification, 11 / 9)])
def test_the_worked_example_of_sun_et_al(rule, accepted):
    target, proposal, random = np.array([1, 2]) / 3, np.array([2, 1]) / 3, np.random.default_rng(0)
    drafts = random.choice(2, (12_000, 2), p=proposal).tolist()
    chains = (Proposal([0, *draft], [[1], [2], []], lambda _: target, lambda _: proposal) for draft in drafts)
    lengths = [len(rule().verify(chain, random)) - 1 for chain in chains]
    assert np.mean(lengths) == pytest.approx(accepted, abs=0.025)


@pytest.mark.parametrize("rule", ["rejection", "block"])
def test_greedy_text_is_kept_and_biased_uses_are_refused(model, draft_model, rule):
    from spec.drafters.draft_model import DraftModel

    drafters = [DraftModel(draft_model, model.vocabulary)]
    engine = Engine(model, drafters, "fixed", draft_max=4, verification=rule)
    settings = {"temperature": 0, "max_tokens": 40, "ignore_eos": True}
    reply = engine.generate("Hello", **settings)
    assert reply.ids == Engine(model).generate("Hello", **settings).ids
    assert reply.statistics.accepted > 0
    with pytest.raises(SpecError, match="need keyed verification"):
        engine.generate("Hello", mirostat=2)
    with pytest.raises(SpecError, match="needs the fixed controller"):
        Engine(model, drafters, "threshold", verification="block")
