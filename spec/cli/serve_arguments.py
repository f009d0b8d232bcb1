"""Reads a llama-server command line and its environment into uses of known flags."""

import logging
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import click

from spec.cli.command import unknown_flag
from spec.cli.serve_flags import FLAGS, Flag, Verdict
from spec.support.text import one_line

log = logging.getLogger(__name__)

_BY_NAME = {name: flag for flag in FLAGS for name in flag.names + flag.opposites}
_TRUE, _FALSE = ("1", "true", "on", "enabled"), ("0", "false", "off", "disabled")
_SWITCH_VALUE = re.compile(r"on|off|auto|true|false|enabled|disabled|[01](,[01])*", re.IGNORECASE)
_SECRET = ("--api-key", "-hft")


class Use(NamedTuple):
    flag: Flag
    name: str
    value: str | None = None
    variable: str | None = None  # where it came from, if not from the command line

    @property
    def words(self) -> list[str]:
        if self.flag.value == "optional" and not self.flag.opposites:  # click wants its value
            return [self.name, "off" if (self.value or "").lower() in _FALSE else "on"]
        if self.value is None or self.flag.value != "optional":
            return [self.name] if self.value is None else [self.name, self.value]
        if self.value.lower() not in (*_TRUE, *_FALSE, "auto") or self.name in self.flag.opposites:
            raise click.UsageError(f"{self.shown}: write {self.flag.names[0]} with on or off")
        return [self.flag.opposites[0] if self.value.lower() in _FALSE else self.name]

    @property
    def shown(self) -> str:
        value = "***" if self.flag.names[0] in _SECRET else self.value
        text = self.name if value is None else f"{self.name} {value[:60]}"
        return f"{text} (from {self.variable})" if self.variable else text

    @property
    def verdict(self) -> Verdict:
        value = (self.value or "").lower()
        switched_off = self.name in self.flag.opposites or (self.flag.value == "optional" and value in _FALSE)
        asks_nothing = switched_off or value in self.flag.harmless
        return "honoured" if self.flag.verdict == "refused" and asks_nothing else self.flag.verdict


def from_command_line(
    arguments: Sequence[str], context: click.Context, flags: Mapping[str, Flag] = _BY_NAME
) -> Iterator[Use]:
    remaining = deque(arguments)
    while remaining:
        name, value = remaining.popleft(), None
        if not name.startswith("-"):
            raise click.UsageError(
                f"{name[:60]!r} follows no flag that takes a value; a model goes after -m", context
            )
        if name.startswith("--"):
            name, equals, attached = name.partition("=")
            name, value = name.replace("_", "-"), attached if equals else None
        if not (flag := flags.get(name)):
            raise click.UsageError(unknown_flag(name, list(flags)), context)
        follows = remaining and (flag.value == "required" or _SWITCH_VALUE.fullmatch(remaining[0]))
        if value is None and flag.value != "none" and follows:
            value = remaining.popleft()
        if flag.value == ("required" if value is None else "none"):
            raise click.UsageError(f"{name} {'needs a' if value is None else 'takes no'} value", context)
        yield Use(flag, name, value)


def from_environment(environment: Mapping[str, str], given: Sequence[Use]) -> Iterator[Use]:
    """The command line wins. `LLAMA_ARG_NO_X` is the opposite of `LLAMA_ARG_X`."""
    for flag in FLAGS:
        for variable in flag.variables if all(use.flag is not flag for use in given) else ():
            negative, value = _negative(variable), environment.get(variable, "")
            if flag.opposites and environment.get(negative, "0").lower() not in _FALSE:
                yield Use(flag, flag.opposites[0], variable=negative)
            elif value and flag.value != "none":
                yield Use(flag, flag.names[0], value, variable)
            elif value.lower() in _TRUE:
                yield Use(flag, flag.names[0], variable=variable)
            elif value.lower() in _FALSE:
                yield from (Use(flag, name, variable=variable) for name in flag.opposites[:1])
            elif value:
                raise click.UsageError(f"{variable} must be 1 or 0, not {value[:40]!r}")


def _negative(variable: str) -> str:
    return variable.replace("LLAMA_ARG_", "LLAMA_ARG_NO_")


def unknown_variables(environment: Mapping[str, str]) -> list[str]:
    known = {variable for flag in FLAGS for variable in flag.variables}
    known |= {_negative(variable) for flag in FLAGS if flag.opposites for variable in flag.variables}
    return sorted(name for name in environment if name.startswith("LLAMA_ARG_") and name not in known)


def honoured_words(uses: Sequence[Use]) -> list[str]:
    return [word for use in uses if use.flag.verdict == "honoured" for word in use.words]


def refusals_of(uses: Sequence[Use]) -> list[str]:
    return [f"{use.shown}: {use.flag.reason}" for use in uses if use.verdict == "refused"]


def warn_of_no_effect(uses: Sequence[Use], unknown: Sequence[str] = ()) -> None:
    for use in uses:
        if use.verdict == "no effect":
            log.warning("%s has no effect: %s", use.shown, use.flag.reason)
    for name in unknown:
        log.warning("%s has no effect: spec knows no such variable", name)


def print_verdicts(uses: Sequence[Use], unknown: Sequence[str], refusals: Sequence[str]) -> None:
    for use in uses:
        reason = use.flag.reason if use.verdict == use.flag.verdict else "this is what spec does anyway"
        if use.name != "--dry-run":
            print(one_line(f"{use.verdict:<10} {use.shown}: {reason}"))
    for name in unknown:
        print(one_line(f"{'no effect':<10} {name}: spec knows no such variable"))
    print("\nA real start would refuse:" if refusals else "\nA real start would accept these flags.")
    for refusal in refusals:
        print(f"  {one_line(refusal)}")
