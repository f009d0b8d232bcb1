"""A DFlash drafter's network: a few Qwen3 layers that fill a block of masks, given the target's taps."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spec.drafters.dflash.capped import CappedLogits
from spec.kernels.backend import Batch, Pass, Resident, Rows, Span
from spec.kernels.operations import Norm, Operation
from spec.kernels.scores import Logits
from spec.kernels.stored import Floats, StoredTensor
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import Config, read_config
from spec.target.architectures.parts.decoder import Blocks, Decoder
from spec.target.architectures.parts.layers import SelfAttention, gated_mlp
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights, dry_run, require_known_types
from spec.target.files.model_file import ModelFile

DFLASH = "dflash"  # its architecture, whichever layout its file has
MAX_BLOCK = 256
MAX_LAYER = 4096

# Parts of tensors' names, and keys, that only a variant has.
_VARIANT_TENSORS = {
    "selector_": "DFlash2's convolutions and selector",
    "_conv_": "DFlash2's convolutions and selector",
    "d2t": "a reduced vocabulary (d2t)",
    "attn_sinks": "attention sinks",
    "lilicorr": "LiLiCorr's reranker",
    "joint_proj": "a Markov head that is not the vanilla one",
}
_VARIANT_KEYS = {
    "laguna": "Laguna's layers",
    "hyper_connection.count": "DeepSeek-V4's layers",
    "attention.value_scale": "a scale on its values",
    "backbone_rotary_base": "a second rope base",
    "attention.scale": "a scale of its own on attention",
    "attention.kv_lora_rank": "latent attention",
    "attention.rope_pattern": "layers without rope",
    "hidden_activation": "an activation that is not SiLU",
}
_NEUTRAL_VALUES = {"attention.value_scale": 1, "attention.rope_pattern": 1, "hidden_activation": "silu"}


def unsupported(source: str, what: str) -> SpecError:
    return SpecError(f"{source} has {what}, which spec does not run; choose a plain DFlash or DSpark drafter")


def block_config(file: ModelFile) -> Config:
    """A drafter's file may leave the tokenizer out."""
    has_tokens = "tokenizer.ggml.tokens" in file.metadata
    return read_config(
        file, vocabulary_rows=None if has_tokens else file.metadata.integer(f"{DFLASH}.vocab_size")
    )


class Mask(NamedTuple):
    """What a layer's rows see, as in `AttentionSpec`."""

    window: int
    sees_later: bool


@dataclass(frozen=True)
class BlockSettings:
    size: int
    mask_token: int
    taps: tuple[int, ...]  # the target's layers whose outputs are fused, in order
    from_anchor: bool  # row j predicts the token after its position, and not the one at it
    masks: tuple[Mask, ...]  # by layer

    @classmethod
    def of(cls, file: ModelFile) -> "BlockSettings":
        metadata, layers = file.metadata, block_config(file).layers
        for part, what in _VARIANT_TENSORS.items():
            if any(part in name for name in file.tensors):
                raise unsupported(file.name, what)
        for key, what in _VARIANT_KEYS.items():
            neutral = _NEUTRAL_VALUES.get(key, 0)
            if np.any(metadata.values.get(f"{DFLASH}.{key}", neutral) != neutral):
                raise unsupported(file.name, what)

        prefix = f"{DFLASH}.attention"
        window = metadata.integer(f"{prefix}.sliding_window", 0, least=0)
        slides = metadata.integers(f"{prefix}.sliding_window_pattern", 0, 1) if window else [0] * layers
        if len(slides) != layers:
            raise SpecError(
                f"{file.name} says of {len(slides)} layers whether they slide, but has {layers}; "
                "convert it again"
            )
        from_anchor = metadata.flag(f"{DFLASH}.sample_from_anchor", "markov_w1.weight" in file.tensors)
        return cls(
            size=metadata.integer(f"{DFLASH}.block_size", least=1 if from_anchor else 2, most=MAX_BLOCK),
            mask_token=metadata.integer("tokenizer.ggml.mask_token_id", least=0),
            taps=tuple(layer - 1 for layer in metadata.integers(f"{DFLASH}.target_layers", 1, MAX_LAYER + 1)),
            from_anchor=from_anchor,
            # Unless the file says otherwise, a sliding layer is causal and a full one is not.
            masks=tuple(
                Mask(window * each, not metadata.flag(f"{prefix}.causal", bool(each))) for each in slides
            ),
        )

    @property
    def depth(self) -> int:
        """The most tokens that a block drafts."""
        return self.size - 1 + self.from_anchor


