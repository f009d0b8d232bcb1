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


class Reply(NamedTuple):
    tokens: torch.Tensor  # the prompt's and the reply's
    taps: torch.Tensor  # [tokens - 1, taps x width]: the target never reads the last token
    start: int  # the reply's first position

    @property
    def anchors(self) -> range:
        """The reply's positions that have a token after them."""
        return range(self.start, len(self.tokens) - 1)


def write_reply(path: Path, prompt: Sequence[int], reply: Sequence[int], taps: Floats) -> None:
    rounded = torch.from_numpy(taps).bfloat16()
    if not rounded.isfinite().all():
        raise SpecError("the target's hidden states are not finite; download or quantize it again")
    write_tensors(path, {"prompt": torch.tensor(prompt), "reply": torch.tensor(reply), "taps": rounded})


def read_reply(path: Path, vocabulary_size: int, tap_width: int) -> Reply:
    tensors, _ = read_tensors(path, _CURE)
    if tensors.keys() == {"prompt", "reply", "taps"}:
        tokens, taps = torch.cat([tensors["prompt"], tensors["reply"]]), tensors["taps"].float()
        in_vocabulary = 0 <= tokens.min() <= tokens.max() < vocabulary_size
        if in_vocabulary and taps.shape == (len(tokens) - 1, tap_width) and taps.sum().isfinite():
            return Reply(tokens, taps, len(tensors["prompt"]))
    raise SpecError(f"{path} holds values that are missing, out of range or not finite; {_CURE}")
