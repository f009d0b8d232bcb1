"""Random weights in any stored type."""

import gguf
import numpy as np

from spec.kernels.stored import FLOAT_TYPES, StoredTensor, block_size

# Where a block keeps its float16 scales. Any other byte may hold anything.
_SCALE_OFFSETS = {"Q4_1": (0, 2), "Q5_1": (0, 2), "Q4_K": (0, 2), "Q5_K": (0, 2), "Q6_K": (208,)}


def random_tensor(random, type_name, rows, columns):
    if type_name in FLOAT_TYPES:
        values = (random.normal(size=(rows, columns)) / columns**0.5).astype(np.float32)
        data = gguf.quantize(values, gguf.GGMLQuantizationType[type_name]).view(np.uint8)
        return StoredTensor.from_bytes(type_name, (rows, columns), data)
    values, size = block_size(type_name)
    blocks = random.integers(0, 256, (rows * columns // values, size), np.uint8)
    for offset in _SCALE_OFFSETS.get(type_name, (0,)):
        scales = random.uniform(-1, 1, (len(blocks), 1)) * (2e-4 if values > 32 else 4e-3)
        blocks[:, offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
    return StoredTensor.from_bytes(type_name, (rows, columns), blocks)


def dequantized(tensor):
    """By the gguf package."""
    data = tensor.read(0, tensor.rows)
    return gguf.dequantize(data, gguf.GGMLQuantizationType[tensor.type]).astype(np.float64)
