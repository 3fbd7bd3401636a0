"""A file for HDF5 to write through. HDF5 crashes after a write that fails, so none may."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO


class _Unfailing:
    """After an error, such as a full disk, it goes on in memory and keeps the error for later."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name)

    def write(self, data: Any) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._call("write", rest) :]

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            return getattr(self._file, name)(*arguments)
        except OSError as error:
            position, self.error = self._file.tell(), error
            self._file.seek(0)
            self._file = BytesIO(self._file.read())
            self._file.seek(position)
            return getattr(self._file, name)(*arguments)


@contextmanager
def open_draft(path: Path) -> Iterator[Any]:
    """Yield the file object for h5py. An error of the disk, or Ctrl-C, is raised afterwards."""
    path.touch()
    with _interrupt_held(), path.open("rb+", buffering=0) as file:
        yield (draft := _Unfailing(file))
        if draft.error:
            raise draft.error


@contextmanager
def _interrupt_held() -> Iterator[None]:
    """Only the main thread is ever interrupted. A second Ctrl-C does not wait."""
    if threading.current_thread() is not threading.main_thread() or not signal.getsignal(
        signal.SIGINT
    ):
        yield
        return

    def hold(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)

    usual = signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        if signal.signal(signal.SIGINT, usual) is not hold:
            signal.raise_signal(signal.SIGINT)
