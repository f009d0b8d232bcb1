"""A small Gemma 4 with an assistant, and transformers' answer to what that drafts."""

import json
import shutil

import numpy as np
import torch
import transformers

from support import families, tiny

_TARGET_ONLY = ("kind", "final_logit_softcapping", "enable_moe_block", "use_double_wide_mlp")


class Assisted:
    def __init__(self, root, family, ordered=False):
        self.target, self.folder, settings = (
            root / "target",
            root / "assistant",
            families.MORE_SETTINGS[family],
        )
        self._target, self._window = tiny.make_folder(self.target, **settings), settings["sliding_window"]
        own = {key: value for key, value in settings.items() if key not in _TARGET_ONLY} | {
            "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
            **dict.fromkeys(("num_hidden_layers", "num_kv_shared_layers"), 3),
            **dict.fromkeys(("hidden_size_per_layer_input", "vocab_size_per_layer_input"), 0),
            **{"hidden_size": 32, "intermediate_size": 64, "vocab_size": self._target.config.vocab_size},
            **{
                "num_attention_heads": 2,
                "num_key_value_heads": 2,
                "bos_token_id": 0,
                "eos_token_id": tiny.END,
            },
        }
        config = transformers.Gemma4AssistantConfig(
            text_config=transformers.Gemma4TextConfig(**own),
            backbone_hidden_size=64,
            use_ordered_embeddings=ordered,
            **dict.fromkeys(("num_centroids", "centroid_intermediate_top_k"), 2),
        )
        self._model, random = transformers.Gemma4AssistantForCausalLM(config).eval(), np.random.default_rng(0)
        for name, weight in self._model.state_dict().items():
            values = random.normal(size=weight.shape)
            values = 1 + values / 5 if weight.ndim == 1 else values / weight.shape[-1] ** 0.5
            weight.copy_(torch.tensor(random.permutation(len(weight)) if "ordering" in name else values))
        self._model.save_pretrained(self.folder)
        for path in self.target.glob("tokenizer*"):
            shutil.copy(path, self.folder)

    def change(self, folder, **settings):
        """A copy of the assistant with other settings for its text model."""
        config = json.loads((shutil.copytree(self.folder, folder) / "config.json").read_text())
        config["text_config"] |= settings
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    @torch.no_grad()
    def logits(self, text, drafted):
        read = self._target.model(torch.tensor([text[:-1]]), use_cache=False, return_shared_kv_states=True)
        shared, state = dict(read.shared_kv_states), read.last_hidden_state[:, -1:]
        # What the target's own cache would hold.
        shared["sliding_attention"] = tuple(
            part[:, :, 1 - self._window :] for part in shared["sliding_attention"]
        )
        for token in text[-1], *drafted:
            joined = torch.cat([self._target.get_input_embeddings()(torch.tensor([[token]])), state], -1)
            out = self._model(
                inputs_embeds=joined, position_ids=torch.tensor([[len(text) - 1]]), shared_kv_states=shared
            )
            state = out.last_hidden_state
        return out.logits[0, 0].numpy()
