"""What every architecture has around its blocks."""

from collections.abc import Callable, Collection, Mapping, Sequence

from spec.kernels.backend import Batch, Cache, Pass, Rope, Rows, Span
from spec.kernels.stored import Floats
from spec.target.architectures.layers import Layer
from spec.target.architectures.rope import read_rope, rope_channels
from spec.target.architectures.weights import Weights


def rope_of(weights: Weights) -> Rope:
    pairs = rope_channels(weights.model, weights.config.heads.size) // 2
    divisors = weights.vector("rope_freqs.weight", pairs) if "rope_freqs.weight" in weights else None
    return read_rope(weights.model, weights.config, divisors)


class Decoder:
    """Embedding, the layers of each block, and the output head."""

    def __init__(
        self, weights: Weights, block: Callable[[int], Sequence[Layer]], adjacent_pairs: bool = False
    ) -> None:
        """`adjacent_pairs` is as in the blocks' attention."""
        self.backend = weights.backend
        self._passes = self.backend.passes()
        self.config = config = weights.config
        self._rope, self._adjacent_pairs = rope_of(weights), adjacent_pairs
        self._blocks = [list(block(index)) for index in range(config.layers)]
        # It is a feed-forward layer, so rows that are not scored have no use for it.
        self._last_layer = self._blocks[-1].pop()
        shape = config.vocabulary_rows, config.width
        self.embedding = weights.matrix("token_embd", *shape)
        tied = "output.weight" not in weights
        self.head = self.embedding if tied else weights.matrix("output", *shape)
        norm = weights.norm("output_norm", config.width)
        stored = weights.model.tensors["token_embd.weight" if tied else "output.weight"]
        self._logits: Callable[[Rows], Rows] = (
            self.backend.draft_head(self.head, stored, norm)
            if weights.drafts
            else self.backend.projection([self.head], norm)
        )

    def __call__(
        self,
        tokens: Sequence[int],
        spans: Sequence[Span],
        scored_rows: Sequence[int],
        taps: Collection[int],
        embedded: Mapping[int, Floats],
    ) -> tuple[Floats, dict[int, Floats]]:
        """The logits, and every row's residual stream as it leaves each of the blocks `taps`.

        `embedded` replaces the embeddings of some runs of rows, by their first.
        """
        backend, layers_tapped = self.backend, tuple(sorted(taps))

        def forward(batch: Batch, tokens: Sequence[int], scored_rows: Sequence[int]) -> list[Rows]:
            x, tapped = backend.take(self.embedding, tokens), []
            if embedded:
                inputs = backend.to_numpy(x).copy()
                for first, values in embedded.items():
                    inputs[first : first + len(values)] = values
                x = backend.from_numpy(inputs)
            for index, layers in enumerate(self._blocks):
                for layer in layers:
                    x = layer(x, batch)
                if index in taps:
                    tapped.append(x)
            return [self._logits(self._last_layer(backend.take(x, scored_rows), batch)), *tapped]

        work = Pass(tokens, spans, self._rope, scored_rows, layers_tapped, repeatable=not embedded)
        logits, *streams = self._passes(forward, work)
        return logits, dict(zip(layers_tapped, streams, strict=True))

    def drop(self, cache: Cache, first: int, count: int, slots: int) -> None:
        """Remove `count` of a cache's `slots`, and move the later ones to their new positions."""
        channel = self.config.latent.rank if self.config.latent else 0
        cache.drop(first, count, slots, self._rope.frequencies, channel, self._adjacent_pairs)
