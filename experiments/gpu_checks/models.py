"""Random models in published shapes. They have no files: their weights are made as they are read."""

import functools
import zlib
from typing import NamedTuple

import numpy as np
import random_models
from random_models import Outline, delta_keys, expert_keys, head_keys

from spec.kernels.stored import Bytes, StoredTensor, block_size, to_floats
from spec.target.files.model_file import ModelFile, Settings

# Where a block keeps each float16 factor, and its size beside the first. A minimum's is the middle code.
_FACTORS = {"Q4_K": {0: 1, 2: 7.5}, "Q5_K": {0: 1, 2: 15.5}, "Q6_K": {208: 1}, "Q8_0": {0: 1}}
# Blocks in a pool. They are primes, so a matrix repeats only after so many rows; no two tokens may tie.
_POOL, _VOCABULARY_POOL = 4093, 262_147
_HEAD_GAIN = 4  # a trained model is sure of a few tokens


class RandomModel(NamedTuple):
    name: str
    outline: Outline
    usual_type: str
    finer_type: str  # of values and down products in every other layer, as a _K_M file has in half of its

    def cut(self, layers: int) -> "RandomModel":
        """Its first layers, with a small vocabulary. They need the same kernels."""
        outline = self.outline._replace(layers=layers, vocabulary=min(self.outline.vocabulary, 4096))
        return self._replace(name=f"{layers} layers of {self.name}", outline=outline)


class Models(NamedTuple):
    dense: RandomModel
    drafter: RandomModel  # for the dense one
    hybrid: RandomModel
    experts: RandomModel


def _blocks(*taps: int) -> dict[str, object]:
    return {"block_size": 16, "target_layers": list(taps)}


# fmt: off
FULL = Models(
    RandomModel("Qwen3-8B Q4_K_M",
                Outline("qwen3", 36, 4096, 12288, head_keys(32, 8, 128), 151936), "Q4_K", "Q6_K"),
    RandomModel("DFlash Q8_0",
                Outline("dflash", 5, 4096, 12288, head_keys(32, 8, 128) | _blocks(2, 10, 18, 26, 34), 151936),
                "Q8_0", "Q8_0"),
    RandomModel("Qwen3.6-27B Q5_K_S",
                Outline("qwen35", 64, 5120, 17408, head_keys(24, 4, 256) | delta_keys(16, 48, 128), 248320),
                "Q5_K", "Q5_K"),
    RandomModel("Qwen3-30B-A3B Q4_K_M",
                Outline("qwen3moe", 48, 2048, 6144, head_keys(32, 4, 128) | expert_keys(128, 8, 768), 151936),
                "Q4_K", "Q6_K"),
)
# fmt: on


def _shrunk(model: RandomModel, layers: int, keys: dict[str, object]) -> RandomModel:
    architecture = model.outline.architecture
    outline = Outline(architecture, layers, 256, 256, head_keys(2, 1, 128) | keys, 320)
    return model._replace(name=f"a tiny {architecture}", outline=outline)


TINY = Models(
    _shrunk(FULL.dense, 1, {}),
    _shrunk(FULL.drafter, 1, _blocks(1)),
    _shrunk(FULL.hybrid, 2, delta_keys(1, 2, 128, interval=2)),
    _shrunk(FULL.experts, 1, expert_keys(2, 1, 256)),
)


@functools.cache
def _pool(type_name: str, deviation: float, count: int) -> Bytes:
    """`count` blocks, twice over, so that any run of up to so many is a slice."""
    random = np.random.default_rng(0)
    blocks = random.integers(0, 256, (count, block_size(type_name)[1]), np.uint8)
    if len(_FACTORS[type_name]) > 1:
        # Each minimum equals its scale, so that weights centre on zero. Their means would add up otherwise.
        blocks[:, 8:12], blocks[:, 12:16] = blocks[:, 4:8], (blocks[:, 12:16] & 15) * 17

    def scale_by(size: float) -> None:
        for offset, factor in _FACTORS[type_name].items():
            blocks[:, offset : offset + 2] = np.float16([size * factor]).view(np.uint8)

    scale_by(1)
    scale_by(deviation / float(to_floats(blocks[:512], type_name).std()))
    return np.concatenate([blocks, blocks])


def _quantized(part: str, type_name: str, shape: tuple[int, ...]) -> StoredTensor:
    deviation = random_models.deviation_of(part, shape) * (_HEAD_GAIN if part == "output" else 1)
    period = _VOCABULARY_POOL if part in ("token_embd", "output") and shape[0] > _POOL else _POOL
    (values, size), offset = block_size(type_name), zlib.crc32(part.encode())
    per_row = shape[-1] // values

    def read(first: int, count: int) -> Bytes:
        start, wanted = (offset + first * per_row) % period, count * per_row
        run = _pool(type_name, deviation, period)[start : start + min(wanted, period)]
        return np.resize(run, (count, per_row * size))

    return StoredTensor(type_name, shape, read)


def _type_of(model: RandomModel, part: str) -> str:
    if part == "output":
        return "Q6_K"
    finer = ("attn_v" in part or "ffn_down" in part) and int(part.split(".")[1]) % 2
    return model.finer_type if finer else model.usual_type


def file_of(model: RandomModel) -> ModelFile:
    outline, random, tensors = model.outline, np.random.default_rng(0), {}
    for part, shape in random_models.shapes(outline):
        values = random_models.unquantized(part, shape, random)
        tensors[random_models.tensor_name(part)] = (
            _quantized(part, _type_of(model, part), shape)
            if values is None
            else StoredTensor.from_floats(values)
        )
    tokens, types = random_models.vocabulary_of(outline.vocabulary)
    tokenizer = {
        "model": "llama",
        "tokens": tokens,
        "scores": np.zeros(len(tokens), np.float32),
        "token_type": np.array(types, np.int32),
        "mask_token_id": len(tokens) - 1,
    }
    metadata = random_models.metadata_of(outline) | {"general.architecture": outline.architecture}
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    return ModelFile(model.name, (), Settings(model.name, metadata), tensors)
