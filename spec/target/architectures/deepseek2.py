"""DeepSeek-V2 and V3, and Kimi-K2: latent attention, and experts beside a shared one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from spec.kernels.backend import Batch, Projection, Rows
from spec.kernels.operations import CacheShape, Heads, LatentSpec, Norm, Rope
from spec.kernels.stored import rows_together
from spec.target.architectures.parts.checkpoint_config import (
    Keys,
    common_keys,
    counts,
    expert_keys,
    require_among,
    rope_section,
    yarn_gains,
)
from spec.target.architectures.parts.checkpoint_tensors import Tensors, paired, reordered_parts
from spec.target.architectures.parts.config import (
    SIGMOID,
    SOFTMAX,
    Config,
    ExpertSizes,
    impossible,
    read_config,
)
from spec.target.architectures.parts.layers import Layer, feed_forward
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope, yarn_gain
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import reshaped, rows_of, transposed

_NAME = "deepseek2"
_SCALING = f"{_NAME}.rope.scaling"
_YARN_MULTIPLIER = f"{_SCALING}.yarn_log_multiplier"
# The published code gives the two inner norms this, whatever the configuration says for the others.
_INNER_EPSILON = 1e-6
_CHECKPOINT_NAMES = {
    "self_attn.q_a_proj": "attn_q_a",
    "self_attn.q_a_layernorm": "attn_q_a_norm",
    "self_attn.q_b_proj": "attn_q_b",
    "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    "self_attn.kv_a_layernorm": "attn_kv_a_norm",
    "self_attn.kv_b_proj": "attn_kv_b",
}


@dataclass(frozen=True)
class LatentSizes:
    rank: int
    rotated: int  # channels of a key that rope turns, which the heads share
    plain: int  # its other channels
    value: int

    @classmethod
    def of(cls, metadata: Settings) -> "LatentSizes":
        def head_size(part: str) -> int:
            """Older files have only the second key, which in newer ones is the latent's."""
            key = f"{_NAME}.attention.{part}_length"
            return metadata.integer(f"{key}_mla" if f"{key}_mla" in metadata else key, most=2048)

        rotated = metadata.integer(f"{_NAME}.rope.dimension_count", least=2, most=head_size("key") - 1)
        if rotated % 2:
            raise impossible(metadata.source, f"cannot turn {rotated} channels in pairs")
        rank = metadata.integer(f"{_NAME}.attention.kv_lora_rank", most=2048)
        return cls(rank, rotated, head_size("key") - rotated, head_size("value"))


def _config(model: ModelFile) -> Config:
    sizes, count = (
        LatentSizes.of(model.metadata),
        model.metadata.integer(f"{_NAME}.attention.head_count", most=4096),
    )
    heads = Heads(count, count, sizes.plain + sizes.rotated)
    # GLM-4.7-Flash's files do not name their gating. Only models that gate by a sigmoid have this bias.
    gating = SIGMOID if any(name.endswith(".exp_probs_b.bias") for name in model.tensors) else SOFTMAX
    config = read_config(model, experts=ExpertSizes.of(model, False, gating), heads=heads)
    return replace(config, stores=(CacheShape(1, sizes.rank + sizes.rotated, sizes.rank),) * config.layers)


def _score_gain(metadata: Settings) -> float:
    """What DeepSeek's form of YaRN multiplies attention's scores by."""
    if metadata.text(f"{_SCALING}.type", "none") == "none" or _YARN_MULTIPLIER not in metadata:
        return 1
    return (
        yarn_gain(metadata.number(f"{_SCALING}.factor", 1), metadata.number(_YARN_MULTIPLIER, or_zero=True))
        ** 2
    )


def _latent_attention(weights: Weights, index: int, rope: Rope) -> Layer:
    """Keys and values are never expanded: queries go into the latent's space, and outputs come out of it."""
    backend, metadata, prefix = weights.backend, weights.model.metadata, f"blk.{index}.attn"
    width, heads, sizes = weights.config.width, weights.config.heads, LatentSizes.of(metadata)

    def projection(part: str, rows: int, columns: int, norm: Norm | None) -> Projection:
        name = f"{prefix}_{part}"
        return backend.projection([weights.matrix(name, rows, columns)], norm, weights.bias(name, rows))

    def inner_norm(part: str, size: int) -> Norm:
        return Norm(weights.vector(f"{prefix}_{part}_a_norm.weight", size), _INNER_EPSILON)

    def query_projection() -> Callable[[Rows], Rows]:
        if f"{prefix}_q.weight" in weights:
            return projection("q", heads.query * heads.size, width, norm)
        rank = metadata.integer(f"{_NAME}.attention.q_lora_rank")
        narrow = projection("q_a", rank, width, norm)
        widen = projection("q_b", heads.query * heads.size, rank, inner_norm("q", rank))
        return lambda x: widen(narrow(x))

    norm = weights.norm(f"{prefix}_norm", width)
    queries, entries = query_projection(), projection("kv_a_mqa", sizes.rank + sizes.rotated, width, norm)
    keys = weights.matrices(f"{prefix}_k_b", heads.query, sizes.rank, sizes.plain)
    into_latent = backend.head_projection(keys, sizes.rotated)
    scale = _score_gain(metadata) / math.sqrt(heads.size)
    spec = LatentSpec(heads.query, inner_norm("kv", sizes.rank), rope, scale)
    attend = backend.latent_attention(weights.cache_layer(index, rope), spec)
    values = backend.head_projection(weights.matrices(f"{prefix}_v_b", heads.query, sizes.value, sizes.rank))
    output = projection("output", width, heads.query * sizes.value, None)

    def layer(x: Rows, batch: Batch) -> Rows:
        return output(values(attend(into_latent(queries(x)), entries(x), batch)), x)

    return layer


