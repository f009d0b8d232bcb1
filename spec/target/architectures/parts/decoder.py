"""A decoder's three parts: embedding, blocks and head. A drafter may borrow any of them."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from spec.kernels.backend import Batch, Pass, Rows, Span
from spec.kernels.stored import Floats
from spec.target.architectures.parts.layers import SelfAttention
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.weights import Weights


class Embedding:
    def __init__(self, weights: Weights) -> None:
        self._backend = weights.backend
        self.matrix = weights.matrix("token_embd", weights.config.vocabulary_rows, weights.config.width)

    def __call__(self, tokens: Sequence[int], replaced: Mapping[int, Floats]) -> Rows:
        """`replaced` gives some runs of rows, by their first, such as an image's."""
        x = self._backend.take(self.matrix, tokens)
        if not replaced:
            return x
        inputs = self._backend.to_numpy(x).copy()
        for first, values in replaced.items():
            inputs[first : first + len(values)] = values
        return self._backend.from_numpy(inputs)


class Blocks:
    def __init__(self, weights: Weights, blocks: Iterable[Block]) -> None:
        self._backend, self._blocks = weights.backend, [list(block) for block in blocks]
        self._last_layer = self._blocks[-1].pop()
        self.cache_ropes = [rope for _, rope in sorted(weights.ropes.items())]
        self.ropes = [rope for rope in dict.fromkeys(self.cache_ropes) if rope]

    def __call__(
        self, x: Rows, batch: Batch, taps: Collection[int] = (), kept_rows: Sequence[int] | None = None
    ) -> tuple[Rows, dict[int, Rows]]:
        """The last block's output, and that of each block in `taps`.

        With `kept_rows`, the output has only those, and the others skip the last layer unless it is tapped.
        """
        tapped, last = {}, len(self._blocks) - 1
        for index, layers in enumerate(self._blocks):
            for layer in layers:
                x = layer(x, batch)
            if index in taps:
                tapped[index] = self._last_layer(x, batch) if index == last else x
        if kept_rows is not None:
            # Not from the tap: for all its rows a split model may copy weights, which rounds otherwise.
            return self._last_layer(self._backend.take(x, kept_rows), batch), tapped
        return tapped[last] if last in taps else self._last_layer(x, batch), tapped

    @functools.cached_property
    def cache_first(self) -> Callable[[Rows, Batch], object]:
        """Writes the first layer's keys and values, with as little else as that layer allows."""
        layer = self._blocks[0][0]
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
        self.logits: Callable[[Rows], Rows] = (
            backend.draft_head(self.matrix, stored, norm)
            if rough
            else backend.projection([self.matrix], norm)
        )


class Decoder:
    def __init__(self, weights: Weights, architecture: Architecture, drafts: bool = False) -> None:
        self.backend, self.config = weights.backend, weights.config
        self._passes = self.backend.passes()
        self.blocks = Blocks(weights, architecture.blocks(weights))
        self.embedding = Embedding(weights)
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
            x = self.embedding(tokens, embedded)
            x, tapped = self.blocks(x, batch, blocks_tapped, None if all_scored else scored_rows)
            if final_norm in taps:
                tapped[final_norm] = self.head.normed(tapped[final_norm - 1])
            return [self.head.logits(x), *(tapped[layer] for layer in layers_tapped)]

        work = Pass(tokens, spans, self.blocks.ropes, scored_rows, layers_tapped, repeatable=not embedded)
        logits, *streams = self._passes(forward, work)
        return logits, dict(zip(layers_tapped, streams, strict=True))
