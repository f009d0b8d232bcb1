"""Tiny models of the architectures with experts, recurrent layers or latent attention."""

import functools
import io

import numpy as np
from PIL import Image

import spec
from spec.drafters.dflash.drafter import DFlashDrafter
from spec.drafters.draft_model import DraftModel
from spec.drafters.ngram import NgramDrafter
from spec.target.model import Model
from support import dflash, tiny

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
HYBRID = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "head_dim": 32,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "max_position_embeddings": 4096,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 5000.0,
        "partial_rotary_factor": 0.5,
        "mrope_interleaved": True,
        "mrope_section": [3, 3, 2],
    },
}
VISION = {
    "depth": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_heads": 2,
    "patch_size": 4,
    "out_hidden_size": 64,
    "num_position_embeddings": 25,
}
LATENT = {
    "num_hidden_layers": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 8,
    "v_head_dim": 32,
    "first_k_dense_replace": 1,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.5,
}
# Keywords for tiny.make_folder, by GGUF's names.
SETTINGS = {
    "qwen3moe": {"kind": "qwen3_moe", "num_hidden_layers": 4, "norm_topk_prob": True, **EXPERTS},
    "qwen35": {"kind": "qwen3_5_text", "vision": VISION, **HYBRID},
    "qwen35moe": {"kind": "qwen3_5_moe_text", "shared_expert_intermediate_size": 64, **HYBRID, **EXPERTS},
    "deepseek2": {"kind": "deepseek_v3", **LATENT},
}


class Family:
    """A target, transformers' `judge` of it, and drafters. Each is made when it is first needed."""

    def __init__(self, name, root):
        self._settings, self._root = SETTINGS[name], root
        self.folder = root / "target"
        self.judge = tiny.make_folder(self.folder, **self._settings)

    @functools.cached_property
    def model(self):
        return spec.load(self.folder, spec_type="none", threads=2).model

    @functools.cached_property
    def drafter_folders(self):
        tiny.make_folder(self._root / "draft", noise=0.05, **self._settings)
        dflash.make_drafter(self._root / "dflash")
        return {"small": self._root / "draft", "block": self._root / "dflash"}

    @functools.cached_property
    def _with_weights(self):
        small = Model(tiny.open_model(self.drafter_folders["small"]), self.model.backend)
        block = tiny.open_model(self.drafter_folders["block"])
        return DraftModel(small, self.model.vocabulary), DFlashDrafter(block, self.model)

    def drafters(self):
        return [NgramDrafter(), *self._with_weights]


def picture(seed, size=(40, 24), kind="PNG", **options):
    """A file's bytes. With VISION, each 8 x 8 pixels are a token."""
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()
