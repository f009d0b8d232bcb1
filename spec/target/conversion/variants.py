"""Brings the layouts that converters have used over time to the one that the architectures read."""

import contextlib
from dataclasses import replace

from spec.support.errors import SpecError
from spec.target.architectures.registry import architecture_of
from spec.target.conversion.shipped_head import with_head_apart
from spec.target.files.model_file import ModelFile


def _without_spare_output(model: ModelFile) -> ModelFile:
    """ik_llama.cpp may add a coarser copy of the output matrix for its drafts. Our heads have a shortlist."""
    return replace(
        model, tensors={name: each for name, each in model.tensors.items() if name != "output_extra.weight"}
    )


def standardised(model: ModelFile) -> ModelFile:
    """A header that is wrong stays so. It can still be inspected, and fails the load."""
    with contextlib.suppress(SpecError):
        model = with_head_apart(_without_spare_output(model))
        model = (standard := architecture_of(model).standardised)(model)
        model = replace(model, head=model.head and standard(model.head))
    return model
