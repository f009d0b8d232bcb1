"""Random weights in any stored type."""

import gguf
import numpy as np

from spec.kernels.stored import FLOAT_TYPES, StoredTensor, block_size, rows_together

# Where a block keeps its float16 scales. Any other byte may hold anything.
_SCALE_OFFSETS = {
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2)),
    **{"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,), "TQ1_0": (52,), "TQ2_0": (64,)},
    **dict.fromkeys(("MXFP4", "NVFP4", "IQ1_M", "IQ4_KS"), ()),
}


def random_tensor(random, type_name, rows, columns):
    if type_name in FLOAT_TYPES:
        values = (random.normal(size=(rows, columns)) / columns**0.5).astype(np.float32)
        data = gguf.quantize(values, gguf.GGMLQuantizationType[type_name]).view(np.uint8)
        return StoredTensor.from_bytes(type_name, (rows, columns), data)
    rows -= rows % rows_together(type_name)
    values, size = block_size(type_name)
    blocks = random.integers(0, 256, (rows * columns // values, size), np.uint8)
    for offset in _SCALE_OFFSETS.get(type_name, (0,)):
        scales = random.uniform(-1, 1, (len(blocks), 1)) * (2e-4 if values > 32 else 4e-3)
        blocks[:, offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
    if type_name == "MXFP4":
        blocks[:, 0] = 116 + blocks[:, 0] % 8
    elif type_name == "IQ1_M":
        blocks[:, 55] &= 0x9F  # the top of the scale's exponent
    elif type_name == "IQ4_KS":
        scales = np.float32(random.uniform(-1e-4, 1e-4, (rows, 1))).view(np.uint8)
        blocks = np.hstack([scales, blocks.reshape(rows, -1)])
    elif type_name.endswith("_R4"):
        sets = blocks.reshape(-1, 4 * size)
        sets[:, :8] = np.float16(random.uniform(-2e-4, 2e-4, (len(sets), 4))).view(np.uint8)
    return StoredTensor.from_bytes(type_name, (rows, columns), blocks)


def dequantized(tensor):
    """By the gguf package. It lacks ik_llama.cpp's types, which have a test of their own."""
    return tensor.floats().astype(np.float64)
