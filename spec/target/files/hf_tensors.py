"""Gives a Hugging Face checkpoint's tensors the names and the layout that they have in a GGUF."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from spec.kernels.backend import DeltaShape
from spec.kernels.stored import StoredTensor
from spec.target.architectures.config import HYBRIDS, Config, LatentSizes
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import Indices, reordered, reordered_columns, reshaped, stacked

Tensors = dict[str, StoredTensor]

_NAMES = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_LAYER_MODULES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.q_a_proj": "attn_q_a",
    "self_attn.q_a_layernorm": "attn_q_a_norm",
    "self_attn.q_b_proj": "attn_q_b",
    "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    "self_attn.kv_a_layernorm": "attn_kv_a_norm",
    "self_attn.kv_b_proj": "attn_kv_b",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate": "ffn_gate_inp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    **{
        f"mlp.{owner}{part}_proj": f"ffn_{part}{suffix}"
        for owner, suffix in (("", ""), ("shared_expert.", "_shexp"), ("shared_experts.", "_shexp"))
        for part in ("gate", "up", "down")
    },
}
_LAYER_TENSORS = {
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "mlp.gate.e_score_correction_bias": "exp_probs_b.bias",
    **{f"mlp.experts.{part}_proj": f"ffn_{part}_exps.weight" for part in ("gate", "up", "gate_up", "down")},
}
_IN_LAYER = re.compile(r"model\.layers\.(\d{1,9})\.(.+)")
_ONE_EXPERT = re.compile(r"(.+\.experts)\.(\d{1,9})\.(\w+)\.weight")
# An image encoder is read apart, multi-token prediction is not run, and older checkpoints store a constant.
_LEFT_OUT = re.compile(r"^(model\.)?(visual|vision_tower|mm_projector|mtp)\.|rotary_emb\.inv_freq$")


def _gguf_name(name: str) -> str:
    """A name that we do not know stays as it is, and fails the load."""
    if (layer := _IN_LAYER.fullmatch(name)) and layer[2] in _LAYER_TENSORS:
        return f"blk.{layer[1]}.{_LAYER_TENSORS[layer[2]]}"
    module, _, kind = name.rpartition(".")
    if (layer := _IN_LAYER.fullmatch(module)) and layer[2] in _LAYER_MODULES:
        return f"blk.{layer[1]}.{_LAYER_MODULES[layer[2]]}.{kind}"
    return f"{_NAMES[module]}.{kind}" if module in _NAMES else name


def _of_text_model(tensors: Tensors, config: Settings) -> Iterator[tuple[str, StoredTensor]]:
    layers = config.integer("num_hidden_layers")
    predicting = range(layers, layers + config.integer("num_nextn_predict_layers", 0, least=0))
    for stored, tensor in tensors.items():
        name = stored.replace("language_model.", "", 1)
        if not _LEFT_OUT.search(name) and not (
            (layer := _IN_LAYER.match(name)) and int(layer[1]) in predicting
        ):
            yield name, tensor


def renamed(tensors: Tensors, config: Settings) -> Tensors:
    named: Tensors = {}
    experts: dict[str, dict[int, StoredTensor]] = defaultdict(dict)
    for name, tensor in _of_text_model(tensors, config):
        if expert := _ONE_EXPERT.fullmatch(name):
            experts[f"{expert[1]}.{expert[3]}"][int(expert[2])] = tensor
        else:
            named[_gguf_name(name)] = tensor
    for name, parts in experts.items():
        # With a gap or an odd one among them the stack is left out, which fails the load.
        if max(parts) == len(parts) - 1 and len({(part.type, part.shape) for part in parts.values()}) == 1:
            named[_gguf_name(name)] = stacked([parts[index] for index in range(len(parts))])
    return named


def _paired(heads: int, size: int, rotated: int) -> Indices:
    """Rows with the pairs of each head's last `rotated` channels side by side, not in two halves."""
    within = np.arange(size)
    within[size - rotated :] = within[size - rotated :].reshape(2, -1).T.ravel()
    return np.add.outer(size * np.arange(heads), within).ravel()


def _llama_orders(config: Config) -> dict[str, Indices]:
    heads, size = config.heads, config.heads.size
    counts = {"attn_q": heads.query, "attn_k": heads.key_value}
    return {name: _paired(count, size, size // 2 * 2) for name, count in counts.items()}


def _latent_orders(config: Config, sizes: LatentSizes) -> dict[str, Indices]:
    queries = _paired(config.heads.query, config.heads.size, sizes.rotated)
    entry = _paired(1, sizes.rank + sizes.rotated, sizes.rotated)
    return {"attn_q": queries, "attn_q_b": queries, "attn_kv_a_mqa": entry}


def _delta_orders(shape: DeltaShape) -> dict[str, Indices]:
    """In a checkpoint, a key head's value heads are neighbours. In a GGUF, the key heads take turns."""
    heads = np.arange(shape.value_heads).reshape(shape.key_heads, -1).T.ravel()
    values = np.add.outer(shape.value_size * heads, np.arange(shape.value_size)).ravel()
    keys = shape.channels - len(values)
    channels = np.concatenate([np.arange(keys), keys + values])
    orders = dict.fromkeys(("ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"), heads)
    return orders | {"attn_qkv": channels, "ssm_conv1d": channels, "attn_gate": values}


def _hybrid_tensor(name: str, tensor: StoredTensor, orders: dict[str, Indices]) -> StoredTensor:
    if name.endswith("norm.weight") and "ssm_norm" not in name:
        return StoredTensor.from_floats(tensor.floats() + 1)
    if name.endswith(".ssm_a"):
        with np.errstate(over="ignore"):
            return StoredTensor.from_floats(-np.exp(tensor.floats()))
    if name.endswith(".ssm_conv1d.weight"):
        return reshaped(tensor, tensor.shape[0], tensor.shape[-1])
    return reordered_columns(tensor, orders["attn_gate"]) if orders and ".ssm_out." in name else tensor


def rearranged(model: ModelFile, checkpoint: Settings) -> Tensors:
    """The tensors of a model that has GGUF's names already."""
    config, tensors, orders = Config.of(model), model.tensors, {}
    if model.architecture == "llama":
        orders = _llama_orders(config)
    elif config.latent and not checkpoint.flag("rope_interleave", True):
        orders = _latent_orders(config, config.latent)
    elif model.architecture in HYBRIDS:
        orders = _delta_orders(config.delta) if config.delta else {}
        tensors = {
            name.replace(".ffn_norm.", ".post_attention_norm."): _hybrid_tensor(name, tensor, orders)
            for name, tensor in tensors.items()
        }
    parts = {name: name.split(".")[2] for name in tensors if name.startswith("blk.") and name.count(".") > 1}
    return tensors | {
        name: reordered(tensors[name], orders[part]) for name, part in parts.items() if part in orders
    }
