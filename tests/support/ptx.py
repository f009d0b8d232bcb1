"""Runs inline PTX under Triton's interpreter. The few instructions are written from the PTX ISA manual."""

import re

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle


def _lop3(a, b, c, table):
    out = np.zeros_like(a)
    for row in range(8):
        if table.flat[0] >> row & 1:
            out |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return out


def _prmt(a, b, chooser):
    eight, out = a.astype(np.uint64) | b.astype(np.uint64) << 32, np.zeros_like(a)
    for place in range(4):
        nibble = chooser >> 4 * place & 15
        byte = (eight >> 8 * (nibble & 7) & 255).astype(np.uint32)
        out |= np.where(nibble & 8, (byte >> 7) * 255, byte) << 8 * place  # the top bit spreads the sign
    return out


INSTRUCTIONS = {
    "shr.u32": np.right_shift,
    "shl.b32": np.left_shift,
    "and.b32": np.bitwise_and,
    "lop3.b32": _lop3,
    "prmt.b32": _prmt,
}


def inline_asm(text, constraints, inputs, types, is_pure, pack):
    """In place of `tl.inline_asm_elementwise`, for 16-bit values that go two to a register."""
    assert pack == 2
    outputs, shape = constraints.count("="), inputs[0].handle.data.shape
    packed = [np.ascontiguousarray(each.handle.data).view(np.uint32) for each in inputs]
    registers = {f"${outputs + index}": values for index, values in enumerate(packed)}
    for name, operands in re.findall(r"(?<![.\w])(\w+\.[bu]32) ([^;]*);", text):
        target, *sources = operands.split(", ")
        values = (registers[s] if s in registers else np.full_like(packed[0], int(s, 0)) for s in sources)
        registers[target] = INSTRUCTIONS[name](*values)
    results = tuple(
        tl.tensor(
            TensorHandle(registers[f"${index}"].view(np.uint16).reshape(shape), tl.uint16), inputs[0].type
        )
        for index in range(outputs)
    )
    return results if outputs > 1 else results[0]
