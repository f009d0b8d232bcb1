"""What a flag is. The parser, `--help`, `--dry-run` and the manual's tables all read these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import click

Verdict = Literal["honoured", "no effect", "refused"]


class Option(click.Option):
    """A flag that is honoured. One that is not given takes the library's default.

    `variables` are llama-server's, after LLAMA_ARG_. `choices` fills in {} in the help, and may import.
    It is `either_way` if one peer has it as a switch, and the other takes on or off.
    """

    def __init__(
        self,
        names: Sequence[str],
        *,
        variables: str = "",
        choices: Callable[[], Sequence[str]] | None = None,
        either_way: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(names, **keywords)
        self.variables, self.either_way, self.choices = variables, either_way, choices

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        self.help = meaning_of(self)
        return super().get_help_record(ctx)


def meaning_of(option: click.Option) -> str:
    choices = getattr(option, "choices", None)
    return (option.help or "").format(", ".join(choices())) if choices else option.help or ""


def unset_if(*values: int) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """llama.cpp spells "choose for me" as a number."""
    return lambda _context, _option, value: None if value in values else value


def given(options: Sequence[Option], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those `options` that a command has, and that were set."""
    return {
        each.name: values[each.name] for each in options if each.name and values.get(each.name) is not None
    }


class Flag(NamedTuple):
    names: tuple[str, ...]
    opposites: tuple[str, ...]
    value: Literal["none", "required", "optional"]
    variables: tuple[str, ...]
    verdict: Verdict
    why_not: str = ""  # for a flag that is not honoured
    harmless: tuple[str, ...] = ()  # values at which a refused flag is accepted
    option: click.Option | None = None
    more_values: int = 0  # after the first, of a flag that is not honoured

    @property
    def reason(self) -> str:
        return self.why_not or (meaning_of(self.option) if self.option else "")


def _variables(names: list[str]) -> tuple[str, ...]:
    return tuple(name if name.startswith("LLAMA_") else f"LLAMA_ARG_{name}" for name in names)


def honoured(option: click.Option, lenient: bool = True) -> Flag:
    """An option as a flag. Unless `lenient`, a switch takes no value, since the next word may be a prompt."""
    value: Literal["none", "required", "optional"] = "none" if option.is_flag else "required"
    if lenient and getattr(option, "either_way", False):
        value = "optional"
    variables = _variables(getattr(option, "variables", "").split())
    return Flag(tuple(option.opts), tuple(option.secondary_opts), value, variables, "honoured", option=option)


def declared(table: dict[str, str], verdict: Verdict) -> Iterator[Flag]:
    """Read flags that are not honoured, from a text for each reason. A bar separates flags.

    Each is its names, then N for each value or [N] for an optional one, then @VARIABLE, then =values at
    which it asks for nothing. A name after ! is the switch's opposite, which is harmless.
    """
    for reason, text in table.items():
        for words in map(str.split, text.split("|")):
            marked = {mark: [word[1:] for word in words if word[0] == mark] for mark in "!@="}
            yield Flag(
                tuple(word for word in words if word[0] == "-"),
                tuple(marked["!"]),
                "required" if "N" in words else "optional" if "[N]" in words else "none",
                _variables(marked["@"]),
                verdict,
                reason,
                tuple(marked["="]),
                more_values=max(words.count("N") - 1, 0),
            )
