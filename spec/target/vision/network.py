"""Qwen's image encoder: a transformer over patches, and an MLP that merges neighbours into tokens.

In Qwen3-VL, some blocks have a merger too. Those deep-stack features follow each token's embedding.
"""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from spec.kernels.backend import Batch, Span
from spec.kernels.operations import AttentionSpec, CacheShape, Heads, Rope
from spec.kernels.stored import Floats, StoredTensor
from spec.target.architectures.parts.config import impossible
from spec.target.architectures.parts.weights import Tensors
from spec.target.files.model_file import ModelFile
from spec.target.vision.pictures import Pixels

_ROPE_BASE = 10000
# Activations go through numpy so many rows at a time, which stay in the processor's cache.
_ROWS_PER_PIECE = 64
Function = Callable[[Floats], Floats]


def _tanh_gelu(x: Floats) -> Floats:
    return np.asarray(
        0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))), np.float32
    )


def _exact_gelu(x: Floats) -> Floats:
    erf = np.fromiter(map(math.erf, (x.ravel() / math.sqrt(2)).tolist()), np.float32, x.size)
    return np.asarray(0.5 * x * (1 + erf.reshape(x.shape)), np.float32)


def _in_pieces(function: Function, x: Floats) -> Floats:
    return np.concatenate(
        [function(x[first : first + _ROWS_PER_PIECE]) for first in range(0, len(x), _ROWS_PER_PIECE)]
    )


def _resampled(table: Floats, size: int) -> Floats:
    """Linearly along the first axis, with the ends in place."""
    places = np.linspace(0, len(table) - 1, size)
    below = places.astype(int)
    share = (places - below).astype(np.float32)[:, None, None]
    return np.asarray(table[below] * (1 - share) + table[np.minimum(below + 1, len(table) - 1)] * share)


class VisionSizes(NamedTuple):
    patch: int  # pixels along a side
    merge: int  # patches along a token's side
    output_width: int

    @classmethod
    def of(cls, file: ModelFile) -> "VisionSizes":
        return cls(
            file.metadata.integer("clip.vision.patch_size", most=64),
            file.metadata.integer("clip.vision.spatial_merge_size", 2, most=8),
            file.metadata.integer("clip.vision.projection_dim"),
        )

    @property
    def side(self) -> int:
        return self.patch * self.merge


