"""Checkpoints and GGUF files as they are published, and the settings that change a model's header."""

import json
import logging
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from support import tiny
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import spec
from spec.kernels.stored import StoredTensor
from spec.loading.sources import find_model
from spec.target.conversion.quantize import write_quantized
from spec.target.model import Segment

TEXT = np.random.default_rng(0).integers(0, tiny.TOKENS, 60).tolist()


def logits_of(name, **settings):
    model = spec.load(name, backend="reference", spec_type="none", **settings).model
    return model.forward([Segment(model.new_state(), TEXT)])[0]


def rewritten(source, path, change=lambda weights: weights, file="config.json", **settings):
    shutil.copytree(source, path)
    weights = change(safetensors.torch.load_file(path / "model.safetensors"))
    safetensors.torch.save_file({k: v.contiguous() for k, v in weights.items()}, path / "model.safetensors")
    (path / file).write_text(json.dumps(json.loads((path / file).read_text()) | settings))
    return path


def in_fp8(weights, block, suffix):
    """The stored tensors, and the values that they stand for."""
    stored, values = dict(weights), dict(weights)
    for name, weight in weights.items():
        if name.endswith("_proj.weight"):
            height, width = block or weight.shape
            grid = [-(-size // step) for size, step in zip(weight.shape, (height, width), strict=True)]
            scales = 0.002 + torch.rand(grid, generator=torch.Generator().manual_seed(0)) / 100
            spread = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)
            spread = spread[: weight.shape[0], : weight.shape[1]]
            stored[name] = (weight / spread).to(torch.float8_e4m3fn)
            stored[name + suffix] = scales if block else scales[0, 0]
            stored[name.replace("weight", "activation_scale")] = torch.tensor(1.0)
            values[name] = stored[name].float() * spread
    return stored, values


@pytest.mark.parametrize(
    ("block", "suffix"), [((40, 24), "_scale_inv"), ((1, 4096), "_scale"), (None, "_scale_inv")]
)
def test_fp8_by_block_row_and_matrix_is_quantized_on_load(family, tmp_path, block, suffix):
    source, method = family("glm4moe").folder, {"quant_method": "fp8", "weight_block_size": [40, 24]}
    packed = rewritten(
        source, tmp_path / "a", lambda w: in_fp8(w, block, suffix)[0], quantization_config=method
    )
    plain = rewritten(source, tmp_path / "b", lambda w: in_fp8(w, block, suffix)[1])
    ours, wanted = (find_model(each).stored.tensors for each in (packed, plain))
    assert ours.keys() == wanted.keys()
    assert all(np.array_equal(ours[name].floats(), wanted[name].floats()) for name in wanted)
    assert find_model(packed).header().tensors["blk.0.attn_q.weight"].type == "Q8_0"
    np.testing.assert_array_equal(logits_of(packed), logits_of(f"{plain}:Q8_0"))


def test_codes_without_their_scales_and_other_methods_are_refused(folder, tmp_path):
    name = "model.layers.0.mlp.up_proj.weight"
    for dtype, message in (
        (torch.float8_e4m3fn, "no scales that fit .*up_proj"),
        (torch.int8, "holds I8 weights"),
    ):
        path = rewritten(folder, tmp_path / str(dtype), lambda w, to=dtype: w | {name: w[name].to(to)})
        with pytest.raises(spec.SpecError, match=message):
            spec.load(path)


def test_mxfp4_experts_have_transformers_values_and_stay_in_their_type(family, tmp_path):
    def change(weights, packed):
        random = torch.Generator().manual_seed(0)
        for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
            experts, inputs, outputs = weights.pop(name).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), generator=random).byte()
            scales = torch.randint(118, 122, blocks.shape[:3], generator=random).byte()
            if packed:
                weights |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            else:
                weights[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        return weights

    source, method = family("gpt-oss").folder, {"quant_method": "mxfp4"}
    packed = rewritten(source, tmp_path / "a", lambda w: change(w, True), quantization_config=method)
    np.testing.assert_array_equal(
        logits_of(packed), logits_of(rewritten(source, tmp_path / "b", lambda w: change(w, False)))
    )
    tensors = tiny.open_model(f"{packed}:Q8_0").tensors
    assert [tensors[f"blk.0.{name}.weight"].type for name in ("ffn_up_exps", "attn_q")] == ["MXFP4", "Q8_0"]


def test_qwen3_vl_s_experts_either_way_round(family, tmp_path):
    def turned(weights):
        return {name: each.mT if ".experts." in name else each for name, each in weights.items()}

    source = family("qwen3vlmoe").folder
    np.testing.assert_array_equal(logits_of(rewritten(source, tmp_path / "a", turned)), logits_of(source))


def test_gemma_3_s_published_config_leaves_out_its_defaults(tmp_path):
    sizes = {"num_attention_heads": 8, "num_key_value_heads": 4, "num_hidden_layers": 6, "sliding_window": 8}
    rope = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    tiny.make_folder(source := tmp_path / "text", "gemma3_text", tie_word_embeddings=True, **sizes, **rope)

    def nested(weights):
        return {f"language_model.{name}": each for name, each in weights.items()} | {
            "multi_modal_projector.mm_input_projection_weight": torch.ones(2, 2)
        }

    text = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 6, "sliding_window": 8}
    config = {"model_type": "gemma3", "text_config": text | rope | {"vocab_size": tiny.TOKENS + 4}}
    ((path := rewritten(source, tmp_path / "whole", nested)) / "config.json").write_text(json.dumps(config))
    np.testing.assert_array_equal(logits_of(path), logits_of(source))


