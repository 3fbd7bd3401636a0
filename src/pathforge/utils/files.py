"""Reading users' text files, and writing so that no fault leaves half a file."""

import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import chardet

from pathforge.utils.errors import DiskFullError, InputError
from pathforge.utils.limits import Limit

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_NO_ROOM = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)


def read_bytes(path: Path, limit: Limit) -> bytes:
    """Read a file that a user named, but not past the limit, even if it is a pipe."""
    try:
        with path.open("rb") as file:
            content = file.read(limit.most + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    limit.check(len(content), path.name)
    return content


def read_text(path: Path, limit: Limit) -> str:
    """Read a file that a user wrote, in any encoding that editors and spreadsheets save."""
    content = read_bytes(path, limit)
    encoding = chardet.detect(content, max_bytes=limit.most, include_encodings=_ENCODINGS)[
        "encoding"
    ]
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text. Save it as UTF-8.") from None


def ensure_version(
    version: int, newest: int, owner: str, error: type[Exception] = InputError
) -> None:
    """Refuse what a later PathForge stored."""
    if version > newest:
        raise error(
            f"{owner} has format version {version}, and this PathForge reads up to {newest}. "
            "Upgrade PathForge."
        )


def read_versioned(path: Path, newest: int, owner: str) -> Any:
    """Read a JSON manifest, refusing one whose ``format_version`` is above ``newest``."""
    fields = json.loads(path.read_bytes())
    ensure_version(fields["format_version"], newest, owner)
    return fields


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Make a folder, and give a full disk one error, whichever library met it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except DiskFullError:
        raise
    except Exception as error:
        is_full = folder.is_dir() and not shutil.disk_usage(folder).free
        if is_full or any(words in str(error) for words in _NO_ROOM):
            raise DiskFullError(
                f"The disk or quota of {folder} is full. Finished work is saved; "
                "free some space and run the same command to go on."
            ) from error
        raise


@contextmanager
def replacing(path: Path, draft: Path | None = None, *, durable: bool = True) -> Iterator[Path]:
    """Yield a draft path that takes the place of ``path`` only if the block succeeds."""
    draft = draft or path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        with writing_in(path.parent):
            yield draft
            if durable:
                sync(draft)
            draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of ``path`` only if the block succeeds."""
    with (
        writing_in(path.parent),
        tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch,
        writing_in(path.parent),  # Inside too, to see the disk before the draft is cleared.
    ):
        (draft := Path(scratch, "new")).mkdir()
        yield draft
        if path.exists():
            path.rename(Path(scratch, "old"))
        draft.rename(path)


def sync(path: Path) -> None:
    """Put a file on the disk, so that a power cut cannot leave a later file without it."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace a file atomically."""
    with replacing(path, durable=durable) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Replace a UTF-8 text file atomically."""
    write_bytes(path, text.encode())


def write_json(path: Path, content: object) -> None:
    """Replace a JSON file that people may read."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def ensure_writable(folder: Path) -> None:
    """Create an output folder now, so that no work is done for a place that cannot take it."""
    try:
        with writing_in(folder), tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"\0")
    except DiskFullError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from error


def folder_name(text: str) -> str:
    """Turn a user's text into one folder's name, which cannot climb out of its parent."""
    return quote(text, safe=" ").replace("..", "%2E%2E")
