import os
import re
import shlex
import socket
from collections import Counter
from pathlib import Path

import pytest
from support.grammars import forcing
from support.serving import client, post, serving_process

from spec.cli.serve_flags import FLAGS, manual_tables


def test_users_command_lines_pass_a_dry_run(cli, shared):
    lines = (shared / "conformance" / "user-commands.txt").read_text().splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("llama-server")]
    results = [cli("serve", *command, "--dry-run") for command in commands]
    assert {(result.status, result.err) for result in results} == {(0, "")}
    assert "--mirostat must be a whole number from 0 to 2, not 3" in results[0].out
    assert "KEY" not in results[1].out


def test_a_dry_run_gives_each_flags_verdict(cli, monkeypatch):
    for name, value in {
        "CTX_SIZE": "9",
        "PORT": "1",
        "NO_MMAP": "1",
        "ENDPOINT_SLOTS": "0",
        "TYPO": "1",
    }.items():
        monkeypatch.setenv(f"LLAMA_ARG_{name}", value)
    line = "-m absent.gguf --port=2 -fa --top_k 3 -np -1 --context-shift off -fit on"
    line += " --lora a.gguf --top-p 7 --dry-run"
    verdicts, refusals = cli("serve", *line.split()).out.split("A real start would refuse:")
    assert re.findall(r"^(.{9}) +([^:]+):", verdicts, re.MULTILINE) == [
        ("honoured ", "--no-mmap (from LLAMA_ARG_NO_MMAP)"),
        ("honoured ", "-c 9 (from LLAMA_ARG_CTX_SIZE)"),
        ("honoured ", "--no-slots (from LLAMA_ARG_ENDPOINT_SLOTS)"),
        ("honoured ", "-m absent.gguf"),
        ("honoured ", "--port 2"),
        ("no effect", "-fa"),
        ("honoured ", "--top-k 3"),
        ("honoured ", "-np -1"),
        ("honoured ", "--context-shift off"),
        ("honoured ", "-fit on"),
        ("refused  ", "--lora a.gguf"),
        ("refused  ", "--top-p 7"),
        ("no effect", "LLAMA_ARG_TYPO"),
    ]
    assert [line.split()[0] for line in refusals.strip().splitlines()] == ["--lora", "--top-p"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--dry-run --ctx-siz 4", "did you mean --ctx-size"),
        ("--dry-run -up 4", "unknown flag -up"),
        ("-ngl", "-ngl needs a value"),
        ("--metrics=1", "takes no value"),
        ("model.gguf", "goes after -m"),
        ("--mmproj-url x", "--mmproj-url x: spec follows no"),
        ("--context-shift=maybe", "with on or off"),
        ("--cache-ram -2", "--cache-ram must be"),
        ("-np 0", "--parallel must be"),
        ("--api-key ,", "--api-key is empty"),
        ("--chat-template-kwargs [1]", "must be a JSON object"),
        ("--chat-template llama9", "takes Jinja or chatml"),
        ("--chat-template {%", "not valid Jinja"),
        ("--slot-save-path absent", "does not exist"),
        ("--grammar oops", "--grammar needs a rule"),
        ("--ssl-key-file a --ssl-cert-file b", "TLS files"),
    ],
)
def test_a_bad_start_ends_in_one_line(cli, gguf_file, line, words):
    assert words in cli("serve", "-m", gguf_file, "--port", 0, "-lv", 1, *line.split()).error


def test_the_peers_newer_flags_are_known(cli):
    line = "-khad -lm mlock --reasoning-effort low --cors-origins a,b --spec-replace a b --pooling mean"
    verdicts = [row.split()[0] for row in cli("serve", *line.split(), "--dry-run").out.splitlines()[:6]]
    assert verdicts == ["no", "honoured", "honoured", "honoured", "refused", "honoured"]
    assert cli("serve", "--version").out == cli("--version").out


def test_a_port_in_use_is_found_before_the_model_loads(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in cli("serve", "-m", "absent.gguf", "--port", taken.getsockname()[1]).error


def test_flags_reach_the_server_and_its_log(gguf_file, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbf# old\r\none\r\n\r\ntwo\r\n")
    (tmp_path / "template").write_text("{{ greeting }} {{ enable_thinking }} {{ messages[-1].content }}")
    flags = (
        "-c 400 -np 2 -ngl 99 -n 30 --temp 0 -sp --api-key-file keys --chat-template-file template -rea off"
    )
    flags += ' --chat-template-kwargs {"greeting":"hi"} --controller fixed --no-webui --log-file copy'
    options = {"cwd": tmp_path, "env": os.environ | {"LLAMA_ARG_ALIAS": "small"}}
    with (
        serving_process(tmp_path / "log", "-m", gguf_file, *flags.split(), **options) as (_, url),
        client(url, headers={"x-api-key": "one"}) as api,
    ):
        props = api.get("/props").json()
        assert (props["model_alias"], props["total_slots"]) == ("small", 2)
        assert props["default_generation_settings"]["n_ctx"] == 200
        assert (
            post(api, "/apply-template", messages=[{"role": "user", "content": "a"}])["prompt"]
            == "hi False a"
        )
        assert post(api, "/completion", prompt="a", grammar=forcing("a"))["content"] == "a<|im_end|>"
        assert post(api, "/completion", prompt="a b " * 9, ignore_eos=True)["tokens_predicted"] == 30
        assert api.get("/props", headers={"x-api-key": "# old"}).status_code == 401
        assert (api.get("/").status_code, api.get("/metrics").status_code) == (404, 501)
    log = (tmp_path / "log").read_text()
    assert log == (tmp_path / "copy").read_text()
    assert log.count("--gpu-layers has no effect: ") == 1
    rates = r" \([ \d]{5}\.\d\d ms per token, [ \d]{5}\.\d\d tokens per second\)"
    assert re.search(
        r"\d+\.\d\d\.\d{3}\.\d{3} I slot print_timing: id  \d \| task 1 \| \n"
        rf"prompt eval time = [ \d]{{7}}\.\d\d ms / [ \d]{{5}} tokens{rates}\n"
        rf"       eval time = [ \d]{{7}}\.\d\d ms /    30 tokens{rates}\n"
        r"      total time = [ \d]{7}\.\d\d ms / [ \d]{5} tokens\n"
        r"draft acceptance rate = \d\.\d{5} \([ \d]{5} accepted / [ \d]{5} generated\)\n",
        log,
    )


def test_no_name_or_variable_is_declared_twice():
    words = Counter(word for flag in FLAGS for word in (*flag.names, *flag.opposites, *flag.variables))
    assert [word for word, count in words.items() if count > 1] == []


def test_the_manual_has_the_current_tables():
    assert manual_tables() in (Path(__file__).parents[2] / "docs" / "server-flags.md").read_text(
        encoding="utf-8"
    )
