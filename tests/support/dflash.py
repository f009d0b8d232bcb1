"""Random DFlash drafters for the tiny targets, and their logits by transformers' Qwen3 layers."""

import inspect
import json

import numpy as np
import safetensors.numpy

from support import tiny

WIDTH, ROWS, RANK = 64, tiny.TOKENS + 4, 32
TAPS, MASK, BLOCK = [2, 0], tiny.TOKENS + 1, 6
FILTER, GROUP = 3, 16
KEPT = np.flatnonzero(np.random.default_rng(0).random(tiny.TOKENS) < 0.3)  # a reduced vocabulary
LAYERS = {
    "hidden_size": WIDTH,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": ROWS,
    "max_position_embeddings": 512,
    "rope_theta": 30000.0,
}


def qwen3_layers():
    import transformers

    config = transformers.AutoConfig.for_model("qwen3", **LAYERS)
    return transformers.AutoModel.from_config(config, attn_implementation="eager").eval()


def _dflash2_shapes():
    shapes = {f"candidate_selector.{side}_codebook": (ROWS, RANK) for side in ("predecessor", "successor")}
    for name in (f"layers.{index}.{part}_conv" for index in range(2) for part in ("attention", "mlp")):
        shapes[f"{name}.base_kernel"] = 2, FILTER, WIDTH
        shapes[f"{name}.kernel_projection.weight"] = 2 * FILTER * WIDTH // GROUP, WIDTH
    return shapes | {"candidate_selector.hidden_projection.weight": (RANK, WIDTH)}


def as_speculator(folder, **changes):
    """Rewrite a drafter's config as vLLM's speculators has it."""
    config = json.loads((folder / "config.json").read_text())
    config |= config.pop("dflash_config", {})
    algorithm = next(
        name for name in ("dflash2", "dspark", "dflash") if name in config["architectures"][0].lower()
    )
    layer = {
        key: config.pop(key)
        for key in (*LAYERS, "model_type", "layer_types", "sliding_window")
        if key in config
    }
    config |= {"speculators_model_type": algorithm, "transformer_layer_config": layer}
    config |= {"aux_hidden_state_layer_ids": [tap + 1 for tap in config.pop("target_layer_ids")]}
    del config["num_target_layers"]
    (folder / "config.json").write_text(json.dumps({"draft_vocab_size": ROWS} | config | changes))


def make_drafter(folder, dspark=False, tensors=None, dflash2=False, reduced=False, **options):
    """Save one in z-lab's layout, or DeepSpec's, and return its weights. A value of None removes a tensor."""
    shapes = {name: tuple(value.shape) for name, value in qwen3_layers().state_dict().items()}
    del shapes["embed_tokens.weight"]
    shapes |= {"fc.weight": (WIDTH, len(TAPS) * WIDTH), "hidden_norm.weight": (WIDTH,)}
    own = {"block_size": BLOCK, "mask_token_id": MASK, "target_layer_ids": TAPS}
    config = {"architectures": ["DFlashDraftModel"], "dflash_config": own}
    if dspark:
        config = {"architectures": ["Qwen3DSparkModel"], "markov_head_type": "vanilla"} | own
        shapes |= dict.fromkeys(("embed_tokens.weight", "lm_head.weight"), (ROWS, WIDTH))
        shapes |= {f"markov_head.markov_w{n}.weight": (ROWS, RANK) for n in (1, 2)}
        shapes |= {"confidence_head.proj.weight": (1, WIDTH + RANK), "confidence_head.proj.bias": (1,)}
        if (head := options.get("markov_head_type")) in ("gated", "rnn"):
            name, rows, ranks = ("gate", RANK, 1) if head == "gated" else ("joint", 3 * RANK, 2)
            shapes[f"markov_head.{name}_proj.weight"] = rows, WIDTH + ranks * RANK
            shapes[f"markov_head.{name}_proj.bias"] = (rows,)
    if dflash2:
        sizes = {
            "conv_kernel_size": FILTER,
            "conv_group_size": GROUP,
            "selector_rank": RANK,
            "selector_top_k": 9,
        }
        config = {"architectures": ["DFlash2DraftModel"], "dflash_config": own | sizes}
        shapes |= _dflash2_shapes()
    if reduced:
        config["draft_vocab_size"] = len(KEPT)
        shapes["lm_head.weight"] = len(KEPT), WIDTH
        shapes |= {name: (len(KEPT), RANK) for name in shapes if "markov_w2" in name}
        tensors = {"d2t": KEPT - np.arange(len(KEPT)), "t2d": np.isin(np.arange(ROWS), KEPT)} | (
            tensors or {}
        )
    random, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        values = random.normal(size=shape)
        if len(shape) == 1:
            values = 1 + 0.2 * values
        elif not any(part in name for part in ("embed", "w1", "predecessor")):
            values /= shape[1] ** 0.5
        weights[name] = np.float32(values)
    weights = {name: value for name, value in (weights | (tensors or {})).items() if value is not None}
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    config |= LAYERS | {"model_type": "qwen3", "num_target_layers": 4}
    (folder / "config.json").write_text(json.dumps(config | options))
    return weights


