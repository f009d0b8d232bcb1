"""A DFlash drafter's network: a few Qwen3 layers that fill a block of masks, given the target's taps."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from spec.drafters.dflash.convolved import convolved
from spec.drafters.dflash.follower import Follower
from spec.drafters.dflash.header import DFLASH, BlockSettings, block_config, unsupported
from spec.drafters.dflash.markov import ConfidenceHead, markov_head
from spec.drafters.dflash.output import BlockOutput, Path, Position
from spec.drafters.dflash.selector import Selector
from spec.drafters.token_table import embedding_matrix
from spec.kernels.backend import Batch, Pass, Resident, Rows, Span
from spec.kernels.operations import Norm, Operation
from spec.kernels.scores import Logits
from spec.kernels.stored import Floats
from spec.target.architectures.parts.decoder import Blocks
from spec.target.architectures.parts.layers import Layer, SelfAttention, gated_mlp
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights, dry_run, require_known_types
from spec.target.files.model_file import ModelFile
from spec.target.model import Model


def _layers(weights: Weights, index: int, attention: SelfAttention) -> tuple[Layer, Layer]:
    name = f"blk.{index}"
    if f"{DFLASH}.conv_kernel_size" not in weights.model.metadata:
        return attention, gated_mlp(weights, index)
    norm = weights.norm(f"{name}.ffn_norm", weights.config.width)
    return (
        convolved(weights, f"{name}.attn", attention.norm, attention.bare()),
        convolved(weights, f"{name}.ffn", norm, gated_mlp(weights, index, None, no_residual=True)),
    )


def _follower(weights: Weights, output: BlockOutput, norm: Norm) -> Follower | None:
    selects = f"{DFLASH}.selector_rank" in weights.model.metadata
    if "markov_w1.weight" not in weights:
        return Selector(weights, norm) if selects else None
    if selects:
        raise unsupported(weights.model.name, "both a Markov head and a selector")
    return markov_head(weights, output, norm)


class BlockNetwork:
    """It borrows the `target`'s embedding and head, unless it has its own. Only a dry run has no target."""

    def __init__(self, weights: Weights, target: Model | None = None) -> None:
        self.backend = backend = weights.backend
        self.config = config = weights.config
        self.settings = settings = BlockSettings.of(weights.model)
        width, rope = config.width, read_rope(weights)
        self._embedding_scale = weights.model.metadata.number(f"{DFLASH}.embedding_scale", 1)

        self._fuse = backend.projection([weights.matrix("fc", width, len(settings.taps) * width)])
        context_norm, bias = weights.norm("enc.output_norm", width), "blk.0.attn_q.bias" in weights
        blocks, self._injectors = [], []
        for index, mask in enumerate(settings.masks):
            attention = SelfAttention(
                weights, index, rope, qk_norm=True, qkv_bias=bias, output_bias=bias, **mask._asdict()
            )
            blocks.append(_layers(weights, index, attention))
            self._injectors.append(attention.injector(context_norm))

        self._blocks = Blocks(weights, blocks)
        self._embedding = embedding_matrix(weights, target)
        norm = weights.norm("output_norm", width)
        self.output = BlockOutput(weights, norm, target)
        self._follower = follower = _follower(weights, self.output, norm)
        self._confidence = ConfidenceHead(weights, norm, follower) if "conf_proj.weight" in weights else None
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
        readers = [each.of_hidden for each in (self._follower, self._confidence) if each and each.of_hidden]
        return [self.output.project(backend.take(x, drafted)), *(read(x) for read in readers)]

    def __call__(self, blocks: Sequence[Sequence[int]], spans: Sequence[Span]) -> list[list[Position]]:
        """Each block's drafted positions."""
        skipped, inputs = int(not self.settings.from_anchor), [token for block in blocks for token in block]
        offsets = [offset for block in blocks for offset in range(len(block))]
        drafted = [row for row, offset in enumerate(offsets) if offset >= skipped]
        work = Pass(inputs, spans, self._blocks.ropes, drafted, repeatable=self._embedding_scale == 1)
        logits, *read = self._passes(self._forward, work)
        rows = enumerate(map(self.output.capped, self.output.scores(logits)))
        shares = self.backend.to_numpy(read.pop())[:, 0] if self._confidence else np.zeros(len(inputs))
        features = self.backend.to_numpy(read.pop()) if read else np.zeros((len(inputs), 0), np.float32)

        def positions(first: int, end: int) -> Iterator[Position]:
            undrafted = features[first : first + skipped]
            states = self._follower.first_states(inputs[first], undrafted) if self._follower else {}
            for place, (index, row) in zip(range(first + skipped, end), rows, strict=False):
                by_token = self.output.by_token(row)
                yield Position(by_token, row, logits, index, features[place], shares[place], states)

        bounds = itertools.accumulate(map(len, blocks), initial=0)
        return [list(positions(first, end)) for first, end in itertools.pairwise(bounds)]

    def after(self, paths: Sequence[Path], position: Position) -> list[tuple[Logits, float | None]]:
        """One position's logits after each path, and the confidence head's verdict.

        A path's parent must have been asked about first.
        """
        count = len(paths)
        rows = self._follower(paths, position, self.output) if self._follower else [position.logits] * count
        verdicts = self._confidence(paths, position) if self._confidence else [None] * count
        return list(zip(rows, verdicts, strict=True))


def block_operations(file: ModelFile) -> list[Operation]:
    require_known_types(file)
    return dry_run(functools.partial(Weights, file, block_config(file)), BlockNetwork)
