"""The report, in Markdown."""

import importlib.metadata
import platform
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from gpu_checks.findings import OUT_OF_TIME, TARGETS, Finding, Setup
from spec.support.host import default_threads, processor_name
from spec.support.text import byte_size, one_line

Results = Mapping[str, Sequence[Finding]]  # by part
MEANINGLESS = "The shapes are tiny, so the times are meaningless, and no target is judged."


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def facts_of(setup: Setup) -> dict[str, str]:
    versions = (f"{name} {_version(name)}" for name in ("specdraft", "torch", "triton", "numpy"))
    return {
        "Card": f"{setup.card.name}: {setup.card.label}, {byte_size(setup.card.memory)}",
        "Host": f"{processor_name()}, threads: {default_threads()}, {platform.platform()}",
        "Versions": ", ".join([*versions, f"Python {platform.python_version()}"]),
        "Started": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }


def _parts_with(verdict: str, results: Results) -> list[str]:
    return [name for name, findings in results.items() if any(each.verdict == verdict for each in findings)]


def has_failed(results: Results) -> bool:
    return bool(_parts_with("FAILED", results))


def ran_out_of_time(results: Results) -> bool:
    return any(each.detail == OUT_OF_TIME for findings in results.values() for each in findings)


def summary_of(results: Results) -> str:
    verdicts = [each.verdict for findings in results.values() for each in findings]
    summary = f"{verdicts.count('passed')} checks passed, and {verdicts.count('FAILED')} failed."
    if failed := _parts_with("FAILED", results):
        summary += f" See {', '.join(failed)}."
    if skipped := _parts_with("skipped", results):
        summary += f" Not finished: {', '.join(skipped)}."
    return summary


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (" | ".join(one_line(cell).replace("|", r"\|") for cell in row) for row in [header, *rows])
    first, *rest = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def markdown_of(setup: Setup, facts: Mapping[str, str], results: Results) -> str:
    judged = {each.subject: each for findings in results.values() for each in findings}
    why_not = "the shapes are tiny" if setup.tiny else "the part 8B did not get so far"
    targets = [judged.get(target, (target, "not judged", why_not)) for target in TARGETS]
    sections = [
        "# spec's GPU check",
        summary_of(results),
        *[f"**{MEANINGLESS}**"] * setup.tiny,
        "\n".join(f"- {name}: {fact}" for name, fact in facts.items()),
        "## Targets, on the shapes of Qwen3-8B",
        _table(("Target", "Verdict", "Figure"), targets),
    ]
    for name, findings in results.items():
        sections += [f"## {name}", _table(("What", "Verdict", "Detail"), findings)]
    return "\n\n".join(sections) + "\n"
