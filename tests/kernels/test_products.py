import hashlib
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy
from support.weights import dequantized, random_tensor

from spec.kernels import create_backend
from spec.kernels.cpu import CpuBackend
from spec.kernels.native import native
from spec.kernels.operations import MlpSpec, Norm
from spec.kernels.stored import FLOAT_TYPES, StoredTensor, plain_type

TYPES = native.weight_types()
# Interleaving changes only how a type is read.
PLAIN_TYPES = [name for name in TYPES if name == plain_type(name)]
IK_FILE = Path(__file__).parents[1] / "data" / "ik-types.safetensors"
IK_SAMPLES = safetensors.numpy.load_file(IK_FILE)
GGUF_TYPES = [kind.name for kind in gguf.quants._type_traits]


@pytest.fixture(params=native.instruction_sets(), scope="module")
def isa(request):
    return request.param


def run(backend, operation, x, *more):
    return backend.to_numpy(operation(*(backend.from_numpy(np.float32(each)) for each in (x, *more))))


def multiply(backend, tensor, x):
    return run(backend, backend.projection([backend.matrix(tensor)]), x)


@pytest.mark.parametrize("type_name", ["F32", "F16", *GGUF_TYPES])
def test_repacking_changes_no_weight(backend, type_name):
    tensor = random_tensor(np.random.default_rng(0), type_name, 75, 512)
    ours = backend.to_numpy(backend.take(backend.matrix(tensor), range(75)))
    np.testing.assert_array_equal(ours, dequantized(tensor))


@pytest.mark.parametrize("type_name", IK_SAMPLES)
def test_rows_that_ik_llama_cpp_quantized_have_its_values(type_name):
    """Of 8337e4c, with a digest of what its own code decodes them to."""
    with safetensors.safe_open(IK_FILE, "numpy") as file:
        values = StoredTensor.from_bytes(type_name, (8, 512), IK_SAMPLES[type_name]).floats()
        unsigned_zeros = values + np.float32(0)
        assert hashlib.sha256(unsigned_zeros.tobytes()).hexdigest() == file.metadata()[type_name]


@pytest.mark.parametrize(
    "type_name", [name for name in TYPES if name not in ("F32", "F16", *GGUF_TYPES, *IK_SAMPLES)]
)
def test_ik_types_have_ik_llama_cpps_values(backend, shared, type_name):
    stored = safetensors.numpy.load_file(shared / "reference" / "quants" / "ik-types.safetensors")
    wanted = stored.get(f"{type_name}.values_table", stored[f"{type_name}.values"])
    tensor = StoredTensor.from_bytes(type_name, wanted.shape, stored[f"{type_name}.bytes"])
    np.testing.assert_array_equal(backend.to_numpy(backend.take(backend.matrix(tensor), range(16))), wanted)
    np.testing.assert_array_equal(tensor.floats(), wanted)


@pytest.mark.parametrize("type_name", ["F16", "Q8_0", "Q6_K"])
def test_a_draft_head_is_4_bit_but_for_its_best_outputs(backend, type_name):
    random = np.random.default_rng(0)
    tensor, x = random_tensor(random, type_name, 300, 256), random.normal(size=(3, 256))
    norm = Norm(np.float32(random.uniform(0.5, 2, 256)), 1e-6)
    ours = run(backend, backend.draft_head(backend.matrix(tensor), tensor, norm), x)

    weights, q4 = np.float32(dequantized(tensor)), gguf.GGMLQuantizationType.Q4_0
    normed = x / np.sqrt(np.square(x).mean(axis=1, keepdims=True)) * norm.weight
    exact, rough = normed @ weights.T, normed @ gguf.dequantize(gguf.quantize(weights, q4), q4).T
    for row in range(3):
        order, scale = np.argsort(-rough[row]), exact[row].std()
        np.testing.assert_allclose(ours[row, order[:5]], exact[row, order[:5]], atol=1e-4 * scale)
        np.testing.assert_allclose(ours[row, order[12:]], rough[row, order[12:]], atol=0.03 * scale)
        assert abs(rough[row] - exact[row]).max() > 0.1 * scale


def test_every_exponent_of_mxfp4(backend):
    blocks = np.full((250, 17), 0x21, np.uint8)
    blocks[:, 0] = range(250)
    tensor = StoredTensor.from_bytes("MXFP4", (250, 32), blocks)
    np.testing.assert_array_equal(
        backend.to_numpy(backend.take(backend.matrix(tensor), range(250))), tensor.floats()
    )


@pytest.mark.parametrize("type_name", TYPES)
def test_weights_left_in_their_file_give_the_same_bits(backend, type_name):
    random = np.random.default_rng(7)
    tensor, x = random_tensor(random, type_name, 72, 512), random.normal(size=(3, 512))
    data = tensor.read(0, tensor.rows)
    mapped = backend.matrix(replace(tensor, read=None, map=data.copy), mapped=True)
    np.testing.assert_array_equal(run(backend, backend.projection([mapped]), x), multiply(backend, tensor, x))
    np.testing.assert_array_equal(backend.to_numpy(backend.take(mapped, [71, 2])), tensor.floats()[[71, 2]])


