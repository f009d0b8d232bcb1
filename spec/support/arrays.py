"""Arrays from plug-ins, which may be numpy's or torch's."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_torch(values: object) -> bool:
    """This does not import torch, which takes seconds."""
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def on_host(values: Any) -> NDArray[Any]:
    if is_torch(values):
        values = (values.float() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)
