"""Tiny EAGLE-3 heads, and their arithmetic in plain torch with no cache."""

import functools
import json
import zlib
from dataclasses import dataclass

import gguf
import numpy as np
import safetensors.torch
import torch

from support import tiny

WIDTH, HEADS, KEY_HEADS, HEAD_SIZE, INNER, ROWS = 64, 4, 2, 16, 96, tiny.TOKENS + 4
LAYERS, USUAL_TAPS = 8, (1, 3, 4)  # of the target
THETA, EPSILON = 500.0, 1e-5
LLAMA3 = {"factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED_LENGTH = 32
TAPS = "eagle_aux_hidden_state_layer_ids"
_IN_GGUF = {
    "embed_tokens": "token_embd",
    "input_norm": "enc.output_norm",
    "fc": "fc",
    "norm": "output_norm",
    "lm_head": "output",
    "midlayer.input_layernorm": "blk.0.attn_norm",
    "midlayer.hidden_norm": "blk.0.attn_norm_2",
    "midlayer.post_attention_layernorm": "blk.0.ffn_norm",
    "midlayer.self_attn.o_proj": "blk.0.attn_output",
    **{f"midlayer.self_attn.{part}_proj": f"blk.0.attn_{part}" for part in "qkv"},
    **{f"midlayer.mlp.{part}_proj": f"blk.0.ffn_{part}" for part in ("gate", "up", "down")},
}


def side_by_side(matrix):
    """Rope's pairs of rows, from the two halves of each head."""
    return matrix.unflatten(0, (-1, 2, HEAD_SIZE // 2)).transpose(1, 2).flatten(0, 2).contiguous()


def normal(name, *shape):
    return torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape)).float()


@dataclass(frozen=True)
class Head:
    speculator: bool = False  # the layout
    taps: tuple[int, ...] | None = (0, 2, 5)
    width: int = WIDTH
    scored: int = 96  # tokens
    spaced: bool = False  # those are the even ones, not a random choice
    embeds: bool = False  # with a table of its own
    norm_before_residual: bool = False
    norm_before_fc: bool = False
    fc_norm: bool = False
    recycles_normed: bool = False
    norm_before_logits: bool = True
    qwen: bool = False
    bias: bool = False
    llama3: bool = False
    window: int = 0

    @functools.cached_property
    def ids(self):
        if self.spaced:
            return 2 * torch.arange(self.scored)
        return normal("ids", ROWS).argsort()[: self.scored].sort().values

    @functools.cached_property
    def weights(self):
        """Under SpecForge's names. Every norm's are random."""
        width, count = self.width, len(self.taps or USUAL_TAPS)
        queries, keys = HEADS * HEAD_SIZE, KEY_HEADS * HEAD_SIZE
        attention = {"q": (queries, 2 * width), "k": (keys, 2 * width), "v": (keys, 2 * width)}
        attention = {f"self_attn.{n}_proj": s for n, s in (attention | {"o": (width, queries)}).items()}
        layer = attention | {f"mlp.{name}_proj": (INNER, width) for name in ("gate", "up")}
        layer |= {"mlp.down_proj": (width, INNER)}
        layer |= dict.fromkeys(("hidden_norm", "input_layernorm", "post_attention_layernorm"), (width,))
        layer |= {f"self_attn.{name}_norm": (HEAD_SIZE,) for name in "qk" if self.qwen}
        shapes = {f"midlayer.{name}": shape for name, shape in layer.items()}
        shapes |= {"fc": (width, count * WIDTH), "norm": (width,), "lm_head": (self.scored, width)}
        shapes |= {f"fc_norm.{tap}": (WIDTH,) for tap in range(count) if self.fc_norm}
        shapes |= {"input_norm": (count * WIDTH,)} if self.norm_before_fc else {}
        shapes |= {"embed_tokens": (ROWS, width)} if self.embeds else {}
        weights = {}
        for name, shape in shapes.items():
            values = normal(name, *shape)
            weights[f"{name}.weight"] = 1 + 0.3 * values if len(shape) == 1 else values / shape[1] ** 0.5
        for name, (rows, _) in attention.items() if self.bias else ():
            weights[f"midlayer.{name}.bias"] = 0.3 * normal(f"{name}.bias", rows)
        return weights

    def published(self):
        tensors = self.weights | {"d2t": self.ids - torch.arange(self.scored)}
        tensors["t2d"] = torch.isin(torch.arange(ROWS), self.ids)
        if not self.speculator:
            return tensors
        tensors["verifier_norm.weight"] = torch.ones(self.width)
        return {name.replace("midlayer", "layers.0"): value for name, value in tensors.items()}

    def config(self):
        rope = {"rope_type": "llama3", "original_max_position_embeddings": TRAINED_LENGTH, **LLAMA3}
        layer = {
            "model_type": "qwen3" if self.qwen else "llama",
            "hidden_size": self.width,
            "intermediate_size": INNER,
            "num_hidden_layers": 1,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KEY_HEADS,
            "head_dim": HEAD_SIZE,
            "attention_bias": self.bias,
            "max_position_embeddings": 512,
            "rms_norm_eps": EPSILON,
            "rope_theta": THETA,
            "rope_scaling": rope if self.llama3 else None,
            "vocab_size": ROWS,
        }
        if self.window:
            layer |= {"use_sliding_window": True, "sliding_window": self.window}
            layer |= {"layer_types": ["sliding_attention"]}
        own = {"draft_vocab_size": self.scored}
        own |= {k: True for k in ("norm_before_residual", "norm_before_fc", "fc_norm") if getattr(self, k)}
        own |= {"target_hidden_size": WIDTH} if self.width != WIDTH else {}
        if self.speculator:
            own |= {"speculators_model_type": "eagle3", "norm_output": self.recycles_normed}
            own |= {TAPS: self.taps and [tap + 1 for tap in self.taps]}
            return own | {"architectures": ["Eagle3Speculator"], "transformer_layer_config": layer}
        own |= {"eagle_config": {TAPS: list(self.taps)}} if self.taps else {}
        own |= {"recycles_normed": True} if self.recycles_normed else {}
        own |= {"norm_output": self.norm_before_logits}
        return layer | own | {"architectures": ["LlamaForCausalLMEagle3"]}

    def save(self, folder, tensors=None, **settings):
        """A tensor that is None is left out."""
        folder.mkdir(exist_ok=True)
        tensors = {n: t for n, t in (self.published() | (tensors or {})).items() if t is not None}
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(self.config() | settings))
        return folder

    def gguf_tensors(self):
        """Under llama.cpp's names, which has none for biases or for Qwen's norms."""
        weights = {name.removesuffix(".weight"): each for name, each in self.weights.items()}
        if self.fc_norm:
            weights["input_norm"] = torch.stack([weights.pop(n) for n in [*weights] if "fc_norm" in n])
        for name in "midlayer.self_attn.q_proj", "midlayer.self_attn.k_proj":
            weights[name] = side_by_side(weights[name])
        return {f"{_IN_GGUF[name]}.weight": each for name, each in weights.items()} | {"d2t": self.ids}

    def gguf_keys(self):
        keys = {
            "block_count": 1,
            "context_length": 512,
            "embedding_length": self.width,
            "feed_forward_length": INNER,
            "attention.head_count": HEADS,
            "attention.head_count_kv": KEY_HEADS,
            "attention.key_length": HEAD_SIZE,
            "attention.layer_norm_rms_epsilon": EPSILON,
            "rope.freq_base": THETA,
            "vocab_size": ROWS,
            "target_layers": [tap + 1 for tap in self.taps],
            "target_hidden_size": WIDTH,
            "norm_before_residual": self.norm_before_residual,
            "norm_before_fc": self.norm_before_fc,
            "fc_norm": self.fc_norm,
            "norm_output": self.recycles_normed,
        }
        if self.window:
            keys |= {"attention.sliding_window": self.window, "attention.sliding_window_pattern": [True]}
        return {f"eagle3.{key}": value for key, value in keys.items()}

    def save_gguf(self, path, tensors=None, keys=None):
        writer = gguf.GGUFWriter(path, "eagle3")
        for key, value in (self.gguf_keys() | (keys or {})).items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for name, tensor in (self.gguf_tensors() | (tensors or {})).items():
            writer.add_tensor(name, tensor.numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def _norm(self, name, x):
        return torch.rms_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], EPSILON)

    def _linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def _turned(self, x):
        """`x` is [heads, positions, channels]."""
        speeds = THETA ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        if self.llama3:
            factor, low, high = LLAMA3.values()
            kept = ((TRAINED_LENGTH * speeds / (2 * torch.pi) - low) / (high - low)).clamp(0, 1)
            speeds = speeds * (kept + (1 - kept) / factor)
        turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * torch.arange(x.shape[1])[:, None] * speeds)
        return torch.cat([turned.real, turned.imag], -1)

    def _layer(self, embedded, states):
        normed, prefix = self._norm("midlayer.hidden_norm", states), "midlayer.self_attn"
        both = torch.cat([self._norm("midlayer.input_layernorm", embedded), normed], -1)
        q, k, v = (
            self._linear(f"{prefix}.{name}_proj", both).unflatten(1, (-1, HEAD_SIZE)).transpose(0, 1)
            for name in "qkv"
        )
        if self.qwen:
            q, k = self._norm(f"{prefix}.q_norm", q), self._norm(f"{prefix}.k_norm", k)
        back = torch.arange(len(states))[:, None] - torch.arange(len(states))
        seen = (back >= 0) & (back < (self.window or len(states)))
        mixed = torch.nn.functional.scaled_dot_product_attention(
            self._turned(q), self._turned(k), v, seen, enable_gqa=True
        )
        x = self._linear(f"{prefix}.o_proj", mixed.transpose(0, 1).flatten(1))
        x = x + (normed if self.norm_before_residual else states)
        inner = self._norm("midlayer.post_attention_layernorm", x)
        gate, up = (self._linear(f"midlayer.mlp.{name}_proj", inner) for name in ("gate", "up"))
        return x + self._linear("midlayer.mlp.down_proj", torch.nn.functional.silu(gate) * up)

    def scores(self, taps, embedded):
        """The last row's, by row of the output. `embedded` has a row more for each drafted token."""
        if self.fc_norm:
            parts = enumerate(taps.split(WIDTH, -1))
            taps = torch.cat([self._norm(f"fc_norm.{tap}", part) for tap, part in parts], -1)
        states = self._linear("fc", self._norm("input_norm", taps) if self.norm_before_fc else taps)
        while len(states) <= len(embedded):
            own = self._layer(embedded[: len(states)], states)[-1:]
            normed = self._norm("norm", own)
            states = torch.cat([states, normed if self.recycles_normed else own])
        return self._linear("lm_head", normed if self.norm_before_logits else own)[0].numpy()

    @functools.cache  # noqa: B019 (the back ends draft mostly the same tokens)
    def logits(self, target, text, drafted):
        table = self.weights.get("embed_tokens.weight", target.embedding)
        taps = torch.cat([target.layer_inputs(text)[tap + 1][0] for tap in self.taps or USUAL_TAPS], -1)
        logits = np.full(ROWS, -np.inf, np.float32)
        logits[self.ids.numpy()] = self.scores(taps, table[[*text[1:], *drafted]])
        return logits


class Target:
    def __init__(self, folder):
        self.folder, self._judge = folder, tiny.make_folder(folder, num_hidden_layers=LAYERS)
        self.embedding = self._judge.get_input_embeddings().weight.detach()
        self.output = self._judge.lm_head.weight.detach()

    @functools.cache  # noqa: B019 (it lasts for the session)
    @torch.no_grad()
    def layer_inputs(self, text):
        """For all but the last token."""
        return self._judge(torch.tensor([text[:-1]]), output_hidden_states=True).hidden_states


VARIANTS = {
    "specforge": Head(),
    "usual taps, whole vocabulary": Head(taps=None, scored=ROWS),
    "narrow, fc_norm": Head(width=32, embeds=True, fc_norm=True, taps=(6, 2, 2)),
    "no final norm": Head(norm_before_logits=False, llama3=True),
    "speculator": Head(speculator=True, embeds=True, norm_before_residual=True, llama3=True),
    "norm_before_fc, biases": Head(speculator=True, norm_before_fc=True, bias=True, taps=(1, 6)),
    "3.1, qwen3": Head(speculator=True, fc_norm=True, recycles_normed=True, qwen=True),
    "window": Head(speculator=True, qwen=True, window=5),
}
