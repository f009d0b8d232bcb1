"""The real back end on GPUs that run nothing: one compiles each launch, and one counts."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import triton
from gpu_checks.models import FULL, RandomModel
from random_models import MODELS, expert_keys
from torch import Tensor
from triton.backends.compiler import GPUTarget

from spec.kernels.cpu import CpuBackend
from spec.kernels.stored import StoredTensor
from spec.kernels.triton import TritonBackend
from spec.kernels.triton.device import OPTIONS, Gpu, Result, Tiles
from spec.kernels.triton.weights import Matrix, Stack

# What a program may have, by compute capability, from NVIDIA's programming guide.
SHARED_BYTES = {80: 163 << 10, 86: 99 << 10, 89: 99 << 10, 90: 227 << 10, 120: 99 << 10}

_V3 = MODELS["latent-wide"]
_V3_KEYS = _V3.keys | expert_keys(256, 8, 2048) | {"leading_dense_block_count": 3}
DEEPSEEK = RandomModel("DeepSeek-V3 Q4_K_M", _V3._replace(layers=61, keys=_V3_KEYS), "Q4_K", "Q6_K")
TARGETS = (FULL.dense, FULL.hybrid, FULL.experts, DEEPSEEK)


class Weightless(TritonBackend):
    """Its matrices have shapes and types, and no memory."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu, CpuBackend(1))

    def matrices(self, tensor: StoredTensor, count: int, mapped: bool = False) -> list[Matrix]:
        stack = Stack(self.gpu, tensor.type, count, tensor.rows // count, tensor.shape[-1])
        stack.data = torch.empty(16, dtype=torch.uint8)
        return [Matrix(stack, place) for place in range(count)]


class _Idle(Gpu):
    def __init__(self) -> None:
        super().__init__(0, Tiles())
        self.real, self.uses_ptx, self.where = False, True, torch.device("cpu")


class _Driver:
    def __init__(self, chip: int) -> None:
        self._chip = chip

    def get_current_device(self) -> int:
        return self._chip  # Triton keeps a target for each device

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._chip, 32)


class Compiler(_Idle):
    def __init__(self, chip: int) -> None:
        super().__init__()
        self.shared_bytes, self.kernels = SHARED_BYTES[chip], dict[str, tuple[Any, dict[str, Any]]]()
        triton.runtime.driver.set_active(_Driver(chip))

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        compiled = kernel.warmup(*arguments, grid=grid, **OPTIONS, **constants)
        self.kernels[compiled.hash] = compiled, constants


class Tally(_Idle):
    """Counts launches, those of them that no graph holds, and the bytes that go to the host.

    Rows of `tokens` values are filled at random, so that the engine finds logits in them.
    """

    captures = True

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self._tokens, self._counts, self._recorded = tokens, Counter[str](), None

    @property
    def counts(self) -> Counter[str]:
        return self._counts + Counter(waits=self.waits)

    def _count(self, **amounts: int) -> None:
        (self._counts if self._recorded is None else self._recorded).update(amounts)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        if all(grid):
            self._count(launches=1, outside_graphs=self._recorded is None)

    def download(self, into: Tensor, source: Tensor) -> Tensor:
        self._count(host_bytes=source.nbytes)
        return super().download(into, source)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        values = super().empty(*shape, dtype=dtype)
        if shape[-1] == self._tokens:
            return values.normal_(0, 4)
        return values.zero_() if dtype == torch.int32 else values

    def capture(self, work: Callable[[], Result], pool: Any) -> tuple[Result, Callable[[], None]]:
        recorded = self._recorded = Counter[str]()
        outputs, self._recorded = work(), None
        return outputs, functools.partial(self._counts.update, recorded)
