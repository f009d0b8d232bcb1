import numpy as np
import pytest

from spec.kernels import create_backend
from spec.kernels.backend import Span
from spec.kernels.cpu import CpuBackend
from spec.kernels.native import native
from spec.kernels.operations import AttentionSpec, CacheShape, CacheTypes, Heads, LatentSpec, Norm, Rope


@pytest.mark.parametrize("isa", native.instruction_sets())
@pytest.mark.parametrize(
    ("heads", "pairs", "adjacent", "normed"),
    [
        (Heads(4, 4, 64), 32, True, False),
        (Heads(6, 2, 24), 12, False, True),
        (Heads(7, 1, 128), 16, False, False),
        (Heads(2, 1, 10), 3, True, True),
    ],
)
@pytest.mark.parametrize(
    "types", [("f16", "f16"), ("q8_0", "q8_0"), ("q4_0", "f16"), ("q8_0", "q4_0")], ids="/".join
)
def test_a_prompt_then_trees_match_the_reference(isa, types, heads, pairs, adjacent, normed):
    def results(backend):
        random = np.random.default_rng(0)
        norms = [
            Norm(np.float32(random.uniform(0.5, 1.5, heads.size)), 1e-6) if normed else None for _ in "qk"
        ]
        rope = Rope(tuple(100.0 ** -np.linspace(0, 1, pairs)), 1.1, adjacent_pairs=adjacent)
        attend = backend.attention(1, AttentionSpec(heads, rope, *norms))
        cache, committed = (
            backend.cache([CacheShape(3, 16), CacheShape(heads.key_value, heads.size)], CacheTypes(*types)),
            0,
        )
        for rows, branches in ((123, False), (13, True), (1, False), (70, True), (2, False)):
            parents = [int(random.integers(-1, row)) if branches else row - 1 for row in range(rows)]
            qkv = np.float32(random.normal(size=(rows, (heads.query + 2 * heads.key_value) * heads.size)))
            batch = backend.batch([Span(cache, committed, parents, rows)], [rope])
            yield backend.to_numpy(attend(backend.from_numpy(qkv), batch))
            path = [rows - 1]
            while parents[path[0]] >= 0:
                path.insert(0, parents[path[0]])
            cache.keep(committed, path)
            committed += len(path)

    for ours, wanted in zip(
        results(CpuBackend(3, isa)), results(create_backend("reference", 1)), strict=True
    ):
        # The reference leaves out float16's rounding, and a rotated key may round to the next code.
        errors = abs(ours - wanted)
        assert np.quantile(errors, 1 if types[0] == "f16" else 0.98) < 6e-3
        assert errors.max() < 0.2


NO_ROPE = Rope((1.0,))
LONG = 1530  # so that a tree crosses the end of a page and of a chunk


class Layer:
    """Ordinary attention with some options, or latent attention."""

    def __init__(self, backend, types="f16", latent=False, **options):
        self.backend, self.latent, self.committed = backend, latent, 0
        if latent:
            self.rope, shape = Rope((1.0, 0.1), first_channel=36), CacheShape(1, 40, 36)
            self.attend = backend.latent_attention(
                0, LatentSpec(heads=3, norm=Norm(np.ones(36, np.float32), 1e-6), rope=self.rope, scale=0.3)
            )
        else:
            self.rope, shape = NO_ROPE, CacheShape(2, 16, window=options.get("window", 0))
            self.attend = backend.attention(0, AttentionSpec(Heads(6, 2, 16), self.rope, **options))
        self.cache = backend.cache([shape], CacheTypes(types, types))

    def __call__(self, rows, parents=None):
        """A chain is committed, and a tree is not."""
        count, backend = len(rows), self.backend
        batch = backend.batch(
            [Span(self.cache, self.committed, parents or [*range(-1, count - 1)], count)], [self.rope]
        )
        parts = np.hsplit(rows, [120]) if self.latent else [rows]
        out = backend.to_numpy(
            self.attend(*(backend.from_numpy(np.ascontiguousarray(each)) for each in parts), batch)
        )
        self.committed += 0 if parents else count
        return out.copy()


