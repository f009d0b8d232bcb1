"""Reads a command line, and llama-server's variables, into uses of known flags."""

import difflib
import logging
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import click

from spec.cli.flags import Flag, Verdict
from spec.support.text import one_line

log = logging.getLogger(__name__)

_TRUE, _FALSE = (
    ("1", "true", "on", "enabled", "yes", "y", "t"),
    ("0", "false", "off", "disabled", "no", "n", "f"),
)
_SWITCH_VALUE = re.compile("|".join([*_TRUE, *_FALSE, "auto", "[01](,[01])*"]), re.IGNORECASE)
_SECRET = ("--api-key", "-hft")


class Use(NamedTuple):
    flag: Flag
    name: str
    value: str | None = None
    variable: str | None = None  # where it came from, if not from the command line

    @property
    def words(self) -> list[str]:
        """The use, as click wants it."""
        if self.flag.value != "optional":
            return [self.name] if self.value is None else [self.name, self.value]
        value, opposites = (self.value or "on").lower(), self.flag.opposites
        if value not in (*_TRUE, *_FALSE, "auto") or (self.value and self.name in opposites):
            raise click.UsageError(f"{self.shown}: write {self.flag.names[0]} with on or off")
        if not opposites:
            return [self.name, "off" if value in _FALSE else "on"]
        return [opposites[0] if value in _FALSE else self.name]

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


def _unknown_flag(name: str, known: list[str]) -> str:
    if " " in name:
        return f"{name[:40]!r} looks like a flag: put -- before text that starts with a dash"
    # Of flags that are about as close, the one that starts most alike: -ub for -up, not -p.
    close = difflib.get_close_matches(name, known, n=8)
    close.sort(key=lambda flag: -len(os.path.commonprefix([name, flag])))  # noqa: RUF071 (not paths)
    return f"unknown flag {name[:60]}" + (f" (did you mean {close[0]}?)" if close else "")


def from_command_line(
    known: Sequence[Flag], arguments: Sequence[str], context: click.Context, takes_words: bool
) -> tuple[list[Use], list[str]]:
    """The flags' uses, and the words that belong to no flag. Of two flags with one name, the later counts.

    Only whole flags are taken. With names like `-m` and `-md` side by side, `-mdd` is a typo, not `-m dd`.
    """
    flags = {name: flag for flag in known for name in flag.names + flag.opposites}
    remaining, uses, words = deque(arguments), list[Use](), list[str]()
    while remaining:
        name, value = remaining.popleft(), None
        if name == "--" and (takes_words or not remaining):
            return uses, [*words, *remaining]
        if name == "-" or not name.startswith("-"):
            if not takes_words:
                raise click.UsageError(
                    f"{name[:60]!r} follows no flag that takes a value; a model goes after -m", context
                )
            words.append(name)
            continue
        if name.startswith("--"):
            name, equals, attached = name.partition("=")
            name, value = name.replace("_", "-"), attached if equals else None
        if not (flag := flags.get(name)):
            raise click.UsageError(_unknown_flag(name, list(flags)), context)
        follows = remaining and (flag.value == "required" or _SWITCH_VALUE.fullmatch(remaining[0]))
        if value is None and flag.value != "none" and follows:
            value = remaining.popleft()
        if flag.value == ("required" if value is None else "none"):
            raise click.UsageError(f"{name} {'needs a' if value is None else 'takes no'} value", context)
        for _ in range(min(flag.more_values, len(remaining))):
            value = f"{value} {remaining.popleft()}"
        uses.append(Use(flag, name, value))
    return uses, words


def from_environment(
    flags: Sequence[Flag], environment: Mapping[str, str], given: Sequence[Use]
) -> Iterator[Use]:
    """The command line wins. `LLAMA_ARG_NO_X` is the opposite of `LLAMA_ARG_X`."""
    for flag in flags:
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


def unknown_variables(flags: Sequence[Flag], environment: Mapping[str, str]) -> list[str]:
    known = {variable for flag in flags for variable in flag.variables}
    known |= {_negative(variable) for flag in flags if flag.opposites for variable in flag.variables}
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
        blamed = [
            each for each in refusals if {*use.flag.names} & {*re.findall(r"[\w.-]+", each.partition(";")[0])}
        ]
        verdict, reason = (
            ("refused", blamed[0]) if blamed and use.verdict == "honoured" else (use.verdict, reason)
        )
        if use.name != "--dry-run":
            print(one_line(f"{verdict:<10} {use.shown}: {reason}"))
    for name in unknown:
        print(one_line(f"{'no effect':<10} {name}: spec knows no such variable"))
    print("\nA real start would refuse:" if refusals else "\nA real start would accept these flags.")
    for refusal in refusals:
        print(f"  {one_line(refusal)}")
