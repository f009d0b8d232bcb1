"""DFlash2's layers, in which a row is mixed with those before it in its block."""

from spec.drafters.dflash.header import DFLASH, MAX_BLOCK
from spec.kernels.backend import Batch, Rows
from spec.kernels.operations import ConvolutionSpec, Norm
from spec.target.architectures.parts.config import impossible
from spec.target.architectures.parts.layers import Layer
from spec.target.architectures.parts.weights import Weights


def convolved(weights: Weights, name: str, norm: Norm, bare: Layer) -> Layer:
    """A layer without norm or residual, between two convolutions. The normed input changes both filters."""
    backend, width, metadata = weights.backend, weights.config.width, weights.model.metadata
    size = metadata.integer(f"{DFLASH}.conv_kernel_size", most=MAX_BLOCK)
    group = metadata.integer(f"{DFLASH}.conv_group_size")
    if width % group:
        raise impossible(weights.model.name, f"convolves groups of {group}, which do not divide {width}")
    columns, normalise = size * width // group, backend.normalisation(norm)
    project = backend.projection([weights.matrix(f"{name}_conv_proj", 2 * columns, width)], norm)
    before, after = (
        backend.convolution(ConvolutionSpec(base, group, side * columns))
        for side, base in enumerate(weights.array(f"{name}_conv_base", 2, size, width))
    )

    def layer(x: Rows, batch: Batch) -> Rows:
        changes = project(x)
        return after(bare(before(normalise(x), changes, batch), batch), changes, batch, x)

    return layer
