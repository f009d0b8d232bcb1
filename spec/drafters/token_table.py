"""A drafter's embedding and output, which may be the target's, or have a reduced vocabulary.

There `d2t` gives each row of the output its token: as an id in a GGUF, and as an offset in a folder.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from spec.kernels.backend import Matrix
from spec.kernels.stored import Integers, StoredTensor
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import impossible
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile, Settings
from spec.target.model import Model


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


def _refuse_other_convention(file: ModelFile, tokens: int) -> None:
    """A table that is impossible by either convention is left to the usual check of token ids."""
    if (ids := _ids(file)) is not None and not _possible(ids, tokens):
        for reading in other_readings(file, tokens):
            raise SpecError(f"{file.name} names impossible tokens: {reading.cure}")


def with_token_ids(tensors: Mapping[str, StoredTensor], config: Settings) -> dict[str, StoredTensor]:
    """A checkpoint's tensors, with `d2t` as a GGUF has it. A table that changes nothing is left out."""
    refuse_odd_tables(config.source, tensors)
    others, rows = dict(tensors), config.integer("vocab_size")
    if (d2t := others.pop("d2t", None)) is None:
        if (scored := config.integer("draft_vocab_size", rows)) < rows:
            raise SpecError(
                f"{config.source} says that it drafts {scored} of {rows} tokens, but there is no tensor d2t "
                "to say which; export it again with its vocabulary mapping"
            )
        return others
    if not d2t.is_table:
        return others | {"d2t": d2t}  # which is refused when it is wired
    if d2t.size == rows and not d2t.integers().any():
        return others
    return others | {"d2t": StoredTensor.from_integers(d2t.integers() + np.arange(d2t.size))}


# In these two, only a dry run has no target.


def embedding_matrix(weights: Weights, target: Model | None) -> Matrix:
    if "token_embd.weight" in weights:
        return weights.matrix("token_embd", weights.config.vocabulary_rows, weights.config.width)
    return target and target.decoder.embedding.matrix


def output_matrix(weights: Weights, target: Model | None) -> tuple[Matrix, int, Integers | None]:
    """The matrix, its number of rows, and their tokens if it has a reduced vocabulary."""
    rows, width = weights.config.vocabulary_rows, weights.config.width
    if "d2t" in weights:
        _refuse_other_convention(weights.model, rows)
        ids = weights.token_ids("d2t", weights.model.tensors["d2t"].size, rows)
        return weights.matrix("output", len(ids), width), len(ids), ids
    if "output.weight" in weights:
        return weights.matrix("output", rows, width), rows, None
    return (target.decoder.head.matrix, target.config.vocabulary_rows, None) if target else (None, rows, None)
