"""Says so while Triton compiles kernels, which takes seconds for each that is not yet in its cache."""

import logging
from typing import Any

import triton

log = logging.getLogger(__name__)


class _Progress:
    def __init__(self) -> None:
        self._kernels, self._seconds = 0, 0.0

    def __call__(self, *, metadata: dict[str, Any], times: Any, cache_hit: bool, **_: Any) -> None:
        if cache_hit:
            return
        if not self._kernels:
            log.info(
                "Compiling GPU kernels as they are first needed; they are kept in %s", triton.knobs.cache.dir
            )
        self._kernels, self._seconds = self._kernels + 1, self._seconds + times.total / 1e6
        log.info("Compiled kernel %d (%s); %.0f s so far", self._kernels, metadata["name"], self._seconds)


def show_progress() -> None:
    """Unless the program has a listener of its own."""
    if triton.knobs.compilation.listener is None:
        triton.knobs.compilation.listener = _Progress()
