"""Whether models fit in memory, and which weights stay in their file if not."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from spec.kernels.backend import Backend
from spec.kernels.native import native
from spec.kernels.stored import StoredTensor
from spec.support.errors import SettingError, SpecError
from spec.support.host import available_memory
from spec.support.text import byte_size
from spec.target.files.model_file import ModelFile

log = logging.getLogger(__name__)

# For the tokenizer, activations and the start of the cache.
_WORKING_BYTES = 200_000_000
# Of the free memory, when not everything fits. The rest is for the cache and for pages of the file.
_RESIDENT_SHARE = 0.75
# So many times the experts that do not fit compete for memory, so that those left out can be the least used.
_CANDIDATE_EXPERTS = 4
_MOST_GROWTH = 1.15  # of a type as it is loaded, before the load says so


def _resident(file: ModelFile, backend: Backend, mapped: Collection[str] = ()) -> int:
    return sum(backend.host_memory_for(*pair) for pair in file.tensors.items() if pair[0] not in mapped)


def require_memory(
    file: ModelFile, backend: Backend, mapped: Collection[str] = (), drafters: Mapping[str, int] | None = None
) -> None:
    """`mapped` names some of the file's tensors. `drafters` gives each one's bytes, by its name."""
    drafters = drafters or {}
    needed = _WORKING_BYTES + _resident(file, backend, mapped) + sum(drafters.values())
    if needed > (available := available_memory()):
        raise SpecError(
            f"loading {' and '.join([file.name, *drafters])} needs {byte_size(needed)} of memory, "
            f"but only {byte_size(available)} is available; "
            "close other programs, or choose a smaller or more quantized model"
        )


class Mapped(NamedTuple):
    names: set[str]  # of the matrices that stay in the file
    held: int = 0  # bytes for repacked copies of the most used experts among them


def choose_mapped(
    target: ModelFile, backend: Backend, allowed: bool, limit: int | None, reserved: int
) -> Mapped:
    """What to leave in the file, so that the rest fit in `limit` bytes and leave `reserved` free."""
    size, room = _resident(target, backend), available_memory() - _WORKING_BYTES - reserved
    if not allowed or not backend.maps_weights:
        if limit is not None and size > limit:
            raise SettingError(
                "weights_ram",
                f"is under the weights' {byte_size(size)}; that needs --mmap and the cpu back end",
            )
        return Mapped(set())
    if room < 0:
        return Mapped(set())
    budget = min(size if size <= room else int(_RESIDENT_SHARE * room), size if limit is None else limit)
    names: set[str] = set()

    def leave(candidates: Iterable[str], wanted: int) -> int:
        """Returns the bytes that this frees."""
        freed = 0
        for name in candidates:
            tensor = target.tensors[name]
            taken = backend.host_memory_for(name, tensor)
            if freed < wanted and taken and tensor.map and tensor.rows > 1 and name not in names:
                names.add(name)
                freed += taken
        return freed

    # An embedding table that is not also the head is hardly read, so it goes first.
    excess = size - budget - leave(filter(target.only_looked_up, target.tensors), size - budget)
    stacks = [name for name in reversed(target.tensors) if name.endswith("_exps.weight")]
    experts = leave(stacks, _CANDIDATE_EXPERTS * excess)
    leave(reversed(target.tensors), excess - experts)
    held = max(experts - excess, 0) if experts else 0
    if names:
        log.warning(
            "%s of the weights do not fit in memory, and run from their file, more slowly%s; "
            "leave the file as it is meanwhile",
            byte_size(sum(backend.memory_for(target.tensors[name]) for name in names) - held),
            " (the most used experts stay in memory)" if held else "",
        )
    return Mapped(names, held)


def note_widened_types(file: ModelFile, backend: Backend) -> None:
    """Some types have no layout of their own size, and take one that holds their values."""
    types = {tensor.type for tensor in file.tensors.values()} & {*native.weight_types()}
    samples = [StoredTensor.zeros(name, (256, 4096)) for name in types]  # whole tiles, so with no padding
    widened = {each.type for each in samples if backend.memory_for(each) > _MOST_GROWTH * each.nbytes}
    tensors = [tensor for tensor in file.tensors.values() if tensor.type in widened]
    if tensors and backend.name != "reference":
        log.warning(
            "spec has no kernel of their own for %s: these weights are kept exactly, but as %s and not %s, "
            "and are slower for it",
            ", ".join(sorted({tensor.type for tensor in tensors})),
            byte_size(sum(map(backend.memory_for, tensors))),
            byte_size(sum(tensor.nbytes for tensor in tensors)),
        )
