"""Compares the inline PTX with its plain twins, on the GPU itself."""

import numpy as np
import torch
import triton
import triton.language as tl

from spec.kernels.gpu_formats import Format
from spec.kernels.triton.device import Gpu, Pointer
from spec.kernels.triton.unpacking import load_step, quad_codes


@triton.jit
def twins_kernel(W: Pointer, WRONG: Pointer, F: tl.constexpr) -> None:
    lane = tl.arange(0, 32)
    places = lane[:, None] * 16 + tl.arange(0, 16)[None, :]
    low, high, _ = load_step(W + places, W.to(tl.pointer_type(tl.uint32)) + lane, F, 16)
    wrong = tl.full((32, 16), 0, tl.uint16)
    for quad in tl.static_range(4):
        quick, plain = quad_codes(low, high, quad, F, True), quad_codes(low, high, quad, F, False)
        for part in tl.static_range(4):
            wrong |= quick[part] ^ plain[part]
    tl.store(WRONG + places, wrong)


def snippets_agree(gpu: Gpu, form: Format) -> bool:
    """Whether both ways unpack a step of random bits alike."""
    if not form.low_bits:
        return True
    words = gpu.send(np.random.default_rng(0).integers(0, 1 << 16, form.step_halves, np.uint16))
    gpu.launch(twins_kernel, (1,), words, wrong := gpu.empty(32, 16, dtype=torch.uint16), form, num_warps=1)
    return not gpu.fetch([wrong])[0].any()
