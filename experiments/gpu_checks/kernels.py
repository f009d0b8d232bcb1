"""Each kernel beside the reference back end."""

from collections.abc import Iterator

import numpy as np
from support import operations
from support.weights import random_tensor

from gpu_checks.card import backend_of
from gpu_checks.findings import Finding, Setup, checked
from spec.kernels.backend import Backend
from spec.kernels.native import native
from spec.kernels.operations import F16_CACHE, CacheTypes, DeltaShape, Routing
from spec.kernels.stored import StoredTensor
from spec.kernels.triton import self_check as cases
from spec.support.errors import first_line

ROW_COUNTS = (1, 16, 100)  # decoding, a draft and a prompt, which may each have a kernel
_COMMON_TYPES = ("Q4_K", "Q6_K", "Q5_K", "Q8_0", "Q4_0", "F16", "F32", "IQ4_XS")
_Q8_CACHE = CacheTypes("q8_0", "q8_0")


def _operations(tiny: bool) -> dict[str, cases.Case]:
    context, rows = (3, 3) if tiny else (600, 100)  # 600 spans pages, and splits of attention
    grouped = Routing(3, sigmoid=True, scale=2.5, groups=4, groups_used=2, bias=np.float32(range(8)) / 40)
    found = {
        "Attention": cases.attention_case(operations.attention(4, 1, 128), F16_CACHE, context),
        "The gated MLP": cases.mlp_case(operations.PLAIN_MLP),
        "Experts": cases.experts_case(Routing(2), rows=rows),
        "The delta rule": cases.delta_case(DeltaShape(1, 2, 128, 128, 4), context),
        "Latent attention": cases.latent_case(F16_CACHE, context=context),
    }
    if tiny:
        return found
    options = operations.ATTENTION_OPTIONS | {"gates": {"gated": True}, "later rows": {"sees_later": True}}
    return found | {
        "Attention over q8_0": cases.attention_case(operations.attention(4, 1, 128), _Q8_CACHE, context),
        "Latent attention over q8_0": cases.latent_case(_Q8_CACHE),
        "The MLP with GELU and a norm after it": cases.mlp_case(operations.GELU_MLP),
        "Experts in groups": cases.experts_case(grouped),
        **{
            f"Attention with {name}": cases.attention_case(
                operations.attention(4, 2, 32, **each), F16_CACHE, 80
            )
            for name, each in options.items()
        },
    }


def _compared(subject: str, case: cases.Case, backend: Backend) -> Finding:
    try:
        error = cases.error_of(case, backend)
    except Exception as fault:  # of the compiler or the driver, and the next kernel may still work
        return Finding(subject, "FAILED", f"{type(fault).__name__}: {first_line(fault)}")
    return checked(subject, error < cases.TOLERANCE, f"off by {error:.2%} of its largest output")


def check_operations(setup: Setup) -> Iterator[Finding]:
    for name, case in _operations(setup.tiny).items():
        yield _compared(name, case, backend_of(setup))


def _rows_are_invariant(tensor: StoredTensor, backend: Backend) -> bool:
    x = np.random.default_rng(1).standard_normal((ROW_COUNTS[-1], tensor.shape[-1]), np.float32)
    project = backend.projection([backend.matrix(tensor)])
    *fewer, most = (backend.to_numpy(project(backend.from_numpy(x[-rows:]))) for rows in ROW_COUNTS)
    return all(np.array_equal(each, most[-len(each) :]) for each in fewer)


def check_products(setup: Setup) -> Iterator[Finding]:
    backend, types = backend_of(setup), dict.fromkeys([*_COMMON_TYPES, *native.weight_types()])
    for name in _COMMON_TYPES[:2] if setup.tiny else types:
        tensor = random_tensor(np.random.default_rng(0), name, 64, 256 if setup.tiny else 4096)
        found = _compared(f"Products with {name}", cases.product_case(tensor, ROW_COUNTS), backend)
        if found.verdict == "passed":
            same = _rows_are_invariant(tensor, backend)
            bits = "are the same" if same else "DIFFER"
            found = checked(found.subject, same, f"{found.detail}; a row's bits {bits} among 1, 16 and 100")
        yield found
