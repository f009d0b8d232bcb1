"""Writes GGUFs of random weights in published models' layer shapes, with fewer layers, for timing."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from spec.kernels.stored import TYPE_NAMES
from spec.support.atomic import atomic_path

Shapes = Iterator[tuple[str, tuple[int, ...]]]
Layer = dict[str, tuple[int, ...]]  # the shape of each of its tensors
RandomMatrix = Callable[[np.random.Generator, tuple[int, ...], float], np.ndarray]  # of some deviation


class Outline(NamedTuple):
    architecture: str
    layers: int
    width: int
    dense_width: int
    keys: dict[str, Any]  # other metadata, without the architecture's prefix
    vocabulary: int = 32000
    change: Callable[[Layer], Layer] = dict  # from the layer that `keys` describe to the family's own

    def with_head(self, vocabulary: int) -> "Outline":
        """An MTP head counts as one more layer."""
        keys = self.keys | {"nextn_predict_layers": 1}
        return self._replace(layers=self.layers + 1, keys=keys, vocabulary=vocabulary)


def head_keys(query: int, key_value: int, size: int) -> dict[str, int]:
    names = ("head_count", "head_count_kv", "key_length", "value_length")
    return {
        f"attention.{name}": value for name, value in zip(names, (query, key_value, size, size), strict=True)
    }


def expert_keys(count: int, used: int, width: int) -> dict[str, int]:
    return {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": width}


def delta_keys(key_heads: int, value_heads: int, size: int, interval: int = 4) -> dict[str, Any]:
    ssm = {"conv_kernel": 4, "state_size": size, "group_count": key_heads, "time_step_rank": value_heads}
    return {f"ssm.{name}": value for name, value in (ssm | {"inner_size": value_heads * size}).items()} | {
        "full_attention_interval": interval,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
    }


def _latent(heads: int, query_rank: int, shared: int) -> dict[str, Any]:
    sizes = {"value_length": 512, "kv_lora_rank": 512, "key_length_mla": 192, "value_length_mla": 128}
    return {
        **head_keys(heads, 1, 576),
        **{f"attention.{name}": size for name, size in (sizes | {"q_lora_rank": query_rank}).items()},
        "rope.dimension_count": 64,
        "expert_shared_count": shared,
        "expert_gating_func": 2,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
    }


# fmt: off
MODELS = {
    # Qwen3.5-4B
    "hybrid": Outline("qwen35", 24, 2560, 9216, head_keys(16, 4, 256) | delta_keys(16, 32, 128)),
    # Qwen3-30B-A3B
    "experts": Outline("qwen3moe", 6, 2048, 6144, head_keys(32, 4, 128) | expert_keys(128, 8, 768)),
    # DeepSeek-V2-Lite, with V3's low-rank queries and sigmoid routing
    "latent": Outline("deepseek2", 7, 2048, 10944, _latent(16, 768, 2) | expert_keys(64, 6, 1408) | {
        "leading_dense_block_count": 1}),
    # DeepSeek-V3, with 32 of its 256 experts
    "latent-wide": Outline("deepseek2", 3, 7168, 18432, _latent(128, 1536, 1) | expert_keys(32, 8, 2048) | {
        "leading_dense_block_count": 1}),
}
# fmt: on


def _is_hybrid(keys: dict[str, Any]) -> bool:
    return "full_attention_interval" in keys


def _mixer(index: int, width: int, keys: dict[str, Any], is_head: bool) -> Shapes:
    heads, size, hybrid = keys["attention.head_count"], keys["attention.key_length"], _is_hybrid(keys)
    if "attention.q_lora_rank" in keys:
        rank = keys["attention.q_lora_rank"]
        yield from {
            "attn_q_a": (rank, width),
            "attn_q_a_norm": (rank,),
            "attn_q_b": (heads * 192, rank),
        }.items()
        yield from {"attn_kv_a_mqa": (576, width), "attn_kv_a_norm": (512,)}.items()
        yield from {"attn_k_b": (heads, 512, 128), "attn_v_b": (heads, 128, 512)}.items()
        yield "attn_output", (width, heads * 128)
    elif hybrid and not is_head and (index + 1) % keys["full_attention_interval"]:
        inner, heads, size = (keys[f"ssm.{name}"] for name in ("inner_size", "time_step_rank", "state_size"))
        channels = inner + 2 * keys["ssm.group_count"] * size
        yield from {
            "attn_qkv": (channels, width),
            "attn_gate": (inner, width),
            "ssm_out": (width, inner),
        }.items()
        yield from {
            "ssm_alpha": (heads, width),
            "ssm_beta": (heads, width),
            "ssm_conv1d": (channels, 4),
        }.items()
        yield from {"ssm_a": (heads,), "ssm_dt.bias": (heads,), "ssm_norm": (size,)}.items()
    else:
        key_heads, pattern = keys["attention.head_count_kv"], keys.get("attention.sliding_window_pattern")
        if pattern:
            key_heads, size = key_heads[index], keys["attention.key_length_swa"] if pattern[index] else size
        yield "attn_q", (heads * size * (2 if hybrid else 1), width)
        parts = "k" if pattern and not pattern[index] else "kv"  # such keys are their own values
        yield from ((f"attn_{part}", (key_heads * size, width)) for part in parts)
        yield from ((f"attn_{part}_norm", (size,)) for part in "qk")
        yield "attn_output", (width, heads * size)


def _feed_forward(index: int, width: int, dense: int, keys: dict[str, Any]) -> Shapes:
    def mlp(suffix: str, inner: int, *stack: int) -> Shapes:
        yield from ((f"ffn_{part}{suffix}", (*stack, inner, width)) for part in ("gate", "up"))
        yield f"ffn_down{suffix}", (*stack, width, inner)

    if "expert_count" not in keys or index < keys.get("leading_dense_block_count", 0):
        yield from mlp("", dense)
        return
    count, inner = keys["expert_count"], keys["expert_feed_forward_length"]
    yield "ffn_gate_inp", (count, width)
    yield from mlp("_exps", inner, count)
    if shared := keys.get("expert_shared_count"):
        yield from mlp("_shexp", shared * inner)
    if shared := keys.get("expert_shared_feed_forward_length"):
        yield from [*mlp("_shexp", shared), ("ffn_gate_inp_shexp", (width,))]


def shapes(outline: Outline) -> Shapes:
    architecture, layers, width, dense, keys, vocabulary, change = outline
    if architecture == "dflash":  # it borrows its target's embedding and head
        yield from {"fc": (width, len(keys["target_layers"]) * width), "enc.output_norm": (width,)}.items()
    else:
        yield from ((part, (vocabulary, width)) for part in ("token_embd", "output"))
    yield "output_norm", (width,)
    if "attention.sliding_window_pattern" in keys:
        yield "rope_freqs", (keys["attention.key_length"] // 2,)
    for index in range(layers):
        norms = ["attn_norm", "post_attention_norm" if _is_hybrid(keys) else "ffn_norm"]
        is_head = index >= layers - keys.get("nextn_predict_layers", 0)
        parts = [
            *_mixer(index, width, keys, is_head),
            *_feed_forward(index, width, dense, keys),
        ]
        if is_head:
            norms += ["nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"]
            parts.append(("nextn.eh_proj", (width, 2 * width)))
        for part, shape in change(dict.fromkeys(norms, (width,)) | dict(parts)).items():
            yield f"blk.{index}.{part}", shape


def _random_q4_0(random: np.random.Generator, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    blocks = np.frombuffer(bytearray(random.bytes(np.prod(shape) // 32 * 18)), np.uint8).reshape(-1, 18)
    # Uniform codes deviate by 4.6. Their mean is not zero, so the scales take both signs.
    scales = random.choice(np.array([-1, 1], np.float16) * np.float16(deviation / 4.6), len(blocks))
    blocks[:, :2] = scales.view(np.uint8).reshape(-1, 2)
    return blocks.reshape(*shape[:-1], -1)


def tensor_name(part: str) -> str:
    return part if part.endswith(("ssm_a", ".bias", ".scale")) else f"{part}.weight"


def deviation_of(part: str, shape: tuple[int, ...]) -> float:
    # Layers add little, so rows keep their tokens' directions and spread over all the experts.
    gain = 0.2 if "_out" in part or "_down" in part else 1
    return 1 if part == "token_embd" else gain / shape[-1] ** 0.5


def unquantized(part: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray | None:
    """The values of a tensor that files keep in float32, or None for any other."""
    if part.endswith(".bias") and "ssm" not in part:
        return np.zeros(shape, np.float32)  # or they would steer every row to the same experts
    if len(shape) == 1:
        return np.full(shape, -0.1 if part.endswith("ssm_a") else 1, np.float32)
    if part.endswith(("gate_inp", "conv1d")):
        return random.normal(0, deviation_of(part, shape), shape).astype(np.float32)
    return None


def metadata_of(outline: Outline) -> dict[str, Any]:
    architecture, layers, width, dense, keys, *_ = outline
    sizes = {"block_count": layers, "embedding_length": width, "feed_forward_length": dense}
    common = {"context_length": 32768, "rope.freq_base": 1e6, "attention.layer_norm_rms_epsilon": 1e-6}
    return {f"{architecture}.{key}": value for key, value in (sizes | common | keys).items()}


def vocabulary_of(size: int) -> tuple[list[str], list[int]]:
    """Tokens for the llama tokenizer, and their types."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    others = [f"t{index}" for index in range(len(tokens), size)]
    return tokens + others, [2, 3, 3] + [6] * 256 + [1] * len(others)


def write(outline: Outline, path: Path, type_name: str = "Q4_0", matrix: RandomMatrix = _random_q4_0) -> None:
    writer, random = gguf.GGUFWriter(path, outline.architecture), np.random.default_rng(0)
    type_id = next(number for number, name in TYPE_NAMES.items() if name == type_name)
    for key, value in metadata_of(outline).items():
        add = {
            int: writer.add_uint32,
            float: writer.add_float32,
            bool: writer.add_bool,
            list: writer.add_array,
        }
        add[type(value)](key, value)
    tokens, types = vocabulary_of(outline.vocabulary)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types(types)
    for part, shape in shapes(outline):
        if (values := unquantized(part, shape, random)) is not None:
            writer.add_tensor(tensor_name(part), values)
        else:
            # Given unsigned bytes, the writer would look the type up, and it lacks ik_llama.cpp's.
            data = matrix(random, shape, deviation_of(part, shape)).view(np.int8)
            writer.add_tensor(tensor_name(part), data, raw_shape=shape, raw_dtype=type_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, outline in MODELS.items():
        with atomic_path(folder / f"{name}.gguf") as partial:
            write(outline, partial)


if __name__ == "__main__":
    main()
