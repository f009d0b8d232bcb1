import json
import random
import shutil
import struct

import numpy as np
import pytest
from support import tiny
from support.weights import random_tensor

import spec
from spec import SpecError
from spec.kernels.stored import StoredTensor


def answer(path):
    return spec.load(path, threads=1).generate("Hi", max_tokens=3, temperature=0)


def refusal(path):
    with pytest.raises(SpecError) as caught:
        answer(path)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "not a GGUF"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"tjgg\1\0\0\0", "old GGML"),
        (b"GGUF" + struct.pack("<IQQ", 9, 0, 0), "version 9"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**62, 0), f"claims {2**62} tensors"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**62), f"claims {2**62} keys"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**62), "runs past the end"),
        (b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 4, 2**60), f"claims {2**60} items"),
        (b"GGUF" + struct.pack("<IQQQcI", 3, 0, 1, 1, b"k", 9) + struct.pack("<IQ", 9, 1) * 5000, "nests"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_files_and_absurd_headers(tmp_path, content, cause):
    (tmp_path / "a.gguf").write_bytes(content)
    assert cause in refusal(tmp_path / "a.gguf")


def test_truncation_anywhere(gguf_file, tmp_path):
    data = gguf_file.read_bytes()
    for length in [*range(4, 200, 7), *range(200, len(data) - 32, 1009)]:
        (tmp_path / "a.gguf").write_bytes(data[:length])
        assert "damaged or incomplete" in refusal(tmp_path / "a.gguf")


def test_corruption_anywhere_in_the_header_runs_or_is_refused(gguf_file, tmp_path):
    data, chance, refused = gguf_file.read_bytes(), random.Random(0), 0
    tokens, types, infos = (data.index(mark) for mark in (b"ggml.tokens", b"token_type", b"ggml.model"))
    # Most of a header is the vocabulary, where a wrong byte matters least.
    places = [*range(tokens + 40), *range(types, types + 40), *range(infos, infos + 60)]
    places += range(data.index(b"eos_token_id"), data.rindex(b".weight") + 40)
    for _ in range(500):
        damaged = bytearray(data)
        damaged[chance.choice(places)] = chance.choice([0, 1, 2, 8, 9, 0x7F, 0x80, 0xFF])
        (tmp_path / "a.gguf").write_bytes(damaged)
        try:
            answer(tmp_path / "a.gguf")
        except SpecError:
            refused += 1
    assert refused > 200


def floats(*shape, value=1.0):
    return StoredTensor.from_floats(np.full(shape, value, np.float32))


@pytest.mark.parametrize(
    ("metadata", "tensors", "cause"),
    [
        ({"general.architecture": "mamba"}, {}, "architecture 'mamba'; spec runs llama"),
        ({"llama.block_count": np.uint32(2**31)}, {}, "llama.block_count is 2147483648"),
        ({"llama.block_count": "two"}, {}, "llama.block_count is 'two'"),
        ({"llama.embedding_length": None}, {}, "has no llama.embedding_length"),
        ({"llama.attention.head_count_kv": np.uint32(3)}, {}, "cannot share 3 key heads"),
        ({"tokenizer.ggml.pre": "klingon"}, {}, "unknown rule 'klingon'"),
        ({"tokenizer.chat_template": None}, {}, "no chat template; use --raw"),
        ({}, {"blk.1.ffn_up.weight": None}, "lacks the tensor blk.1.ffn_up.weight"),
        ({}, {"blk.0.surprise.weight": floats(4)}, "unknown tensor blk.0.surprise.weight"),
        ({}, {"output_norm.weight": floats(65)}, "output_norm.weight in the shape [65], not [64]"),
        ({}, {"output_norm.weight": floats(64, value=np.nan)}, "not finite"),
        ({}, {"blk.0.attn_q.weight": floats(64, 64, value=np.nan)}, "output is not finite"),
        (
            {},
            {"output.weight": random_tensor(np.random.default_rng(0), "Q8_1", 384, 64)},
            "output.weight as Q8_1",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_well_formed_file_that_cannot_run(gguf_file, tmp_path, metadata, tensors, cause):
    assert cause in refusal(tiny.rewrite_gguf(gguf_file, tmp_path / "a.gguf", metadata, tensors))


def test_an_unknown_type_is_named(gguf_file, tmp_path):
    data = bytearray(gguf_file.read_bytes())
    struct.pack_into("<I", data, data.index(b"token_embd.weight") + len("token_embd.weight") + 20, 999)
    (tmp_path / "a.gguf").write_bytes(data)
    assert "token_embd.weight as #999" in refusal(tmp_path / "a.gguf")


def test_split_files_need_all_their_parts(gguf_file, tmp_path):
    tiny.rewrite_gguf(gguf_file, tmp_path / "a.gguf", split_max_tensors=8)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    assert answer(parts[0]).ids == answer(parts[2]).ids == answer(gguf_file).ids
    shutil.copy(parts[2], parts[1])
    assert "do not belong together" in refusal(parts[0])
    parts[1].unlink()
    assert f"{parts[1].name} is missing" in refusal(parts[0])


def edit_config(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("config.json", lambda path: path.write_text("{"), "not valid JSON"),
        ("config.json", lambda path: path.write_text("[" * 100000), "not valid JSON"),
        ("config.json", lambda path: path.unlink(), "nor a folder with config.json"),
        ("config.json", edit_config(model_type="gpt2"), "architecture 'gpt2'"),
        ("config.json", edit_config(hidden_size=-1), "hidden_size is -1"),
        ("config.json", edit_config(hidden_act="gelu"), "sets hidden_act to gelu"),
        ("config.json", edit_config(num_hidden_layers=1), "unknown tensor blk.1"),
        ("config.json", edit_config(vocab_size=10), "damaged or another model's"),
        ("tokenizer.json", lambda path: path.unlink(), "no tokenizer.json"),
        ("tokenizer.json", lambda path: path.write_text("{}"), "damaged"),
        ("model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged or incomplete"),
        (
            "model.safetensors",
            lambda path: path.rename(path.with_name("pytorch_model.bin")),
            "never loads pickle",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_folders(folder, tmp_path, file, damage, cause):
    shutil.copytree(folder, tmp_path / "model")
    damage(tmp_path / "model" / file)
    assert cause in refusal(tmp_path / "model")


def test_too_little_memory_is_found_before_loading(gguf_file, monkeypatch):
    monkeypatch.setattr("spec.target.memory.available_memory", lambda: 5_000_000)
    assert "needs 200 MB of memory, but only 5.0 MB is available" in refusal(gguf_file)