class Position(NamedTuple):
    """What a block says of one drafted position."""

    logits: Logits
    block_logits: Rows  # of the whole pass, as the back end has them
    row: int  # of those
    tokens: int  # in the vocabulary
    confidence: float  # the hidden state's share of the confidence head's logit


class _MarkovHead:
    """DSpark's head, which says what the token before a position adds to its logits."""

    def __init__(self, weights: Weights) -> None:
        self._backend, self._passes = weights.backend, weights.backend.passes()
        self.rows, self.rank = (
            weights.config.vocabulary_rows,
            weights.model.tensors["markov_w1.weight"].shape[-1],
        )
        self._embedding = weights.matrix("markov_w1", self.rows, self.rank)
        self._bias = weights.backend.projection([weights.matrix("markov_w2", self.rows, self.rank)])

    def __call__(self, tokens: Sequence[int], logits: Rows) -> list[Rows]:
        """Each row of `logits` after its token, and the tokens' embeddings."""

        def forward(_: Batch, tokens: Sequence[int], __: Sequence[int], logits: Rows) -> list[Rows]:
            previous = self._backend.take(self._embedding, tokens)
            return [self._bias(previous, logits), previous]

        return self._passes(forward, Pass(tokens, (), (), range(len(tokens)), inputs=[logits]))


class _ConfidenceHead:
    """Its input is the final hidden state, and perhaps the Markov embedding after that."""

    def __init__(self, weights: Weights, norm: Norm, markov: _MarkovHead | None) -> None:
        name, width = "conf_proj.weight", weights.config.width
        extra = markov.rank if markov and weights.model.tensors[name].size != width else 0
        of_hidden, self.of_embedding = np.split(weights.row(name, width + extra), [width])
        matrix = weights.backend.matrix(replace(StoredTensor.from_floats(of_hidden[None]), name=name))
        bias = weights.vector("conf_proj.bias", 1) if "conf_proj.bias" in weights else None
        self.of_hidden = weights.backend.projection([matrix], norm, bias)


