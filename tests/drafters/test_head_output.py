"""Scoring only the likely rows of an output matrix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.weights import dequantized, random_tensor

from spec.drafters.heads.output import MISSED_SHARE, RECENT_TOKENS, Output
from spec.kernels import create_backend
from spec.kernels.operations import Norm
from spec.target.files.tensor_views import columns_of, swapped_halves

ROWS, TOKENS, WIDTH = 40_000, 39_990, 32


def output_on(backend, type_name="Q4_0"):
    tensor = random_tensor(np.random.default_rng(0), type_name, ROWS, WIDTH)
    return Output(backend, backend.matrix(tensor), Norm(np.ones(WIDTH, np.float32), 1e-6), ROWS, TOKENS)


@pytest.fixture(scope="module")
def output(backend):
    return output_on(backend)


def scored_tokens(output, *texts):
    subset = output.shortlist_for(texts).subset
    return range(TOKENS) if subset is None else subset.ids


@pytest.mark.parametrize(("name", "type_name"), [("cpu", "Q4_0"), ("cpu", "F16"), ("reference", "Q8_0")])
def test_a_shortlist_has_the_whole_matrixs_logits(name, type_name):
    output = output_on(backend := create_backend(name, 2), type_name)
    x = backend.from_numpy(np.random.default_rng(1).normal(size=(3, WIDTH)).astype(np.float32))
    short, whole = (
        output.by_token(each.project(x), each)[2]
        for each in (output.shortlist_for([[6000]]), output.shortlist_for([[37_000]]))
    )
    values, wanted = short.numpy(), whole.numpy()
    kept = np.isfinite(values)
    assert kept[:6001].all()
    assert kept[-2000:].all()
    assert (len(values), kept.mean()) == (TOKENS, pytest.approx(0.3, abs=0.01))
    np.testing.assert_allclose(values[kept], wanted[kept], atol=1e-6)
    assert list(short.best(3)) == np.argsort(-values)[:3].tolist()
    assert short.at([20_000, 5]) == [-np.inf, values[5]]


@given(st.lists(st.tuples(st.integers(1, TOKENS), st.integers(1, 400)), min_size=1, max_size=3))
def test_nearly_all_of_every_texts_recent_tokens_are_scored(output, kinds):
    texts = [np.random.default_rng(count).integers(0, end, count).tolist() for end, count in kinds]
    scored = scored_tokens(output, *texts)
    assert all(np.isin(text[-RECENT_TOKENS:], scored).mean() >= 1 - MISSED_SHARE for text in texts)


def test_it_follows_a_change_of_language_and_is_not_widened_by_special_tokens(output):
    common, rare = [100, 900, TOKENS - 1] * 100, [36_000] * 10
    assert 36_000 in scored_tokens(output, common + rare)
    assert len(scored_tokens(output, rare + common)) < ROWS / 5


@pytest.mark.parametrize(("type_name", "half"), [("Q4_K", 256), ("Q4_K", 128), ("IQ4_KS", 256), ("BF16", 24)])
def test_halves_of_a_matrix(type_name, half):
    tensor = random_tensor(np.random.default_rng(0), type_name, 8, 2 * half)
    first, second = np.hsplit(dequantized(tensor), 2)
    np.testing.assert_array_equal(dequantized(columns_of(tensor, half, half)), second)
    np.testing.assert_array_equal(dequantized(swapped_halves(tensor)), np.hstack([second, first]))
