"""The options of the operation records, and caches whose layers differ in shape."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import operations
from transformers.models.gemma2 import modeling_gemma2
from transformers.models.gpt_oss import modeling_gpt_oss

import spec
from spec.kernels import create_backend
from spec.kernels.backend import Span
from spec.kernels.cpu import CpuBackend
from spec.kernels.native import native
from spec.kernels.operations import AttentionSpec, CacheShape, CacheTypes, Heads, MlpSpec, Rope
from spec.kernels.stored import StoredTensor

BACKENDS = ["reference", "cpu", pytest.param("triton", marks=pytest.mark.gpu)]
TREE = [-1, 0, 0, 2, 1, 3, 5, -1, 6]


def device(name):
    if name == "triton":
        pytest.importorskip("triton")
    return create_backend(name, 2)


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def attend(backend, record, rows, parents=None, cache=None, committed=0, layer=0):
    cache = cache or backend.cache([CacheShape(record.heads.key_value, record.heads.size)])
    span = Span(cache, committed, parents or [*range(-1, len(rows) - 1)], len(rows))
    batch = backend.batch([span], [record.rope] if record.rope else [])
    return backend.to_numpy(backend.attention(layer, record)(backend.from_numpy(rows), batch))


@pytest.mark.parametrize("name", ["reference", *native.instruction_sets()])
@pytest.mark.parametrize("option", [*operations.ATTENTION_OPTIONS])
def test_attention_matches_transformers(name, option):
    record = AttentionSpec(Heads(4, 2, 24), **operations.ATTENTION_OPTIONS[option])
    rows = values(150, 8 * 24)
    query, key, value = torch.tensor(rows).view(1, 150, 8, 24).transpose(1, 2).split([4, 2, 2], dim=1)
    distance = torch.arange(150)[:, None] - torch.arange(150)
    mask = torch.where((distance >= 0) & (distance < (record.window or 150)), 0, -torch.inf)[None, None]
    module = SimpleNamespace(num_key_value_groups=2, training=False, head_dim=24)
    scaling = record.scale or 24**-0.5
    if record.sinks is None:
        wanted, _ = modeling_gemma2.eager_attention_forward(
            module, query, key, value, mask, scaling=scaling, softcap=record.soft_cap or None
        )
    else:
        module.sinks = torch.tensor(record.sinks)
        wanted, _ = modeling_gpt_oss.eager_attention_forward(module, query, key, value, mask, scaling=scaling)
    backend = create_backend(name, 1) if name == "reference" else CpuBackend(2, name)
    assert abs(attend(backend, record, rows) - wanted.flatten(2)[0].numpy()).max() < 6e-3


@pytest.mark.parametrize("context", [1, 62, 140])
@pytest.mark.parametrize("option", [*operations.ATTENTION_OPTIONS])
def test_a_node_gets_the_bits_of_its_chain(backend, option, context):
    record = operations.attention(4, 2, 24, **operations.ATTENTION_OPTIONS[option])
    text, nodes = values(context, 8 * 24), values(len(TREE), 8 * 24, seed=1)
    attend(backend, record, text, cache=(cache := backend.cache([CacheShape(2, 24)])))
    in_tree = attend(backend, record, nodes, TREE, cache, context)
    for node in range(len(TREE)):
        path = [node]
        while TREE[path[0]] >= 0:
            path.insert(0, TREE[path[0]])
        np.testing.assert_array_equal(
            in_tree[node], attend(backend, record, np.vstack([text, nodes[path]]))[-1]
        )


@pytest.mark.parametrize("name", BACKENDS)
def test_gelu_and_a_norm_after_the_mlp_match_torch(name):
    backend, x, record = device(name), values(3, 64), operations.GELU_MLP
    gate, up, down = (values(64, 64, seed=seed) / 4 for seed in (1, 2, 3))

    def normed(rows, norm):
        return torch.nn.functional.rms_norm(rows, [64], torch.tensor(norm.weight), norm.epsilon)

    inner = normed(torch.tensor(x), record.norm)
    inner = torch.nn.GELU("tanh")(inner @ torch.tensor(gate).T) * (inner @ torch.tensor(up).T)
    wanted = x + normed(inner @ torch.tensor(down).T, record.output_norm).numpy()
    mlp = backend.gated_mlp(
        record, *(backend.matrix(StoredTensor.from_floats(each)) for each in (gate, up, down))
    )
    assert abs(backend.to_numpy(mlp(backend.from_numpy(x))) - wanted).max() < 5e-3


@pytest.mark.parametrize("name", BACKENDS)
def test_layers_of_other_shapes_and_ropes_share_a_cache(name):
    """Each must act as it does in a cache of its own: through a commit, a fork, a shift and a copy."""
    backend, types = device(name), CacheTypes("f16", "q8_0")
    records = [
        operations.attention(2, 1, 32),
        operations.attention(4, 2, 48, rope=Rope((0.3, 0.01))),
        operations.attention(2, 1, 32, rope=None),
    ]

    def last_outputs(chosen):
        shapes = [CacheShape(each.heads.key_value, each.heads.size) for each in chosen]

        def run(cache, committed, parents):
            inputs = (
                values(len(parents), 2 * each.heads.query * each.heads.size, seed=committed)
                for each in chosen
            )
            return [
                attend(backend, each, x, parents, cache, committed, layer)
                for layer, (each, x) in enumerate(zip(chosen, inputs, strict=True))
            ]

        run(cache := backend.cache(shapes, types), 0, TREE)
        cache.keep(0, [0, 2, 3, 5, 6])
        cache, restored = cache.fork(5), backend.cache(shapes, types)
        cache.drop(1, 2, 5, [each.rope for each in chosen])
        for layer, size in enumerate(cache.seat_bytes):
            cache.read_layer(layer, entries := np.empty((3, size), np.uint8))
            restored.write_layer(layer, entries)
        return run(restored, 3, [-1])

    for record, together in zip(records, last_outputs(records), strict=True):
        np.testing.assert_array_equal(together, last_outputs([record])[0])


def test_a_new_option_is_refused_by_name_until_a_back_end_lists_it(backend, folder, monkeypatch):
    assert backend.lacks(operations.GELU_MLP) is None
    assert backend.lacks(replace(operations.GELU_MLP, activation="relu")) == "MlpSpec.activation=relu"
    assert backend.lacks(dataclass(type("NewSpec", (), {}))()) == "NewSpec"
    monkeypatch.setattr(CpuBackend, "runs", {AttentionSpec: (), MlpSpec: ()})
    with pytest.raises(
        spec.SpecError, match=r"needs AttentionSpec\.rope, which the back end cpu .* no kernel for"
    ):
        spec.load(folder)
