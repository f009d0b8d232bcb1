import json
import re
import signal
import subprocess
import sys

import pytest
from support.families import picture

import spec


@pytest.fixture
def generate(cli, folder):
    return lambda *more, **options: cli("generate", "-m", folder, "-n", 20, "--seed", 1, *more, **options)


@pytest.fixture
def reply(generate):
    return lambda *more, **options: json.loads(generate("--json", *more, **options).out)


def test_json_has_the_agreed_fields(reply, draft_folder):
    result = reply(
        "Hi", "-md", draft_folder, "--controller", "fixed", "--spec-draft-n-max", 3, "--logprobs", 2
    )
    timings = result["timings"]
    assert (result["version"], result["finish_reason"], result["seed"]) == (1, "length", 1)
    assert timings["predicted_n"] == len(result["tokens"]) == len(result["logprobs"]) == 20
    assert 0 < timings["draft_n_accepted"] == 19 - result["rounds"] < timings["draft_n"]
    assert timings["predicted_per_second"] == pytest.approx(19e3 / timings["predicted_ms"])
    assert timings["prompt_n"] > 2 < len(result["acceptance_by_position"])
    assert timings["prompt_ms"] > 0
    assert result["tokens"] == reply("Hi", "--spec-type", "none")["tokens"]


def test_text_goes_to_stdout_and_the_report_to_stderr(generate, reply, draft_folder):
    result = generate("Hi", "-md", draft_folder, "--controller", "fixed")
    assert result.out == reply("Hi")["text"] + "\n"
    labels = [line[:12].strip() for line in result.err.splitlines() if line]
    assert labels == ["prompt", "reply", "rounds", "accepted", "by position", "controller"]
    assert generate("Hi", "-q").err == ""


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        (["--temp", 0], {"temperature": 0}),
        (["--top-k", 2], {"top_k": 2}),
        (["--top-p", 0.3], {"top_p": 0.3}),
        (["--min-p", 0.7], {"min_p": 0.7}),
        (["--seed", 2], {"seed": 2}),
        (["--repeat-penalty", 0.3], {"repeat_penalty": 0.3}),
        (["--presence-penalty", -4], {"presence_penalty": -4}),
        (["--frequency-penalty", -4, "--repeat-last-n", 2], {"frequency_penalty": -4, "repeat_last_n": 2}),
        (["-l", "70+6.5", "-l", "71-inf"], {"logit_bias": {70: 6.5, 71: float("-inf")}}),
        (["-l", "70+50", "--stop", "ee"], {"logit_bias": {70: 50}, "stop": "ee"}),
        (["-l", "1+50", "--ignore-eos", "-n", 5], {"ignore_eos": True, "max_tokens": 5}),
        (["--raw"], {"raw": True}),
    ],
)
def test_each_flag_does_what_its_keyword_does(reply, folder, flags, settings):
    wanted = spec.load(folder).generate("Hi", **{"seed": 1, "max_tokens": 20} | settings).ids
    assert reply("Hi", *flags)["tokens"] == wanted != reply("Hi")["tokens"]


def test_the_reference_back_end_agrees(reply):
    assert reply("Hi", "--backend", "reference", "-t", 1)["tokens"] == reply("Hi")["tokens"]


def test_a_prompt_may_come_from_anywhere(reply, tmp_path):
    text = "-é 漢\nsecond line"
    wanted = reply("--", text)["tokens"]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "prompt").write_bytes(text.encode(encoding))
        assert reply("-f", tmp_path / "prompt")["tokens"] == wanted
    assert reply(stdin=text.encode())["tokens"] == reply("-", stdin=text.encode())["tokens"] == wanted
    assert reply("-p", text)["tokens"] == wanted != reply("-p", text, "-sys", "Be brief.")["tokens"]


@pytest.mark.parametrize(
    ("kinds", "names"),
    [
        ("auto", {"ngram", "draft"}),
        ("draft-simple", {"draft"}),
        ("ngram-mod,draft", {"ngram", "draft"}),
        ("suffix", {"ngram"}),
    ],
)
def test_speculation_types_and_their_aliases(folder, draft_folder, caplog, kinds, names):
    assert {each.name for each in spec.load(folder, draft_folder, spec_type=kinds).drafters} == names
    assert ("not loading" in caplog.text) == ("draft" not in names)


