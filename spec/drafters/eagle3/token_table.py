"""`d2t`, which gives each row of a reduced output its token: as an id in a GGUF, as an offset in a folder."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from spec.kernels.stored import Integers, StoredTensor
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import impossible
from spec.target.files.model_file import ModelFile


class Reading(NamedTuple):
    name: str
    cure: str
    ids: Integers


def refuse_odd_tables(source: str, tensors: Mapping[str, StoredTensor]) -> None:
    """Only `d2t` holds integers, and it has at least one."""
    for name, tensor in tensors.items():
        if name == "d2t" and not tensor.size:
            raise impossible(source, "has an empty d2t")
        if name != "d2t" and tensor.is_table:
            raise impossible(source, f"has integers in {name:.80}, where weights belong")


def _possible(ids: Integers, tokens: int) -> bool:
    return bool(0 <= ids.min() <= ids.max() < tokens and len(np.unique(ids)) == len(ids))


def _ids(file: ModelFile) -> Integers | None:
    table = file.tensors.get("d2t")
    return table.integers() if table and table.is_table and not file.header_only else None


def other_readings(file: ModelFile, tokens: int) -> Iterator[Reading]:
    """The tokens that the table would name if it were written by the other convention, where it can be."""
    if (ids := _ids(file)) is None:
        return
    rows = np.arange(len(ids))
    for reading in (
        Reading(
            "d2t as offsets",
            "its d2t holds offsets where a GGUF needs token ids; add each row's number to its entry, "
            "or convert it again",
            ids + rows,
        ),
        Reading(
            "d2t as token ids",
            "its checkpoint's d2t holds token ids where offsets belong; subtract each row's number from its "
            "entry, and convert any GGUF of it again",
            ids - rows,
        ),
    ):
        if _possible(reading.ids, tokens):
            yield reading


def refuse_other_convention(file: ModelFile, tokens: int) -> None:
    """A table that is impossible by either convention is left to the usual check of token ids."""
    if (ids := _ids(file)) is not None and not _possible(ids, tokens):
        for reading in other_readings(file, tokens):
            raise SpecError(f"{file.name} names impossible tokens: {reading.cure}")
