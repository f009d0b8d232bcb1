"""The flags of `spec bench`: llama-bench's lists, and the engine's settings."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from spec.cli.devices import LIST_DEVICES_OPTION
from spec.cli.engine_options import PLACEMENT_OPTIONS, TARGET_OPTIONS
from spec.cli.flags import Option
from spec.cli.serve_flags import served_flags

MAX_GRID = 4096
_NUMBERS = re.compile(r"(\d{1,8})(?:-(\d{1,8})(?:([+*])(\d{1,8}))?)?")
Callback = Callable[[click.Context, click.Parameter, Sequence[str]], list[Any]]


def _texts(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> list[str]:
    return [item for value in values for item in value.split(",")]


def _numbers(least: int) -> Callback:
    """Lists, with llama-bench's ranges: FIRST-LAST, FIRST-LAST+STEP and FIRST-LAST*FACTOR."""

    def parse(context: click.Context, option: click.Parameter, values: Sequence[str]) -> list[int]:
        numbers = []
        for item in _texts(context, option, values):
            if not (found := _NUMBERS.fullmatch(item.strip())) or not least <= int(found[1]) <= int(
                found[2] or found[1]
            ):
                raise click.BadParameter(
                    f"{item[:40]!r} is not a number from {least}, or a range like 8-64*2"
                )
            number, step = int(found[1]), int(found[4] or 1)
            while number <= int(found[2] or found[1]):
                numbers.append(number)
                number = number * step if found[3] == "*" else number + step
                if len(numbers) > MAX_GRID:
                    raise click.BadParameter(f"{item[:40]!r} gives over {MAX_GRID} values")
        return numbers

    return parse


def _pairs(context: click.Context, option: click.Parameter, values: Sequence[str]) -> list[list[int]]:
    pairs = [_numbers(0)(context, option, [value]) for value in values]
    if any(len(pair) != 2 for pair in pairs):
        raise click.BadParameter("it takes two numbers, like 512,128")
    return pairs


def _grid(names: str, callback: Callback, text: str, metavar: str = "LIST") -> Option:
    return Option(names.split(), multiple=True, callback=callback, metavar=metavar, help=text)


_OWN_OPTIONS = [
    _grid("-m --model -hf --hf-repo model", _texts, "Models (SmolLM2-1.7B-Instruct in Q4_0)."),
    _grid("-p --n-prompt prompts", _numbers(0), "Tokens of a prompt; 0 leaves that test out (512)."),
    _grid("-n --n-gen --predict --n-predict generated", _numbers(0), "Tokens to generate (128)."),
    _grid("-pg both", _pairs, "A prompt and a reply as one test.", "PP,TG"),
    _grid("-d --n-depth depths", _numbers(0), "Tokens of context before each test (0)."),
    _grid("-t --threads threads", _numbers(1), "Default: one for each core that may be used."),
    _grid("-b --batch-size batches", _numbers(1), "A cap on -ub."),
    _grid(
        "-ub --ubatch-size passes",
        _numbers(1),
        "Tokens of a prompt in one pass (256, or as planned for a GPU).",
    ),
    _grid("-ctk --cache-type-k cache_type_k", _texts, "f16 (default), q8_0 or q4_0."),
    _grid("-ctv --cache-type-v cache_type_v", _texts, "The same, for values."),
    _grid("--backend backend", _texts, "auto (default), cpu, triton or reference."),
    _grid("-dev --device device", _texts, "Cards; a slash joins those of one test, as in CUDA0/CUDA1 (all)."),
    _grid(
        "-ngl --gpu-layers --n-gpu-layers gpu_layers", _texts, "Layers on GPUs: a number, all or auto (auto)."
    ),
    _grid("--n-cpu-moe -ncmoe n_cpu_moe", _numbers(0), "The first layers whose experts stay on the CPU (0)."),
    Option(
        ["-mmp", "--mmap", "mmap"], type=bool, metavar="0|1", help="Run what does not fit from its file (1)."
    ),
    Option(["--no-mmap"], is_flag=True, help="The same as -mmp 0."),
    Option(["-r", "--repetitions"], type=click.IntRange(1, 10**6), metavar="N", help="5, or 1 in a sweep."),
    Option(
        ["--warmup/--no-warmup", "-wb", "--warmup-batch", "warm_up"],
        default=True,
        help="Run a batch untimed first (on).",
    ),
    Option(["--sweep"], is_flag=True, help="Fill -c in steps of -ub, timing a batch and -n tokens at each."),
    Option(
        ["-c", "--ctx-size", "context"],
        type=click.IntRange(0, 1 << 24),
        metavar="N",
        help="For --sweep (the model's).",
    ),
    Option(
        ["--machine/--no-machine"], default=True, help="Measure the verify curve and memory's speed (on)."
    ),
    Option(
        ["-o", "--output", "--output-format", "output"],
        type=click.Choice(["md", "json", "jsonl", "csv"]),
        default="md",
    ),
    Option(["--save"], metavar="FILE", help="Write the results here as JSON, for --compare."),
    Option(["--compare"], metavar="FILE", help="Exit with 1 if a test is slower than in this saved run."),
    Option(
        ["--tolerance"],
        type=click.FloatRange(0, 100),
        metavar="PERCENT",
        help="The least change that counts (5).",
    ),
    LIST_DEVICES_OPTION,
    Option(["--dry-run"], is_flag=True, help="Say what each flag would do, and run nothing."),
]
# The settings that take a list, and so are axes of the grid.
AXES = ("model", "backend", "threads", "cache_type_k", "cache_type_v", "device", "gpu_layers", "n_cpu_moe")
OPTIONS = [
    *_OWN_OPTIONS,
    *(
        each
        for each in (*TARGET_OPTIONS, *PLACEMENT_OPTIONS)
        if each.name not in {own.name for own in _OWN_OPTIONS}
    ),
]
# llama-sweep-bench takes the server's flags, and llama-bench many of them, with 0 or 1 after a switch.
FOREIGN_FLAGS = [
    flag._replace(value="optional") if flag.value == "none" else flag
    for flag in served_flags("it changes no pass of the target")
]
