"""The target's embedding and output matrix, as floats."""

import torch
from torch import Tensor

from spec.target.files.model_file import ModelFile
from spec.target.lent import weights_of


def embedding_and_head(target: ModelFile, device: torch.device) -> tuple[Tensor, Tensor]:
    def table(part: str) -> Tensor:
        return torch.from_numpy(weights_of(target, part)).to(device)

    embedding = table("embedding")
    return embedding, table("head") if "output.weight" in target.tensors else embedding
