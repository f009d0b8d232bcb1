"""Sliding layers hold only their window, and every reply is still that of a model that holds all."""

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripted import Everything, Oracle, random_reply

import spec
from spec.drafters.draft_model import DraftModel
from spec.engine.slot_file import SlotFiles
from spec.kernels.operations import CacheShape
from spec.target.model import Segment
from spec.target.window import Window

SAMPLING = {"seed": 1, "max_tokens": 12, "ignore_eos": True, "logprobs": 1}
PROMPT = random_reply(700)


@pytest.fixture(scope="module")
def whole(family):
    return spec.load(family("gemma4").folder, swa_full=True, spec_type="none", threads=2).model


def read(model, state, tokens):
    return model.forward([Segment(state, tokens, scored=1, certain=True)])[0]


steps = st.one_of(
    st.tuples(st.just("read"), st.sampled_from([1, 5, 63, 130, 300])),
    st.tuples(st.sampled_from(["truncate", "fork"]), st.floats(0, 1)),
    st.tuples(st.just("mark"), st.lists(st.integers(1, 900), max_size=3)),
)


@given(steps=st.lists(steps, min_size=2, max_size=8))
def test_whatever_can_be_restored_gives_the_logits_of_a_whole_cache(family, whole, steps):
    model = family("gemma4").model
    state, left_behind = model.new_state(), []
    for number, (step, value) in enumerate(steps):
        if step == "read":
            read(model, state, random_reply(value, number))
        elif step == "mark":
            state.mark(value)
        elif step == "truncate":
            state.truncate(int(value * len(state.tokens)))
        else:
            left_behind.append(state)
            state = state.fork(int(value * len(state.tokens)))
    for each in (state, *left_behind):
        wanted = read(whole, whole.new_state(), [*each.tokens, 7])
        np.testing.assert_array_equal(read(model, each, [7]), wanted)


def test_a_window_keeps_its_end_and_its_marks():
    window = Window(100, frozenset())
    assert window.slide(1000, {300}) == [(0, 200), (300, 832)]
    assert [window.restorable(at) for at in (0, 298, 299, 300, 930, 931, 1000)] == [
        0,
        0,
        299,
        300,
        300,
        931,
        1000,
    ]
    assert (window.held(1000), window.surplus(1000)) == ([(200, 300), (832, 1000)], 100)
    assert window.slide(1000, set()) == [(0, 832)]


def test_released_pages_give_their_memory_back(backend):
    cache, entries = backend.cache([CacheShape(8, 128, window=64)]), np.ones((1024, 4096), np.uint8)
    before = psutil.Process().memory_info().rss
    for first in range(0, 64 * 1024, 1024):
        cache.write_layer(0, entries, first)
        cache.release(0, first)
    assert psutil.Process().memory_info().rss - before < 64 * entries.nbytes / 4


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "gemma4, experts", "gpt-oss"])
def test_trees_give_the_same_tokens_past_the_window(family, name):
    model, sampling = family(name).model, SAMPLING | {"max_tokens": 90}
    plain = spec.Engine(model).generate(PROMPT[:100], **sampling)
    drafters = [Oracle(PROMPT[:100] + plain.ids, lambda at: at % 13), DraftModel(model, model.vocabulary)]
    drafted = (engine := spec.Engine(model, drafters, Everything())).generate(PROMPT[:100], **sampling)
    assert [(t.id, t.logprob) for t in drafted.tokens] == [(t.id, t.logprob) for t in plain.tokens]
    assert drafted.statistics.accepted > 60
    assert engine.slots[0].state.window.gaps


def test_a_changed_prompt_goes_back_to_a_checkpoint_even_in_a_saved_slot(family, whole, tmp_path):
    model, changed = family("gemma4").model, [*PROMPT[:400], 5, *PROMPT[401:]]

    def engine():
        drafter = DraftModel(model, model.vocabulary)
        return spec.Engine(model, [drafter], "fixed", draft_max=2, checkpoint_min_step=256)

    (first := engine()).generate(PROMPT, **SAMPLING)
    size = SlotFiles(model, first.drafters).save(first.slots[0], path := tmp_path / "slot")
    assert size < 2 * len(PROMPT) * whole.cache_bytes_per_token * 0.8
    second = engine()
    second.prompt_cache.replace(second.slots[0], SlotFiles(model, second.drafters).restore(path, 4096)[0])
    assert len(SlotFiles(model).restore(path, 4096)[0].state.tokens) > len(PROMPT)  # skipping the drafter's

    cold = spec.Engine(whole).generate(changed, **SAMPLING)
    for each in (first, second):
        reply = each.generate(changed, **SAMPLING)
        assert [(t.id, t.logprob) for t in reply.tokens] == [(t.id, t.logprob) for t in cold.tokens]
        assert (reply.statistics.matched_tokens, reply.statistics.cached_tokens) == (400, 256)
        assert "a sliding window goes back only to a checkpoint" in reply.statistics.cache_reason
    with pytest.raises(spec.SpecError, match="another model"):
        SlotFiles(whole).restore(path, 4096)


def test_only_a_whole_cache_can_shift(family, whole, caplog):
    assert spec.Engine(whole, context_shift=True).context_shift
    assert not spec.Engine(family("gemma4").model, context_shift=True).context_shift
    assert "--swa-full" in caplog.text


def test_inspect_gives_the_window(cli, family):
    assert "9 tokens; a sequence or a checkpoint takes" in cli("inspect", family("gemma3").folder).out
