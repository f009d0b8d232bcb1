"""The operations that a model is written in, and the back ends that carry them out."""

from typing import TYPE_CHECKING

from spec.kernels.backend import Backend
from spec.kernels.cards import Card, find_cards, require_gpu, usable_cards
from spec.kernels.cards import why_no_gpu as why_no_gpu
from spec.kernels.threads import choose_threads
from spec.support.errors import SpecError, unknown_choice
from spec.support.host import default_threads

if TYPE_CHECKING:
    from spec.kernels.cpu import CpuBackend
    from spec.kernels.triton import TritonBackend

BACKENDS = ("auto", "cpu", "reference", "triton")
MAX_THREADS = 1024


def check_backend(name: str, threads: int | None) -> None:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise SpecError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
    if name not in BACKENDS:
        raise unknown_choice("back end", name, BACKENDS)


def create_backend(
    name: str = "auto", threads: int | None = None, numa: str = "auto", amx: bool = False
) -> Backend:
    """One device's back end: for "auto" the CPU's, and for "triton" the first usable card's.

    Models that take turns should share it.
    """
    check_backend(name, threads)
    if name == "reference":
        # Imported here because torch takes longer to import than most models take to load.
        from spec.kernels.reference import ReferenceBackend

        return ReferenceBackend(threads or default_threads())
    from spec.kernels.cpu import CpuBackend

    threads, nodes = choose_threads(threads, numa)
    host = CpuBackend(threads, nodes=nodes, amx=amx)
    if name != "triton":
        return host
    require_gpu(name)
    cards = find_cards(name)
    return gpu_backend(cards[usable_cards(cards)[0]], host)


def gpu_backend(card: Card, host: "CpuBackend") -> "TritonBackend":
    from spec.kernels.triton import TritonBackend
    from spec.kernels.triton.device import Gpu

    return TritonBackend(Gpu(card.number), host)
