"""Opening an artifact. A writer changes a copy, which replaces the file only when it is whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

import h5py

from pathforge.core.io.h5.draft import open_draft
from pathforge.core.io.h5.layout import FORMAT_VERSION, VERSION_ATTRIBUTE
from pathforge.utils.errors import SlideError
from pathforge.utils.files import ensure_version, replacing
from pathforge.utils.locks import locked


def work_dir(artifact: Path) -> Path:
    """Return the hidden folder for an artifact's lock and drafts, on its own file system."""
    return artifact.parent / ".pathforge"


class FileHandleH5:
    """A context manager whose ``h5`` is the open file.

    Mode ``r`` reads, ``a`` changes the file atomically and ``w`` replaces it atomically. Writers
    take turns, and readers keep the version that they opened. HDF5's own locks, which many network
    file systems refuse, are not used.
    """

    h5: h5py.File

    def __init__(self, path: str | Path, mode: Literal["r", "a", "w"] = "a") -> None:
        self.path, self.mode = Path(path), mode

    def __enter__(self) -> Self:
        self._session = self._open(self.path, "r") if self.mode == "r" else self._write()
        self.h5 = self._session.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._session.__exit__(kind, error, traceback)

    @contextmanager
    def _write(self) -> Iterator[h5py.File]:
        path = self.path.resolve()  # Through a link, change the file and not the link.
        folder = work_dir(path)
        # Under the lock the draft's name can be fixed, so a killed writer's draft is reclaimed.
        with (
            locked(folder / f"{path.name}.lock"),
            replacing(path, folder / f"{path.name}.new") as draft,
        ):
            draft.unlink(missing_ok=True)
            if self.mode == "a" and path.exists():
                shutil.copy(path, draft)
            mode = "r+" if draft.exists() else "w"
            with open_draft(draft) as stream, self._open(stream, mode) as file:
                file.attrs[VERSION_ATTRIBUTE] = FORMAT_VERSION
                yield file

    @contextmanager
    def _open(self, source: object, mode: str) -> Iterator[h5py.File]:
        try:
            file = h5py.File(source, mode, locking=False)
        except OSError as error:
            if error.errno:
                raise
            raise damaged(self.path, error) from error
        with file:
            version = file.attrs.get(VERSION_ATTRIBUTE, 0)
            ensure_version(version, FORMAT_VERSION, f"The artifact {self.path}", SlideError)
            yield file


def damaged(path: Path, error: Exception) -> SlideError:
    """Return the error for an artifact that cannot be understood."""
    return SlideError(
        f"The artifact {path} is damaged ({error}). Restore it, or delete it to extract again."
    )