def _blocks(weights: Weights) -> Iterator[Block]:
    metadata, experts = weights.model.metadata, weights.config.experts
    shared = experts.width * metadata.integer(f"{_NAME}.expert_shared_count", 0, least=0) if experts else 0
    # With the multiplier, `_score_gain` sharpens the whole head, and not just rope's channels.
    rope = read_rope(weights, adjacent_pairs=True, with_yarn_gain=_YARN_MULTIPLIER not in metadata)
    rope = replace(rope, first_channel=LatentSizes.of(metadata).rank)
    for index in range(weights.config.layers):
        yield [_latent_attention(weights, index, rope), feed_forward(weights, index, shared_width=shared)]


def routed_keys(config: Settings) -> Keys:
    """Those of its experts, and of the dense blocks before them."""
    keys: Keys = {
        "leading_dense_block_count": np.uint32(config.integer("first_k_dense_replace", 0, least=0)),
        "expert_shared_count": np.uint32(config.integer("n_shared_experts", 0, least=0)),
    }
    if not config.values.keys() & {"n_routed_experts", "num_local_experts"}:
        return keys
    older = config.text("model_type", "") == "deepseek_v2"
    require_among(config, "scoring_func", "softmax" if older else "sigmoid")
    require_among(config, "topk_method", *(("greedy", "group_limited_greedy") if older else ("noaux_tc",)))
    keys |= expert_keys(config, "n_routed_experts", config.flag("norm_topk_prob", not older))
    if not older or config.text("topk_method", "greedy") != "greedy":
        keys["expert_group_count"] = np.uint32(config.integer("n_group", 1))
        keys["expert_group_used_count"] = np.uint32(config.integer("topk_group", 1))
    return keys | {
        "expert_gating_func": np.uint32(SOFTMAX if older else SIGMOID),
        "expert_weights_scale": np.float32(config.number("routed_scaling_factor", 1)),
    }


def _keys(config: Settings) -> Keys:
    rotated, plain = (config.integer(f"qk_{part}_head_dim") for part in ("rope", "nope"))
    names = {"attention.kv_lora_rank": "kv_lora_rank", "attention.value_length": "v_head_dim"}
    if "q_lora_rank" in config:
        names["attention.q_lora_rank"] = "q_lora_rank"
    own = counts(config, names) | {
        "attention.key_length": np.uint32(plain + rotated),
        "rope.dimension_count": np.uint32(rotated),
    }
    keys = common_keys(config, own | routed_keys(config))
    if keys.get("rope.scaling.type") == "yarn":
        gain, multiplier = yarn_gains(rope_section(config))
        if multiplier:  # with this key, readers add no gain of their own to rope's channels
            keys["rope.scaling.yarn_log_multiplier"] = np.float32(multiplier)
            keys.pop("rope.scaling.attn_factor", None)
            keys |= {} if gain == 1 else {"rope.scaling.attn_factor": np.float32(gain)}
    return keys


def _checkpoint_tensors(model: ModelFile, config: Config, checkpoint: Settings) -> Tensors:
    if checkpoint.flag("rope_interleave", True):
        return model.tensors
    sizes = LatentSizes.of(model.metadata)
    queries = paired(config.heads.query, config.heads.size, sizes.rotated)
    entry = paired(1, sizes.rank + sizes.rotated, sizes.rotated)
    return reordered_parts(model.tensors, {"attn_q": queries, "attn_q_b": queries, "attn_kv_a_mqa": entry})


def _with_split_latents(model: ModelFile) -> ModelFile:
    """attn_kv_b holds, head by head, the rows that make keys and then those that make values."""
    config, sizes, tensors = _config(model), LatentSizes.of(model.metadata), dict(model.tensors)
    heads, both = config.heads.query, sizes.plain + sizes.value
    shapes = {"k": (heads, sizes.rank, sizes.plain), "v": (heads, sizes.value, sizes.rank)}
    for block in range(config.layers):
        names = {part: f"blk.{block}.attn_{part}_b.weight" for part in ("k", "v", "kv")}
        whole = tensors.pop(names["kv"], None)
        if all(names[part] in tensors for part in shapes):
            # ik_llama.cpp's converter writes all three, and these two as plain matrices.
            tensors |= {names[part]: reshaped(tensors[names[part]], *shape) for part, shape in shapes.items()}
        elif whole and whole.shape == (heads * both, sizes.rank):
            together, rows = rows_together(whole.type), np.arange(heads * both).reshape(heads, both)
            if sizes.plain % together == sizes.value % together == 0:
                keys, values = (rows_of(whole, part.ravel()) for part in np.hsplit(rows, [sizes.plain]))
                tensors[names["k"]] = transposed(reshaped(keys, heads, sizes.plain, sizes.rank))
                tensors[names["v"]] = reshaped(values, *shapes["v"])
    lengths = {
        "head_count_kv": 1,
        "key_length": sizes.rank + sizes.rotated,
        "value_length": sizes.rank,
        "key_length_mla": config.heads.size,
        "value_length_mla": sizes.value,
    }
    keys_now = {f"{_NAME}.attention.{key}": np.uint32(count) for key, count in lengths.items()}
    return replace(
        model, metadata=Settings(model.metadata.source, model.metadata.values | keys_now), tensors=tensors
    )


ARCHITECTURES = [
    Architecture(
        name=_NAME,
        model_types=("deepseek_v2", "deepseek_v3", "kimi_k2", "kimi_k25", "glm4_moe_lite"),
        blocks=_blocks,
        config=_config,
        checkpoint_keys=_keys,
        checkpoint_names=_CHECKPOINT_NAMES,
        checkpoint_tensors=_checkpoint_tensors,
        standardised=_with_split_latents,
        has_heads=True,
    )
]
