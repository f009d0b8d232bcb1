"""Writes a random GGUF for each model family, or for each tensor type, for timing. See random_models.py."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from random_models import Layer, Outline, delta_keys, expert_keys, head_keys, write

from spec.kernels.native import native
from spec.support.atomic import atomic_path

sys.path.insert(1, str(Path(__file__).parents[1] / "tests"))

from support.weights import random_tensor


def _without_head_norms(layer: Layer) -> Layer:
    return {part: shape for part, shape in layer.items() if part not in ("attn_q_norm", "attn_k_norm")}


def _biases(layer: Layer, *parts: str) -> Layer:
    return {f"{part}.bias": layer[part][:-1] for part in parts}


def _with_second_norm_renamed(layer: Layer) -> Layer:
    return {"post_attention_norm" if part == "ffn_norm" else part: shape for part, shape in layer.items()}


def _gemma3(layer: Layer) -> Layer:
    return layer | dict.fromkeys(("post_attention_norm", "post_ffw_norm"), layer["attn_norm"])


def _gemma4(layer: Layer) -> Layer:
    layer = _gemma3(layer) | {"layer_output_scale": (1,)}
    if "ffn_gate_inp" not in layer:
        return layer
    count, inner, width = layer.pop("ffn_gate_exps")
    del layer["ffn_up_exps"]
    vectors = ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2", "ffn_gate_inp.scale")
    dense = {"ffn_gate": (3 * inner, width), "ffn_up": (3 * inner, width), "ffn_down": (width, 3 * inner)}
    experts = {"ffn_gate_up_exps": (count, 2 * inner, width), "ffn_down_exps.scale": (count,)}
    return layer | dict.fromkeys(vectors, (width,)) | dense | experts


def _gpt_oss(layer: Layer) -> Layer:
    biased = [part for part, shape in layer.items() if len(shape) > 1]
    sinks = {"attn_sinks": (layer["attn_q"][0] // layer["attn_q_norm"][0],)}
    return _with_second_norm_renamed(_without_head_norms(layer)) | _biases(layer, *biased) | sinks


def _with_choice_bias(layer: Layer) -> Layer:
    return layer | ({"exp_probs_b.bias": layer["ffn_gate_inp"][:1]} if "ffn_gate_inp" in layer else {})


def _glm(layer: Layer) -> Layer:
    biases = _biases(layer, "attn_q", "attn_k", "attn_v")
    return _with_choice_bias(_with_second_norm_renamed(_without_head_norms(layer))) | biases


def _minimax(layer: Layer) -> Layer:
    return _with_choice_bias(layer) | {f"attn_{part}_norm": layer[f"attn_{part}"][:1] for part in "qk"}


def _qwen3_next(layer: Layer) -> Layer:
    if "ssm_alpha" not in layer:
        return layer
    heads, width = layer.pop("ssm_alpha")
    del layer["ssm_beta"]
    return layer | {"ssm_ba": (2 * heads, width)}


def _gemma4_keys(heads: int, key_heads: int, full_key_heads: int) -> dict[str, Any]:
    sizes = ("attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa")
    return {
        **head_keys(heads, key_heads, 512),
        **dict.fromkeys(sizes, 256),
        "attention.head_count_kv": [key_heads] * 5 + [full_key_heads],
        "attention.sliding_window_pattern": [True] * 5 + [False],
        "attention.sliding_window": 1024,
        "attention.shared_kv_layers": 0,
        "embedding_length_per_layer_input": 0,
        "rope.dimension_count": 512,
        "rope.freq_base_swa": 1e4,
        "final_logit_softcapping": 30.0,
    }


_SIGMOID = {"expert_gating_func": 2, "rope.dimension_count": 64}
_GLM_EXPERTS = {
    "expert_shared_count": 1,
    "leading_dense_block_count": 1,
    "expert_weights_norm": True,
    "expert_weights_scale": 1.0,
}

# The largest have 32 of their experts.
# fmt: off
FAMILIES = {
    "Gemma-3-4B": Outline(
        "gemma3", 6, 2560, 10240, head_keys(8, 4, 256) | {"attention.sliding_window": 1024}, change=_gemma3),
    "Gemma-4-12B": Outline("gemma4", 6, 3840, 15360, _gemma4_keys(16, 8, 1), change=_gemma4),
    "Gemma-4-26B-A4B": Outline(
        "gemma4", 6, 2816, 2112, _gemma4_keys(16, 8, 2) | expert_keys(128, 8, 704), change=_gemma4),
    "gpt-oss-20b": Outline(
        "gpt-oss", 4, 2880, 2880, head_keys(64, 8, 64) | expert_keys(32, 4, 2880) | {
            "attention.sliding_window": 128}, change=_gpt_oss),
    "GLM-4.5-Air": Outline(
        "glm4moe", 4, 4096, 10944, head_keys(96, 8, 128) | expert_keys(32, 8, 1408) | _SIGMOID | _GLM_EXPERTS,
        change=_glm),
    "Qwen3-Next-80B": Outline(
        "qwen3next", 4, 2048, 5120, head_keys(16, 2, 256) | delta_keys(16, 32, 128)
        | expert_keys(512, 10, 512) | {"expert_shared_feed_forward_length": 512}, change=_qwen3_next),
    "Qwen3-VL-4B": Outline(
        "qwen3vl", 8, 2560, 9728, head_keys(32, 8, 128) | {"rope.dimension_sections": [24, 20, 20, 0]}),
    "Ministral-3-8B": Outline("mistral3", 4, 4096, 14336, head_keys(32, 8, 128), change=_without_head_norms),
    "MiniMax-M2": Outline(
        "minimax-m2", 4, 3072, 1536, head_keys(48, 8, 128) | expert_keys(32, 8, 1536) | _SIGMOID,
        change=_minimax),
}
# fmt: on
# Two layers of Qwen3-4B. The vocabulary is small, since a real file keeps its head in another type.
_FOR_TYPES = Outline("qwen3", 2, 2560, 9728, head_keys(32, 8, 128), vocabulary=1024)


def _write_type(type_name: str, path: Path) -> None:
    def matrix(random: np.random.Generator, shape: tuple[int, ...], _deviation: float) -> np.ndarray:
        return random_tensor(random, type_name, *shape).read(0, shape[0])

    write(_FOR_TYPES, path, type_name, matrix)


def main() -> None:
    parser, types = argparse.ArgumentParser(description=__doc__), native.weight_types()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--types", nargs="+", choices=types, metavar="TYPE", help="in place of the families")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.types or FAMILIES:
        with atomic_path(args.folder / f"{name}.gguf") as partial:
            if args.types:
                _write_type(name, partial)
            else:
                write(FAMILIES[name], partial)


if __name__ == "__main__":
    main()
