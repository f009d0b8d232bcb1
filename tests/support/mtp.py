"""Tiny models with MTP heads. The heads are transformers' own, and judge ours."""

import copy
import functools
import itertools
import json
import shutil

import numpy as np
import safetensors.torch
import torch
from transformers.modeling_layers import MtpModel

from spec.target.conversion.shipped_head import with_head_within
from support import tiny

# As the published checkpoints name the parts of transformers' layer.
_QWEN = {
    "mtp_block": "mtp.layers.0",
    "eh_proj": "mtp.fc",
    "enorm": "mtp.pre_fc_norm_embedding",
    "hnorm": "mtp.pre_fc_norm_hidden",
    "post_norm": "mtp.norm",
}
_DEEPSEEK = {part: f"model.layers.4.{part}" for part in ("eh_proj", "enorm", "hnorm")}
_DEEPSEEK |= {"mtp_block": "model.layers.4", "post_norm": "model.layers.4.shared_head.norm"}


def side_file(whole, path, tables=("token_embd.weight", "output.weight", "output_norm.weight"), **changes):
    """As llama.cpp's converter writes one."""
    file = with_head_within(tiny.open_model(whole))
    kept = {
        name: each if name.startswith("blk.4.") or name in tables else None
        for name, each in file.tensors.items()
    }
    return tiny.rewrite_gguf(whole, path, file.metadata.values, kept | changes)


class Headed:
    """A family's target with a head, in `folder`. Every norm's weights are random."""

    def __init__(self, family, folder):
        self.judge, self._source, self.folder = family.judge, family.folder, folder
        config = self.judge.config.get_text_config()
        self._qwen, self._has_axes = "qwen" in config.model_type, "qwen3_5" in config.model_type
        config.num_mtp_layers, config.mtp_layer_types = 1, ["full_attention"]
        config.mtp_mlp_layer_types = ["sparse"]
        self.head = MtpModel(self.judge, 1).eval()
        self.layer = self.head.layers[0]
        with torch.no_grad():
            for index, (name, weight) in enumerate(self.layer.state_dict().items()):
                values = torch.tensor(np.random.default_rng(1000 + index).normal(size=weight.shape))
                if weight.ndim == 1:
                    weight.copy_(0.3 * values + ("norm" in name and not self._qwen))
                else:
                    weight.copy_(values / weight.shape[-1] ** 0.5)
        self.save(folder)

    def published(self):
        names = _QWEN if self._qwen else _DEEPSEEK
        parts = ((name.partition("."), value) for name, value in self.layer.state_dict().items())
        return {f"{names[part]}.{rest}": value.clone() for (part, _, rest), value in parts}

    def save(self, folder, tensors=None, **settings):
        shutil.copytree(self._source, folder, dirs_exist_ok=True)
        weights = safetensors.torch.load_file(folder / "model.safetensors")
        safetensors.torch.save_file(
            weights | self.published() | (tensors or {}), folder / "model.safetensors"
        )
        key = "mtp_num_hidden_layers" if self._qwen else "num_nextn_predict_layers"
        config = json.loads((folder / "config.json").read_text()) | {key: 1} | settings
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    @functools.cache  # noqa: B019 (it lasts for the session)
    @torch.no_grad()
    def states(self, text):
        """After the final norm, for all but the last token."""
        return self.judge.get_decoder()(torch.tensor([text[:-1]])).last_hidden_state

    def outputs(self, states, tokens, positions=None, mask=None):
        positions = torch.arange(len(tokens))[None] if positions is None else positions
        rope = self.head.rotary_emb
        turns = rope(states, positions.expand(3, 1, -1) if self._has_axes else positions)
        mask = torch.full((len(tokens), len(tokens)), -torch.inf).triu(1) if mask is None else mask
        embedded = self.head.embed_tokens(torch.tensor([tokens]))
        return self.layer(embedded, states, turns, mask[None, None], None, None)

    @torch.no_grad()
    def logits(self, text, drafted, states=None, positions=None):
        states, tokens = self.states(text) if states is None else states, list(text[1:])
        for token in (*drafted, None):
            own = self.outputs(states, tokens, None if positions is None else positions[..., : len(tokens)])
            states, tokens = torch.cat([states, own[:, -1:]], 1), [*tokens, token]
        return self.judge.lm_head(own[0, -1]).numpy()

    def fitted(self, texts, start, steps=30):
        """A copy whose head has learnt the texts by heart from `start` on, to depth 2."""
        other = copy.copy(self)
        other.layer = copy.deepcopy(self.layer)
        matrices = [each for each in other.layer.parameters() if each.ndim > 1]
        optimizer, output = torch.optim.Adam(matrices, 5e-3), self.judge.lm_head.weight.detach()
        for text in itertools.islice(itertools.cycle(texts), steps):
            count, states = len(text) - 3, self.states(text)
            first = other.outputs(states[:, :count], list(text[1:-2]))
            # Each row is then continued: a row of the second half sees those up to its own in the first.
            unseen, rows = torch.full((count, count), -torch.inf), torch.arange(count)
            causal = unseen.triu(1)
            mask = torch.cat([torch.cat([causal, unseen], 1), torch.cat([causal, causal + causal.T], 1)])
            both = torch.cat([states[:, :count], first], 1), [*text[1:-2], *text[2:-1]]
            own = other.outputs(*both, torch.cat([rows, rows + 1])[None], mask)[0].unflatten(0, (2, count))
            wanted = torch.tensor([text[2:-1], text[3:]])
            loss = torch.nn.functional.cross_entropy((own @ output.T).mT[..., start:], wanted[:, start:])
            loss.backward(inputs=matrices)
            optimizer.step()
            optimizer.zero_grad()
        return other
