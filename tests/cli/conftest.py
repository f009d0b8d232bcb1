from pathlib import Path
from typing import NamedTuple

import pytest
from support import tiny, training

from spec.cli.main import run
from spec.target.conversion.quantize import write_quantized


class Trained(NamedTuple):
    target: Path
    prompts: Path
    drafter: Path


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A drafter that has learned a quantized target's replies by heart, which takes the context's taps."""
    path = tmp_path_factory.mktemp("trained")
    write_quantized(tiny.open_model(training.make_target(path / "folder")), "Q8_0", path / "target.gguf")
    files = Trained(path / "target.gguf", training.write_prompts(path / "prompts.txt", 20), path / "drafter")
    assert run(training.command(*files, "--epochs", 50)) == 0
    return files
