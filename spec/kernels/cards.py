"""Finds this machine's NVIDIA cards. Nothing here opens a CUDA context, which would take a card's memory."""

import ctypes
import importlib.util
import logging
import os
import sys
from collections.abc import Mapping
from typing import NamedTuple

from spec.support.errors import SpecError
from spec.support.host import available_memory

log = logging.getLogger(__name__)

GPU_BACKENDS = ("auto", "triton")
_LEAST_CAPABILITY = (8, 0)


class Card(NamedTuple):
    number: int  # CUDA's
    label: str
    memory: int  # bytes
    fault: str = ""  # why spec cannot use it

    @property
    def name(self) -> str:
        """As llama.cpp calls it."""
        return f"CUDA{self.number}"


Cards = Mapping[str, Card]  # by name


def _has_cuda_driver() -> bool:
    """Asked first, since it spares a machine without one the import of torch."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "y", "yes")


def _why_no_cards(backend: str) -> str | None:
    """Triton's interpreter stands in for a card only when the back end is asked for by name."""
    if backend not in GPU_BACKENDS:
        return f"the back end is {backend}"
    if is_interpreted() and backend == "auto":
        return "TRITON_INTERPRET is set, which takes --backend triton"
    if not is_interpreted() and not _has_cuda_driver():
        return "no NVIDIA GPU was found"
    if not importlib.util.find_spec("triton"):
        return 'Triton is not installed (pip install ".[gpu]")'
    if is_interpreted():
        return None
    import torch

    return None if torch.cuda.is_available() else "torch finds no GPU; install a build of it for CUDA"


def _card(number: int) -> Card:
    import torch

    facts = torch.cuda.get_device_properties(number)
    too_old = (facts.major, facts.minor) < _LEAST_CAPABILITY
    fault = f"its compute capability is {facts.major}.{facts.minor}, and spec needs 8.0 (Ampere)"
    return Card(number, facts.name, facts.total_memory, fault if too_old else "")


def find_cards(backend: str) -> Cards:
    """Those that cannot be used are among them."""
    if _why_no_cards(backend):
        return {}
    if is_interpreted():
        return {"CUDA0": Card(0, "Triton's interpreter", available_memory())}
    import torch

    return {card.name: card for card in map(_card, range(torch.cuda.device_count()))}


def why_no_gpu(backend: str) -> str | None:
    """None if some card can be used."""
    if reason := _why_no_cards(backend):
        return reason
    cards = find_cards(backend).values()
    if not all(card.fault for card in cards):
        return None
    return "; ".join(f"{card.name} ({card.label}) cannot be used: {card.fault}" for card in cards)


def require_gpu(backend: str) -> None:
    if reason := why_no_gpu(backend):
        raise SpecError(
            f"--backend {backend} cannot run: {reason}; use --backend cpu, or TRITON_INTERPRET=1 to test"
        )


def usable_cards(cards: Cards) -> list[str]:
    """Each of the others gets a notice."""
    for name, card in cards.items():
        if card.fault:
            log.warning("%s (%s) is left out: %s", name, card.label, card.fault)
    return [name for name, card in cards.items() if not card.fault]