@pytest.mark.parametrize("type_name", PLAIN_TYPES)
def test_whole_panels_are_repacked_as_short_ones_are(isa, type_name):
    """The commonest types' whole panels are made in vectors, and a short one is always decoded."""
    backend, tensor = CpuBackend(1, isa), random_tensor(np.random.default_rng(3), type_name, 32, 768)
    whole, *halves = (backend.matrix(each) for each in (tensor, *tensor.split(2)))
    wanted = np.vstack([backend.to_numpy(backend.take(half, range(16))) for half in halves])
    np.testing.assert_array_equal(backend.to_numpy(backend.take(whole, range(32))), wanted)


@pytest.mark.parametrize("type_name", PLAIN_TYPES)
def test_products_are_exact_for_inputs_that_need_no_rounding(isa, type_name):
    random = np.random.default_rng(1)
    tensor = random_tensor(random, type_name, 45, 768)
    x = random.integers(-127, 128, (7, 768)).astype(float)
    x[:, ::32] = 127
    x[0], x[1] = 127, -127  # the largest sums
    weights = dequantized(tensor)
    bound = 1e-6 * abs(x) @ abs(weights).T
    assert (abs(multiply(CpuBackend(2, isa), tensor, x) - x @ weights.T) <= bound).all()


@pytest.mark.parametrize("type_name", PLAIN_TYPES)
def test_products_stay_within_the_rounding_of_their_inputs(isa, type_name):
    random = np.random.default_rng(2)
    tensor = random_tensor(random, type_name, 33, 512)
    x = np.float32(random.normal(size=(9, 512)) * random.uniform(0.01, 30, (9, 1)))
    weights = dequantized(tensor)
    steps = np.repeat(abs(x).reshape(9, -1, 32).max(axis=2) / 127, 32, axis=1)
    # Rounding errors are uniform within a step, so their sum has this standard deviation.
    deviation = np.sqrt(steps**2 / 12 @ weights.T**2)
    allowed = deviation * (0.01 if type_name in FLOAT_TYPES else 5)
    assert (abs(multiply(CpuBackend(2, isa), tensor, x) - x @ weights.T) <= allowed).all()


@pytest.mark.parametrize("type_name", PLAIN_TYPES)
def test_a_row_does_not_depend_on_row_count_or_threads(isa, type_name):
    random = np.random.default_rng(3)
    tensor, x = random_tensor(random, type_name, 70, 512), random.normal(size=(131, 512))
    whole = multiply(CpuBackend(1, isa), tensor, x)
    backend = CpuBackend(3, isa)
    for count in [*range(1, 19), 31, 64, 65]:
        np.testing.assert_array_equal(multiply(backend, tensor, x[-count:]), whole[-count:])


@pytest.mark.parametrize(
    ("types", "width", "inner"),
    [
        (("F32", "F16", "BF16"), 37, 51),
        (("Q4_K", "Q6_K", "Q5_0"), 256, 96),
        (("Q8_0", "F16", "Q4_K"), 64, 256),
    ],
)
def test_fused_operations_match_the_reference(isa, types, width, inner):
    random = np.random.default_rng(4)
    gate, up = (random_tensor(random, name, inner, width) for name in types[:2])
    down = random_tensor(random, types[2], width, inner)
    norm = Norm(np.float32(random.uniform(0.5, 1.5, width)), 1e-5)
    bias = np.float32(random.normal(size=2 * inner))
    x, residual = random.normal(size=(5, width)), random.normal(size=(5, 2 * inner))

    def results(backend):
        matrices = [backend.matrix(tensor) for tensor in (gate, up, down)]
        projected = run(backend, backend.projection(matrices[:2], norm, bias), x, residual) - residual - bias
        return projected, run(backend, backend.gated_mlp(MlpSpec(norm), *matrices), x) - x

    share = 1e-5 if types[0] == "F32" else 0.03
    for ours, wanted in zip(
        results(CpuBackend(2, isa)), results(create_backend("reference", 1)), strict=True
    ):
        np.testing.assert_allclose(ours, wanted, atol=share * abs(wanted).max())


def test_a_value_that_is_not_finite_spoils_its_own_row_only(isa):
    random = np.random.default_rng(5)
    x = random.normal(size=(3, 64))
    x[0, 9], x[2, 40] = np.nan, np.inf
    out = multiply(CpuBackend(1, isa), random_tensor(random, "Q4_0", 32, 64), x)
    assert np.isfinite(out).sum(axis=1).tolist() == [0, 32, 0]


def test_shapes_that_do_not_fit_raise_rather_than_crash(backend):
    matrix = backend.matrix(StoredTensor.from_floats(np.ones((4, 8), np.float32)))
    with pytest.raises(ValueError, match="do not fit"):
        run(backend, backend.projection([matrix]), np.ones((1, 9)))
    with pytest.raises(ValueError, match="outside"):
        backend.take(matrix, [4])
    with pytest.raises(ValueError, match="does not fit"):
        backend.projection([matrix], Norm(np.ones(7, np.float32), 1e-5))


@pytest.mark.parametrize("count", [1, 5, 40, 5000])
def test_top_k_is_a_stable_sort_without_banned_values(count):
    values = np.float32(np.random.default_rng(6).integers(0, 200, 3000))
    values[::7], values[3] = -np.inf, np.nan
    wanted = [index for index in np.argsort(-values, kind="stable") if values[index] >= 0]
    assert native.top_k(values, count).tolist() == wanted[:count]
