import functools

import numpy as np
import pytest

from spec.kernels import create_backend


@pytest.fixture(scope="session")
def gpu():
    return create_backend("triton", 2)


@pytest.fixture(scope="session")
def tiled(backend):
    """With a real GPU's tiles, even under the interpreter."""
    from spec.kernels.triton import TritonBackend
    from spec.kernels.triton.device import Gpu, Tiles

    return TritonBackend(Gpu(0, Tiles()), backend)


@pytest.fixture(autouse=True)
def shapeless_dot(monkeypatch):
    """The interpreter multiplies with BLAS, whose float32 sums depend on a tile's shape. These do not."""
    from triton.runtime import interpreter

    def dot(self, first, second, sums, *_):
        product = first.data.astype(np.float64) @ second.data.astype(np.float64)
        return interpreter.TensorHandle(product.astype(np.float32) + sums.data, sums.dtype.scalar)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", dot)


@pytest.fixture(autouse=True)
def quick_calls(monkeypatch):
    """The interpreter patches the language again for each call within a kernel, in a quarter of its time."""
    from triton.runtime.interpreter import InterpretedFunction

    patching, called = InterpretedFunction.__call__, set()

    def call(self, *arguments, **keywords):
        function = self.rewrite() if self in called else functools.partial(patching, self)
        called.add(self)
        return function(*arguments, **keywords)

    monkeypatch.setattr(InterpretedFunction, "__call__", call)
