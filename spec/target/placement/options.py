"""What a user may say about placement, with llama.cpp's meanings."""

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spec.kernels.backend import CPU
from spec.support.errors import SettingError
from spec.support.ranges import check_ranges, within

MAX_PATTERNS, MAX_PATTERN_CHARACTERS = 1024, 4096
SPLIT_MODES = ("layer", "none", "row", "tensor", "graph")
DENSE, EXPERTS = "dense", "experts"
# ik_llama.cpp's numbers for its products: today's, and those that older command lines have.
_PRODUCTS = {26: DENSE, 27: DENSE, 30: DENSE, 28: EXPERTS, 29: EXPERTS, 31: EXPERTS}
_ALL_LAYERS = 1 << 20


class Override(NamedTuple):
    shown: str  # as the user wrote it
    pattern: re.Pattern[str]
    place: str


def _numbers(setting: str, value: str | Sequence[float]) -> list[float]:
    try:
        numbers = [float(each) for each in (re.split("[,/]", value) if isinstance(value, str) else value)]
    except (TypeError, ValueError):
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise SettingError(setting, f"must be numbers with commas between, not {value!r:.40}")
    return numbers


def _card_names(setting: str, value: str | Sequence[str] | None) -> list[str] | None:
    """None if the choice is left open. llama-bench joins names with a slash, and calls its default auto."""
    if value is None:
        return None
    given = re.split("[,/]", value) if isinstance(value, str) else value
    names = [str(each).strip().upper() for each in given] if isinstance(given, Sequence) else [""]
    if names in (["AUTO"], ["NONE"]):
        return None if names == ["AUTO"] else []
    if {"", "AUTO", "NONE"} & {*names} or len({*names}) < len(names):
        raise SettingError(setting, f"must be none, or different cards like CUDA0,CUDA2, not {value!r:.40}")
    return names


def _override(text: str) -> Override:
    pattern, equals, place = text.rpartition("=")
    place = CPU if (place := place.strip().upper()) == "CUDA_HOST" else place
    if not equals or not re.fullmatch(r"CPU|CUDA\d{1,3}", place) or len(text) > MAX_PATTERN_CHARACTERS:
        raise SettingError("override_tensor", f"must be like PATTERN=CPU or PATTERN=CUDA0, not {text[:60]!r}")
    try:
        return Override(f"-ot {text}", re.compile(pattern), place)
    except (re.error, RecursionError, OverflowError) as error:
        raise SettingError("override_tensor", f"has no valid pattern in {text[:60]!r}: {error}") from error


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The fields are llama.cpp's flags. With none set, the GPUs are filled."""

    device: str | Sequence[str] | None = None  # cards like "CUDA0,CUDA2", or "none"
    device_draft: str | Sequence[str] | None = None
    gpu_layers: int | str = "auto"  # or "all"; the output counts as a layer
    override_tensor: Sequence[str] = ()
    cpu_moe: bool = False
    n_cpu_moe: int = within(0, 0, _ALL_LAYERS)
    tensor_split: str | Sequence[float] | None = None
    main_gpu: int = within(0, 0, 255)
    split_mode: str = "layer"
    fit: bool = True
    fit_target: str | Sequence[float] = "1024"  # MiB to leave free, on every GPU or on each
    fit_ctx: int = within(4096, 2, 1 << 24)
    offload_policy: str | None = None
    op_offload: bool = True
    batch: int | None = within(None, 1, 1 << 20)  # the most rows of prompts in a pass
    context: int | None = within(None, 2, 1 << 31)  # to plan for, if the engine is given none

    def __post_init__(self) -> None:
        check_ranges(self)
        _card_names("device", self.device)
        _card_names("device_draft", self.device_draft)
        if not re.fullmatch(r"auto|all|-[12]|\d{1,9}", str(self.gpu_layers)):
            raise SettingError("gpu_layers", f"must be a number, auto or all, not {self.gpu_layers!r:.40}")
        if self.split_mode not in SPLIT_MODES:
            raise SettingError("split_mode", f"must be layer or none, not {self.split_mode!r:.40}")
        if self.shares and (min(self.shares) < 0 or not sum(self.shares)):
            raise SettingError("tensor_split", "must be shares from 0, and not all 0")
        if min(self.margins) < 0:
            raise SettingError("fit_target", "must not be negative")
        self.overrides()
        self.forced_copies()

    @property
    def cards(self) -> list[str] | None:
        """The target's, in order. None stands for all that can be used."""
        return _card_names("device", self.device)

    @property
    def draft_cards(self) -> list[str] | None:
        """None leaves the drafter to the planner."""
        return _card_names("device_draft", self.device_draft)

    @property
    def layers(self) -> int | None:
        """How many layers go to GPUs. None leaves it to the planner."""
        return {"auto": None, "-1": None, "all": _ALL_LAYERS, "-2": _ALL_LAYERS}.get(
            text := str(self.gpu_layers), int(text) if text.isdecimal() else None
        )

    @property
    def shares(self) -> list[float]:
        return [] if self.tensor_split is None else _numbers("tensor_split", self.tensor_split)

    @property
    def margins(self) -> list[float]:
        return [each * 2**20 for each in _numbers("fit_target", self.fit_target)]

    def overrides(self) -> list[Override]:
        """The first that matches a tensor's name places it."""
        given = [self.override_tensor] if isinstance(self.override_tensor, str) else self.override_tensor
        # A comma also parts patterns, but one inside a pattern follows no device.
        texts = [part for text in given for part in re.findall(r"(?:^|,)(.*?=\w+(?=,|$)|.+)", text) or [text]]
        if len(texts) > MAX_PATTERNS:
            raise SettingError("override_tensor", f"takes at most {MAX_PATTERNS} patterns")
        found = list(map(_override, texts))
        if self.cpu_moe or self.n_cpu_moe:
            first = r"\d+" if self.cpu_moe else "|".join(map(str, range(min(self.n_cpu_moe, 4096))))
            shown = "--cpu-moe" if self.cpu_moe else f"--n-cpu-moe {self.n_cpu_moe}"
            found.append(Override(shown, re.compile(rf"blk\.({first})\.ffn_\w+_exps"), CPU))
        return found

    def forced_copies(self) -> dict[str, bool]:
        """Whether the CPU's dense weights, and its experts, are copied for a prompt, whatever that costs."""
        forced = {} if self.op_offload else {DENSE: False, EXPERTS: False}
        numbers = [] if self.offload_policy is None else _numbers("offload_policy", self.offload_policy)
        if len(numbers) % 2 or not all(each < 0 or each in _PRODUCTS for each in numbers[::2]):
            raise SettingError(
                "offload_policy", "must be pairs like -1,0: -1 (all), 27 (dense) or 28 (experts), then 0 or 1"
            )
        for operation, wanted in zip(numbers[::2], numbers[1::2], strict=True):
            forced |= dict.fromkeys(
                [DENSE, EXPERTS] if operation < 0 else [_PRODUCTS[int(operation)]], bool(wanted)
            )
        return forced

    def given(self) -> list[str]:
        """The fields that ask something of a GPU."""
        asks = {each.name: getattr(self, each.name) != each.default for each in dataclasses.fields(self)}
        asks |= {"device": bool(self.cards), "device_draft": bool(self.draft_cards)}
        return [name for name in asks if asks[name] and name not in ("batch", "context")]
