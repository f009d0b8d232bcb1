"""Checks spec's kernels and its tokens on your GPU, times random models in full size, and writes a report.

It needs no network and no model. The exit status is 1 if a check fails, and 2 if none could be started.
"""

import argparse
import functools
import importlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_checks import report
from gpu_checks.findings import OUT_OF_TIME, Finding, Part, Setup
from gpu_checks.runner import Runner

from spec import Placement, SpecError
from spec.kernels.cards import find_cards, is_interpreted, why_no_gpu
from spec.support.atomic import write_text
from spec.support.errors import SettingError
from spec.target.placement.choice import choose

# The tests' random tensors and operations serve here too.
sys.path.insert(1, str(Path(__file__).parents[1] / "tests"))

_LEAST_SECONDS = 10  # that are worth starting a part for


def _call(module: str, function: str, setup: Setup, **options: object) -> Iterator[Finding]:
    """Only the process that runs the parts imports them, and with them torch and Triton."""
    return getattr(importlib.import_module(f"gpu_checks.{module}"), function)(setup, **options)


def _part(name: str, share: float, module: str, function: str, **options: object) -> Part:
    return Part(name, functools.partial(_call, module, function, **options), share)


# The most important come first, since compiling kernels for the first time may use up the time.
PARTS = [
    _part("card", 0.2, "card", "measure_card"),
    _part("8B", 0.4, "speeds", "time_model", kind="dense"),
    _part("operations", 0.25, "kernels", "check_operations"),
    _part("same-tokens", 0.3, "replies", "check_same_tokens"),
    _part("products", 0.25, "kernels", "check_products"),
    _part("30B-A3B-cpu-moe", 0.3, "speeds", "time_model", kind="experts", cpu_moe=True),
    _part("27B", 0.3, "speeds", "time_model", kind="hybrid"),
    _part("30B-A3B", 0.3, "speeds", "time_model", kind="experts"),
]


def _setup(device: str | None, tiny: bool) -> Setup:
    if reason := why_no_gpu("triton"):
        raise SpecError(
            f"there is no GPU to check: {reason}. "
            "To try this script anyway, set TRITON_INTERPRET=1 and add --tiny"
        )
    if is_interpreted() and not tiny:
        raise SpecError(
            "Triton's interpreter would take days on the full shapes; unset TRITON_INTERPRET, or add --tiny"
        )
    cards = find_cards("triton")
    chosen = choose(Placement(device=device), cards, drafts=False)
    if not chosen.main or (device and len(chosen.target) > 1):
        raise SettingError("device", f"must name one card, from {', '.join(cards)}")
    return Setup(cards[chosen.main], tiny)


def check(setup: Setup, parts: Sequence[Part], seconds: float, output: Path) -> report.Results:
    """The report is written again after each finding, so that it is there whatever happens next."""
    deadline, facts, runner = time.monotonic() + seconds, report.facts_of(setup), Runner(setup)
    results = {part.name: [Finding("This part", "skipped", "the check ended before it")] for part in parts}

    def save() -> None:
        write_text(output, report.markdown_of(setup, facts, results))

    save()
    try:
        for part in parts:
            start, findings = time.monotonic(), list[Finding]()
            if (left := deadline - start) < _LEAST_SECONDS:
                results[part.name] = [Finding("This part", "skipped", OUT_OF_TIME)]
                continue
            print(f"{part.name}, with {left:.0f} seconds left", flush=True)
            # The last part has no others to leave time for.
            for finding in runner.run(part, left if part is parts[-1] else min(left, part.share * seconds)):
                print(f"  {finding.verdict:<9}{finding.subject}: {finding.detail}", flush=True)
                findings.append(finding)
                results[part.name] = [
                    *findings,
                    Finding("The rest of this part", "skipped", "the check ended"),
                ]
                save()
            results[part.name] = [
                *findings,
                Finding("This part", "measured", f"{time.monotonic() - start:.0f} seconds"),
            ]
    finally:
        runner.stop()
        save()
    return results


def main() -> int:
    names, parser = [part.name for part in PARTS], argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.md"), help="(gpu-report.md)")
    parser.add_argument("-dev", "--device", metavar="CARD", help="such as CUDA1 (the first that can be used)")
    parser.add_argument(
        "--minutes", type=float, default=7.5, help="what is not done by then is skipped (7.5)"
    )
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="PART", help=", ".join(names)
    )
    parser.add_argument("--tiny", action="store_true", help="a few small cases, to try this script itself")
    args = parser.parse_args()
    if not 0 < args.minutes <= 1440:
        parser.error("--minutes must be over 0, and at most 1440")
    parts = [part for part in PARTS if part.name in args.only]
    try:
        results = check(_setup(args.device, args.tiny), parts, 60 * args.minutes, args.output)
    except SpecError as error:
        print(f"error: {'--' * isinstance(error, SettingError)}{error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"interrupted; {args.output} has what was found", file=sys.stderr)
        return 130
    print(f"{report.summary_of(results)} The report is {args.output}.")
    if args.tiny:
        print(report.MEANINGLESS)
    if report.ran_out_of_time(results):
        print("A second run gets further, as compiled kernels are kept. See also --only and --minutes.")
    return int(report.has_failed(results))


if __name__ == "__main__":
    sys.exit(main())
