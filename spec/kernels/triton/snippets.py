"""The only inline PTX. Triton works on 16-bit integers one at a time, and these work on two.

Each has a plain twin. The interpreter runs that, and so does a GPU on which the two disagree.
"""

import triton
import triton.language as tl

from spec.kernels.triton.device import Value


@triton.constexpr_function
def splice_ptx(shift: int, mask: int) -> str:
    move = f"shr.u32 w, $1, {shift};" if shift >= 0 else f"shl.b32 w, $1, {-shift};"
    return f"{{ .reg .b32 w; {move} lop3.b32 $0, w, {mask * 0x10001:#x}, $2, 0xea; }}"


@triton.jit
def splice(words: Value, SHIFT: tl.constexpr, MASK: tl.constexpr, into: Value, PTX: tl.constexpr) -> Value:
    """`words >> SHIFT & MASK | into`. The mask must keep only bits that the word had."""
    if PTX:
        out = tl.inline_asm_elementwise(splice_ptx(SHIFT, MASK), "=r,r,r", [words, into], tl.uint16, True, 2)
    elif SHIFT > 0:
        out = words >> SHIFT & MASK | into
    elif SHIFT < 0:
        out = words << -SHIFT & MASK | into
    else:
        out = words & MASK | into
    return out


@triton.constexpr_function
def table_part(table: str, first: int, count: int) -> int:
    return int.from_bytes(bytes.fromhex(table)[first : first + count], "little")


@triton.constexpr_function
def look_up_ptx(table: str) -> str:
    """`prmt` picks four bytes from eight. Those of larger tables are then picked from, a bit at a time."""
    entries = bytes.fromhex(table).ljust(8, b"\0")
    quads = [hex(int.from_bytes(entries[at : at + 4], "little")) for at in range(0, len(entries), 4)]
    choosers = [
        "and.b32 s, $2, 0x77777777;",
        *(
            f"{move} lop3.b32 s, s, 0x44444444, 0x32103210, 0xea;"
            for move in ("shr.u32 s, $2, 1;", "shl.b32 s, $3, 2;", "shl.b32 s, $3, 1;")
        ),
    ]
    lines, sources = ["{ .reg .b32 s, t, a<8>, b<8>;"], {"a": quads, "b": quads}
    while len(sources["a"]) > 1:
        lines += [choosers.pop(0), "shr.u32 t, s, 16;"]
        for half, chooser in ("a", "s"), ("b", "t"):
            pairs = [*zip(sources[half][::2], sources[half][1::2], strict=True)]
            lines += [f"prmt.b32 {half}{n}, {x}, {y}, {chooser};" for n, (x, y) in enumerate(pairs)]
            sources[half] = [f"{half}{n}" for n in range(len(pairs))]
    return " ".join([*lines, "prmt.b32 $0, a0, b0, 0x5410; prmt.b32 $1, a0, b0, 0x7632; }"])


@triton.jit
def _entry(low: Value, high: Value, NIBBLE: tl.constexpr, TABLE: tl.constexpr, SIZE: tl.constexpr) -> Value:
    code = (low >> 4 * NIBBLE & 15 | (high >> 4 * NIBBLE & 3) << 4).to(tl.uint64) % SIZE
    eight = tl.full(low.shape, table_part(TABLE, 0, 8), tl.uint64)
    for part in tl.static_range(1, SIZE // 8):
        eight = tl.where(code >> 3 == part, tl.full((), table_part(TABLE, 8 * part, 8), tl.uint64), eight)
    return (eight >> (code & 7) * 8 & 255).to(tl.uint16)


@triton.jit
def look_up(low: Value, high: Value, TABLE: tl.constexpr, BITS: tl.constexpr, PTX: tl.constexpr) -> Value:
    """The bytes that a word's four codes stand for, in two words. A code is a nibble of `low` and `high`."""
    if PTX:
        first, second = tl.inline_asm_elementwise(
            look_up_ptx(TABLE), "=r,=r,r,r", [low, high], (tl.uint16, tl.uint16), True, 2
        )
    else:
        first = _entry(low, high, 0, TABLE, 1 << BITS) | _entry(low, high, 1, TABLE, 1 << BITS) << 8
        second = _entry(low, high, 2, TABLE, 1 << BITS) | _entry(low, high, 3, TABLE, 1 << BITS) << 8
    return first, second
