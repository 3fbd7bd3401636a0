"""Progress on standard error: bars on a terminal, plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from pathforge.utils.optional import is_installed

Advance = Callable[[float], None]
_LOG_INTERVAL_S = 30


@cache
def stderr_console() -> Console:
    """Return the console that bars and log lines share. It never reads users' text as markup."""
    plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
    if Console().is_jupyter and not is_installed("ipywidgets"):  # Rich's bars need it there.
        plain |= {"force_jupyter": False, "force_terminal": False}
    return Console(stderr=True, soft_wrap=True, **plain)


@contextmanager
def progress(title: str, total: float) -> Iterator[Advance]:
    """Show one bar, and yield the function that advances it."""
    console = stderr_console()
    animated = console.is_terminal or console.is_jupyter
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(TextColumn(title, markup=False), *columns, console=console, refresh_per_second=4)
    task = bar.add_task(title, total=total)
    logged_s = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal logged_s
        bar.advance(task, amount)
        if not animated and time.monotonic() - logged_s > _LOG_INTERVAL_S:
            logged_s = time.monotonic()
            console.print(f"{title}: {bar.tasks[0].percentage:.0f}%")

    if animated and total:
        with bar:
            yield advance
    else:
        yield advance