class BlockNetwork:
    """It borrows the `target`'s embedding and head, unless it has its own. Only a dry run has no target."""

    def __init__(self, weights: Weights, target: Decoder | None = None) -> None:
        self.backend = backend = weights.backend
        self.config = config = weights.config
        self.settings = settings = BlockSettings.of(weights.model)
        metadata, width = weights.model.metadata, config.width
        self._embedding_scale = metadata.number(f"{DFLASH}.embedding_scale", 1)
        self._logit_scale = metadata.number(f"{DFLASH}.logit_scale", 1)
        cap = f"{DFLASH}.final_logit_softcapping"
        self._logit_cap = metadata.number(cap) if cap in metadata else None
        rope = read_rope(weights)

        self._fuse = backend.projection([weights.matrix("fc", width, len(settings.taps) * width)])
        context_norm, bias = weights.norm("enc.output_norm", width), "blk.0.attn_q.bias" in weights
        blocks, self._injectors = [], []
        for index, mask in enumerate(settings.masks):
            attention = SelfAttention(
                weights, index, rope, qk_norm=True, qkv_bias=bias, output_bias=bias, **mask._asdict()
            )
            blocks.append((attention, gated_mlp(weights, index)))
            self._injectors.append(attention.injector(context_norm))

        self._blocks = Blocks(weights, blocks)
        self._embedding, head = (
            weights.matrix(name, config.vocabulary_rows, width) if f"{name}.weight" in weights else shared
            for name, shared in (
                ("token_embd", target and target.embedding.matrix),
                ("output", target and target.head.matrix),
            )
        )
        self._head_rows = (
            config if "output.weight" in weights or not target else target.config
        ).vocabulary_rows
        norm = weights.norm("output_norm", width)
        self._head = backend.projection([head], norm)
        self._markov = _MarkovHead(weights) if "markov_w1.weight" in weights else None
        self._confidence = (
            _ConfidenceHead(weights, norm, self._markov) if "conf_proj.weight" in weights else None
        )
        self._injections, self._passes = backend.passes(), backend.passes()

    def _inject(self, batch: Batch, _: Sequence[int], __: Sequence[int], taps: Rows) -> list[Rows]:
        fused = self._fuse(taps)
        for inject in self._injectors:
            inject(fused, batch)
        return []

    def inject(self, taps: Floats | Resident, span: Span) -> None:
        """Cache the keys and values of context rows, [rows, taps x width]."""
        rows = (
            self.backend.from_numpy(taps)
            if isinstance(taps, np.ndarray)
            else self.backend.from_resident(taps)
        )
        self._injections(self._inject, Pass([0] * len(taps), [span], self._blocks.ropes, (), inputs=[rows]))

    def block(self, anchor: int, depth: int) -> list[int]:
        """The input that drafts `depth` tokens."""
        return [anchor, *[self.settings.mask_token] * (depth - self.settings.from_anchor)]

    def _forward(self, batch: Batch, tokens: Sequence[int], drafted: Sequence[int]) -> list[Rows]:
        backend = self.backend
        x = backend.take(self._embedding, tokens)
        if self._embedding_scale != 1:
            x = backend.from_numpy(backend.to_numpy(x) * np.float32(self._embedding_scale))
        x, _ = self._blocks(x, batch)
        logits = self._head(backend.take(x, drafted))
        return [logits, self._confidence.of_hidden(x)] if self._confidence else [logits]

    def __call__(
        self, blocks: Sequence[Sequence[int]], spans: Sequence[Span], tokens: int
    ) -> list[list[Position]]:
        """Each block's drafted positions, with logits for a vocabulary of so many `tokens`."""
        skipped, inputs = int(not self.settings.from_anchor), [token for block in blocks for token in block]
        offsets = [offset for block in blocks for offset in range(len(block))]
        drafted = [row for row, offset in enumerate(offsets) if offset >= skipped]
        work = Pass(inputs, spans, self._blocks.ropes, drafted, repeatable=self._embedding_scale == 1)
        logits, *confidence = self._passes(self._forward, work)
        rows: Iterable[Logits] = self.backend.scores(logits, tokens)
        if self._logit_scale != 1 or self._logit_cap:
            rows = (CappedLogits(row, self._logit_scale, self._logit_cap) for row in rows)
        shares = (
            self.backend.to_numpy(confidence[0])[drafted, 0].tolist() if confidence else [0.0] * len(drafted)
        )
        positions = (Position(row, logits, index, tokens, shares[index]) for index, row in enumerate(rows))
        return [list(itertools.islice(positions, len(block) - skipped)) for block in blocks]

    def _repeated(self, position: Position, count: int, width: int) -> Rows:
        if width == self._head_rows and not isinstance(position.logits, CappedLogits):
            return self.backend.take(position.block_logits, [position.row] * count)
        values = position.logits.numpy()[:width]  # padding may differ
        return self.backend.from_numpy(np.tile(np.pad(values, (0, width - len(values))), (count, 1)))

    def after(self, tokens: Sequence[int], position: Position) -> list[tuple[Logits, float | None]]:
        """One position's logits if each of `tokens` came before it, and the confidence head's verdict."""
        rows: Iterable[Logits] = [position.logits] * len(tokens)
        if self._markov:
            logits, embedded = self._markov(tokens, self._repeated(position, len(tokens), self._markov.rows))
            rows = self.backend.scores(logits, position.tokens)
        if not self._confidence:
            return [(row, None) for row in rows]
        scores = np.full(len(tokens), position.confidence)
        if len(self._confidence.of_embedding):
            scores += self.backend.to_numpy(embedded) @ self._confidence.of_embedding
        return list(zip(rows, (0.5 + 0.5 * np.tanh(scores / 2)).tolist(), strict=True))


def block_operations(file: ModelFile) -> list[Operation]:
    require_known_types(file)
    return dry_run(functools.partial(Weights, file, block_config(file)), BlockNetwork)
