"""Hands out a file's tensors by name and shape, and notices those that nobody asked for."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from spec.kernels.backend import Backend, Matrix
from spec.kernels.native import native
from spec.kernels.operations import Norm, Operation, Rope
from spec.kernels.stored import FLOAT_TYPES, Floats, Integers, StoredTensor, rows_together
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import Config
from spec.target.files.model_file import ModelFile
from spec.target.files.tensor_views import Indices, rows_of


class _NoBackend:
    """Builds nothing, so that wiring a model only checks it. It notes the records that it is given."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []

    def __getattr__(self, _: str) -> Callable[..., None]:
        return lambda *arguments, **_: self.operations.extend(
            a for a in arguments if isinstance(a, Operation)
        )

    def matrices(self, *_: object) -> list[Matrix]:
        return []


def unwatched(_: int) -> None:
    pass


class Tensors:
    def __init__(
        self,
        model: ModelFile,
        backend: Backend,
        on_loaded: Callable[[int], None] = unwatched,
        mapped: Collection[str] = (),
    ) -> None:
        self._mapped = mapped
        self.model = model
        self.backend = backend
        self._on_loaded = on_loaded
        self._unused = dict(model.tensors)

    def __contains__(self, name: str) -> bool:
        return name in self.model.tensors

    def _refusal(self, problem: str) -> SpecError:
        return SpecError(
            f"{self.model.name} {problem}: it is damaged, or a variant of {self.model.architecture} "
            "that spec does not run; download it again or choose another"
        )

    def _take(self, name: str, shape: tuple[int, ...]) -> StoredTensor:
        if name not in self._unused:
            raise self._refusal(f"lacks the tensor {name}")
        tensor = self._unused.pop(name)
        if tensor.shape != shape:
            raise self._refusal(f"has {name} in the shape {list(tensor.shape)}, not {list(shape)}")
        return replace(tensor, name=name)

    def matrix(self, name: str, rows: int, columns: int) -> Matrix:
        return self.matrix_on(self.backend, name, rows, columns)

    def matrix_on(self, backend: Backend, name: str, rows: int, columns: int) -> Matrix:
        tensor = self._take(f"{name}.weight", (rows, columns))
        if isinstance(self.backend, _NoBackend):
            return None
        matrix = backend.matrix(tensor, f"{name}.weight" in self._mapped)
        self._on_loaded(tensor.nbytes)
        return matrix

    def matrices(self, name: str, count: int, rows: int, columns: int, parts: int = 1) -> list[Matrix]:
        """A stack of `count`, each of which is `parts` matrices, one after the other."""
        tensor = self._take(f"{name}.weight", (count, parts * rows, columns))
        if rows % rows_together(tensor.type):
            raise self._refusal(f"has matrices in {name} that are not whole {tensor.type} blocks")
        matrices = self.backend.matrices(tensor, count * parts, f"{name}.weight" in self._mapped)
        self._on_loaded(tensor.nbytes)
        return matrices

    def matrix_parts(self, name: str, rows: int, columns: int, parts: Sequence[Indices]) -> list[Matrix]:
        """A matrix whose rows are those of several, as one matrix for each list of rows."""
        tensor = self._take(f"{name}.weight", (rows, columns))
        matrices = [self.backend.matrix(replace(rows_of(tensor, part), name=tensor.name)) for part in parts]
        self._on_loaded(tensor.nbytes)
        return matrices

    def _finite(self, name: str, tensor: StoredTensor, types: Collection[str]) -> Floats:
        if self.model.header_only and tensor.type in types:
            return np.ones(tensor.size, np.float32)  # its values are checked once they are here
        if tensor.type not in types or not np.isfinite(values := tensor.floats()).all():
            raise self._refusal(f"has values in {name} that are not finite floats")
        return values.ravel()

    def vector(self, name: str, size: int) -> Floats:
        return self._finite(name, self._take(name, (size,)), FLOAT_TYPES)

    def token_ids(self, name: str, size: int, tokens: int) -> Integers:
        """So many different ids, from a vocabulary of `tokens`."""
        tensor = self._take(name, (size,))
        if self.model.header_only and tensor.is_table:
            return np.arange(size)
        ids = tensor.integers() if tensor.is_table else np.array([-1])
        if not 0 <= ids.min() <= ids.max() < tokens or len(np.unique(ids)) < size:
            raise self._refusal(f"has values in {name} that are not different tokens from 0 to {tokens - 1}")
        return ids

    def bias(self, name: str, size: int) -> Floats | None:
        return self.vector(f"{name}.bias", size) if f"{name}.bias" in self else None

    def array(self, name: str, *shape: int) -> Floats:
        """A small tensor of any type."""
        tensor = self._take(name, shape)
        return self._finite(name, tensor, [tensor.type]).reshape(shape)

    def row(self, name: str, size: int) -> Floats:
        """A matrix of one row, which a file may store as a vector."""
        flat = name in self and len(self.model.tensors[name].shape) == 1
        return self.array(name, *(1, size)[flat:]).ravel()

    def require_all_used(self) -> None:
        if scale := next((name for name in self._unused if name.endswith((".scale", ".input_scale"))), None):
            raise SpecError(
                f"{self.model.name} scales a matrix by {scale}, which spec does not apply; "
                "use another quantization, such as Q4_K_M"
            )
        if self._unused:
            others = f" and {len(self._unused) - 1} more" if len(self._unused) > 1 else ""
            raise self._refusal(f"has the unknown tensor {next(iter(self._unused))}{others}")


class Weights(Tensors):
    """A decoder's tensors, with its sizes."""

    def __init__(
        self,
        model: ModelFile,
        config: Config,
        backend: Backend,
        on_loaded: Callable[[int], None] = unwatched,
        mapped: Collection[str] = (),
    ) -> None:
        super().__init__(model, backend, on_loaded, mapped)
        self.config = config
        self.ropes: dict[int, Rope | None] = {}  # that turn the keys, by layer of the cache

    def norm(self, name: str, size: int) -> Norm:
        return Norm(self.vector(f"{name}.weight", size), self.config.epsilon)

    def cache_layer(self, layer: int, rope: Rope | None) -> int:
        """An attention layer's place in the cache. Its `rope` is noted, for passes and for context shifts."""
        self.ropes[index := self.config.state_index(layer)] = rope
        return index


def require_known_types(model: ModelFile) -> None:
    """Every back end takes the types that the CPU's kernels decode."""
    known = set(native.weight_types())
    for name, tensor in model.tensors.items():
        if tensor.type not in known and not tensor.is_table:
            raise SpecError(
                f"{model.name} stores {name} as {tensor.type}, a type that spec has no kernel for; "
                "use another quantization, such as Q4_K_M"
            )


Given = TypeVar("Given", bound=Tensors)


def dry_run(tensors: Callable[[Backend], Given], wire: Callable[[Given], object]) -> list[Operation]:
    """The operations that wiring a network asks for. No matrix is read.

    It fails if a tensor is missing, unknown or of the wrong shape.
    """
    backend = _NoBackend()
    wire(given := tensors(cast(Backend, backend)))
    given.require_all_used()
    return backend.operations