def _convolve_around(module, weights, name):
    """DFlash2's convolutions, as hooks on the attention or the MLP of transformers' layer."""
    import torch

    base, changes = weights[f"{name}.base_kernel"], []

    def convolved(x, side):
        filters = base[side] + changes[0][:, side].repeat_interleave(GROUP, -1)
        lags = [range(min(row + 1, FILTER)) for row in range(x.shape[1])]
        return torch.stack(
            [sum(filters[row, t] * x[0, row - t] for t in each) for row, each in enumerate(lags)]
        )[None]

    def before(_, args, named):
        x = args[0] if args else named["hidden_states"]
        changes.append((x[0] @ weights[f"{name}.kernel_projection.weight"].T).unflatten(1, (2, FILTER, -1)))
        return ((convolved(x, 0),), named) if args else ((), named | {"hidden_states": convolved(x, 0)})

    def after(_, __, out):
        return (convolved(out[0], 1), *out[1:]) if isinstance(out, tuple) else convolved(out, 1)

    module.register_forward_pre_hook(before, with_kwargs=True)
    module.register_forward_hook(after)


def followed_logits(weights, head, hidden, path):
    """By token, for the last of the `hidden` rows. `path` has the token before each of them."""
    logits, own = weights.get("lm_head.weight", head) @ hidden[-1], "markov_head"
    if f"{own}.markov_w1.weight" in weights:
        embedded, state = weights[f"{own}.markov_w1.weight"][list(path)], np.zeros(RANK)
        code = embedded[-1]
        if f"{own}.gate_proj.weight" in weights:
            gate = weights[f"{own}.gate_proj.weight"] @ np.append(hidden[-1], code)
            code = code / (1 + np.exp(-gate - weights[f"{own}.gate_proj.bias"]))
        if f"{own}.joint_proj.weight" in weights:
            for each, row in zip(embedded, hidden, strict=True):
                joint = weights[f"{own}.joint_proj.weight"] @ np.concatenate([state, each, row])
                a, b, c = np.split(joint + weights[f"{own}.joint_proj.bias"], 3)
                state, code = np.tanh(b) + (state - np.tanh(b)) / (1 + np.exp(-a)), np.tanh(c)
        logits = logits + weights[f"{own}.markov_w2.weight"] @ code
    if "d2t" in weights:
        by_row, logits = logits, np.full(ROWS, -np.inf)
        logits[KEPT] = by_row
    return logits[: tiny.TOKENS]


def selector_gains(weights, hidden, previous):
    context = weights["candidate_selector.hidden_projection.weight"] @ hidden
    context = context * weights["candidate_selector.predecessor_codebook"][previous]
    return (weights["candidate_selector.successor_codebook"] @ context)[: tiny.TOKENS]


def block_hidden(weights, target, text, rows, visible, embedding_scale=1):
    """The normed hidden states of a block whose anchor is the last of `text`.

    `visible(layer, query, key)` is the mask, on positions. `target` is a transformers model.
    """
    import torch
    from transformers import DynamicCache
    from transformers.models.qwen3.modeling_qwen3 import apply_rotary_pos_emb

    model, weights = qwen3_layers(), {name: torch.tensor(value) for name, value in weights.items()}
    assert set(model.load_state_dict(weights, strict=False).missing_keys) <= {"embed_tokens.weight"}
    table = weights.get("embed_tokens.weight", target.get_input_embeddings().weight)
    length = len(text) - 1
    positions = torch.arange(length + rows)
    with torch.no_grad():
        states = target(torch.tensor([text[:-1]]), output_hidden_states=True).hidden_states
        fused = torch.cat([states[layer + 1] for layer in TAPS], dim=-1) @ weights["fc.weight"].T
        context = torch.nn.functional.rms_norm(fused, (WIDTH,), weights["hidden_norm.weight"], 1e-6)
        x, cache = embedding_scale * table[[text[-1], *[MASK] * (rows - 1)]][None], DynamicCache()
        early, late = (model.rotary_emb(x, part[None]) for part in positions.split([length, rows]))
        for index, layer in enumerate(model.layers):
            attention = layer.self_attn
            if f"layers.{index}.mlp_conv.base_kernel" in weights:
                _convolve_around(attention, weights, f"layers.{index}.attention_conv")
                _convolve_around(layer.mlp, weights, f"layers.{index}.mlp_conv")
            keys = attention.k_norm(attention.k_proj(context).view(1, length, -1, 32)).transpose(1, 2)
            values = attention.v_proj(context).view(1, length, -1, 32).transpose(1, 2)
            cache.update(apply_rotary_pos_emb(keys, keys, *early)[0], values, index)
            seen = visible(index, positions[length:, None], positions[None]) & torch.ones(rows, 1, dtype=bool)
            mask = torch.where(seen, 0.0, -torch.inf)[None, None]
            # transformers renamed it.
            keyword = "cache" if "cache" in inspect.signature(layer.forward).parameters else "past_key_values"
            x = layer(x, attention_mask=mask, position_embeddings=late, **{keyword: cache})
        return model.norm(x)[0].numpy()
