"""The ways in which an MTP head loads, and then drafts badly."""

from collections.abc import Iterator

import numpy as np

from spec.drafters.heads.kind import Mistake, halves_swapped
from spec.kernels.stored import StoredTensor
from spec.target.conversion.shipped_head import READS_NORMED, RECYCLES_NORMED, first_block
from spec.target.files.model_file import ModelFile


def _of_norm(file: ModelFile, key: str, states: str, norm: str) -> Mistake:
    normed = file.metadata.flag(name := f"{file.architecture}.{key}", True)
    side = "before" if normed else "after"
    cure = (
        f"it was trained on {states} {side} {norm}; set {key} to {str(not normed).lower()} in config.json, "
        f"or {name} in its GGUF"
    )
    return Mistake(f"{states} {side} {norm}", cure, {name: not normed}, {})


def mistakes(file: ModelFile) -> Iterator[Mistake]:
    yield _of_norm(file, READS_NORMED, "the target's states", "the final norm")
    yield _of_norm(file, RECYCLES_NORMED, "its own states", "its norm")

    block = f"blk.{first_block(file)}."
    yield halves_swapped(file, f"{block}nextn.eh_proj.weight")

    norms = [name for name in file.tensors if name.startswith(block) and name.endswith("norm.weight")]
    # A converter may miss just these, whose names in Qwen's checkpoints end otherwise.
    inputs = [f"{block}nextn.{name}.weight" for name in ("enorm", "hnorm")]
    for names, which in (norms, "its norms"), (inputs, "enorm and hnorm"):
        for shift, fault in (1, "lack the 1 of 1+w"), (-1, "have the 1 of 1+w twice"):
            shifted = {name: file.tensors[name].floats() + np.float32(shift) for name in names}
            tensors = {name: StoredTensor.from_floats(values) for name, values in shifted.items()}
            yield Mistake(f"{which} {shift:+}", f"{which} {fault}; convert it again", {}, tensors)
