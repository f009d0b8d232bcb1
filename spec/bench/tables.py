"""Results as llama-bench's and llama-sweep-bench's tables."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from spec.bench.results import Result
from spec.support.text import one_line

# A column of its own when it is varied, or is not this.
_DEFAULTS = {"n_ubatch": None, "type_k": "f16", "type_v": "f16", "mapped_bytes": 0}
_EVEN_NODES = 0.8  # the slowest node's bandwidth, over the fastest one's


def _markdown(rows: Sequence[Sequence[object]], left: int = 0) -> str:
    """The first row is the heading, and the first `left` columns are text."""
    cells = [[re.sub(r"[|<>\[\]`*\\]", r"\\\g<0>", one_line(str(cell))) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width if i < left else "-" * (width - 1) + ":" for i, width in enumerate(widths)])
    padded = (
        (c.ljust(w) if i < left else c.rjust(w) for i, (c, w) in enumerate(zip(r, widths, strict=True)))
        for r in cells
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def results_table(results: Sequence[Result]) -> str:
    def shown(name: str) -> bool:
        values = {getattr(result, name) for result in results}
        return len(values) > 1 or _DEFAULTS[name] not in (None, *values)

    extra = list(filter(shown, _DEFAULTS))
    rows = [
        [
            PurePath(result.model_filename).name,
            f"{result.model_size / 2**30:.2f} GiB"
            if result.model_size >= 2**30
            else f"{result.model_size / 2**20:.2f} MiB",
            f"{result.model_n_params / 1e9:.2f} B"
            if result.model_n_params >= 1e9
            else f"{result.model_n_params / 1e6:.2f} M",
            result.backends,
            result.n_threads,
            *(getattr(result, name) for name in extra),
            result.test.name,
            f"{result.avg_ts:.2f} ± {result.stddev_ts:.2f}",
        ]
        for result in results
    ]
    return _markdown(
        [["model", "size", "params", "backend", "threads", *extra, "test", "t/s"], *rows], left=1
    )


def sweep_table(results: Sequence[Result]) -> str:
    rows: list[list[object]] = [["PP", "TG", "N_KV", "T_PP s", "S_PP t/s", "T_TG s", "S_TG t/s"]]
    for reply, prompt in zip(results[::2], results[1::2], strict=False):
        figures = (text for r in (prompt, reply) for text in (f"{r.avg_ns / 1e9:.3f}", f"{r.avg_ts:.2f}"))
        rows.append([prompt.n_prompt, reply.n_gen, prompt.n_depth, *figures])
    return _markdown(rows)


def machine_report(results: Sequence[Result]) -> Iterator[str]:
    """Say whether the results of one set of settings have a normal speed."""
    first = results[0]
    if curve := first.verify_ms:
        rows: list[list[object]] = [
            ["rows verified", *curve],
            ["ms", *(f"{ms:.1f}" for ms in curve.values())],
        ]
        yield _markdown(
            [*rows, ["over one row", *(f"{ms / curve[1]:.2f}x" for ms in curve.values())]], left=1
        )
    if first.read_bandwidth:
        shares = [f"{r.test.name} reached {r.bandwidth_share:.0%}" for r in results if r.bandwidth_share]
        speed = f"Memory reads at {first.read_bandwidth / 1e9:.1f} GB/s on {first.n_threads} threads"
        yield "; ".join([speed, *shares[:4]]) + "."
    if nodes := first.node_bandwidths:
        speeds = ", ".join(f"{each / 1e9:.1f}" for each in nodes)
        yield f"Each NUMA node alone reads at {speeds} GB/s." + (min(nodes) < _EVEN_NODES * max(nodes)) * (
            " The slowest sets the pace: it may be busy, have fewer memory modules, or have no memory free."
        )


def as_csv(results: Sequence[Result]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, list | dict):
            return json.dumps(value)
        # A spreadsheet would run a file's name as a formula.
        return re.sub(r"^(?=\s*[=+\-@])", "'", one_line(value)) if isinstance(value, str) else value

    text = io.StringIO()
    rows = (map(cell, result.model_dump().values()) for result in results)
    csv.writer(text, lineterminator="\n").writerows([list(Result.model_fields), *rows])
    return text.getvalue().removesuffix("\n")
