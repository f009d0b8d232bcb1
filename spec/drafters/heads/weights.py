"""A head's tensors."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from spec.kernels.backend import Backend, Matrix
from spec.target.architectures.parts.config import Config
from spec.target.architectures.parts.weights import Weights, unwatched
from spec.target.files.model_file import ModelFile
from spec.target.files.tensor_views import columns_of

Loaded = dict[Hashable, Any]


class HeadWeights(Weights):
    """Matrices that are `loaded` already are shared, so the doctor's variants of a head cost little."""

    def __init__(
        self,
        model: ModelFile,
        config: Config,
        backend: Backend,
        on_loaded: Callable[[int], None] = unwatched,
        loaded: Loaded | None = None,
    ) -> None:
        super().__init__(model, config, backend, on_loaded)
        self._loaded = {} if loaded is None else loaded

    def _once(self, name: str, load: Callable[[], Any]) -> Any:
        if (tensor := self.model.tensors.get(f"{name}.weight")) is None:
            return load()  # which names what is missing
        if (name, tensor) not in self._loaded:
            self._loaded[name, tensor] = load()
        return self._loaded[name, tensor]

    def matrix(self, name: str, rows: int, columns: int) -> Matrix:
        return self._once(name, lambda: Weights.matrix(self, name, rows, columns))

    def matrices(self, name: str, count: int, rows: int, columns: int, parts: int = 1) -> list[Matrix]:
        return list(self._once(name, lambda: Weights.matrices(self, name, count, rows, columns, parts)))

    def matrix_by_inputs(self, name: str, rows: int, columns: int, inputs: int) -> list[Matrix]:
        """A matrix that takes several inputs side by side, each of so many columns, as one for each.

        Their products add up to its own, so no kernel has to join the inputs.
        """

        def load() -> list[Matrix]:
            whole = self._take(f"{name}.weight", (rows, inputs * columns))
            parts = (columns_of(whole, index * columns, columns) for index in range(inputs))
            matrices = [self.backend.matrix(replace(part, name=whole.name)) for part in parts]
            self._on_loaded(whole.nbytes)
            return matrices

        return list(self._once(name, load))
