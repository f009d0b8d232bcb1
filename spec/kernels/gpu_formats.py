"""How weights lie on a GPU: in the shape that the tensor cores take, so that nothing is shuffled.

A matrix is cut into panels of 32 outputs, and a panel into steps of 256 inputs. A step is 16 slices of 16
inputs, and each slice is one product on the tensor cores.

    step:    int16 high[high_bits][32][16]; int32 header[header_words][32]; int16 low[low_bits][32][16]
    header:  scales, with their offsets if affine; 16 shift bits if shifted; factors, from a new word

    weight = scale * factor * (value - zero) + offset * factor

A word of `low` or `high` holds bits of the same input of several slices; triton/unpacking.py says which.
The value is the code, or its entry in the table plus `shift` if the slice's shift bit is set. Without
factors, each group of inputs has a scale of its own. A header's fields take the two halves of a word in
turn, so one operation unpacks two. A panel's last step ends with the last tile that has any inputs.

A type that has an entry for each run of weights on the CPU has a code for each weight here, and so grows.
Weights that are not quantized are [panels, inputs, 32], as on the CPU.
"""

import functools
from typing import Any, NamedTuple

from spec.kernels.native import native
from spec.kernels.stored import plain_type

PANEL = 32
STEP = 256
SLICE = 16
TILE_BYTES = 2 * PANEL * SLICE


class Layout(NamedTuple):
    """A type's layout on the CPU, which kernels/tile_format.h describes."""

    bits: int
    low_bits: int
    zero: int
    affine: int
    nested: int
    table: int
    shift: int
    groups: int
    float_bits: int
    bfloat: int
    scale_bytes: int
    head_bytes: int
    factor_bytes: int
    block_bytes: int
    tile_inputs: int
    tile_bytes: int
    run: int
    entry_bits: int
    entry_bytes: int
    entries_at: int
    signs: int
    nibble_factors: int


class Format(NamedTuple):
    low_bits: int  # 0 if the weights are not quantized
    high_bits: int
    zero: int
    table: str  # in hexadecimal, a byte for each code
    shift: int
    affine: int
    group: int  # the inputs that share a factor, or a scale
    factor_bits: int
    factor_zero: int
    # Of a scale, or of a weight that is not quantized. Eight are bits 7 to 14 of a 128th of it, as a float16.
    float_bits: int
    bfloat: int
    scale_words: int = 0  # with the shift bits, which are the upper half of the last
    header_words: int = 0
    step_halves: int = 0  # a whole step's size, in 16-bit words


# The CPU's layouts are wider than these types need, since many types share each.
_HALF_SCALE = {"float_bits": 16}
_WHOLE_BLOCKS = {"group": 32}
_TERNARY = _HALF_SCALE | {"table": "", "zero": 1, "group": 32, "factor_bits": 4, "factor_zero": 0}
_TRIMMED: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("IQ3_K", "IQ4_K", "IQ5_K", "IQ6_K"), _HALF_SCALE),
    **dict.fromkeys(("TQ1_0", "TQ2_0"), _TERNARY),
    "IQ2_K": _HALF_SCALE | {"factor_bits": 4, "factor_zero": 8},
    "Q3_K": _HALF_SCALE | {"table": "", "zero": 4},
    **dict.fromkeys(("IQ4_KS", "IQ5_KS"), _WHOLE_BLOCKS),
    "NVFP4": {"float_bits": 8, "bfloat": 0},
}


@functools.cache
def layout_of(type_name: str) -> Layout:
    return Layout(**{name: int(value) for name, value in native.tile_layout(type_name).items()})


@functools.cache
def format_of(type_name: str) -> Format:
    layout = layout_of(type_name)
    if layout.bits > 8:
        return Format(0, 0, 0, "", 0, 0, 0, 0, 0, layout.float_bits, layout.bfloat)
    form = Format(
        low_bits=layout.low_bits,
        high_bits=layout.bits - layout.low_bits,
        zero=layout.zero,
        table=bytes(native.codebook(type_name)[: 1 << layout.bits]).hex() if layout.table else "",
        shift=layout.shift,
        affine=layout.affine,
        group=32 // layout.groups,
        factor_bits=layout.nested * (4 if layout.affine and layout.groups == 2 else 8),
        factor_zero=128 if layout.nested and not layout.affine else 0,
        float_bits=32 if layout.run else layout.float_bits,
        bfloat=layout.bfloat,
    )._replace(**_TRIMMED.get(plain_type(type_name), {}))
    groups, kinds = STEP // form.group, 1 + form.affine
    scale_bits = (1 if form.factor_bits else groups) * kinds * form.float_bits + 16 * bool(form.shift)
    scale_words = -(-scale_bits // 32)
    factor_words = groups * kinds * form.factor_bits // 32
    form = form._replace(scale_words=scale_words, header_words=scale_words + factor_words)
    return form._replace(step_halves=panel_bytes(form, STEP) // 2)


def panel_bytes(form: Format, columns: int) -> int:
    if not form.low_bits:
        return PANEL * columns * form.float_bits // 8
    heads = -(-columns // STEP) * (form.high_bits * TILE_BYTES + form.header_words * 4 * PANEL)
    return heads + -(-columns * form.low_bits // STEP) * TILE_BYTES


def matrix_bytes(type_name: str, rows: int, columns: int) -> int:
    return -(-rows // PANEL) * panel_bytes(format_of(type_name), columns)
