import numpy as np
import pytest

from spec.kernels import create_backend
from spec.kernels.backend import Span
from spec.kernels.cpu import CpuBackend
from spec.kernels.native import native
from spec.kernels.operations import AttentionSpec, CacheShape, CacheTypes, Heads, Norm, Rope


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
