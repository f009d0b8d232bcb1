"""The operations that a model is written in, and the back ends that carry them out."""

from spec.errors import SpecError, unknown_choice
from spec.host import default_threads
from spec.kernels.backend import Backend

BACKENDS = ("auto", "cpu", "reference")
MAX_THREADS = 1024


def check_backend(name: str, threads: int | None) -> None:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise SpecError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
    if name == "triton":
        raise SpecError("this version has no GPU back end; use --backend cpu")
    if name not in BACKENDS:
        raise unknown_choice("back end", name, BACKENDS)


def create_backend(name: str = "auto", threads: int | None = None) -> Backend:
    """Models that take turns, such as a target and its drafter, should share one back end."""
    check_backend(name, threads)
    threads = threads or default_threads()
    if name == "reference":
        # Imported here because torch takes longer to import than most models take to load.
        from spec.kernels.reference import ReferenceBackend

        return ReferenceBackend(threads)
    from spec.kernels.cpu import CpuBackend

    return CpuBackend(threads)
