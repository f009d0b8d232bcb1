"""Gives a Hugging Face checkpoint's tensors the names and the layout that they have in a GGUF."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from spec.kernels.stored import StoredTensor
from spec.target.files.model_file import Settings
from spec.target.files.tensor_views import Indices, reordered, stacked

Tensors = dict[str, StoredTensor]

_NAMES = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
# Modules, whose tensors keep their .weight or .bias; and then tensors that stand by themselves.
_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate": "ffn_gate_inp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    **{
        f"mlp.{owner}{part}_proj": f"ffn_{part}{suffix}"
        for owner, suffix in (("", ""), ("shared_expert.", "_shexp"), ("shared_experts.", "_shexp"))
        for part in ("gate", "up", "down")
    },
    # Those of a block for multi-token prediction, as DeepSeek and then Qwen name them.
    **{name: f"nextn.{name}" for name in ("eh_proj", "enorm", "hnorm", "embed_tokens")},
    "shared_head.norm": "nextn.shared_head_norm",
    "shared_head.head": "nextn.shared_head_head",
    "fc": "nextn.eh_proj",
    "pre_fc_norm_embedding": "nextn.enorm",
    "pre_fc_norm_hidden": "nextn.hnorm",
    "norm": "nextn.shared_head_norm",
    "mlp.gate.e_score_correction_bias": "exp_probs_b.bias",
    **{f"mlp.experts.{part}_proj": f"ffn_{part}_exps.weight" for part in ("gate", "up", "gate_up", "down")},
}
_IN_LAYER = re.compile(r"model\.layers\.(\d{1,9})\.(.+)")
_ONE_EXPERT = re.compile(r"(.+\.experts)\.(\d{1,9})\.(\w+)\.weight")
_IN_HEAD = re.compile(r"(?:model\.)?mtp\.(?:layers\.(\d{1,3})\.)?(.+)")
# An image encoder is read apart, and older checkpoints store a constant.
_LEFT_OUT = re.compile(
    r"^(model\.)?(visual|(vision|audio)_\w+|embed_(vision|audio)|(mm|multi_modal)_projector)\.|\.inv_freq$"
)


def _gguf_name(name: str, names: Mapping[str, str]) -> str:
    """A name that we do not know fails the load: of the head, if it is in the head's block."""
    if (layer := _IN_LAYER.fullmatch(name)) and layer[2] in names:
        return f"blk.{layer[1]}.{names[layer[2]]}"
    module, _, kind = name.rpartition(".")
    if (layer := _IN_LAYER.fullmatch(module)) and layer[2] in names:
        return f"blk.{layer[1]}.{names[layer[2]]}.{kind}"
    if layer := _IN_LAYER.fullmatch(name):
        return f"blk.{layer[1]}.{layer[2]}"
    return f"{names[module]}.{kind}" if module in names and module.startswith(("model.", "lm_")) else name


def _of_text_model(tensors: Tensors, config: Settings) -> Iterator[tuple[str, StoredTensor]]:
    layers = config.integer("num_hidden_layers")
    for stored, tensor in tensors.items():
        name = stored.replace("language_model.", "", 1)
        if head := _IN_HEAD.fullmatch(name):
            name = f"model.layers.{layers + int(head[1] or 0)}.{head[2]}"
        if not _LEFT_OUT.search(name):
            yield name, tensor


def renamed(tensors: Tensors, config: Settings, own_names: Mapping[str, str]) -> Tensors:
    """The text model's tensors under GGUF's names, with each layer's experts as stacks."""
    names, named = {**_NAMES, **_LAYER_NAMES, **own_names}, Tensors()
    experts: dict[str, dict[int, StoredTensor]] = defaultdict(dict)
    for name, tensor in _of_text_model(tensors, config):
        if expert := _ONE_EXPERT.fullmatch(name):
            experts[f"{expert[1]}.{expert[3]}"][int(expert[2])] = tensor
        else:
            named[_gguf_name(name, names)] = tensor
    for name, parts in experts.items():
        # With a gap or an odd one among them the stack is left out, which fails the load.
        if max(parts) == len(parts) - 1 and len({(part.type, part.shape) for part in parts.values()}) == 1:
            named[_gguf_name(name, names)] = stacked([parts[index] for index in range(len(parts))])
    return named


def with_one_added_to_norms(tensors: Tensors) -> Tensors:
    """Some checkpoints' norms multiply by 1 + w, where a GGUF's multiply by w. A delta net's never does."""
    norms = (name for name in tensors if name.endswith("norm.weight") and "ssm_norm" not in name)
    return tensors | {name: StoredTensor.from_floats(tensors[name].floats() + 1) for name in norms}


def paired(heads: int, size: int, rotated: int) -> Indices:
    """The order of rows that puts each pair of a head's last `rotated` channels side by side."""
    within = np.arange(size)
    within[size - rotated :] = within[size - rotated :].reshape(2, -1).T.ravel()
    return np.add.outer(size * np.arange(heads), within).ravel()


def reordered_parts(tensors: Tensors, orders: Mapping[str, Indices]) -> Tensors:
    """Reorder the rows of every layer's tensors. `orders` goes by their middle names, such as attn_q."""
    parts = {name: name.split(".")[2] for name in tensors if name.startswith("blk.") and name.count(".") > 1}
    return tensors | {
        name: reordered(tensors[name], orders[part]) for name, part in parts.items() if part in orders
    }
