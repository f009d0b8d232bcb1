"""Records with made-up weights, for the tests of each back end's kernels."""

import numpy as np

from spec.kernels.operations import AttentionSpec, Heads, MlpSpec, Norm, Rope


def norm(size, seed=0):
    return Norm(np.float32(np.random.default_rng(seed).uniform(0.5, 1.5, size)), 1e-6)


def attention(query, key_value, size, **options):
    rope = Rope(tuple(0.5 ** np.arange(8)), 1.1, adjacent_pairs=not options.get("gated"))
    usual = {"rope": rope, "query_norm": norm(size), "key_norm": norm(size, 1)}
    return AttentionSpec(Heads(query, key_value, size), **usual | options)


PLAIN_MLP = MlpSpec(norm(64))
GELU_MLP = MlpSpec(norm(64), "gelu", norm(64, 1))
BARE_MLP = MlpSpec(None, no_residual=True)
# For four query heads. A window of 2 is shorter than the paths in the tests' trees.
ATTENTION_OPTIONS = {
    "no rope": {"rope": None},
    "a scale": {"scale": 0.4},
    "a soft cap": {"soft_cap": 1.5},
    "sinks": {"sinks": np.float32([-1, 0, 2, 40])},
    "a window": {"window": 2},
    "a window of pages": {"window": 70},
}
