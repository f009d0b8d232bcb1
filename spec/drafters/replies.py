"""The target's replies with their taps, one file for each."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from spec.kernels.stored import Floats
from spec.support.errors import SpecError
from spec.support.tensor_files import read_tensors, write_tensors

TAP_BYTES = 2  # bfloat16, as real models' taps overflow float16
_CURE = "delete it, and the reply is generated again"


class Taps(NamedTuple):
    """Layers of the target."""

    stored: tuple[int, ...]  # with the replies
    read: tuple[int, ...]  # by the drafter
    final: int | None  # the final norm, if it is stored and wanted


class Reply(NamedTuple):
    tokens: torch.Tensor  # the prompt's and the reply's
    taps: torch.Tensor  # [tokens - 1, taps x width]: the target never reads the last token
    start: int  # the reply's first position
    final: torch.Tensor | None = None  # [tokens - 1, width]: what the target's head read

    @property
    def anchors(self) -> range:
        """The reply's positions that have a token after them."""
        return range(self.start, len(self.tokens) - 1)


def rounded(taps: torch.Tensor) -> torch.Tensor:
    if not (stored := taps.bfloat16()).isfinite().all():
        raise SpecError("the target's hidden states are not finite; download or quantize it again")
    return stored


def write_reply(path: Path, prompt: Sequence[int], reply: Sequence[int], taps: Floats) -> None:
    stored = rounded(torch.from_numpy(taps))
    write_tensors(path, {"prompt": torch.tensor(prompt), "reply": torch.tensor(reply), "taps": stored})


def read_reply(path: Path, vocabulary_size: int, width: int, taps: Taps) -> Reply:
    tensors, _ = read_tensors(path, _CURE)
    if tensors.keys() == {"prompt", "reply", "taps"}:
        tokens, stored = torch.cat([tensors["prompt"], tensors["reply"]]), tensors["taps"].float()
        in_vocabulary = 0 <= tokens.min() <= tokens.max() < vocabulary_size
        whole = stored.shape == (len(tokens) - 1, len(taps.stored) * width)
        if in_vocabulary and whole and stored.sum().isfinite():
            by_layer = dict(zip(taps.stored, torch.split(stored, width, dim=1), strict=True))
            read = torch.cat([by_layer[layer] for layer in taps.read], dim=1)
            final = None if taps.final is None else by_layer[taps.final]
            return Reply(tokens, read, len(tensors["prompt"]), final)
    raise SpecError(f"{path} holds values that are missing, out of range or not finite; {_CURE}")
