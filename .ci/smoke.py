"""Runs the installed spec on a real model, away from the source and with no compiler on the path."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCRIPTS = sysconfig.get_path("scripts")

with tempfile.TemporaryDirectory() as folder:

    def run(program: str, *arguments: str) -> str:
        environment = os.environ | {"PATH": SCRIPTS, "SPEC_CACHE": folder}
        return subprocess.check_output([program, *arguments], cwd=folder, env=environment, encoding="utf-8")

    spec = str(Path(SCRIPTS, "spec"))
    run(spec, "quantize", MODEL, "smol.gguf", "Q8_0")
    asking = (
        "generate",
        "What is the capital of France?",
        "-m",
        "smol.gguf",
        "--temp",
        "0",
        "-n",
        "32",
        "--json",
    )
    drafted, plain = (
        json.loads(run(spec, *asking, *flags))
        for flags in (["-md", f"{MODEL}:Q4_0"], ["--spec-type", "none"])
    )
    print(drafted["text"])
    assert "Paris" in drafted["text"]
    assert drafted["tokens"] == plain["tokens"]
    run(
        sys.executable,
        "-c",
        "from spec.server.page_files import page_files; page_files()['/vendor/marked.js']",
    )
