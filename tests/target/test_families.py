"""Experts, recurrent layers and latent attention, in the shapes and layouts of published models."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import tiny
from support.families import EXPERTS, HYBRID, LATENT, MORE_SETTINGS, SETTINGS

from spec import SpecError
from spec.kernels import create_backend
from spec.kernels.stored import StoredTensor
from spec.loading.description import describe
from spec.target.conversion.quantize import write_quantized
from spec.target.model import Model, Segment

TEXT = np.random.default_rng(0).integers(0, tiny.TOKENS, 90).tolist()
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 16.0, "original_max_position_embeddings": 32}
LINEAR, FULL = "linear_attention", "full_attention"
VARIANTS = {
    **SETTINGS,
    "qwen3moe, unnormalised": SETTINGS["qwen3moe"] | {"norm_topk_prob": False, "mlp_only_layers": [1]},
    "qwen3moe, sparse step": SETTINGS["qwen3moe"] | {"decoder_sparse_step": 2, "tie_word_embeddings": True},
    "qwen35, irregular": SETTINGS["qwen35"] | {"layer_types": [FULL, LINEAR, LINEAR, LINEAR], "vision": None},
    "qwen35, no attention": SETTINGS["qwen35"] | {"layer_types": [LINEAR] * 4, "vision": None},
    "qwen35, biases": SETTINGS["qwen35"] | {"attention_bias": True, "dtype": "bfloat16"},
    "qwen35, yarn": SETTINGS["qwen35"] | {"rope_parameters": HYBRID["rope_parameters"] | YARN},
    "deepseek2, yarn": SETTINGS["deepseek2"]
    | {"rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 1.0}},
    "deepseek2, as Kimi": SETTINGS["deepseek2"]
    | {"n_group": 1, "topk_group": 1}
    | {"rope_parameters": YARN | {"beta_fast": 1.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0}},
    "deepseek2, halves": SETTINGS["deepseek2"] | {"rope_interleave": False, "attention_bias": True},
    "deepseek2, whole queries": SETTINGS["deepseek2"] | {"q_lora_rank": None, "n_shared_experts": 2},
    "deepseek2, V2": LATENT | {"kind": "deepseek_v2", "topk_method": "greedy", "norm_topk_prob": False},
    "deepseek2, V2 groups": LATENT
    | {"kind": "deepseek_v2", "topk_method": "group_limited_greedy", "norm_topk_prob": False},
    **MORE_SETTINGS,
    "gemma3, scaled": MORE_SETTINGS["gemma3"]
    | {"num_hidden_layers": 7, "layer_types": None, "query_pre_attn_scalar": 24, "num_key_value_heads": 1}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "final_logit_softcapping": 4.0},
    "gemma4, dense": MORE_SETTINGS["gemma4, experts"]
    | {
        "enable_moe_block": False,
        "hidden_size": 72,
        "head_dim": 12,
        "global_head_dim": 40,
        "sliding_window": 70,
    },
    "gemma4, all at once": MORE_SETTINGS["gemma4, experts"]
    | MORE_SETTINGS["gemma4"]
    | {
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention"] * 2
        + ["full_attention"]
        + ["sliding_attention"] * 2
        + ["full_attention"],
    }
    | {"hidden_size_per_layer_input": 10, "num_kv_shared_layers": 3},
    "gpt-oss, odd sizes": MORE_SETTINGS["gpt-oss"]
    | {"hidden_size": 40, "intermediate_size": 40, "rope_parameters": YARN},
    "glm4moe, as Air": MORE_SETTINGS["glm4moe"]
    | {"use_qk_norm": False, "n_group": 1, "topk_group": 1, "head_dim": 24},
    "deepseek2, GLM-4.7-Flash": LATENT | {"kind": "glm4_moe_lite"},
    "minimax-m2, odd sizes": MORE_SETTINGS["minimax-m2"]
    | {"head_dim": 20, "rotary_dim": 10, "num_attention_heads": 6},
    "mistral3, as Small": {"kind": "mistral", "sliding_window": None, "head_dim": 24},
    "mistral3, with a gain": MORE_SETTINGS["mistral3"]
    | {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.1}},
    "qwen3next, three to a key": MORE_SETTINGS["qwen3next"]
    | {"linear_num_value_heads": 6, "linear_value_head_dim": 12, "norm_topk_prob": False},
}


def random_sizes(name, seed):
    random = np.random.default_rng(seed)

    def size(least, most):
        return int(random.integers(least, most + 1))

    groups, heads = size(1, 3), size(1, 3)
    sizes = {"hidden_size": 12 * size(3, 9), "intermediate_size": size(20, 130), "vision": None}
    if name != "qwen35":
        sizes |= {"moe_intermediate_size": size(5, 70), "num_experts_per_tok": size(1, 4)}
    if name == "deepseek2":
        sizes |= {key: size(5, 70) for key in LATENT if key.endswith(("rank", "dim"))}
        sizes |= {
            "qk_rope_head_dim": 2 * size(1, 12),
            "n_group": groups + 1,
            "n_routed_experts": 3 * groups + 3,
        }
        return sizes | dict.fromkeys(("num_attention_heads", "num_key_value_heads"), heads * 2)
    sizes |= {"num_key_value_heads": heads, "num_attention_heads": heads * groups}
    if name != "qwen35":
        sizes |= {"num_experts": size(4, 40), "shared_expert_intermediate_size": size(5, 99)}
    if name == "qwen3moe":
        return sizes | {"head_dim": 2 * size(3, 40)}
    sizes |= {f"linear_{part}_head_dim": size(5, 70) for part in ("key", "value")}
    taps = {"linear_conv_kernel_dim": size(2, 5)}
    return sizes | taps | {"linear_num_key_heads": groups, "linear_num_value_heads": groups * size(1, 3)}


def logits_of(name, backend="cpu"):
    model = Model(tiny.open_model(name), create_backend(backend, 2))
    return model.forward([Segment(model.new_state(), TEXT)])[0]


@pytest.mark.parametrize(
    "settings",
    [
        *(pytest.param(settings, id=name) for name, settings in VARIANTS.items()),
        *(
            pytest.param(SETTINGS[name] | random_sizes(name, seed), id=f"{name}, random {seed}")
            for name in SETTINGS
            for seed in range(3)
        ),
    ],
)
def test_logits_match_transformers(tmp_path, settings):
    if "rotary_dim" in settings:
        pytest.importorskip("transformers", "5.20.2")  # older ones turn the whole head
    with torch.no_grad():
        wanted = (
            tiny.make_folder(tmp_path, **settings)(torch.tensor([TEXT]), use_cache=False).logits[0].numpy()
        )
    assert wanted.std() > 1
    exact, native = (logits_of(tmp_path, backend) for backend in ("reference", "cpu"))
    wanted = wanted[:, : exact.shape[1]]
    assert abs(exact - wanted).max() < 1e-3
    # The float16 cache can tip a near-tie between two experts, which changes that row and little else.
    share, tolerance = (
        (0.9, 0.1) if settings.keys() & {"moe_intermediate_size", "num_local_experts"} else (1, 0.05)
    )
    assert np.quantile(abs(native - wanted).max(axis=1), share) < tolerance


@pytest.fixture(scope="module")
def as_gguf(family, tmp_path_factory):
    def write(name):
        path = tmp_path_factory.mktemp("gguf") / "model.gguf"
        write_quantized(tiny.open_model(family(name).folder), "Q8_0", path)
        return path

    return write


@pytest.mark.parametrize("name", SETTINGS | MORE_SETTINGS)
def test_a_quantized_file_keeps_the_model(family, as_gguf, name):
    path, folder = as_gguf(name), family(name).folder
    np.testing.assert_array_equal(found := logits_of(path), logits_of(f"{folder}:Q8_0"))
    assert np.median(abs(found - logits_of(folder))) < 0.15
    assert describe(tiny.open_model(path))["architecture"] == name.partition(",")[0]


def floats(path):
    return {name: tensor.floats() for name, tensor in tiny.open_model(path).tensors.items()}


def stored(arrays):
    return {name: None if each is None else StoredTensor.from_floats(each) for name, each in arrays.items()}


@pytest.mark.parametrize("with_split_ones", [False, True], ids=["older", "ik_llama.cpp's"])
def test_an_unsplit_attn_kv_b(as_gguf, tmp_path, with_split_ones):
    tensors, changes = floats(path := as_gguf("deepseek2")), {}
    for block in range(LATENT["num_hidden_layers"]):
        names = [f"blk.{block}.attn_{part}_b.weight" for part in ("k", "v", "kv")]
        keys, values = tensors[names[0]], tensors[names[1]]
        changes[names[2]] = np.concatenate([keys.transpose(0, 2, 1), values], axis=1).reshape(-1, 64)
        for name in names[:2]:
            changes[name] = tensors[name].reshape(-1, tensors[name].shape[-1]) if with_split_ones else None
    sizes = {"head_count_kv": 4, "key_length": 40, "value_length": 32}
    older = {key: np.uint32(size) for key, size in sizes.items()} | dict.fromkeys(
        ("key_length_mla", "value_length_mla")
    )
    metadata = {f"deepseek2.attention.{key}": value for key, value in older.items()}
    rewritten = tiny.rewrite_gguf(path, tmp_path / "older.gguf", metadata, stored(changes))
    np.testing.assert_allclose(logits_of(rewritten, "reference"), logits_of(path, "reference"), atol=1e-4)


@pytest.mark.parametrize("name", ["deepseek2", "qwen35moe"])
def test_a_gguf_s_blocks_for_multi_token_prediction_are_left_out(as_gguf, tmp_path, name):
    tensors = floats(path := as_gguf(name))
    extra = {key.replace("blk.3.", "blk.4."): value for key, value in tensors.items() if "blk.3." in key}
    extra["blk.4.nextn.eh_proj.weight"] = np.ones((64, 128), np.float32)
    metadata = {f"{name}.block_count": np.uint32(5), f"{name}.nextn_predict_layers": np.uint32(1)}
    rewritten = tiny.rewrite_gguf(path, tmp_path / "longer.gguf", metadata, stored(extra))
    np.testing.assert_array_equal(logits_of(rewritten), logits_of(path))


def changed_folder(source, path, tensors=None, **config):
    shutil.copytree(source, path)
    weights = safetensors.numpy.load_file(path / "model.safetensors") | (tensors or {})
    kept = {name: value for name, value in weights.items() if value is not None}
    safetensors.numpy.save_file(kept, path / "model.safetensors")
    (path / "config.json").write_text(json.dumps(json.loads((path / "config.json").read_text()) | config))
    return path


@pytest.mark.parametrize(
    ("name", "tensor"), [("deepseek2", "model.layers.4.eh_proj.weight"), ("qwen35", "mtp.fc.weight")]
)
def test_a_checkpoint_s_tensors_for_multi_token_prediction_are_left_out(family, tmp_path, name, tensor):
    folder, extra = family(name).folder, {tensor: np.ones((64, 128), np.float32)}
    longer = changed_folder(folder, tmp_path / "longer", extra, num_nextn_predict_layers=1)
    np.testing.assert_array_equal(logits_of(longer), logits_of(folder))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("gpt-oss", {"swiglu_limit": 9}, "sets swiglu_limit to 9"),
        ("gemma3", {"layer_types": [FULL]}, "for each of 4 layers"),
        ("gemma4", {"num_kv_shared_layers": 3}, "no keys that fit the queries of layer 1"),
        ("deepseek2", {"n_group": 3}, "cannot divide 8 experts into 3 groups"),
        ("deepseek2", {"scoring_func": "tanh"}, "sets scoring_func to tanh"),
        ("deepseek2", {"tensors": {"model.layers.1.mlp.experts.2.up_proj.weight": None}}, "ffn_up_exps"),
        ("qwen3moe", {"num_experts_per_tok": EXPERTS["num_experts"] + 1}, "expert_used_count"),
        ("qwen35moe", {"layer_types": [LINEAR]}, "for each of 4 layers"),
        ("qwen35moe", {"linear_num_value_heads": 3}, "3 value heads on 2 key heads"),
    ],
)
def test_what_cannot_run_is_refused_by_name(family, tmp_path, name, changes, message):
    with pytest.raises(SpecError, match=message):
        logits_of(changed_folder(family(name).folder, tmp_path / "changed", **changes))
