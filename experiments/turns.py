"""Lets several processes of one script take turns, so that a noisy machine slows them alike."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

Ask = Callable[..., Any]


def answer(function: Callable[..., Any]) -> None:
    """The other side of `started`."""
    for line in sys.stdin:
        print(json.dumps(function(*json.loads(line))), flush=True)


@contextlib.contextmanager
def started(version: str | None = None) -> Iterator[Ask]:
    """This script again, with `--serve`. Another `version` is the folder that it is installed in."""
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, **({"PYTHONPATH": version} if version else {})}
    command = [sys.executable, *sys.argv, "--serve"]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def ask(*question: object) -> Any:
            assert process.stdin and process.stdout
            time.sleep(0.02)  # the others' threads spin for a while before they sleep
            print(json.dumps(question), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask
