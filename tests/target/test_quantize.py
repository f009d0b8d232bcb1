import os
import shutil
import subprocess
import sys

import gguf
import numpy as np
import platformdirs
import pytest
from support import tiny

from spec import SpecError
from spec.support.atomic import atomic_path, write_text
from spec.target.conversion import quantize


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def weights(name):
    return {key: tensor.floats().tobytes() for key, tensor in tiny.open_model(name).tensors.items()}


@pytest.mark.parametrize(("type_name", "levels"), [("Q4_0", 8), ("Q8_0", 254)])
def test_the_gguf_package_reads_back_the_weights(folder, tmp_path, type_name, levels):
    original = tiny.open_model(folder)
    quantize.write_quantized(original, type_name, tmp_path / "a.gguf")
    reader = gguf.GGUFReader(tmp_path / "a.gguf")
    types = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    assert types.keys() == original.tensors.keys()
    names = "blk.0.ffn_up.weight", "output.weight", "output_norm.weight"
    assert [types[name] for name in names] == [type_name, "Q8_0", "F32"]
    assert reader.fields["tokenizer.ggml.pre"].contents() == "gpt-2"
    assert reader.fields["tokenizer.chat_template"].contents() == tiny.CHATML
    for tensor in reader.tensors:
        wanted = original.tensors[tensor.name].floats().reshape(-1, 32)
        found = gguf.dequantize(tensor.data, tensor.tensor_type).reshape(-1, 32)
        assert (abs(found - wanted) <= 1.2 * abs(wanted).max(axis=1, keepdims=True) / levels).all()


def test_quantizing_twice_is_refused(gguf_file, tmp_path):
    with pytest.raises(SpecError, match="already quantized"):
        quantize.write_quantized(tiny.open_model(gguf_file), "Q8_0", tmp_path / "a.gguf")


def test_a_conversion_is_made_once_and_equals_the_file(folder, gguf_file, cache, monkeypatch):
    assert weights(f"{folder}:q4_0") == weights(gguf_file)
    monkeypatch.delattr(gguf, "quantize")
    assert weights(f"{folder}:Q4_0") == weights(gguf_file)


def test_a_changed_source_or_a_damaged_entry_is_converted_again(folder, draft_folder, tmp_path, cache):
    name = f"{shutil.copytree(folder, tmp_path / 'model')}:Q4_0"
    first = weights(name)
    (entry,) = cache.glob("*.weights")
    os.truncate(entry, entry.stat().st_size // 2)
    assert weights(name) == first
    facts, data = entry.stat(), bytearray(entry.read_bytes())
    data[-100] ^= 1
    entry.write_bytes(data)
    os.utime(entry, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert weights(name) == first
    shutil.copy(draft_folder / "model.safetensors", tmp_path / "model")
    assert weights(name) == weights(f"{draft_folder}:Q4_0") != first


def test_an_interruption_leaves_nothing_behind(folder, tmp_path, cache, monkeypatch):
    def interrupt(values, kind):
        raise KeyboardInterrupt

    monkeypatch.setattr(gguf, "quantize", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tiny.open_model(f"{folder}:Q4_0")
    assert [path for path in cache.iterdir() if path.suffix != ".lock"] == []

    (tmp_path / "a.gguf").write_bytes(b"precious")
    with pytest.raises(KeyboardInterrupt):
        quantize.write_quantized(tiny.open_model(folder), "Q4_0", tmp_path / "a.gguf")
    assert [path.read_bytes() for path in tmp_path.glob("a.gguf*")] == [b"precious"]


def test_an_unusable_cache_names_the_cure(folder, cache):
    cache.write_text("a file")
    with pytest.raises(SpecError, match="set SPEC_CACHE"):
        tiny.open_model(f"{folder}:Q4_0")


def test_weights_that_are_not_finite_are_refused(folder, tmp_path):
    file = tiny.open_model(folder)
    file.tensors["output.weight"] = quantize.StoredTensor.from_floats(np.full((384, 64), np.inf, np.float32))
    with pytest.raises(SpecError, match=r"output\.weight holds NaN or infinity"):
        quantize.write_quantized(file, "Q4_0", tmp_path / "a.gguf")


def test_the_older_cache_folder_is_still_read(folder, tmp_path, monkeypatch):
    """As on macOS and Windows, whose own cache folders are elsewhere."""
    monkeypatch.setenv("SPEC_CACHE", str(tmp_path / "older" / "spec"))
    tiny.open_model(f"{folder}:Q4_0")
    monkeypatch.delenv("SPEC_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "older"))
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "newer")
    assert tiny.open_model(f"{folder}:Q4_0").tensors["blk.0.attn_q.weight"].type == "Q4_0"
    assert not (tmp_path / "newer").exists()
    tiny.open_model(f"{folder}:Q8_0")
    assert len([*(tmp_path / "newer").glob("*.weights")]) == 1


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_signal_leaves_no_partial_file_for_good(tmp_path, name):
    program = f"""
import os, pathlib, signal
from spec.cli import main
from spec.support.atomic import atomic_path
def write(_arguments):
    with atomic_path(pathlib.Path({str(tmp_path / "out")!r})) as partial:
        partial.touch()
        os.kill(os.getpid(), signal.{name})
signal.signal(signal.SIGHUP, signal.SIG_DFL)
main.run = write
main.main()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode
    assert len([*tmp_path.iterdir()]) == (name == "SIGKILL")
    with atomic_path(tmp_path / "out") as ours:
        ours.touch()
        write_text(tmp_path / "out", "another thread's")
        assert [*tmp_path.glob("*.partial")] == [ours]
