"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable, Sequence


class SpecError(Exception):
    """Bad input or a missing resource. The message is one line with the cause and the cure."""

    others: Sequence["SpecError"] = ()  # further problems that the same check found


class SettingError(SpecError):
    """A setting has a bad value. A front end can name it as its own users do."""

    def __init__(self, setting: str, problem: str) -> None:
        super().__init__(f"{setting} {problem}")
        self.setting = setting
        self.problem = problem


class ContextOverflowError(SpecError):
    """A prompt leaves no room for a reply."""

    def __init__(self, prompt_tokens: int, context_size: int, message: str = "") -> None:
        super().__init__(
            message
            or f"the prompt has {prompt_tokens} tokens, but the context holds {context_size} with the reply; "
            "shorten it, or raise the context size (-c) if the model allows"
        )
        self.prompt_tokens = prompt_tokens
        self.context_size = context_size


class WriteError(SpecError):
    """A file could not be written, which is no fault of its contents."""


def unknown_choice(what: str, given: str, choices: Iterable[str]) -> SpecError:
    choices = list(choices)
    close = difflib.get_close_matches(given, choices, n=1)
    hint = f" (did you mean {close[0]}?)" if close else ""
    return SpecError(f"unknown {what} {given[:80]!r}{hint}; choose from {', '.join(choices)}")


def first_line(error: BaseException) -> str:
    """Enough of a library's error to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
