"""Against a small imitation of the hub, on loopback."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from support import families, tiny
from support.mtp import side_file
from support.studies import EXAMPLES

from spec import SpecError
from spec.kernels.stored import StoredTensor
from spec.loading.hub_files import choose_files, choose_projector
from spec.target.conversion.quantize import write_quantized
from spec.target.files.gguf_reader import read_gguf, read_remote_gguf
from spec.target.files.model_file import RemoteFile, Settings
from spec.target.vision.projector import read_projector

COMMIT = "a" * 40
GENERATE = ["generate", "Hi", "-n", "4", "--temp", "0", "-hf"]
GGUFS = [
    "README.md",
    "m-Q4_K_M.gguf",
    "m-IQ4_XS.gguf",
    "mmproj-F16.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
]


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server, parts = self.server, self.path.partition("?")[0].strip("/").split("/")
        listing, name = parts[0] == "api", "/".join(parts[4:])
        files = server.repos.get("/".join(parts[2:4] if listing else parts[:2]))
        if files is None:
            self.send_error(404)
            return
        siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
        whole = (
            json.dumps({"id": "x/y", "sha": COMMIT, "siblings": siblings}).encode()
            if listing
            else files[name]
        )
        ranged = server.takes_ranges and self.headers["Range"]
        first, _, last = (ranged or "bytes=0-").removeprefix("bytes=").partition("-")
        body = whole[int(first) : int(last or len(whole)) + 1]
        self.send_response(206 if ranged else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(whole).hexdigest()}"')
        self.send_header("X-Repo-Commit", server.commits[0])
        self.end_headers()
        if self.command != "GET":
            return
        if not listing and not self.headers["Range"]:
            server.downloaded.append(name)
            server.commits = server.commits[1:] or server.commits
        if name == server.stall_on and not self.headers["Range"]:
            self.wfile.write(body[: len(body) // 2])
            server.stalled.set()
            self.rfile.read(1)
        else:
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(folder, gguf_file, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repos = {
        "lab/floats": {path.name: path.read_bytes() for path in folder.iterdir()},
        "lab/ggufs": {"tiny-Q4_K_M.gguf": gguf_file.read_bytes(), "tiny-Q8_0.gguf": b"not this one"},
    }
    server.stall_on, server.stalled = None, threading.Event()
    # As mirrors do, it serves files under another commit than the one that it lists.
    server.takes_ranges, server.commits, server.downloaded = True, ["b" * 40], []
    environment = {
        k: v for k, v in os.environ.items() if not k.upper().startswith("HF_") and "proxy" not in k.lower()
    }
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}

    def start(*words):
        command = [sys.executable, "-m", "spec", *map(str, words)]
        return subprocess.Popen(command, env=environment, stdout=-1, stderr=-1, text=True)

    def ask(*words):
        out, err = (process := start(*words, "--json")).communicate(timeout=60)
        return json.loads(out) if process.returncode == 0 else None, err.splitlines()

    def run(name, *flags):
        result, log = ask(*GENERATE, name, *flags)
        return result and result["tokens"], log

    server.start, server.ask, server.run = start, ask, run
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_downloads_are_announced_then_work_without_the_network(hub):
    from_floats, log = hub.run("lab/floats:Q4_0")
    assert log[0].startswith("Downloading 4")
    assert "lab/floats (4" in log[0]
    assert len(from_floats) == 4
    assert hub.run("lab/ggufs:q4_k_m")[0] == from_floats
    hub.shutdown()
    hub.server_close()
    assert hub.run("lab/floats:Q4_0") == hub.run("lab/ggufs:Q4_K_M") == (from_floats, [])
    tokens, (line,) = hub.run("lab/other")
    assert tokens is None
    assert line.startswith("error: cannot download lab/other")


def test_a_wrong_name_is_one_line(hub):
    _, (line,) = hub.run("lab/absent")
    assert "no such model" in line


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize("signal", [2, 9])
def test_an_interrupted_download_leaves_no_bad_cache(hub, signal):
    hub.stall_on = "model.safetensors"
    process = hub.start(*GENERATE, "lab/floats")
    assert hub.stalled.wait(60)
    process.send_signal(signal)
    _, err = process.communicate(timeout=60)
    if signal == 2:
        assert (process.returncode, err.splitlines()[-1]) == (130, "interrupted")
        assert "Traceback" not in err
    hub.stall_on = None
    assert len(hub.run("lab/floats")[0]) == 4


@pytest.mark.parametrize(("tag", "wanted"), [(None, GGUFS[1:2]), ("iq4_xs", GGUFS[2:3]), ("Q8_0", GGUFS[4:])])
def test_a_tag_chooses_its_files(tag, wanted):
    assert choose_files("a/b", tag, GGUFS) == (wanted[0], wanted)


def test_a_missing_tag_lists_the_others():
    with pytest.raises(SpecError, match="no F16 weights; choose from IQ4_XS, Q4_K_M, Q8_0"):
        choose_files("a/b", "F16", GGUFS)


SIDE_FILES = [
    "mtp-m-Q8_0.gguf",
    "m-mtp-Q8_0.gguf",
    "MTP/m-Q8_0.gguf",
    "dflash-m-Q4_K_M.gguf",
    "dspark-m-Q8_0.gguf",
    "eagle3-m-Q8_0.gguf",
    "imatrix.gguf",
    "m.imatrix.gguf",
    "m.mmproj-Q8_0.gguf",
]


@pytest.mark.parametrize("side", SIDE_FILES)
def test_a_side_file_is_never_the_model(side):
    assert (
        choose_files("a/b", None, [side, "a-long-name-UD-Q4_K_XL.gguf"])[0] == "a-long-name-UD-Q4_K_XL.gguf"
    )
    with pytest.raises(SpecError, match=r"has no Q8_0 weights; choose from Q2_K$"):
        choose_files("a/b", "Q8_0", [side, "m-Q2_K.gguf"])
    with pytest.raises(SpecError, match="holds no model, only files that go beside one"):
        choose_files("a/b", None, [side])


def test_a_model_may_say_what_it_holds_and_a_drafter_may_be_asked_for():
    for name in ("Qwen3.6-27B-MTP-Q4_K_M.gguf", "m-imatrix-IQ4_XS.gguf"):
        assert choose_files("a/b", None, [name, *SIDE_FILES])[0] == name
    assert choose_files("a/b", None, ["m-DFlash-Q8_0.gguf", "model-UD-Q4_K_XL.gguf"])[0].startswith("model")
    assert (
        choose_files("a/b", None, ["dflash-m.gguf", "imatrix.gguf"], or_drafters=True)[0] == "dflash-m.gguf"
    )


def test_the_nearest_projector_is_chosen():
    files = ["mmproj-BF16.gguf", "mmproj-F32.gguf", "mmproj-F16.gguf", "big/mmproj-Q8_0.gguf"]
    assert choose_projector("Q8_0/m.gguf", files) == "mmproj-F16.gguf"
    assert choose_projector("big/m.gguf", files) == "big/mmproj-Q8_0.gguf"
    assert choose_projector("m.gguf", files[3:]) is None


def test_hff_chooses_the_file(hub, gguf_file):
    hub.repos["lab/ggufs"] |= {"sub/odd-name.gguf": gguf_file.read_bytes()}
    assert len(hub.run("lab/ggufs", "-hff", "sub/odd-name.gguf")[0]) == 4
    assert hub.downloaded == ["sub/odd-name.gguf"]
    assert "did you mean tiny-Q8_0.gguf?" in hub.run("lab/ggufs", "-hff", "tiny-Q8.gguf")[1][0]


def test_the_projector_comes_with_the_model_unless_it_is_unwanted(hub, hybrid, tmp_path):
    write_quantized(tiny.open_model(hybrid.folder), "Q8_0", model := tmp_path / "m.gguf")
    own = read_projector(hybrid.folder)
    values = {
        k: np.uint32(v) if type(v) is int else v for k, v in own.metadata.values.items() if v is not None
    }
    write_quantized(replace(own, metadata=Settings("", values)), "Q8_0", projector := tmp_path / "p.gguf")
    hub.repos["lab/eyes"] = {"m-Q8_0.gguf": model.read_bytes(), "mmproj-F16.gguf": projector.read_bytes()}
    (picture := tmp_path / "a.png").write_bytes(families.picture(0))
    assert "no image encoder" in hub.run("lab/eyes", "--no-mmproj", "--image", picture)[1][-1]
    assert hub.downloaded == ["m-Q8_0.gguf"]
    tokens, _ = hub.run("lab/eyes", "--image", picture)
    assert len(tokens) == 4
    hub.shutdown()
    hub.server_close()
    assert hub.run("lab/eyes", "--image", picture) == (tokens, [])


def test_a_side_file_comes_with_the_model_unless_it_is_unwanted(hub, cli, headed, tmp_path):
    whole = tmp_path / "whole.gguf"
    assert cli("quantize", headed("deepseek2").folder, whole, "Q8_0").status == 0
    hub.repos["lab/headed"] = {
        "m-Q8_0.gguf": tiny.rewrite_gguf(whole, tmp_path / "bare.gguf").read_bytes(),
        "MTP/mtp-m-Q8_0.gguf": side_file(whole, tmp_path / "side.gguf").read_bytes(),
        "MTP/mtp-m-F16.gguf": b"not this one",
    }
    plain, _ = hub.run("lab/headed", "--spec-type", "ngram")
    assert hub.downloaded == ["m-Q8_0.gguf"]
    tokens, (announcement,) = hub.run("lab/headed")
    assert (tokens, announcement[:11]) == (plain, "Downloading")
    assert hub.downloaded == ["m-Q8_0.gguf", "MTP/mtp-m-Q8_0.gguf"]
    hub.shutdown()
    hub.server_close()
    assert hub.run("lab/headed", "--spec-type", "mtp") == (plain, [])


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_what_cannot_run_is_refused_before_any_weights_come(hub, gguf_file, tmp_path, takes_ranges):
    hub.takes_ranges, floats = takes_ranges, hub.repos["lab/floats"]
    alien = tiny.rewrite_gguf(gguf_file, tmp_path / "a.gguf", {"general.architecture": "mamba"})
    extra = {"blk.0.attn_sinks.weight": StoredTensor.from_floats(np.ones(4, np.float32))}
    hub.repos |= {
        "lab/alien": {"a.gguf": alien.read_bytes()},
        "lab/variant": {
            "a.gguf": tiny.rewrite_gguf(gguf_file, tmp_path / "b.gguf", tensors=extra).read_bytes()
        },
        "lab/fp8": floats | {"model.safetensors": floats["model.safetensors"].replace(b'"F32"', b'"F8_"')},
    }
    for words, message in (
        (["lab/alien"], "has the architecture 'mamba'; spec runs llama"),
        (["lab/variant"], "the unknown tensor blk.0.attn_sinks.weight"),
        (["lab/fp8"], "holds F8_ weights"),
        (["lab/floats", "-md", "lab/alien"], "has the architecture 'mamba'"),
    ):
        _, (line,) = hub.run(*words)
        assert message in line
    assert not [name for name in hub.downloaded if name.endswith((".gguf", ".safetensors"))]


def test_plan_and_inspect_download_no_weights(hub, gguf_file, folder):
    machine = "--machine", EXAMPLES / "machines/7950x-rtx4080.toml"
    assert hub.ask("plan", "-hf", "lab/floats:Q4_0", *machine) == hub.ask(
        "plan", "-m", f"{folder}:Q4_0", *machine
    )
    assert hub.ask("inspect", "lab/ggufs") == hub.ask("inspect", gguf_file)
    assert not [name for name in hub.downloaded if name.endswith((".gguf", ".safetensors"))]


def test_a_repository_that_changes_during_the_download(hub):
    hub.commits = ["b" * 40, "b" * 40, "c" * 40]
    assert len(hub.run("lab/floats")[0]) == 4


def remote(path, data=None):
    data = path.read_bytes() if data is None else data
    return RemoteFile(path.name, len(data), lambda count: data[:count])


def test_a_long_header_is_read_in_growing_parts_and_a_cut_file_is_refused(gguf_file, tmp_path):
    path = tiny.rewrite_gguf(gguf_file, tmp_path / "a.gguf", {"general.tags": ["x" * 99] * 3000})
    ours, right = read_remote_gguf([remote(path)], "a"), read_gguf(path)
    assert ours.metadata.values.keys() == right.metadata.values.keys()
    assert [(t.type, t.shape) for t in ours.tensors.values()] == [
        (t.type, t.shape) for t in right.tensors.values()
    ]
    for size in (3, 100, 1 << 16, 200_000, path.stat().st_size - 100):
        with pytest.raises(SpecError, match="damaged or incomplete"):
            read_remote_gguf([remote(path, path.read_bytes()[:size])], "a")


def test_the_parts_of_a_split_model_give_one_header(shared):
    parts = sorted((shared / "reference/quants/split").glob("*.gguf"))
    assert read_remote_gguf([*map(remote, parts)], "a").tensors.keys() == read_gguf(parts[0]).tensors.keys()
