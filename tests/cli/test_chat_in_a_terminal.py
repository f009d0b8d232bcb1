"""`spec chat` as a terminal emulator shows it."""

import io
import os
import sys

import pytest
from rich.console import Console
from support.families import picture
from support.grammars import forcing

import spec
from spec.chat.parser import Part
from spec.cli.markdown import show_markdown
from spec.target.vision.encoder import MARKER

pyte, pexpect = pytest.importorskip("pyte"), pytest.importorskip("pexpect")

REPLY = (
    "**Bold** List<T> &#x202e;\x1b[2J [a](http://b)\n\n```python\n"
    + "x = 1\n" * 12
    + "```\n\n1. One\n\n2. Two"
)


def shown(output, lines=8):
    """Every line that has been on a screen, and that screen."""
    pyte.Stream(screen := pyte.HistoryScreen(70, lines, history=999)).feed(output)
    rows = [*screen.history.top, *(screen.buffer[line] for line in range(lines))]
    return [text for row in rows if (text := "".join(row[at].data for at in range(70)).strip())], rows


@pytest.mark.parametrize("share", [1e9, 1e-9], ids=["drawn at each character", "drawn once"])
def test_markdown_that_is_taller_than_the_screen_is_left_there_once(monkeypatch, share):
    monkeypatch.setattr("spec.cli.markdown._DRAWING_SHARE", share)
    monkeypatch.setenv("TERM", "xterm")
    console = Console(file=io.StringIO(), force_terminal=True, width=70, height=8)
    show_markdown([Part("reasoning", "[red]Hm"), *(Part("content", each) for each in REPLY)], console)
    lines, rows = shown(console.file.getvalue().replace("\n", "\r\n"))
    assert lines == [
        "[red]Hm",
        "Bold List<T> &#x202e;\\x1b[2J a (http://b)",
        *["x = 1"] * 12,
        "1 One",
        "2 Two",
    ]
    assert rows[2][0].bold


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_editing_history_and_commands(gguf_file, tmp_path):
    (tmp_path / "spec").mkdir()
    (history := tmp_path / "spec/chat-history").write_text("\n# earlier\n+From before\n")
    flags = ["-m", "spec", "chat", "-m", str(gguf_file), "--grammar", forcing("**Yes**")]
    environment = os.environ | {
        "XDG_STATE_HOME": str(tmp_path),
        "TERM": "xterm",
        "PROMPT_TOOLKIT_NO_CPR": "1",
    }
    with pexpect.spawn(sys.executable, flags, env=environment, encoding="utf-8", timeout=60) as terminal:
        for keys, answer in (
            ("\x1b[A\x01>\r", "\x1b[1mYes"),  # up, the line's start, and a character
            ("\x1b[200~two\rlines\x1b[201~\r", "more reused"),  # a paste
            ("dropped\x03", "dropped"),
            ("/hlep\r", "did you mean /help?"),
            ("/image absent.png\r", "no image encoder"),
            ("/help\r", "Forget the conversation"),
            ("\x04", pexpect.EOF),
        ):
            terminal.expect_exact("\x1b[?2004h")  # it is ready for a line
            terminal.send(keys)
            terminal.expect_exact(answer)
    assert terminal.exitstatus == 0
    if sys.platform == "linux":
        assert "+>From before\n" in history.read_text()
        assert "+two\n+lines\n" in history.read_text()


def test_images_stay_in_the_conversation(cli, hybrid, tmp_path):
    images = [picture(0), picture(1, (24, 56))]
    for name, image in zip(("a.png", "b c.png"), images, strict=True):
        (tmp_path / name).write_bytes(image)
    lines = f"One\n/image '{tmp_path}/b c.png'\nTwo\n".encode()
    result = cli(
        "chat", "-m", hybrid.folder, "--image", tmp_path / "a.png", "-n", 5, "--temp", 0, stdin=lines
    )
    engine, messages, wanted = spec.load(hybrid.folder), [], ""
    for count, text in enumerate(("One", "Two"), 1):
        messages.append({"role": "user", "content": MARKER + text})
        reply = engine.generate(messages, images=images[:count], temperature=0, max_tokens=5).text
        messages.append({"role": "assistant", "content": reply})
        wanted += reply + "\n"
    assert result.out == wanted