class VisionNetwork:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors, self._backend = tensors, tensors.backend
        metadata, prefix = tensors.model.metadata, "clip.vision"
        self.patch, self.merge, self.output_width = VisionSizes.of(tensors.model)
        self._width = width = metadata.integer(f"{prefix}.embedding_length", most=1 << 14)
        self._epsilon = metadata.number(f"{prefix}.attention.layer_norm_epsilon", 1e-6)
        self._mean, self._deviation = (
            np.array(metadata.numbers(f"{prefix}.image_{name}", 3), np.float32) for name in ("mean", "std")
        )
        count = metadata.integer(f"{prefix}.attention.head_count", most=width)
        if width % (4 * count) or width // count > 4096 or not (self._deviation > 0).all():
            raise impossible(tensors.model.name, "has an image encoder of impossible sizes")
        self._heads = Heads(count, count, width // count)
        # Half of the pairs turn with the patch's row, and half with its column.
        pairs = self._heads.size // 4
        self._rope = Rope(
            tuple(_ROPE_BASE ** (-pair / pairs) for pair in range(pairs)) * 2, 1, (1,) * pairs + (2,) * pairs
        )

        # A video's patch spans two frames. A still image is both.
        frames = [name for name in ("v.patch_embd.weight.1",) if name in tensors] + ["v.patch_embd.weight"]
        kernel = np.sum([tensors.array(name, width, 3, self.patch, self.patch) for name in frames], axis=0)
        matrix = self._backend.matrix(StoredTensor.from_floats(kernel.reshape(width, -1)))
        self._embed = self._backend.projection([matrix], bias=tensors.vector("v.patch_embd.bias", width))
        side = metadata.integer(f"{prefix}.image_size", least=self.patch) // self.patch
        self._places = tensors.array("v.position_embd.weight", side * side, width).reshape(side, side, width)

        inner, merged = metadata.integer(f"{prefix}.feed_forward_length"), width * self.merge**2
        self._blocks = [
            (self._attention(f"v.blk.{index}"), self._feed_forward(f"v.blk.{index}", inner))
            for index in range(metadata.integer(f"{prefix}.block_count", most=4096))
        ]
        self._deep_mergers = {
            index: self._deep_merger(f"v.deepstack.{index}", merged)
            for index in range(len(self._blocks))
            if f"v.deepstack.{index}.norm.weight" in tensors
        }
        self._last_norm = self._layer_norm("v.post_ln")
        self._merger = self._mlp(("mm.0", "mm.2"), merged, merged, self.output_width, _exact_gelu)

    def _linear(self, name: str, rows: int, columns: int) -> Function:
        backend, tensors = self._backend, self._tensors
        project = backend.projection(
            [tensors.matrix(name, rows, columns)], bias=tensors.vector(f"{name}.bias", rows)
        )
        return lambda x: backend.to_numpy(project(backend.from_numpy(x)))

    def _layer_norm(self, name: str, size: int | None = None) -> Function:
        weight, bias = (
            self._tensors.vector(f"{name}.{part}", size or self._width) for part in ("weight", "bias")
        )

        def normalise(x: Floats) -> Floats:
            centred = x - x.mean(axis=1, keepdims=True)
            spread = np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + self._epsilon)
            return np.asarray(centred / spread * weight + bias, np.float32)

        return normalise

    def _mlp(
        self, names: tuple[str, str], inputs: int, inner: int, outputs: int, activate: Function
    ) -> Function:
        up, down = self._linear(names[0], inner, inputs), self._linear(names[1], outputs, inner)
        return lambda x: down(activate(up(x)))

    def _deep_merger(self, prefix: str, merged: int) -> Function:
        norm = self._layer_norm(f"{prefix}.norm", merged)
        mlp = self._mlp((f"{prefix}.fc1", f"{prefix}.fc2"), merged, merged, self.output_width, _exact_gelu)
        return lambda x: mlp(norm(x))

    def _feed_forward(self, prefix: str, inner: int) -> Function:
        norm, width = self._layer_norm(f"{prefix}.ln2"), self._width
        mlp = self._mlp((f"{prefix}.ffn_up", f"{prefix}.ffn_down"), width, inner, width, _tanh_gelu)
        return lambda x: x + mlp(norm(x))

    def _attention(self, prefix: str) -> Callable[[Floats, Batch], Floats]:
        backend, norm, width = self._backend, self._layer_norm(f"{prefix}.ln1"), self._width
        qkv = self._linear(f"{prefix}.attn_qkv", 3 * width, width)
        output = self._linear(f"{prefix}.attn_out", width, width)
        # Nothing is kept, so the blocks take turns in a cache of one layer.
        attend = backend.attention(0, AttentionSpec(self._heads, self._rope, sees_later=True))

        def layer(x: Floats, batch: Batch) -> Floats:
            attended = attend(backend.from_numpy(qkv(_in_pieces(norm, x))), batch)
            return x + output(backend.to_numpy(attended))

        return layer

    def _in_merge_order(self, grid: np.ndarray) -> np.ndarray:
        """[rows, columns, ...] as a list in which the patches of one token are neighbours."""
        rows, columns, merge = *grid.shape[:2], self.merge
        return (
            grid.reshape(rows // merge, merge, columns // merge, merge, -1)
            .swapaxes(1, 2)
            .reshape(rows * columns, -1)
        )

    def patches(self, pixels: Pixels) -> Floats:
        """[patches, colours x patch x patch]"""
        size, scaled = self.patch, (pixels / np.float32(255) - self._mean) / self._deviation
        grid = scaled.reshape(len(pixels) // size, size, -1, size, 3).transpose(0, 2, 4, 1, 3)
        return self._in_merge_order(grid)

    def encode(self, pixels: Pixels) -> Generator[None, None, Floats]:
        """Pauses after each layer, and returns the embeddings of the image's tokens."""
        backend, (rows, columns) = self._backend, (side // self.patch for side in pixels.shape[:2])
        places = _resampled(_resampled(self._places, rows).swapaxes(0, 1), columns).swapaxes(0, 1)
        x = backend.to_numpy(self._embed(backend.from_numpy(self.patches(pixels)))) + self._in_merge_order(
            places
        )
        grid = self._in_merge_order(np.indices((rows, columns)).transpose(1, 2, 0))
        positions = [(0, row, column) for row, column in grid.tolist()]
        cache = backend.cache([CacheShape(self._heads.key_value, self._heads.size)])
        span = Span(cache, 0, list(range(-1, len(x) - 1)), len(x), positions)
        batch = backend.batch([span], [self._rope])
        merged, features = self._width * self.merge**2, []
        for index, (attention, feed_forward) in enumerate(self._blocks):
            x = attention(x, batch)
            yield
            x = _in_pieces(feed_forward, x)
            if merger := self._deep_mergers.get(index):
                features.append(_in_pieces(merger, x.reshape(-1, merged)))
            yield
        return np.hstack([_in_pieces(self._merger, self._last_norm(x).reshape(-1, merged)), *features])
