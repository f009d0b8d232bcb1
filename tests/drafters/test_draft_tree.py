import math
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spec import ROOT, DraftTree
from spec.adaptive.calibration import Calibration
from spec.drafters.draft_tree import face_value

guesses = st.dictionaries(st.integers(0, 5), st.floats(0, 2) | st.just(math.nan), max_size=4)
offers = st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 99), guesses), max_size=20)


@given(offers=offers, calibrate=st.sampled_from([face_value, Calibration().chances]))
def test_reach_is_a_probability_flow(offers, calibrate):
    tree = DraftTree(9, max_depth=3, width=2, calibrate=calibrate)
    for source, parent, some in offers:
        tree.offer(source, parent % len(tree), some)
    for node in range(len(tree)):
        nodes = tree.walk(tree.path(node))
        assert nodes[-1] == node
        assert len(nodes) - 1 == tree.depths[node] <= 3
        assert tree.reach[node] == pytest.approx(math.prod(tree.chances[each] for each in nodes))
        assert (
            0 <= sum(tree.reach[child] for child in tree.children[node].values()) <= tree.reach[node] + 1e-9
        )


def test_drafters_share_nodes():
    tree = DraftTree(9, max_depth=2, width=1)
    first = tree.offer("a", ROOT, {1: 0.2, 2: 0.1})
    (leaf,) = tree.offer("a", first[1], {5: 0.5}).values()
    second = tree.offer("b", ROOT, {1: 0.4, 3: 0.5, 4: 0.1})
    assert second == {3: 3, 1: first[1]}
    assert tree.sources[1:] == ["a", "a", "b"]
    assert tree.reach[leaf] == pytest.approx(0.2)
    assert tree.with_ancestors([leaf], known=[ROOT]) == [first[1], leaf]


def test_any_mapping_of_numbers_may_be_offered():
    tree = DraftTree(9, max_depth=1, width=2)
    assert tree.offer("a", np.int64(ROOT), MappingProxyType({np.int32(4): np.float32(0.5), 5: 3})) == {
        5: 1,
        4: 2,
    }
    assert tree.offers[ROOT] == {"a": {5: 1.0, 4: 0.5}}
    assert tree.offer("a", 1, {6: 0.5}) == {}


@pytest.mark.parametrize("parent", [1, -2])
def test_a_parent_outside_the_tree_is_an_error(parent):
    with pytest.raises(IndexError, match="no such node"):
        DraftTree(9, max_depth=2).offer("a", parent, {1: 0.5})
