"""The weights and the optimizer's state, in one file. Batches depend on the step alone, so that is all."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from spec.support.errors import SpecError
from spec.support.tensor_files import Tensors, read_tensors, write_tensors
from spec.support.text_input import json_object
from spec.training.ranks import Ranks

VERSION = 1
_MOMENTS = ("exp_avg", "exp_avg_sq")
_CURE = "delete it to train afresh on the same replies"


def first_change(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """Both are as JSON would give them."""
    changed = (key for key in wanted if stored.get(key) != wanted[key])
    return next(
        (f"{key} was {stored.get(key)!s:.60}, and is now {wanted[key]!s:.60}" for key in changed), None
    )


def require_same_run(path: Path, settings: Mapping[str, Any]) -> None:
    """Fail early if there is a checkpoint that cannot be resumed."""
    if not path.exists():
        return
    header = json_object(read_tensors(path, _CURE)[1].get("training", "{}"), str(path))
    if header.get("version") != VERSION:
        raise SpecError(f"{path} is not a checkpoint of version {VERSION}; upgrade spec, or {_CURE}")
    # The header does not name its kind, but each kind's recipe has fields of its own. Old ones lack the taps.
    if settings.keys() - header.keys() - {"taps"}:
        raise SpecError(
            f"{path} belongs to another kind of drafter; repeat its --kind, "
            f"or name a new folder and add --replies {path.parent}"
        )
    if change := first_change(header, settings):
        raise SpecError(f"{path} belongs to another run: {change}; repeat its settings, or {_CURE}")


class Checkpoint:
    """A run's saved state. Only the first rank touches the file."""

    def __init__(
        self,
        path: Path,
        settings: Mapping[str, Any],
        network: torch.nn.Module,
        optimizer: torch.optim.AdamW,
        ranks: Ranks,
    ) -> None:
        self._path, self._ranks, self._optimizer = path, ranks, optimizer
        self._header = json.dumps({"version": VERSION, **settings})
        self._tensors: Tensors = {"step": torch.tensor(0), **network.state_dict()}
        for name, weight in network.named_parameters():
            optimizer.state[weight] = {moment: torch.zeros_like(weight) for moment in _MOMENTS}
            self._tensors |= {f"{moment}.{name}": value for moment, value in optimizer.state[weight].items()}

    def restore(self) -> int:
        """Returns the steps done. Without a file, every rank gets the first one's starting weights."""
        if self._ranks.index == 0 and self._path.exists():
            stored, _ = read_tensors(self._path, _CURE)
            for name, tensor in self._tensors.items():
                if name not in stored or stored[name].shape != tensor.shape:
                    raise SpecError(f"{self._path} lacks the tensor {name} of {list(tensor.shape)}; {_CURE}")
                if not stored[name].isfinite().all():
                    raise SpecError(f"{self._path} has values in {name} that are not finite; {_CURE}")
                tensor.copy_(stored[name])
        self._ranks.take_from_first(list(self._tensors.values()))
        step = int(self._tensors["step"])
        for weight, state in self._optimizer.state.items():
            state["step"] = torch.tensor(float(step), device=weight.device)
        return step

    def save(self, step: int) -> None:
        if self._ranks.index == 0:
            self._tensors["step"].fill_(step)
            write_tensors(self._path, self._tensors, {"training": self._header})
