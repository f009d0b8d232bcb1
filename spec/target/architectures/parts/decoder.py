"""A decoder's three parts: embedding, blocks and head. A drafter may borrow any of them."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from spec.kernels.backend import Batch, Pass, Rows, Span
from spec.kernels.operations import ScalingSpec
from spec.kernels.stored import Floats
from spec.target.architectures.parts.layers import FedLayer, SelfAttention
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.weights import Weights


class Embedding:
    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        self._backend, width = weights.backend, weights.config.width
        self.matrix = weights.matrix("token_embd", weights.config.vocabulary_rows, width)
        self._scale = (
            self._backend.scaling(ScalingSpec(width**0.5)) if architecture.scales_embedding else None
        )
        self._side_inputs = architecture.side_inputs(weights)

    def __call__(self, tokens: Sequence[int], replaced: Mapping[int, Floats]) -> tuple[Rows, list[Rows]]:
        """The embeddings, and the side inputs.

        `replaced` gives some runs of rows, by their first, such as an image's. If they are several times as
        wide as the model, the rest are side inputs, which are zero in the other rows.
        """
        x = self._backend.take(self.matrix, tokens)
        x = self._scale(x) if self._scale else x
        if not replaced:
            return x, self._side_inputs(tokens, x) if self._side_inputs else []
        own, widest = self._backend.to_numpy(x), max(values.shape[1] for values in replaced.values())
        inputs = np.pad(own, ((0, 0), (0, widest - own.shape[1])))
        for first, values in replaced.items():
            inputs[first : first + len(values)] = values
        parts = (np.ascontiguousarray(part) for part in np.hsplit(inputs, widest // own.shape[1]))
        x, *sides = map(self._backend.from_numpy, parts)
        return x, sides


def _through(layers: Block, x: Rows, batch: Batch, sides: Sequence[Rows]) -> Rows:
    for layer in layers:
        x = layer.run(x, sides) if isinstance(layer, FedLayer) else layer(x, batch)
    return x


class Blocks:
    def __init__(self, weights: Weights, blocks: Iterable[Block]) -> None:
        self._backend, (*earlier, last) = weights.backend, blocks
        self._blocks, self._last_layers = [*earlier, last[:1]], last[1:]
        self.cache_ropes = [rope for _, rope in sorted(weights.ropes.items())]
        self.ropes = [rope for rope in dict.fromkeys(self.cache_ropes) if rope]

    def __call__(
        self,
        x: Rows,
        batch: Batch,
        taps: Collection[int] = (),
        kept_rows: Sequence[int] | None = None,
        sides: Sequence[Rows] = (),
    ) -> tuple[Rows, dict[int, Rows]]:
        """The last block's output, and that of each block in `taps`.

        With `kept_rows`, the output has only those. The others stop at the last mixer unless it is tapped.
        """
        tapped, last = {}, len(self._blocks) - 1
        for index, layers in enumerate(self._blocks):
            x = _through(layers, x, batch, sides)
            if index in taps:
                tapped[index] = _through(self._last_layers, x, batch, sides) if index == last else x
        if kept_rows is not None:
            # Not from the tap: for all its rows a split model may copy weights, which rounds otherwise.
            x, *sides = (self._backend.take(each, kept_rows) for each in (x, *sides))
        elif last in taps:
            return tapped[last], tapped
        return _through(self._last_layers, x, batch, sides), tapped

    @functools.cached_property
    def cache_first(self) -> Callable[[Rows, Batch], object]:
        """Writes the first layer's keys and values, with as little else as that layer allows."""
        layer = self._blocks[0][0]
        assert not isinstance(layer, FedLayer)
        return layer.injector(layer.norm) if isinstance(layer, SelfAttention) else layer


class Head:
    """The final norm and the output matrix. If `rough`, all but a row's best logits may be approximate."""

    def __init__(self, weights: Weights, embedding: Embedding, rough: bool) -> None:
        backend, config, tied = weights.backend, weights.config, "output.weight" not in weights
        self.matrix = (
            embedding.matrix if tied else weights.matrix("output", config.vocabulary_rows, config.width)
        )
        norm = weights.norm("output_norm", config.width)
        stored = weights.model.tensors["token_embd.weight" if tied else "output.weight"]
        self.normed = backend.normalisation(norm)
        self._project: Callable[[Rows], Rows] = (
            backend.draft_head(self.matrix, stored, norm)
            if rough
            else backend.projection([self.matrix], norm)
        )
        key = f"{weights.model.architecture}.final_logit_softcapping"
        cap = weights.model.metadata.number(key, 0, or_zero=True)
        self._cap = backend.scaling(ScalingSpec(1, cap)) if cap else None

    def capped(self, logits: Rows) -> Rows:
        return self._cap(logits) if self._cap else logits

    def logits(self, x: Rows) -> Rows:
        return self.capped(self._project(x))


class Decoder:
    def __init__(self, weights: Weights, architecture: Architecture, drafts: bool = False) -> None:
        self.backend, self.config = weights.backend, weights.config
        self._passes = self.backend.passes()
        self.blocks = Blocks(weights, architecture.blocks(weights))
        self.embedding = Embedding(weights, architecture)
        self.head = Head(weights, self.embedding, rough=drafts)

    def __call__(
        self,
        tokens: Sequence[int],
        spans: Sequence[Span],
        scored_rows: Sequence[int],
        taps: Collection[int],
        embedded: Mapping[int, Floats],
    ) -> tuple[Rows, dict[int, Rows]]:
        """The scored rows' logits, and every row's taps. The final norm is the layer after the last."""
        layers_tapped, final_norm = tuple(sorted(taps)), self.config.layers
        blocks_tapped, all_scored = (
            {min(layer, final_norm - 1) for layer in taps},
            len(scored_rows) == len(tokens),
        )

        def forward(batch: Batch, tokens: Sequence[int], scored_rows: Sequence[int]) -> list[Rows]:
            x, sides = self.embedding(tokens, embedded)
            x, tapped = self.blocks(x, batch, blocks_tapped, None if all_scored else scored_rows, sides)
            if final_norm in taps:
                tapped[final_norm] = self.head.normed(tapped[final_norm - 1])
            return [self.head.logits(x), *(tapped[layer] for layer in layers_tapped)]

        work = Pass(tokens, spans, self.blocks.ropes, scored_rows, layers_tapped, repeatable=not embedded)
        logits, *streams = self._passes(forward, work)
        return logits, dict(zip(layers_tapped, streams, strict=True))