def random_rows(seed, count):
    return np.random.default_rng(seed).normal(size=(count, 160)).astype(np.float32)


KINDS = {
    "plain": {},
    "narrow": {"types": "q8_0"},
    "latent": {"latent": True},
    "narrow latent": {"latent": True, "types": "q4_0"},
    "window": {"window": 600, "soft_cap": 3.0, "sinks": np.linspace(-2, 6, 6, dtype=np.float32)},
    "short window": {"window": 3},
}


@pytest.mark.parametrize("isa", native.instruction_sets())
@pytest.mark.parametrize("kind", KINDS)
def test_a_node_in_a_long_context_has_a_chains_bits_on_any_threads(isa, kind):
    prompt, nodes = random_rows(1, LONG), random_rows(2, 90)
    parents = [-1, *(int(np.random.default_rng(row).integers(max(0, row - 9), row)) for row in range(1, 90))]
    path = [89]
    while path[0]:
        path.insert(0, parents[path[0]])
    alone, shared = Layer(CpuBackend(1, isa), **KINDS[kind]), Layer(CpuBackend(5, isa), **KINDS[kind])
    pieces = [shared(piece) for piece in np.split(prompt, [500, 1100, 1101, 1110])]
    np.testing.assert_array_equal(alone(prompt), np.vstack(pieces))
    chain = np.vstack([alone(nodes[[row]]) for row in path])
    np.testing.assert_array_equal(shared(nodes, parents)[path], chain)


@pytest.mark.parametrize("kind", ["plain", "latent", "window"])
def test_a_long_context_matches_the_reference(backend, kind):
    layers = [Layer(each, **KINDS[kind]) for each in (backend, create_backend("reference", 1))]
    for rows in (random_rows(3, LONG), random_rows(4, 5)):
        np.testing.assert_allclose(*(layer(rows) for layer in layers), atol=5e-3)


@pytest.mark.parametrize("isa", native.instruction_sets())
@pytest.mark.parametrize("size", [32, 576])
def test_the_largest_codes_overflow_no_sum(isa, size):
    """Every key and value is at the top of its range, with the signs of the query."""
    backend = CpuBackend(1, isa)
    attend = backend.attention(0, AttentionSpec(Heads(1, 1, size), Rope((0.0,)), scale=1.0))
    rows = np.full((130, 3 * size), 1.999, np.float32)
    rows[0, size:] *= -1
    batch = backend.batch([Span(backend.cache([CacheShape(1, size)]), 0, [*range(-1, 129)], 130)], [])
    np.testing.assert_allclose(
        backend.to_numpy(attend(backend.from_numpy(rows), batch))[1:], 1.999, rtol=2e-3
    )


@pytest.mark.parametrize("types", ["f16", "q8_0"])
@pytest.mark.parametrize("column", [0, 96, 128], ids=["query", "key", "value"])
def test_nan_reaches_the_rows_that_see_it_and_no_others(backend, types, column):
    rows = random_rows(5, 4)
    rows[1, column + 3] = np.nan
    spoilt = np.isnan(Layer(backend, types)(rows, [-1, 0, 0, 1])).any(axis=1)
    assert spoilt.tolist() == [False, True, False, column > 0]


@pytest.mark.parametrize("kind", ["plain", "narrow", "latent"])
def test_entries_that_are_saved_and_restored_give_the_same_bits(backend, kind):
    first, second = Layer(backend, **KINDS[kind]), Layer(backend, **KINDS[kind])
    first(
        random_rows(6, 150) * 10.0 ** np.random.default_rng(0).uniform(-7, 1, (150, 160)).astype(np.float32)
    )
    first.cache.read_layer(0, saved := np.empty((150, first.cache.seat_bytes[0]), np.uint8))
    second.cache.write_layer(0, saved)
    second.committed = 150
    np.testing.assert_array_equal(first(random_rows(7, 3)), second(random_rows(7, 3)))
