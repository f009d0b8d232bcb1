"""A convolution over each sequence's rows, whose filter changes from row to row."""

import torch
from torch import Tensor

from spec.kernels.operations import ConvolutionSpec
from spec.kernels.reference.attention import SequenceRows


def convolve(
    spec: ConvolutionSpec,
    x: Tensor,
    changes: Tensor,
    batch: list[SequenceRows],
    residual: Tensor | None = None,
) -> Tensor:
    base, places = torch.tensor(spec.base), torch.cat([torch.arange(each.span.fresh) for each in batch])
    by_channel = changes[:, spec.first_column :].repeat_interleave(spec.group_size, dim=1)
    filters = base + by_channel[:, : base.numel()].reshape(len(x), *base.shape)  # [rows, lags, width]
    out = torch.zeros_like(x) if residual is None else residual
    for lag in range(len(base)):
        out = out + torch.where(places[:, None] >= lag, filters[:, lag] * x.roll(lag, 0), 0)
    return out
