import pytest
from hypothesis import given
from hypothesis import strategies as st

from spec import ROOT, Draft, DraftJob, DraftTree
from spec.drafters.ngram import NgramDrafter
from spec.drafters.suffix_index import LONGEST_MATCH, SuffixIndex

texts = st.lists(st.integers(0, 4), min_size=1, max_size=40)


def index_of(tokens):
    index = SuffixIndex()
    index.extend(tokens)
    return index


def drafted(tokens, depth=4, width=3):
    tree = DraftTree(tokens[-1], depth, width)
    NgramDrafter().propose(DraftJob([Draft("ngram", tokens, tree, index_of(tokens), 1000, None)], iter(())))
    return tree


@given(text=texts)
def test_matches_are_real_and_include_the_longest(text):
    def length(end):
        return max(
            n for n in range(min(end, LONGEST_MATCH) + 1) if text[end - n : end] == text[len(text) - n :]
        )

    found = index_of(text).matches()
    assert all(length(end) == claimed for end, claimed in found)
    if text.count(text[-1]) <= 12:
        assert sorted(found) == [(end, length(end)) for end in range(1, len(text)) if length(end)]


@given(first=texts, second=texts, shared=st.integers(0, 40))
def test_a_reused_index_equals_a_new_one(first, second, shared):
    text = first[:shared] + second
    index = index_of(first).shared_with(text)
    index.extend(text[len(index.tokens) :])
    assert vars(index) == vars(index_of(text))


def test_the_longest_match_leads_and_others_are_siblings():
    tree = drafted([1, 2, 3, 4, 50, 51, 52, 53, 9, 4, 60, 61, 1, 2, 3, 4])
    assert tree.path(tree.best_chain()[-1]) == [50, 51, 52, 53]
    assert tree.reach[tree.children[ROOT][50]] > 3 * tree.reach[tree.children[ROOT][60]] > 0


def test_a_long_match_is_not_buried_under_recent_short_ones():
    noise = [token for other in range(100, 400) for token in (other, 8)]
    tree = drafted([*range(1, 12), *noise, *range(1, 9)], depth=3)
    assert tree.path(tree.best_chain()[-1]) == [9, 10, 11]


def test_a_cycle_is_continued_past_the_end_of_the_text():
    tree = drafted([9, 1, 2, 1, 2, 1], depth=7)
    assert tree.path(tree.best_chain()[-1]) == [2, 1, 2, 1, 2, 1, 2]


@pytest.mark.parametrize("text", [[1], [1, 2, 3]])
def test_new_text_gives_no_draft(text):
    assert len(drafted(text)) == 1
