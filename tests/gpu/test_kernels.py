import numpy as np
import pytest
from support import operations
from support.weights import random_tensor

pytest.importorskip("triton")

from spec.kernels.backend import Span
from spec.kernels.gpu_formats import format_of, layout_of
from spec.kernels.native import native
from spec.kernels.operations import CacheShape, CacheTypes, DeltaShape, ExpertsSpec, Routing
from spec.kernels.stored import StoredTensor, block_size
from spec.kernels.triton import self_check as check
from spec.kernels.triton.batch import SPLIT_POSITIONS

pytestmark = pytest.mark.gpu
F16, Q8 = CacheTypes(), CacheTypes("q8_0", "q8_0")


# Types that come to the same formats differ only on the host.
@pytest.mark.parametrize(
    "kind", {(layout_of(name), format_of(name)): name for name in native.weight_types()}.values()
)
def test_every_type_is_unpacked_exactly_and_multiplied(gpu, kind):
    tensor = random_tensor(np.random.default_rng(0), kind, 40, 512)
    unpacked = gpu.to_numpy(gpu.take(gpu.matrix(tensor), range(40)))
    np.testing.assert_allclose(unpacked, tensor.floats(), rtol=1e-6, atol=1e-6 * abs(unpacked).max())
    assert check.error_of(check.product_case(tensor, [1]), gpu) < 2e-3


@pytest.mark.parametrize(
    ("kind", "columns"), [("Q4_K", 768), ("Q8_0", 352), ("Q5_1", 96), ("IQ4_NL", 288), ("F16", 300)]
)
def test_a_products_row_is_the_same_in_any_number_of_rows(tiled, kind, columns):
    random = np.random.default_rng(1)
    tensor, x = random_tensor(random, kind, 72, columns), random.standard_normal((70, columns), np.float32)
    x[0] *= 1e6  # far past float16
    project = tiled.projection([tiled.matrix(tensor)])
    many, *fewer = (tiled.to_numpy(project(tiled.from_numpy(x[:rows]))) for rows in (70, 1, 17, 64))
    wanted = x @ tensor.floats().T
    assert (abs(many - wanted).max(axis=1) < 2e-3 * abs(wanted).max(axis=1)).all()
    for some in fewer:
        np.testing.assert_array_equal(some, many[: len(some)])


BIAS = np.linspace(-0.2, 0.2, 12, dtype=np.float32)
CASES = {
    "mlp": check.mlp_case(operations.PLAIN_MLP),
    "mlp with GELU and a norm after it": check.mlp_case(operations.GELU_MLP),
    "mlp with no norm and no residual": check.mlp_case(operations.BARE_MLP),
    "convolution": check.convolution_case(3, 24),
    "softmax experts": check.experts_case(Routing(2, normalised=False)),
    "grouped experts": check.experts_case(Routing(3, True, True, 2.5, 3, 2, BIAS), 12, 2),
    "grouped softmax experts": check.experts_case(Routing(2, groups=4, groups_used=2), rows=1),
    "attention": check.attention_case(operations.attention(3, 1, 24), F16, 36),
    "gated attention, q8_0": check.attention_case(operations.attention(2, 2, 40, gated=True), Q8),
    "a window": check.attention_case(operations.attention(2, 1, 32, window=3), CacheTypes("q8_0"), 40),
    **{
        f"attention with {name}": check.attention_case(operations.attention(4, 2, 32, **options), F16)
        for name, options in operations.ATTENTION_OPTIONS.items()
    },
    "the text alone": check.attention_case(
        operations.attention(2, 1, 32, window=5, reads_only=True, text_only=True), F16, 70
    ),
    "latents": check.latent_case(F16, 48, 3, 36),
    "latents, q8_0": check.latent_case(Q8),
    "delta": check.delta_case(DeltaShape(2, 4, 24, 20, 4), 2),
    "delta, wide": check.delta_case(DeltaShape(1, 1, 128, 128, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_operations_match_the_reference(tiled, name):
    assert check.error_of(CASES[name], tiled) < (8e-3 if "q8_0" in name or "window" in name else 3e-3)


def test_many_rows(gpu):
    """Over several pages and splits."""
    assert check.error_of(check.attention_case(operations.attention(1, 1, 32), F16, 510), gpu) < 3e-3
    assert check.error_of(check.experts_case(Routing(4), 5, 70), gpu) < 3e-3


def test_experts_give_a_row_the_same_bits_in_any_number_of_rows(gpu):
    random, width = np.random.default_rng(2), 32

    def stack(count, rows, columns):
        return gpu.matrices(random_tensor(random, "F16", count * rows, columns), count)

    routed = list(zip(stack(3, 32, width), stack(3, 32, width), stack(3, width, 32), strict=True))
    shared = [*stack(2, 512, width), *stack(1, width, 512)]  # its last product has two spans
    options = ExpertsSpec(operations.norm(width), Routing(2), np.full(width, 0.1, np.float32))
    mix, x = (
        gpu.experts(options, stack(1, 3, width)[0], routed, [shared]),
        random.standard_normal((70, width), np.float32),
    )
    many, *fewer = (gpu.to_numpy(mix(gpu.from_numpy(x[-rows:]))) for rows in (70, 1, 17))
    for some in fewer:
        np.testing.assert_array_equal(some, many[-len(some) :])


@pytest.mark.parametrize(
    "options", [{"sinks": np.float32([0, 2])}, {"window": 40}], ids=["sinks", "a window"]
)
def test_attention_gives_a_row_the_same_bits_however_its_splits_are_joined(gpu, options):
    """In a prompt; alone; and in a tree whose paths cross from the first split into the second."""
    layer, length = operations.attention(2, 1, 32, **options), SPLIT_POSITIONS + 2
    attend, cache = gpu.attention(0, layer), gpu.cache([CacheShape(1, 32)])
    x = np.random.default_rng(3).standard_normal((length, 4 * 32), np.float32)

    def run(committed, rows, parents):
        batch = gpu.batch([Span(cache, committed, list(parents), len(rows))], [layer.rope])
        return gpu.to_numpy(attend(gpu.from_numpy(x[rows]), batch))

    prompt = run(0, [*range(length)], range(-1, length - 1))
    np.testing.assert_array_equal(run(length - 1, [-1], [-1]), prompt[-1:])
    tree = run(length - 4, [-4, 0, -3, 1, -2, 2, -1, 3], [-1, 0, 0, 1, 2, 2, 4, 4])
    np.testing.assert_array_equal(tree[::2], prompt[-4:])
    np.testing.assert_array_equal(run(5, [5], [-1]), prompt[5:6])


@pytest.mark.parametrize("kind", native.weight_types())
def test_weights_take_little_more_than_in_their_file(gpu, kind):
    tensor = StoredTensor.zeros(kind, (2880, 2880 if block_size(kind)[0] < 256 else 4096))
    # Here a type with entries has a code for each weight.
    layout = native.tile_layout(kind)
    widened = layout["run"] or kind in ("TQ1_0", "IQ4_KSS")
    most = (layout["bits"] + 0.7) / 8 * tensor.size if widened else 1.1 * tensor.nbytes
    assert tensor.nbytes <= gpu.memory_for(tensor) <= most
