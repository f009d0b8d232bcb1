"""A row's logits are the same bits, whatever shares its pass."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny

from spec.kernels.cpu import CpuBackend
from spec.kernels.native import native
from spec.kernels.operations import CacheTypes
from spec.target.model import Model, Segment

tokens = st.integers(0, tiny.TOKENS - 1)
threads = st.integers(1, 4)
# Lengths around the cache's pages and the products' sweeps.
texts = st.builds(
    lambda length, seed: np.random.default_rng(seed).integers(0, tiny.TOKENS, length).tolist(),
    st.sampled_from([1, 2, 17, 31, 60, 63, 64, 65, 120, 129]),
    st.integers(0, 99),
)
trees = st.lists(st.tuples(tokens, st.floats(0, 1, exclude_max=True)), min_size=1, max_size=24)


@pytest.fixture(
    scope="module",
    params=[
        *(("llama", isa, suffix) for isa in native.instruction_sets() for suffix in ("", ":Q4_0", ":Q8_0")),
        *((name, isa, ":Q4_0") for isa in native.instruction_sets() for name in ("qwen35moe", "deepseek2")),
        *((name, native.instruction_sets()[0], ":Q8_0") for name in ("qwen3moe", "qwen35", "deepseek2")),
        *(
            (name, native.instruction_sets()[0], ":Q4_0")
            for name in ("gemma4, experts", "gpt-oss", "minimax-m2", "mistral3", "qwen3next")
        ),
    ],
    ids=" ".join,
)
def load(request, folder, family):
    name, isa, suffix = request.param
    file = tiny.open_model(f"{folder if name == 'llama' else family(name).folder}{suffix}")
    cache = CacheTypes("q8_0", "q4_0") if suffix == ":Q8_0" else CacheTypes()
    return functools.cache(lambda threads: Model(file, CpuBackend(threads, isa), cache))


def feed(model, state, text, certain=False):
    (logits,) = model.forward([Segment(state, text, certain=certain)])
    if not certain:
        state.commit(range(len(text)))
    return logits


def alone(model, text):
    return feed(model, model.new_state(), text, certain=True)


@given(text=texts, sizes=st.lists(st.integers(1, 70), min_size=1, max_size=5), threads=threads)
def test_chunks_and_threads(load, text, sizes, threads):
    model, parts = load(threads), []
    state = model.new_state()
    while rest := text[len(state.tokens) :]:
        parts.append(feed(model, state, rest[: sizes[len(parts) % len(sizes)]], len(parts) % 3 == 1))
    np.testing.assert_array_equal(np.concatenate(parts), alone(load(1), text))


@given(text=texts, tree=trees, split=st.integers(0, 24), threads=threads)
def test_each_node_of_a_tree_equals_the_end_of_its_chain(load, text, tree, split, threads):
    model = load(threads)
    nodes = [token for token, _ in tree]
    parents = [int((1 - share**2) * (row + 1) - 1e-9) - 1 for row, (_, share) in enumerate(tree)]
    paths = {-1: []}
    for row, parent in enumerate(parents):
        paths[row] = [*paths[parent], row]

    state = model.new_state()
    feed(model, state, text)
    parts = [part for part in (slice(split), slice(split, None)) if nodes[part]]
    logits = np.concatenate([model.forward([Segment(state, nodes[p], parents[p])])[0] for p in parts])
    for row in range(len(nodes)):
        chain = text + [nodes[each] for each in paths[row]]
        np.testing.assert_array_equal(logits[row], alone(load(1), chain)[-1])

    state.commit(paths[len(nodes) - 1])
    assert state.tokens == chain
    np.testing.assert_array_equal(feed(model, state, [7])[0], alone(load(1), [*chain, 7])[-1])


@given(others=st.lists(texts, min_size=2, max_size=4), threads=threads)
def test_other_sequences_in_the_pass(load, others, threads):
    model = load(threads)
    together = model.forward([Segment(model.new_state(), text) for text in others])
    for text, logits in zip(others, together, strict=True):
        np.testing.assert_array_equal(logits, alone(load(1), text))


@given(first=texts, second=texts, kept=st.integers(0, 130))
def test_a_truncated_state_keeps_nothing_of_what_followed(load, first, second, kept):
    model = load(2)
    state = model.new_state()
    state.mark([kept])
    feed(model, state, first, certain=kept % 2 == 0)
    state.truncate(kept)
    np.testing.assert_array_equal(
        feed(model, state, second), alone(model, first[:kept] + second)[-len(second) :]
    )


def test_rejected_drafts_never_touch_recurrent_state(hybrid):
    model, text = hybrid.model, [9, 8, 7, 6]
    drafted, plain = model.new_state(), model.new_state()
    feed(model, drafted, text)
    before = drafted.recurrent.numpy().copy()
    model.forward([Segment(drafted, [20, 21, 22, 23, 24, 25, 26])])
    np.testing.assert_array_equal(drafted.recurrent.numpy(), before)
    drafted.commit([0, 1, 2])
    feed(model, drafted, [30], certain=True)
    feed(model, plain, [*text, 20, 21, 22, 30], certain=True)
    assert (plain.recurrent.numpy() != before).any()
    np.testing.assert_array_equal(drafted.recurrent.numpy(), plain.recurrent.numpy())


def test_only_a_path_can_be_committed(model):
    state = model.new_state()
    model.forward([Segment(state, [3, 4, 5], [-1, 0, 0])])
    for rows in ([1], [0, 1, 2], [0, 3]):
        with pytest.raises(ValueError, match="only a path"):
            state.commit(rows)
