"""The messages that a user types or pipes into `spec chat`."""

import io
import logging
import sys
from collections.abc import Callable, Collection, Iterator

from spec.support.errors import SpecError

log = logging.getLogger(__name__)

ReadLine = Callable[[str], str]  # from a prompt; it raises EOFError at the end


def _history_file() -> str | None:
    import platformdirs

    try:
        path = platformdirs.user_state_path("spec", appauthor=False, ensure_exists=True) / "chat-history"
        path.touch(0o600)
    except OSError as error:
        log.warning("not keeping a history: %s", error)
        return None
    return str(path)


def from_terminal(commands: Collection[str], keeps_history: bool) -> ReadLine:
    """Several lines that are pasted at once stay one message."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import NestedCompleter, PathCompleter
    from prompt_toolkit.history import FileHistory
    from prompt_toolkit.output import create_output

    path = _history_file() if keeps_history else None
    completions = dict.fromkeys(commands) | {"/image": PathCompleter(expanduser=True)}
    session: PromptSession[str] = PromptSession(
        history=FileHistory(path) if path else None,
        completer=NestedCompleter(completions),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        output=create_output(always_prefer_tty=True),
    )

    def read(prompt: str) -> str:
        try:
            return session.prompt(prompt)
        except KeyboardInterrupt:
            if session.default_buffer.text:
                return ""  # as in a shell, it only drops the line
            raise

    return read


def from_pipe() -> ReadLine:
    assert isinstance(sys.stdin, io.TextIOWrapper)
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)

    def read(_prompt: str) -> str:
        try:
            return input()
        except UnicodeDecodeError as error:
            raise SpecError("the input is not UTF-8 text; save it as UTF-8") from error

    return read


def messages(read: ReadLine) -> Iterator[str]:
    """A line that ends in a backslash goes on."""
    lines: list[str] = []
    while True:
        try:
            line = read("... " if lines else "\n> ")
        except EOFError:
            yield from filter(str.strip, ["\n".join(lines)])
            return
        lines.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield from filter(str.strip, ["\n".join(lines)])
            lines = []
