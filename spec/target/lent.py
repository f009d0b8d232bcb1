"""What a target lends to a drafter that is a head on it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from spec.kernels.backend import Backend, Rows
from spec.kernels.stored import Floats, to_floats
from spec.support.arrays import is_torch, on_host
from spec.support.errors import SpecError, unknown_choice
from spec.target.architectures.parts.config import Config
from spec.target.architectures.parts.decoder import Decoder
from spec.target.files.model_file import ModelFile
from spec.target.tokenizer.vocabulary import Vocabulary

_VALUES_PER_CHUNK = 1 << 22
_TENSORS = {"embedding": "token_embd.weight", "norm": "output_norm.weight", "head": "output.weight"}


def weights_of(file: ModelFile, part: str) -> Floats:
    if part not in _TENSORS:
        raise unknown_choice("part of the target", str(part), _TENSORS)
    # A tied head is the embedding.
    stored = file.tensors.get(_TENSORS[part]) or file.tensors[_TENSORS["embedding"]]
    values, first = np.empty(stored.shape, np.float32), 0
    for chunk in stored.chunks(_VALUES_PER_CHUNK, row_multiple=4):
        values.reshape(-1, stored.shape[-1])[first : first + len(chunk)] = to_floats(chunk, stored.type)
        first += len(chunk)
    if not np.isfinite(values.sum()):
        raise SpecError(f"{file.name} has values in its {part} that are not finite; download it again")
    return values


class Target:
    """The model that a plug-in drafts for.

    `embed`, `norm` and `head` run the target's own kernels on its loaded weights, and pass no gradients.
    Given a torch tensor they return one on `device`, and otherwise a numpy array.
    """

    file: ModelFile
    config: Config
    backend: Backend
    decoder: Decoder
    vocabulary: Vocabulary

    @property
    def layers(self) -> int:
        """As a tap, this number is the final norm."""
        return self.config.layers

    @property
    def width(self) -> int:
        return self.config.width

    @property
    def vocabulary_size(self) -> int:
        return len(self.vocabulary)

    @property
    def device(self) -> str:
        """As torch names it."""
        return self.backend.torch_device

    def embed(self, tokens: Any) -> Any:
        """[...] ids -> [..., width], as the first layer gets them."""
        ids = on_host(tokens)
        checked = [self.vocabulary.check(token, "embed's input") for token in ids.ravel().tolist()]
        if not checked:
            raise SpecError("embed was given no tokens; give at least one")
        return self._like(tokens, self.decoder.embedding(checked, {})[0], ids.shape)

    def norm(self, hidden: Any) -> Any:
        """The final norm of [..., width]."""
        return self._apply("norm", self.decoder.head.normed, hidden)

    def head(self, normed: Any) -> Any:
        """[..., width], after the final norm -> logits, [..., vocabulary_size]."""
        return self._apply("head", self._head, normed)[..., : self.vocabulary_size]

    def weights(self, part: str, torch: bool = False) -> Any:
        """A float32 copy of the "embedding" or the "head", [vocabulary_size, width], or of the "norm"."""
        values = weights_of(self.file, part)
        values = values[: self.vocabulary_size] if values.ndim == 2 else values
        if not torch:
            return values
        from torch import from_numpy

        return from_numpy(values).to(self.device)

    @functools.cached_property
    def _head(self) -> Callable[[Rows], Rows]:
        head = self.decoder.head
        project = self.backend.projection([head.matrix])
        return lambda x: head.capped(project(x))

    def _apply(self, name: str, operation: Callable[[Rows], Rows], given: Any) -> Any:
        values: Any = given if is_torch(given) else np.ascontiguousarray(given, np.float32)
        if values.shape[-1:] != (self.width,) or 0 in values.shape:
            raise SpecError(
                f"{name} was given the shape {tuple(values.shape)}; give rows of the width {self.width}"
            )
        take = self.backend.from_torch if is_torch(given) else self.backend.from_numpy
        return self._like(given, operation(take(values.reshape(-1, self.width))), values.shape[:-1])

    def _like(self, given: Any, rows: Rows, shape: tuple[int, ...]) -> Any:
        values = self.backend.to_torch(rows) if is_torch(given) else self.backend.to_numpy(rows)
        return values.reshape(*shape, -1)
