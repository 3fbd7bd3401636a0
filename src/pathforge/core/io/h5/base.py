"""Opening an artifact. A writer changes a copy, which replaces the file only when it is whole."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

import h5py

from pathforge.core.io.h5.draft import open_draft
from pathforge.core.io.h5.layout import FORMAT_VERSION, VERSION_ATTRIBUTE
from pathforge.utils.errors import PathForgeError, SlideError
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
        self._session = self._read() if self.mode == "r" else self._write()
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
    def _read(self) -> Iterator[h5py.File]:
        # By its path, HDF5 would lock the file, or clash with the user's own open copy of it.
        with self.path.open("rb") as stream, self._open(stream, "r") as file:
            yield file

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
    def _open(self, stream: object, mode: str) -> Iterator[h5py.File]:
        with ExitStack() as stack:
            with _understood(self.path):
                file = stack.enter_context(h5py.File(stream, mode))
                version = int(file.attrs.get(VERSION_ATTRIBUTE, 0))
            ensure_version(version, FORMAT_VERSION, f"The artifact {self.path}", SlideError)
            yield file


@contextmanager
def open_artifact(path: Path, mode: Literal["r", "a"] = "r") -> Iterator[FileHandleH5]:
    """Open an artifact for code that follows its layout, so that any surprise is damage."""
    with _understood(path), FileHandleH5(path, mode) as handle:
        yield handle


@contextmanager
def _understood(path: Path) -> Iterator[None]:
    """Name the file, whichever of its many errors HDF5 raises on meeting damage."""
    try:
        yield
    except (PathForgeError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # That is a bad offset.
            raise
        raise SlideError(
            f"The artifact {path} is damaged ({error}). Restore it, or delete it to make it again."
        ) from error
