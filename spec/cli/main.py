"""The entry point. Whatever goes wrong for a reason that the user can mend ends here, in one line."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from spec.cli.bench import bench
from spec.cli.chat import chat
from spec.cli.doctor import doctor
from spec.cli.experiment import experiment
from spec.cli.generate import generate
from spec.cli.inspect import inspect
from spec.cli.options import flag_for
from spec.cli.plan import plan
from spec.cli.quantize import quantize
from spec.cli.serve import serve
from spec.cli.train import train
from spec.support.errors import SettingError, SpecError, first_line
from spec.support.plugins import blaming
from spec.support.text import one_line

INTERRUPTED = 130
PIPE_CLOSED = 141


@click.group(
    commands=[generate, chat, serve, plan, bench, experiment, doctor, train, quantize, inspect],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="specdraft", message="spec %(version)s")
def spec() -> None:
    """Adaptive speculative decoding: the same tokens, sooner."""


class _StderrLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + one_line(record.getMessage()), file=sys.stderr, flush=True)


def _prepare_process() -> None:
    # Our own pool has the cores, and the controller's matrices are tiny.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # The hub client would log each retry of a failure that we report once.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    log = logging.getLogger("spec")
    log.handlers = [_StderrLog()]
    log.setLevel(logging.INFO)


def _fail(message: str, status: int = 1) -> int:
    print(f"error: {one_line(message)}", file=sys.stderr)
    return status


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    _prepare_process()
    try:
        with spec.make_context("spec", list(arguments) or ["--help"]) as context, blaming():
            spec.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "spec"
        return _fail(f"{error.format_message().rstrip('.')}; see `{command} --help`", 2)
    except SettingError as error:
        return _fail(f"{flag_for(error.setting)} {error.problem}", 2)
    except SpecError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory; close other programs, or choose a smaller model or context (-c)")
    except KeyboardInterrupt:
        print("\ninterrupted" if sys.stderr.isatty() else "interrupted", file=sys.stderr)
        return INTERRUPTED
    except OSError as error:
        # Python would try the rest of stdout's buffer again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        return _fail(f"{first_line(error)}; check the files involved and the free space")
    return 0


def _unwind(number: int, _frame: object) -> NoReturn:
    """As Ctrl-C does, so that no half-written file stays."""
    raise SystemExit(128 + number)


def main() -> NoReturn:
    for name in ("SIGTERM", "SIGHUP"):
        # nohup has one ignored, and Windows lacks it.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _unwind)
    sys.exit(run(sys.argv[1:]))
