"""Whether models fit in memory, and which weights stay in their file if not."""

import logging
from collections.abc import Collection, Mapping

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


def choose_mapped(
    target: ModelFile, backend: Backend, allowed: bool, limit: int | None, reserved: int
) -> set[str]:
    """The matrices to leave in the file, so that the rest fit in `limit` bytes and leave `reserved` free."""
    size, room = _resident(target, backend), available_memory() - _WORKING_BYTES - reserved
    if not allowed or not backend.maps_weights:
        if limit is not None and size > limit:
            raise SettingError(
                "weights_ram",
                f"is under the weights' {byte_size(size)}; that needs --mmap and the cpu back end",
            )
        return set()
    if room < 0:
        return set()
    budget = min(size if size <= room else _RESIDENT_SHARE * room, size if limit is None else limit)
    # An embedding table that is not also the head is hardly read, so it goes first. Experts are next.
    order = [*filter(target.only_looked_up, target.tensors)]
    order += [name for name in reversed(target.tensors) if name.endswith("_exps.weight")]
    mapped: set[str] = set()
    for name in [*order, *reversed(target.tensors)]:
        tensor = target.tensors[name]
        held = backend.host_memory_for(name, tensor)
        if size > budget and held and tensor.map and tensor.rows > 1 and name not in mapped:
            mapped.add(name)
            size -= held
    if mapped:
        log.warning(
            "%s of the weights do not fit in memory, and run from their file, several times slower; "
            "leave the file as it is meanwhile",
            byte_size(sum(target.tensors[name].nbytes for name in mapped)),
        )
    return mapped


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
