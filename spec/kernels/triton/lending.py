"""Experts that stay with the host, and are copied to the GPU for a prompt."""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from spec.kernels.triton.routing import Choices
from spec.kernels.triton.weights import Stack

# With so many choices for each expert, few experts have none, and it pays to copy all before they are made.
CHOICES_TO_COPY_ALL = 8


class Loan:
    """One layer's stacks, each of which has a run of matrices for every expert."""

    def __init__(self, stacks: Sequence[Stack], experts: int) -> None:
        self._gpu, self._stacks, self._experts = stacks[0].gpu, stacks, experts
        self.following: Loan | None = None  # the next layer's, if a prompt's rows will all get there
        self._arriving: tuple[list[Tensor], Callable[[], None]] | None = None

    def _start(self, wanted: Collection[int]) -> tuple[list[Tensor], Callable[[], None]]:
        """Returns the copies, and what makes later launches wait for them."""
        gpu = self._gpu
        copies = [gpu.empty(stack.count, stack.host_bytes, dtype=torch.uint8) for stack in self._stacks]

        def copy() -> None:
            for stack, into in zip(self._stacks, copies, strict=True):
                each = stack.count // self._experts
                stack.upload(
                    [matrix if at // each in wanted else None for at, matrix in enumerate(stack.lent)], into
                )

        return copies, gpu.beside(copy)

    def take(self, choices: Choices) -> dict[Stack, Tensor]:
        """Each stack's data, in which at least the chosen experts are there."""
        everything = range(self._experts)
        many = choices.experts.numel() >= CHOICES_TO_COPY_ALL * self._experts
        if self._arriving is None:
            wanted = everything if many else {*self._gpu.fetch([choices.experts])[0].ravel().tolist()}
            self._arriving = self._start(wanted)
        (copies, join), self._arriving = self._arriving, None
        if many and self.following and self.following._arriving is None:
            self.following._arriving = self.following._start(everything)
        join()
        return {stack: stack.repacked(copy) for stack, copy in zip(self._stacks, copies, strict=True)}
