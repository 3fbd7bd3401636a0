"""What all commands share: options, logging, errors, exit codes and tables."""

import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from threading import Timer
from typing import Annotated

import typer

from pathforge.utils.errors import InputError, PathForgeError, cause_of

SOME_WORK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_MOST_FAILURES_SHOWN = 20

logger = logging.getLogger("pathforge")


class LogLevel(StrEnum):
    DEBUG = "DEBUG"
    INFO = "INFO"
    WARNING = "WARNING"
    ERROR = "ERROR"


ConfigOption = Annotated[Path, typer.Option("--config", "-c", help="The YAML configuration.")]
LogOption = Annotated[
    LogLevel, typer.Option("--log-level", case_sensitive=False, help="DEBUG shows tracebacks.")
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace stored work that conflicts with the settings.")
]


def new_app(description: str | None = None) -> typer.Typer:
    """Return a command group. Plain help keeps start-up quick."""
    return typer.Typer(
        help=description,
        no_args_is_help=description is not None,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_alone(function: Callable[..., None]) -> None:
    """Run one command as a program of its own."""
    flat = new_app()
    flat.command()(function)
    flat()


class _ConsoleHandler(logging.Handler):
    """Prints above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from pathforge.utils.progress import stderr_console

        prefix = f"{record.levelname.title()}: " if record.levelno >= logging.WARNING else ""
        stderr_console().print(prefix + self.format(record))


def _interrupt_again(event: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that arrives during a finaliser, of which h5py runs many."""
    if event.exc_type is KeyboardInterrupt:
        Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(event)


@contextmanager
def command(level: LogLevel) -> Iterator[None]:
    """Log to standard error, and turn what a user can mend into a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that it cannot encode is no failure.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = _ConsoleHandler()
    logger.setLevel(level.value)
    logger.addHandler(handler)
    logger.propagate = False
    usual_hook, sys.unraisablehook = sys.unraisablehook, _interrupt_again
    try:
        yield
    except BrokenPipeError:
        raise
    except (PathForgeError, OSError) as error:
        message = error if isinstance(error, PathForgeError) else cause_of(error)
        logger.error("%s", message, exc_info=level is LogLevel.DEBUG)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else SOME_WORK_FAILED) from None
    except KeyboardInterrupt:
        logger.error("Interrupted. Finished work is saved; run the same command to go on.")
        raise typer.Exit(INTERRUPTED) from None
    finally:
        logger.removeHandler(handler)
        logger.propagate, sys.unraisablehook = True, usual_hook


def exit_on(failures: Sequence[str]) -> None:
    """List what failed, if anything did, and exit accordingly."""
    for failure in failures[:_MOST_FAILURES_SHOWN]:
        logger.error("%s", failure)
    if (rest := len(failures) - _MOST_FAILURES_SHOWN) > 0:
        logger.error("and %d more", rest)
    if failures:
        raise typer.Exit(SOME_WORK_FAILED)
