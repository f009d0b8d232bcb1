"""Against a small imitation of the hub, on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from spec import SpecError
from spec.loading.hub_files import choose_files

COMMIT = "a" * 40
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
        parts = self.path.partition("?")[0].strip("/").split("/")
        listing = parts[0] == "api"
        files = self.server.repos.get("/".join(parts[2:4] if listing else parts[:2]))
        if files is None:
            self.send_error(404)
            return
        siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
        body = json.dumps({"id": "x/y", "sha": COMMIT, "siblings": siblings}).encode()
        body = body if listing else files[parts[-1]]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "b" * 40)  # as mirrors do, not the commit that it lists
        self.end_headers()
        if self.command == "GET" and parts[-1] == self.server.stall_on:
            self.wfile.write(body[: len(body) // 2])
            self.server.stalled.set()
            self.rfile.read(1)
        elif self.command == "GET":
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
    environment = {
        k: v for k, v in os.environ.items() if not k.upper().startswith("HF_") and "proxy" not in k.lower()
    }
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}

    def start(name):
        command = [
            sys.executable,
            "-m",
            "spec",
            "generate",
            "Hi",
            "-n",
            "4",
            "--temp",
            "0",
            "--json",
            "-m",
            name,
        ]
        return subprocess.Popen(command, env=environment, stdout=-1, stderr=-1, text=True)

    def run(name):
        process = start(name)
        out, err = process.communicate(timeout=60)
        return json.loads(out)["tokens"] if process.returncode == 0 else None, err.splitlines()

    server.start, server.run = start, run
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
    process = hub.start("lab/floats")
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
