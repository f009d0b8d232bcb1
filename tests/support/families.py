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
_SLIDING, _FULL = "sliding_attention", "full_attention"
_WINDOWS = {
    "num_hidden_layers": 4,
    "layer_types": [_SLIDING, _FULL] * 2,
    "sliding_window": 9,
    "max_position_embeddings": 4096,
}
_GEMMA = _WINDOWS | {"head_dim": 16, "tie_word_embeddings": True, "pad_token_id": None}
_GEMMA4 = _GEMMA | {"kind": "gemma4_text", "global_head_dim": 32, "final_logit_softcapping": 5.0}
_IMAGE_ROPE = {
    "rope_type": "default",
    "rope_theta": 5000.0,
    "mrope_interleaved": True,
    "mrope_section": [4, 2, 2],
}
_QWEN3_VL = {"head_dim": 16, "num_hidden_layers": 4, "rope_parameters": _IMAGE_ROPE}
_YARN = {"rope_type": "yarn", "rope_theta": 5000.0, "factor": 32.0, "original_max_position_embeddings": 16}
# These differ from the four above only in options, so fewer tests take them.
MORE_SETTINGS = {
    "gemma3": _GEMMA | {"kind": "gemma3_text", "query_pre_attn_scalar": 16},
    "gemma4": _GEMMA4
    | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
    | {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": tiny.TOKENS + 4},
    "gemma4, experts": _GEMMA4
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0}
    | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": 32},
    "gpt-oss": _WINDOWS
    | {"kind": "gpt_oss", "head_dim": 16, "num_local_experts": 8, "num_experts_per_tok": 3}
    | {"rope_parameters": _YARN | {"truncate": False, "original_max_position_embeddings": 128}},
    "glm4moe": {"kind": "glm4_moe", "head_dim": 32, "attention_bias": True, "use_qk_norm": True}
    | {key: LATENT[key] for key in LATENT if "rank" not in key and "dim" not in key}
    | {"num_key_value_heads": 2},
    "minimax-m2": {
        "kind": "minimax_m2",
        "head_dim": 32,
        "rotary_dim": 16,
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
    },
    "mistral3": {"kind": "ministral3", "head_dim": 32, "pad_token_id": None}
    | {"rope_parameters": _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}},
    "qwen3next": HYBRID
    | EXPERTS
    | {"kind": "qwen3_next", "shared_expert_intermediate_size": 64, "linear_key_head_dim": 32}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 5000.0, "partial_rotary_factor": 0.25}},
    "qwen3vl": _QWEN3_VL
    | {"kind": "qwen3_vl_text", "vision": VISION | {"depth": 3, "deepstack_visual_indexes": [0, 2]}},
    "qwen3vlmoe": _QWEN3_VL
    | EXPERTS
    | {"kind": "qwen3_vl_moe_text", "vision": VISION | {"deepstack_visual_indexes": [1]}},
}


class Family:
    """A target, transformers' `judge` of it, and drafters. Each is made when it is first needed."""

    def __init__(self, name, root):
        self._settings, self._root = (SETTINGS | MORE_SETTINGS)[name], root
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
