from dataclasses import replace

import numpy as np
import psutil
import pytest
from support import tiny
from support.weights import random_tensor

import spec
from spec.kernels.cpu import CpuBackend
from spec.kernels.native import native
from spec.kernels.operations import ExpertsSpec, Norm, Routing
from spec.kernels.stored import row_bytes
from spec.target.conversion.quantize import write_quantized
from spec.target.memory import choose_mapped

GREEDY = {"temperature": 0, "max_tokens": 16, "ignore_eos": True}


@pytest.mark.parametrize("source", ["gguf_file", "folder"])
def test_weights_that_do_not_fit_run_from_their_file(request, source, monkeypatch, caplog):
    name = request.getfixturevalue(source)
    wanted = spec.load(name).generate([5, 6], **GREEDY).ids
    assert not caplog.text
    assert spec.load(name, weights_ram=0).generate([5, 6], **GREEDY).ids == wanted
    assert "run from their file" in caplog.text

    size = sum(tensor.nbytes for tensor in tiny.open_model(name).tensors.values())
    monkeypatch.setattr("spec.target.memory.available_memory", lambda: 200_000_000 + size // 2)
    assert spec.load(name).generate([5, 6], **GREEDY).ids == wanted
    with pytest.raises(spec.SpecError, match="is available"):
        spec.load(name, mmap=False)


@pytest.mark.parametrize("type_name", native.weight_types())
def test_no_type_grows_much(type_name):
    stored, packed = 32 * row_bytes(type_name, 4096), native.packed_bytes(type_name, 32, 4096)
    assert packed <= (32 * 4096 * 5 / 8 if type_name in ("TQ1_0", "TQ2_0", "NVFP4") else 1.14 * stored)


def test_a_widened_type_runs_with_a_notice(tmp_path, caplog):
    tiny.make_folder(tmp_path, intermediate_size=256)
    tensors = {"blk.0.ffn_down.weight": random_tensor(np.random.default_rng(0), "TQ1_0", 64, 256)}
    path = tiny.rewrite_gguf(tmp_path, tmp_path / "mixed.gguf", {"tokenizer.ggml.pre": "gpt-2"}, tensors)
    replies = [
        spec.load(path, backend=name).generate([5, 6], logprobs=0, **GREEDY) for name in ("cpu", "reference")
    ]
    assert replies[0].tokens[0].logprob == pytest.approx(replies[1].tokens[0].logprob, abs=0.05)
    assert caplog.text.count("TQ1_0: these weights are kept exactly") == 1


def test_a_large_context_costs_nothing_until_it_is_used(gguf_file, tmp_path):
    path = tiny.rewrite_gguf(gguf_file, tmp_path / "long.gguf", {"llama.context_length": np.uint32(1 << 24)})
    before = psutil.Process().memory_info().vms
    engine = spec.load(path, context_size=1 << 24, slots=4, threads=1)
    engine.generate([5, 6], **GREEDY)
    assert psutil.Process().memory_info().vms - before < (1 << 24) * engine.model.cache_bytes_per_token / 10


def test_cache_types_are_checked_and_shrink_the_cache(tmp_path):
    tiny.make_folder(tmp_path, num_attention_heads=2)
    sizes = [
        spec.load(tmp_path, cache_type_k=k, cache_type_v=k).model.cache_bytes_per_token
        for k in ("f16", "q8_0", "q4_0")
    ]
    assert sizes == [8 * 64, 8 * 34, 8 * 18]
    with pytest.raises(spec.SpecError, match="draft_cache_type_v must be f16, q8_0, q4_0, not 'q3_K'"):
        spec.load(tmp_path, draft_cache_type_v="q3_K")


def test_the_most_used_experts_stay_repacked_and_change_no_bit():
    random, backend = np.random.default_rng(0), CpuBackend(3, nodes=[[0], [0]])
    tensors = [[random_tensor(random, "Q4_0", 64, 64) for _ in range(3)] for _ in range(8)]
    tensors = [[replace(each, map=each.read(0, 64).copy) for each in mlp] for mlp in tensors]
    options = ExpertsSpec(Norm(np.ones(64, np.float32), 1e-6), Routing(2))
    mapped, loaded = (
        backend.experts(options, None, [[backend.matrix(each, maps) for each in mlp] for mlp in tensors], [])
        for maps in (True, False)
    )
    backend.hold_experts(2 * 3 * tensors[0][0].nbytes + 100)
    for favourites in ([0, 1], [5, 6], [2, 5]):
        for turn in range(300):
            x, chosen = (
                np.float32(random.normal(size=(1, 64))),
                np.int32([favourites if turn % 4 else [3, 7]]),
            )
            outputs = np.empty((2, 1, 64), np.float32)
            for experts, out in zip((mapped, loaded), outputs, strict=True):
                experts.mix(x, chosen, np.float32([[0.7, 0.3]]), out)
            np.testing.assert_array_equal(*outputs)
        assert mapped.held() == favourites


def test_experts_share_what_the_limit_leaves(family, backend, tmp_path):
    write_quantized(tiny.open_model(family("qwen3moe").folder), "Q8_0", path := tmp_path / "experts.gguf")
    file = tiny.open_model(path)
    sizes = {name: backend.memory_for(tensor) for name, tensor in file.tensors.items()}
    experts = {name for name in sizes if name.endswith("_exps.weight")}
    limit = sum(sizes.values()) - sizes["token_embd.weight"] - sum(map(sizes.get, experts)) // 2
    names, held = choose_mapped(file, backend, True, limit, 0)
    assert names - {"token_embd.weight"} == experts
    assert held + sum(size for name, size in sizes.items() if name not in names) == limit
