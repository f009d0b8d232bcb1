import functools
import gc
import io
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from support import families, tiny

from spec.cli.main import run
from spec.kernels import create_backend, why_no_gpu
from spec.loading.sources import find_model
from spec.support.errors import SpecError
from spec.target.conversion.quantize import write_quantized
from spec.target.model import Model

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_configure(config):
    """Only `-m gpu` uses a real GPU: the other tests rely on the CPU's exact results."""
    # For the workers and the commands that tests start, whose spinning threads would starve each other.
    os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
    if config.option.markexpr != "gpu" or why_no_gpu("auto"):
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_finish():
    gc.freeze()  # or every collection would go through all of torch and transformers


def pytest_unconfigure():
    gc.unfreeze()


def pytest_report_header():
    return "GPU kernels: " + ("interpreted" if os.environ.get("TRITON_INTERPRET") else "on a real GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPEC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def restore_logging():
    """The command line installs a handler of its own."""
    yield
    logging.getLogger("spec").handlers.clear()


@pytest.fixture(scope="session")
def shared():
    """Outputs of other implementations, which are not part of this repository."""
    folder = Path(os.environ.get("SPEC_TEST_DATA") or Path(__file__).parents[2] / "shared")
    if not (folder / "reference").is_dir():
        pytest.skip("the outside reference data is absent; SPEC_TEST_DATA names its folder")
    return folder


@pytest.fixture(scope="session")
def smol():
    """The name of a real model that is known to be in the cache."""
    try:
        find_model(SMOL).open()
    except SpecError as error:
        if os.environ.get("SPEC_TEST_REQUIRE_HUB"):
            raise
        pytest.skip(str(error))
    return SMOL


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("target")
    tiny.make_folder(path)
    return path


@pytest.fixture(scope="session")
def draft_folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("draft")
    tiny.make_folder(path, noise=0.1)
    return path


@pytest.fixture(scope="session")
def gguf_file(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    write_quantized(tiny.open_model(folder), "Q4_0", path)
    return path


@pytest.fixture(scope="session")
def backend():
    return create_backend("cpu", 2)


@pytest.fixture(scope="session")
def model(folder, backend):
    return Model(tiny.open_model(f"{folder}:Q8_0"), backend)


@pytest.fixture(scope="session")
def draft_model(draft_folder, backend):
    return Model(tiny.open_model(draft_folder), backend)


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """Gives a target and its drafters by one of the names in `families.SETTINGS`."""
    return functools.cache(lambda name: families.Family(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def headed(family, tmp_path_factory):
    """Gives such a target with an MTP head."""
    from support.mtp import Headed

    return functools.cache(lambda name: Headed(family(name), tmp_path_factory.mktemp(f"{name}-headed")))


@pytest.fixture(scope="session")
def hybrid(family):
    return family("qwen35")


@pytest.fixture(scope="session")
def vocabulary(model):
    return model.vocabulary


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The one line of a failure."""
        assert self.status != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def cli(capsys, monkeypatch):
    def call(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin), encoding="utf-8"))
        capsys.readouterr()
        return Result(run(list(map(str, arguments))), *capsys.readouterr())

    return call