def test_keys_that_a_sharing_layer_never_reads_are_left_out(family, tmp_path):
    source, unread = family("gemma4").folder, {"model.layers.3.self_attn.k_proj.weight": torch.ones(64, 64)}
    np.testing.assert_array_equal(
        logits_of(rewritten(source, tmp_path / "a", unread.__or__)), logits_of(source)
    )


def test_flags_give_the_yarn_that_a_config_does(folder, tmp_path):
    rope = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 32.0, "original_max_position_embeddings": 32}
    judge = tiny.make_folder(tmp_path, rope_parameters=rope | {"beta_fast": 4.0})
    flags = {"rope_scaling": "yarn", "rope_scale": 32, "yarn_orig_ctx": 32, "yarn_beta_fast": 4}
    with torch.no_grad():
        wanted = judge(torch.tensor([TEXT])).logits[0, :, : tiny.TOKENS].numpy()
    assert abs(logits_of(folder, rope_freq_base=500, **flags) - wanted).max() < 1e-3
    assert [
        spec.load(*each[:1], **each[1]).context_size
        for each in ((folder, {}), (folder, flags), (tmp_path, {}))
    ] == [512, 1024, 1024]
    np.testing.assert_array_equal(
        logits_of(tmp_path, rope_scaling="none", rope_freq_base=10000), logits_of(folder)
    )
    np.testing.assert_array_equal(logits_of(folder, rope_scale=4), logits_of(folder, rope_freq_scale=0.25))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rope-scaling yarn", "add --rope-scale"),
        ("--rope-scaling ntk", "must be none, linear or yarn"),
        ("--rope-scaling none --rope-scale 2", "needs --rope-scaling linear or yarn"),
        ("--yarn-orig-ctx 64", "--yarn-orig-ctx needs --rope-scaling yarn"),
        ("--rope-scale 2 --rope-freq-scale 0.5", "only one of them"),
    ],
)
def test_rope_flags_that_could_not_act_are_refused(cli, folder, flags, message):
    assert message in cli("generate", "Hi", "-m", folder, *flags.split()).error


def test_other_cache_types_become_the_next_larger(folder, caplog):
    assert spec.load(folder, cache_type_k="bf16", cache_type_v="q5_1").model.cache_types == ("f16", "q8_0")
    assert "no q5_1 cache, and uses q8_0" in caplog.text


def test_a_models_own_sampling_gives_way_to_flags(cli, folder, tmp_path, caplog):
    own = {"temperature": 0.6, "top_k": 1, "top_p": 7}
    path = rewritten(folder, tmp_path / "own", file="generation_config.json", **own)
    write_quantized(tiny.open_model(path), "Q8_0", file := tmp_path / "own.gguf")
    with caplog.at_level(logging.INFO):
        assert spec.load(file).model_sampling == {"temperature": 0.6, "top_k": 1}
    assert "leaving out a sampling default" in caplog.text

    def reply(model, *flags):
        return cli("generate", "Hi", "-m", model, "-n", 20, "-s", 1, *flags).out

    assert (
        reply(path)
        == reply(folder, "--temp", 0)
        != reply(folder)
        == reply(path, "--temp", 0.8, "--top-k", 40)
    )


def test_tokens_that_only_the_tokenizers_config_lists(folder, tmp_path):
    added = {"381": {"content": "<think>", "special": False}, "380": {"content": "<|x|>", "special": True}}
    path = rewritten(folder, tmp_path / "more", file="tokenizer_config.json", added_tokens_decoder=added)
    write_quantized(tiny.open_model(path), "Q8_0", file := tmp_path / "more.gguf")
    for tokenizer in (spec.load(each).model.tokenizer for each in (path, file)):
        assert tokenizer.encode("<think><|x|><|im_end|>") == [381, 380, tiny.END]
        assert tokenizer.encode("<think><|x|>", parse_special=False)[:2] == [381, *tokenizer.encode("<")]


def test_a_spare_output_matrix_is_passed_over_and_a_scale_is_named(gguf_file, tmp_path):
    spare = {"output_extra.weight": StoredTensor.from_floats(np.ones((384, 64), np.float32))}
    path = tiny.rewrite_gguf(gguf_file, tmp_path / "spare.gguf", tensors=spare)
    np.testing.assert_array_equal(logits_of(path), logits_of(gguf_file))
    scale = {"blk.0.ffn_up.scale": StoredTensor.from_floats(np.float32([2]))}
    with pytest.raises(spec.SpecError, match=r"scales a matrix by blk.0.ffn_up.scale, which spec does not"):
        spec.load(tiny.rewrite_gguf(gguf_file, tmp_path / "scaled.gguf", tensors=scale))
