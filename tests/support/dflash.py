"""Random DFlash drafters for the tiny targets, and their logits by transformers' Qwen3 layers."""

import inspect
import json

import numpy as np
import safetensors.numpy

from support import tiny

WIDTH, ROWS, RANK = 64, tiny.TOKENS + 4, 32
TAPS, MASK, BLOCK = [2, 0], tiny.TOKENS + 1, 6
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


def make_drafter(folder, dspark=False, tensors=None, **options):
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
    random, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        values = random.normal(size=shape)
        if len(shape) == 1:
            values = 1 + 0.2 * values
        elif "embed" not in name and "w1" not in name:
            values /= shape[1] ** 0.5
        weights[name] = np.float32(values)
    weights = {name: value for name, value in (weights | (tensors or {})).items() if value is not None}
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    config |= LAYERS | {"model_type": "qwen3", "num_target_layers": 4}
    (folder / "config.json").write_text(json.dumps(config | options))
    return weights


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
            keys = attention.k_norm(attention.k_proj(context).view(1, length, -1, 32)).transpose(1, 2)
            values = attention.v_proj(context).view(1, length, -1, 32).transpose(1, 2)
            cache.update(apply_rotary_pos_emb(keys, keys, *early)[0], values, index)
            seen = visible(index, positions[length:, None], positions[None]) & torch.ones(rows, 1, dtype=bool)
            mask = torch.where(seen, 0.0, -torch.inf)[None, None]
            # transformers renamed it.
            keyword = "cache" if "cache" in inspect.signature(layer.forward).parameters else "past_key_values"
            x = layer(x, attention_mask=mask, position_embeddings=late, **{keyword: cache})
        return model.norm(x)[0].numpy()