def test_a_terminal_gets_no_control_characters(generate, vocabulary, monkeypatch):
    escape = next(token for token in range(len(vocabulary)) if vocabulary.piece(token) == b"\x1b")
    flags = "Hi", "-l", f"{escape}+100", "-n", 6, "--controller", "fixed"
    assert generate(*flags).out == "\x1b" * 6 + "\n"
    coloured = generate(*flags, "--color").out
    assert "\x1b[32m\\x1b" in coloured
    assert re.sub(r"\x1b\[\d+m", "", coloured) == "\\x1b" * 6 + "\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert generate(*flags).out == "\\x1b" * 6 + "\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "the prompt is empty"),
        (["Hi", "there"], "unexpected extra argument"),
        (["Hi", "-p", "Ho"], "give the prompt once"),
        (["-f", "absent\x1b[2J.txt"], "cannot read absent\\x1b[2J.txt"),
        (["- a list"], "put -- before"),
        (["Hi", "-mdd", "x"], "did you mean -md?"),
        (["Hi", "--temp", "warm"], "'warm' is not a valid float"),
        (["Hi", "--temp", "nan"], "--temp must be a number"),
        (["Hi", "-n", -7], "-n must be a whole number"),
        (["Hi", "-t", -3], "threads must be"),
        (["Hi", "-c", 9999], "-c must be a whole number from 2 to 512"),
        (["Hi " * 50, "-c", 16], "but the context holds 16"),
        (["Hi", "--spec-draft-n-max", 10**6], "--spec-draft-n-max must be"),
        (["Hi", "--spec-type", "ngarm"], "did you mean ngram"),
        (["Hi", "--spec-type", "none,ngram"], "cannot be combined"),
        (["Hi", "--spec-type", "draft"], "name one with -md"),
        (["Hi", "--controller", "clever"], "choose from adaptive, fixed"),
        (["Hi", "--backend", "tpu"], "unknown back end"),
        (["Hi", "-l", "cat"], "like 15043+1.5"),
        (["Hi", "--logprobs", 1], "needs --json"),
        (["Hi", "--raw", "-sys", "x"], "needs the chat template"),
        (["Hi", "-md", "absent.gguf"], "absent.gguf does not exist"),
    ],
)
def test_mistakes_end_in_one_line(generate, arguments, cause):
    assert cause in generate(*arguments).error


def test_binary_input_is_refused(generate):
    assert "not UTF-8 text (see byte 1)" in generate(stdin=b"a\xff").error


def test_running_out_of_memory_is_one_line(generate, monkeypatch):
    def exhausted(*args):
        raise MemoryError

    monkeypatch.setattr("spec.target.model.Model.score", exhausted)
    assert "out of memory" in generate("Hi").error


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_a_reply_that_is_cut_off(tmp_path, ending):
    from support import tiny

    tiny.make_folder(tmp_path, max_position_embeddings=1 << 20)
    command = [sys.executable, "-m", "spec", "generate", "Hi", "--ignore-eos", "-m", tmp_path]
    # A shell's background job ignores interrupts, and passes that on.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        process.stdout.read(20)
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        wanted = (130, b"interrupted\n") if ending == "interrupt" else (141, b"")
        assert (process.wait(30), process.stderr.read()) == wanted


def test_images_and_their_token_limits(cli, hybrid, tmp_path):
    (path := tmp_path / "a.png").write_bytes(picture(0))

    def reply(*flags):
        return json.loads(cli("generate", "Hi", "-m", hybrid.folder, "-n", 3, "--json", *flags).out)

    sizes = [
        reply(*flags)["timings"]["prompt_n"]
        for flags in ([], ["--image", path], ["--image", path, "--image-min-tokens", 60])
    ]
    assert [size - sizes[0] for size in sizes[1:]] == [2 + 15, 2 + 60]
    assert "absent.png" in cli("generate", "Hi", "-m", hybrid.folder, "--image", "absent.png").error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_prompt_that_was_saved_on_windows(cli, gguf_file, tmp_path, encoding):
    (tmp_path / "p.txt").write_text(text := "One\ntwo\n", encoding=encoding, newline="\r\n")
    flags = ["-m", gguf_file, "-n", 4, "--temp", 0, "--json", "--logprobs", 1]
    saved, typed = (
        json.loads(cli("generate", *given, *flags).out) for given in (["-f", tmp_path / "p.txt"], [text])
    )
    assert saved["logprobs"] == typed["logprobs"]
