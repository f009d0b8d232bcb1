import os
import subprocess
import sys

from support.serving import serving_process


def test_the_suite_that_llama_server_passes(shared, smol, tmp_path):
    model = tmp_path / "smol.gguf"
    subprocess.run([sys.executable, "-m", "spec", "quantize", smol, model, "Q8_0"], check=True)
    flags = "-t 1 -c 4096 -np 2 --jinja --metrics --spec-type ngram-simple --alias smol --api-key KEY"
    with serving_process(tmp_path / "log", "-m", model, "--slot-save-path", tmp_path, *flags.split()) as (
        _,
        url,
    ):
        suite = shared.resolve() / "conformance" / "test_llama_server.py"
        result = subprocess.run(
            [sys.executable, "-B", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", suite],
            env=os.environ | {"SERVER_URL": url, "SERVER_API_KEY": "KEY"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout
