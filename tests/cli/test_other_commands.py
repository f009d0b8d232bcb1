import json

from support import tiny

import spec


def test_chat_remembers_until_it_is_cleared(cli, folder):
    lines = b"\xef\xbb\xbfOne\\\r\nline\r\n\nTwo\r\n/help\n/clear\nTwo\n/exit\nnever read\n"
    result = cli("chat", "-m", folder, "-n", 6, "--temp", 0, "-sys", "Be brief.", stdin=lines)
    engine, messages, wanted = spec.load(folder), [{"role": "system", "content": "Be brief."}], ""
    for text, kept in (("One\nline", 1), ("Two", 3), ("Two", 1)):
        messages[kept:] = [{"role": "user", "content": text}]
        messages.append(
            {"role": "assistant", "content": engine.generate(messages, temperature=0, max_tokens=6).text}
        )
        wanted += messages[-1]["content"] + "\n"
    assert (result.status, result.out) == (0, wanted)
    assert result.err.count("more reused") == 2


def test_quantize_writes_once_and_overwrites_only_when_forced(cli, folder, gguf_file, tmp_path):
    path = tmp_path / "a.gguf"
    assert cli("quantize", folder, path).status == 0
    assert path.read_bytes() == gguf_file.read_bytes()
    assert "add --force" in cli("quantize", folder, path, "q8_0").error
    assert "is the model being read" in cli("quantize", path, path, "--force").error
    assert "choose from Q4_0, Q8_0" in cli("quantize", folder, tmp_path / "b.gguf", "Q3_K").error
    assert "must end in .gguf" in cli("quantize", folder, "Q8_0").error
    assert cli("quantize", folder, path, "q8_0", "--force").status == 0
    assert cli("quantize", folder, tmp_path / "O.GGUF").status == 0
    assert cli("inspect", tmp_path / "O.GGUF").status == 0
    assert tiny.open_model(path).tensors["blk.0.attn_q.weight"].type == "Q8_0"


def test_inspect_counts_what_transformers_counts(cli, gguf_file, tmp_path):
    facts = json.loads(cli("inspect", gguf_file, "--json", "--tensors", "--metadata").out)
    assert facts["parameters"] == tiny.make_folder(tmp_path).num_parameters()
    assert (facts["layers"], facts["cache_bytes_per_token"], facts["problem"]) == (2, 256, None)
    assert facts["tensor_list"]["output.weight"] == ["Q8_0", [384, 64]]
    assert facts["metadata"]["tokenizer.ggml.tokens"] == "[384 items]"


def test_inspect_describes_a_file_that_cannot_run(cli, gguf_file, tmp_path):
    changes = {"general.architecture": "mamba", "general.name": "evil\x1b]0;title\x07\nname"}
    result = cli("inspect", tiny.rewrite_gguf(gguf_file, tmp_path / "a.gguf", changes), "--metadata")
    assert result.status == 0
    assert "has the architecture 'mamba'" in result.out
    assert result.out.count("evil\\x1b]0;title\\x07\\nname") == 2


def test_help_and_unknown_commands(cli):
    assert "generate" in cli().out
    assert "--spec-draft-n-max" in cli("generate", "-h").out
    assert "No such command" in cli("genrate").error


def test_every_public_name_exists():
    assert [getattr(spec, name).__name__ for name in spec.__all__ if name != "ROOT"] == spec.__all__[1:]
