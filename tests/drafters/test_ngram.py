import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripted import PROMPT, Everything, ScriptedModel, TimedOracle, random_reply

import spec
from spec import ROOT, Draft, DraftJob, DraftTree, Sampling, SpecError
from spec.drafters import recycling
from spec.drafters.corpus import Corpus
from spec.drafters.ngram import NgramDrafter
from spec.drafters.suffix_index import LONGEST_MATCH, MOST_PLACES, SuffixIndex, shared_start
from spec.engine.generation import Request
from spec.kernels.scores import HostLogits, HostScores

texts = st.lists(st.integers(0, 4), min_size=1, max_size=40)


def index_of(tokens):
    index = SuffixIndex()
    index.extend(tokens)
    return index


def proposal(drafter, tokens, depth=4, owner=""):
    memory = drafter.begin(None, tokens)
    drafter.catch_up(memory, tokens, 1)
    draft = Draft("ngram", tokens, DraftTree(tokens[-1], depth, 3), memory, 1000, None, owner)
    drafter.propose(DraftJob([draft], iter(())))
    return draft


def drafted(tokens, depth=4, drafter=None, owner=""):
    tree = proposal(drafter or NgramDrafter(), tokens, depth, owner).tree
    return tree.path((ROOT, *tree.best_chain())[-1])


def favouring(*tokens):
    """A row of logits for each token."""
    return 9 * np.eye(1000, dtype=np.float32)[list(tokens)]


@given(text=texts, tail=texts)
def test_followers_are_real_and_are_all_found_while_they_are_few(text, tail):
    tail = tail[-LONGEST_MATCH:]

    def length(end):
        return max(n for n in range(min(end, len(tail)) + 1) if text[end - n : end] == tail[len(tail) - n :])

    every = sorted((text[end], length(end)) for end in range(1, len(text)) if length(end))
    found = sorted(index_of(text).followers(tuple(tail)))
    assert len(found) == min(len(every), MOST_PLACES)
    assert found == every if len(every) <= MOST_PLACES else set(found) <= set(every)


@given(first=texts, second=texts, shared=st.integers(0, 40))
def test_a_reused_index_equals_a_new_one(first, second, shared):
    text, original = first[:shared] + second, index_of(first)
    index = shared_start(original.copy(), text)
    index.extend(text[len(index) :])
    assert (index.tokens(), original.tokens()) == (text, first)
    fresh = index_of(text)
    for tail in (each[:end] for each in (first, text) for end in range(len(each) + 1)):
        assert index.followers(tail) == fresh.followers(tail)


def test_a_look_up_stops_early_in_a_long_text():
    assert index_of([7] * (1 << 17)).followers((7,) * 99) == [(7, LONGEST_MATCH)] * MOST_PLACES


def test_the_longest_match_leads_and_others_are_siblings():
    text = [1, 2, 3, 4, 50, 51, 52, 53, 9, 4, 60, 61, 1, 2, 3, 4]
    assert drafted(text) == [50, 51, 52, 53]
    tree = proposal(NgramDrafter(), text).tree
    assert tree.reach[tree.children[ROOT][50]] > 3 * tree.reach[tree.children[ROOT][60]] > 0


def test_the_commoner_of_equal_matches_leads():
    assert drafted([10, 4, 50, 11, 4, 50, 12, 4, 60, 13, 4], depth=1) == [50]


def test_a_long_match_is_not_buried_under_recent_short_ones():
    noise = [token for other in range(100, 400) for token in (other, 8)]
    assert drafted([*range(1, 12), *noise, *range(1, 9)], depth=3) == [9, 10, 11]


def test_a_cycle_is_continued_past_the_end_of_the_text():
    assert drafted([9, 1, 2, 1, 2, 1], depth=7) == [2, 1, 2, 1, 2, 1, 2]


@pytest.mark.parametrize("text", [[1], [1, 2, 3]])
def test_new_text_gives_no_draft(text):
    assert drafted(text) == []


def test_a_copy_goes_on_from_another_drafter_s_guess(vocabulary):
    phrase = [*range(20, 30)]
    target = ScriptedModel(vocabulary, [90, *phrase, 91], prompt=phrase)

    class OneStep(Everything):
        def expand(self, drafter, round, done):
            return [[ROOT]]

    engine = target.engine([NgramDrafter(), TimedOracle(target, lambda _: True, 0)], OneStep())
    reply = engine.generate(phrase, max_tokens=12, temperature=0)
    assert [token.source for token in reply.tokens] == [None, "oracle", *["ngram"] * 9, None]


