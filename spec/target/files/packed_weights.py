"""Checkpoints whose weights are FP8 or MXFP4. Each matrix there is two tensors: codes, and their scales."""

import numpy as np

from spec.kernels.stored import FLOAT_TYPES, Bytes, Floats, StoredTensor
from spec.support.errors import SpecError
from spec.target.files.model_file import Settings

Tensors = dict[str, StoredTensor]
CODES = "I8"  # the type under which such bytes are read
_BLOCKS, _BLOCK_SCALES = "_blocks", "_scales"
_FP8_SCALES = ("_scale_inv", "_scale")  # despite the first's name, both multiply
# We compute with wider activations and caches, which need no scale.
_UNUSED = (".input_scale", ".activation_scale", ".k_scale", ".v_scale")


def holds_codes(name: str, dtype: object) -> bool:
    return dtype == "F8_E4M3" or (dtype == "U8" and name.endswith((_BLOCKS, _BLOCK_SCALES)))


def _e4m3_values() -> Floats:
    exponent, fraction = np.divmod(np.arange(128), 8)
    sizes = np.ldexp(fraction + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 10)
    sizes[-1] = np.nan
    return np.concatenate([sizes, -sizes]).astype(np.float32)


_E4M3 = _e4m3_values()


def _from_fp8(codes: StoredTensor, scales: StoredTensor, block: list[int]) -> StoredTensor | None:
    """A scale serves the whole matrix, a row, or a block of so many rows and columns."""
    *_, rows, columns = 1, *codes.shape
    matrices = codes.rows // rows
    grids = {
        (rows, columns): (1, 1),
        (1, columns): (rows, 1),
        (block[0], block[-1]): (-(-rows // block[0]), -(-columns // block[-1])),
    }
    found = next((pair for pair in grids.items() if scales.size == matrices * pair[1][0] * pair[1][1]), None)
    if not found or scales.type not in FLOAT_TYPES:
        return None
    (height, width), grid = found

    def read(first: int, count: int) -> Bytes:
        matrix, row = np.divmod(np.arange(first, first + count), rows)
        own = scales.floats().reshape(matrices, *grid)[matrix, row // height]
        values: Floats = _E4M3[codes.read(first, count)] * own.repeat(width, axis=1)[:, :columns]
        return values.view(np.uint8)

    return StoredTensor("F32", codes.shape, read)


def _from_mxfp4(codes: StoredTensor, scales: StoredTensor) -> StoredTensor | None:
    """A checkpoint's bytes hold neighbours. In a GGUF, they hold the weights i and i + 16 of a block."""
    if scales.type != CODES or codes.shape != (*scales.shape, 16):
        return None
    blocks = scales.shape[-1]

    def read(first: int, count: int) -> Bytes:
        pairs = codes.read(first * blocks, count * blocks)
        nibbles = np.stack([pairs & 15, pairs >> 4], axis=2).reshape(-1, 2, 16)
        exponents = scales.read(first, count).reshape(-1, 1)
        return np.hstack([exponents, nibbles[:, 0] | nibbles[:, 1] << 4]).reshape(count, -1)

    return StoredTensor("MXFP4", (*scales.shape[:-1], 32 * blocks), read)


def is_fp8(name: str, tensor: StoredTensor) -> bool:
    return tensor.type == CODES and not tensor.is_table and not name.endswith((_BLOCKS, _BLOCK_SCALES))


def unpacked(tensors: Tensors, config: Settings) -> Tensors:
    """FP8 matrices as floats, and MXFP4 ones as a GGUF has them."""
    tensors = {name: tensor for name, tensor in tensors.items() if not name.endswith(_UNUSED)}
    method = config.section("quantization_config")
    block = method.integers("weight_block_size", 1, 1 << 16) if "weight_block_size" in method else [128]
    for name, codes in list(tensors.items()):
        if is_fp8(name, codes):
            plain, scales = (
                name,
                next((tensors.pop(name + end) for end in _FP8_SCALES if name + end in tensors), None),
            )
            whole = scales and _from_fp8(codes, scales, block)
        elif codes.type == CODES and name.endswith(_BLOCKS):
            plain = name.removesuffix(_BLOCKS)
            scales = tensors.pop(plain + _BLOCK_SCALES, None)
            whole = scales and _from_mxfp4(tensors.pop(name), scales)
        else:
            continue
        if not whole:
            raise SpecError(
                f"the checkpoint of {config.source} has no scales that fit {name[:80]}; "
                "download it again, or use a GGUF of this model"
            )
        tensors[plain] = whole
    return tensors
