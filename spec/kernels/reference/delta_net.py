"""The gated delta net. It keeps every pending row's whole state, which is wasteful and plainly right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from spec.kernels.backend import RecurrentSpan, Snapshots, Span
from spec.kernels.operations import DeltaShape, Norm
from spec.kernels.reference.attention import SequenceRows
from spec.kernels.reference.rowwise import rms_norm
from spec.kernels.stored import Floats


class ReferenceRecurrent:
    def __init__(self, values: Tensor) -> None:
        self.values = values  # for each layer: the heads' matrices, then the last inputs
        self.nbytes = values.nbytes
        self.pending: list[list[Tensor]] = [[] for _ in values]

    def keep(self, path: Sequence[int], snapshots: Snapshots, /) -> None:
        for layer, states in enumerate(self.pending):
            for rows, target in [*snapshots, *([(len(path), self)] if path else [])]:
                cast(ReferenceRecurrent, target).values[layer] = states[path[rows - 1]]
            states.clear()

    def copy(self) -> "ReferenceRecurrent":
        return ReferenceRecurrent(self.values.clone())

    def blank(self) -> "ReferenceRecurrent":
        return ReferenceRecurrent(torch.empty_like(self.values))

    def numpy(self) -> Floats:
        return self.values.numpy().reshape(-1)


def _unit(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6)


@dataclass(frozen=True)
class DeltaNet:
    layer: int
    shape: DeltaShape
    convolution: Tensor  # [channels, filter_size]
    decay_rates: Tensor
    decay_biases: Tensor
    norm: Norm

    def _step(self, row: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the next state."""
        key_heads, heads, key_size, value_size, filter_size, grouped = self.shape
        channels = self.shape.channels
        inputs, gate, decay, strength = torch.split(row, [channels, heads * value_size, heads, heads])
        matrices, history = torch.split(state, [heads * key_size * value_size, (filter_size - 1) * channels])
        window = torch.cat([history, inputs]).reshape(filter_size, channels)
        mixed = silu((window * self.convolution.T).sum(dim=0))
        query, key, value = torch.split(
            mixed, [key_heads * key_size, key_heads * key_size, heads * value_size]
        )
        owners = torch.arange(heads) // (heads // key_heads) if grouped else torch.arange(heads) % key_heads
        query, key = (_unit(x.reshape(key_heads, -1))[owners] for x in (query, key))

        decay = torch.exp(self.decay_rates * softplus(decay + self.decay_biases))
        matrices = matrices.reshape(heads, key_size, value_size) * decay[:, None, None]
        error = value.reshape(heads, -1) - torch.einsum("hk,hkv->hv", key, matrices)
        matrices = matrices + torch.einsum("hk,hv,h->hkv", key, error, strength.sigmoid())
        output = rms_norm(torch.einsum("hk,hkv->hv", query, matrices) / key_size**0.5, self.norm)
        return output.flatten() * silu(gate), torch.cat([matrices.flatten(), window[1:].flatten()])

    def _run(self, x: Tensor, span: Span) -> list[Tensor]:
        given, certain, snapshots = cast(RecurrentSpan, span.recurrent)
        state, outputs = cast(ReferenceRecurrent, given), []
        pending = state.pending[self.layer]
        del pending[len(span.parents) - span.fresh :]
        for count, (row, parent) in enumerate(zip(x, span.parents[-span.fresh :], strict=True), 1):
            before = state.values[self.layer] if certain or parent < 0 else pending[parent]
            output, after = self._step(row, before)
            outputs.append(output)
            if not certain:
                pending.append(after)
                continue
            for target in [state, *(snapshot for rows, snapshot in snapshots if rows == count)]:
                cast(ReferenceRecurrent, target).values[self.layer] = after
        return outputs

    def __call__(self, x: Tensor, batch: list[SequenceRows], /) -> Tensor:
        parts = zip(torch.split(x, [rows.span.fresh for rows in batch]), batch, strict=True)
        return torch.stack([output for part, rows in parts for output in self._run(part, rows.span)])
