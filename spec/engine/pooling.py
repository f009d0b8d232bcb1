"""Turns a prompt's final hidden states into its embedding."""

from typing import Literal

import numpy as np

from spec.kernels.stored import Floats

Pooling = Literal["none", "mean", "cls", "last"]
POOLINGS: tuple[Pooling, ...] = ("none", "mean", "cls", "last")  # in the order of a GGUF's pooling_type


class Pool:
    def __init__(self, pooling: Pooling) -> None:
        self._pooling, self._count = pooling, 0
        self._parts: list[Floats] = []

    def add(self, rows: Floats) -> None:
        """The next rows of the prompt."""
        self._count += len(rows)
        if self._pooling == "none":
            self._parts.append(rows)
        elif self._pooling == "mean":
            self._parts = [np.vstack([*self._parts, rows]).sum(0, keepdims=True)]
        elif self._pooling == "last" or not self._parts:
            self._parts = [rows[[-1 if self._pooling == "last" else 0]]]

    def rows(self) -> Floats:
        """One, or without pooling, one for each token."""
        rows: Floats = np.vstack(self._parts)
        return rows / np.float32(self._count) if self._pooling == "mean" else rows
