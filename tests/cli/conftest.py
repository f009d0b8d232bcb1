import io
import sys
from typing import NamedTuple

import pytest

from spec.cli.main import run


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
