"""The target's embedding and output matrix, as floats."""

import torch
from torch import Tensor

from spec.kernels.stored import to_floats
from spec.support.errors import SpecError
from spec.target.files.model_file import ModelFile

_VALUES_PER_CHUNK = 1 << 22


def _table(target: ModelFile, name: str, device: torch.device) -> Tensor:
    stored = target.tensors[name]
    table, first = torch.empty(stored.shape, device=device), 0
    for chunk in stored.chunks(_VALUES_PER_CHUNK, row_multiple=4):
        table[first : first + len(chunk)] = torch.tensor(to_floats(chunk, stored.type))
        first += len(chunk)
    if not table.sum().isfinite():
        raise SpecError(f"{target.name} has values in {name} that are not finite; download it again")
    return table


def embedding_and_head(target: ModelFile, device: torch.device) -> tuple[Tensor, Tensor]:
    embedding, untied = _table(target, "token_embd.weight", device), "output.weight" in target.tensors
    return embedding, _table(target, "output.weight", device) if untied else embedding
