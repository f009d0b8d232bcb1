import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny

pytest.importorskip("triton")

from support.gpus import TapeGpu

import spec
from spec.drafters.draft_model import DraftModel
from spec.drafters.ngram import NgramDrafter
from spec.kernels.operations import AttentionSpec
from spec.kernels.scores import AT_HAND
from spec.kernels.triton import TritonBackend
from spec.kernels.triton.device import INTERPRETED
from spec.target.model import Model, Segment

pytestmark = pytest.mark.gpu


@given(
    st.integers(0, 1 << 30),
    st.sampled_from([5, 128, 129, 300]),
    st.sampled_from([2, 40, 1 << 20]),
    st.sampled_from([0.0, -math.inf, math.inf, math.nan]),
    st.floats(0, 1),
)
def test_a_handle_on_the_device_answers_as_one_on_the_host(gpu, backend, seed, size, levels, odd, share):
    """With few levels, there are ties at every rank."""
    random = np.random.default_rng(seed)
    logits = random.integers(0, levels, (3, size + 2)).astype(np.float32)
    logits[1, random.random(size + 2) < share] = odd
    ours, right = (each.scores(each.from_numpy(logits), size).part(1, 2) for each in (gpu, backend))
    tokens = random.integers(0, size, 3).tolist()
    for row, wanted in zip(ours, right, strict=True):
        assert row.usable() == wanted.usable()
        np.testing.assert_array_equal(row.at(tokens), wanted.at(tokens))
        for count in (1, 6, 40, 127, 128, 200):
            assert [*row.best(count).items()] == [*wanted.best(count).items()]
    np.testing.assert_array_equal(np.asarray(ours), logits[1:, :size])


@pytest.mark.parametrize("seed", range(12))
def test_draws_and_totals_on_the_device_are_the_hosts(tiled, backend, seed):
    random = np.random.default_rng(seed)
    logits, key = (
        random.normal(0, 2, (1, 2500)).astype(np.float32),
        int(random.integers(1 << 64, dtype=np.uint64)),
    )
    ours, right = (each.scores(each.from_numpy(logits), 2400)[0] for each in (tiled, backend))
    temperature, free = random.uniform(0.3, 3), right.draw(key, 1.5)
    for banned in (), {free, *right.best(2)}, {*right.best(130)}:
        assert ours.draw(key, temperature, banned) == right.draw(key, temperature, banned)
    assert ours.log_total() == pytest.approx(right.log_total(), abs=1e-5)
    *_, (last, floor) = right.best(AT_HAND).items()
    assert ours.about([last, int(logits[0, :2400].argmin())]) == [floor, floor]


@pytest.fixture
def taped(backend):
    if not INTERPRETED:
        pytest.skip("a tape stands in for graphs under the interpreter only")
    return TritonBackend(TapeGpu(), backend)


def test_whole_logits_come_back_only_when_a_request_needs_them(folder, taped, monkeypatch):
    model, widths, fetch = Model(tiny.open_model(folder), taped), set(), taped.gpu.fetch
    monkeypatch.setattr(
        taped.gpu, "fetch", lambda all: widths.update(each.shape[-1] for each in all) or fetch(all)
    )
    engine = spec.Engine(model, [NgramDrafter(), DraftModel(model, model.vocabulary)], "fixed", draft_max=2)
    engine.generate([20, 30, 20], max_tokens=4, seed=1, ignore_eos=True)
    engine.generate([20, 30, 20], max_tokens=2, seed=1, logprobs=5, repeat_penalty=1.2)
    engine.generate([20, 30, 20], max_tokens=2, seed=1, top_k=0, top_p=1, min_p=0)
    assert max(widths) == AT_HAND
    engine.generate([20, 30, 20], max_tokens=1, logprobs=200)
    assert max(widths) == tiny.TOKENS


def test_handles_outlive_the_next_replay(folder, taped):
    model = Model(tiny.open_model(folder), taped)
    outputs = [model.score([Segment(model.new_state(), [token])], [2])[0] for token in (5, 5, 6)]
    assert taped.gpu.replays == 2
    for handles in zip(*outputs, strict=True):
        first, same, other = (each.numpy() for each in handles)
        assert np.array_equal(first, same)
        assert not np.array_equal(same, other)


def test_a_gpu_that_lacks_an_option_is_refused_by_name(folder, monkeypatch):
    monkeypatch.setattr(TritonBackend, "runs", TritonBackend.runs | {AttentionSpec: ()})
    with pytest.raises(spec.SpecError, match=r"needs AttentionSpec\.rope, which the back end triton"):
        spec.load(folder, backend="triton")