def test_predictions_are_recycled_from_rejected_rows_too():
    drafter = NgramDrafter(lasting=True)
    draft = proposal(drafter, [1, 2, 1], depth=1)
    drafter.learn(draft, [ROOT, draft.tree.children[ROOT][2]], HostScores(favouring(70, 80)))
    assert drafted([5, 1], drafter=drafter) == [70]
    assert drafted([5, 2], drafter=drafter) == [80]
    assert (
        drafted([5, 1], drafter=drafter, owner="other") == drafted([5, 1], drafter=drafter, owner=None) == []
    )
    drafter.clear()
    assert drafted([5, 1], drafter=drafter) == []


def test_the_recycled_table_is_bounded_and_averages(monkeypatch):
    monkeypatch.setattr(recycling, "CAPACITY", 10)
    table = recycling.Recycled()
    for token, row in enumerate(favouring(*[70, 70, 70, 80] * 4)):
        table.learn("", (token, 1), HostLogits(row))
    table.learn("", (99, 1), HostLogits(np.full(1000, np.nan, np.float32)))
    assert len(table) == 10
    recalled = [(each.visits, each.chances) for each in table.recall("", (0, 1))]
    assert recalled == [(16, pytest.approx({70: 0.75, 80: 0.25}, abs=1e-3)), (0, {})]


@given(capacity=st.integers(0, 60), documents=st.lists(texts, max_size=5))
def test_a_corpus_keeps_to_its_size_and_to_its_documents(capacity, documents):
    corpus = Corpus(capacity)
    for document in documents:
        corpus.add(document)
    assert min(capacity // 2, sum(map(len, documents))) <= len(corpus) <= capacity
    pairs = {pair for document in documents for pair in itertools.pairwise(document)}
    assert all((last, token) in pairs for last in range(5) for token, _ in corpus.followers((last,)))


@pytest.mark.parametrize(
    ("history", "second", "copies"),
    [
        (100, {}, True),
        (0, {}, False),
        (100, {"owner": "other"}, False),
        (100, {"cache_prompt": False}, False),
    ],
)
def test_earlier_replies_serve_their_owner_alone(vocabulary, history, second, copies):
    engine = ScriptedModel(vocabulary, [*range(100, 130)]).engine([NgramDrafter(history=history)], "fixed")
    accepted = []
    for options in ({}, second):
        reply = engine.prepare(Request(PROMPT, Sampling(max_tokens=30, temperature=0), **options))
        list(reply)
        accepted.append(reply.statistics.accepted)
    assert accepted == [0, 27 if copies else 0]


def test_only_a_fixed_depth_drafts_a_repeated_prompt_as_if_it_were_new(gguf_file):
    def drafts_twice(controller):
        engine = spec.load(gguf_file, controller=controller, draft_max=3)
        replies = (engine.generate(random_reply(9), max_tokens=40, seed=1, ignore_eos=True) for _ in range(2))
        return [reply.statistics.drafted for reply in replies]

    first, second = drafts_twice("fixed")
    assert first == second
    first, second = drafts_twice(Everything())
    assert first < second


def test_a_file_is_copied_from(gguf_file, tmp_path):
    (tmp_path / "notes.txt").write_text("the quick brown fox jumps", encoding="utf-16")
    engine = spec.load(gguf_file, ngram_corpus=tmp_path / "notes.txt")
    tokens = engine.model.tokenizer.encode("the quick brown fox jumps", add_bos=False)
    assert drafted(tokens[:-4], depth=9, drafter=engine.drafters[0])[:4] == tokens[-4:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ngram_corpus": ["absent.txt"]}, "cannot read absent.txt"),
        ({"ngram_corpus": ["absent.txt"], "spec_type": "none"}, "needs the n-gram drafter"),
        ({"ngram_history": 9, "spec_type": "none"}, "needs the n-gram drafter"),
        ({"ngram_history": -1}, "ngram_history must be"),
    ],
)
def test_bad_sources(gguf_file, options, message):
    with pytest.raises(SpecError, match=message):
        spec.load(gguf_file, **options)


@pytest.mark.parametrize("size", [60, 1000])
def test_too_much_text_is_refused(gguf_file, tmp_path, monkeypatch, size):
    monkeypatch.setattr("spec.loading.build.MAX_CORPUS_TOKENS", 20)
    (tmp_path / "a.txt").write_text("q7" * size)
    with pytest.raises(SpecError, match="holds over 20 tokens"):
        spec.load(gguf_file, ngram_corpus=[tmp_path / "a.txt"])
