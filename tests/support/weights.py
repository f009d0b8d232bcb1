"""Random weights in any stored type."""

import gguf
import numpy as np

from spec.kernels.stored import FLOAT_TYPES, StoredTensor, block_size, plain_type, row_bytes, rows_together

# Where a block keeps its float16 scales. Any other byte may hold anything.
_SCALE_OFFSETS = {
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2)),
    **{"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,), "TQ1_0": (52,), "TQ2_0": (64,)},
    **dict.fromkeys(("MXFP4", "NVFP4", "IQ1_M"), ()),
}


def random_tensor(random, type_name, rows, columns):
    if type_name in FLOAT_TYPES:
        values = (random.normal(size=(rows, columns)) / columns**0.5).astype(np.float32)
        data = gguf.quantize(values, gguf.GGMLQuantizationType[type_name]).view(np.uint8)
        return StoredTensor.from_bytes(type_name, (rows, columns), data)
    together, plain, (values, size) = rows_together(type_name), plain_type(type_name), block_size(type_name)
    rows, prefix = rows - rows % together, row_bytes(type_name, 0)

    def scales(count, kind=np.float16):
        sizes = random.uniform(-1, 1, (count, together)) * (2e-4 if values > 32 else 4e-3)
        return sizes.astype(kind).view(np.uint8)

    blocks = random.integers(0, 256, (rows * columns // values // together, together * size), np.uint8)
    offsets = _SCALE_OFFSETS.get(plain, (0,)) if not prefix else ()
    for index, offset in enumerate(offsets):
        start = offset if together == 1 else 2 * together * index  # interleaved rows have their scales first
        blocks[:, start : start + 2 * together] = scales(len(blocks))
    if plain == "MXFP4":
        blocks[:, :together] = 116 + blocks[:, :together] % 8
    elif type_name == "IQ1_M":
        blocks[:, 55] &= 0x9F  # the top of the scale's exponent
    elif prefix:
        blocks = np.hstack([scales(rows // together, f"f{prefix}"), blocks.reshape(rows // together, -1)])
    return StoredTensor.from_bytes(type_name, (rows, columns), blocks)


def dequantized(tensor):
    """By the gguf package. It lacks ik_llama.cpp's types, which have a test of their own."""
    return tensor.floats().astype(np.float64)
