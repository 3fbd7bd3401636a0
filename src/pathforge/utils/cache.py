"""The cache folder: what was worked out from a file, kept for as long as that is unchanged."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from pathforge.utils.digests import digest_of, file_digest
from pathforge.utils.files import write_bytes

_CHECK_BYTES = 32


def cache_dir(kind: str) -> Path:
    """Return the folder for one kind of data that can always be made again."""
    return Path(os.environ.get("PATHFORGE_CACHE") or user_cache_path("pathforge")) / kind


def file_stamp(status: os.stat_result) -> tuple[int, ...]:
    """Return numbers that change whenever a file does, even under ``cp -p``."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def remembered(kind: str, key: object, compute: Callable[[], bytes]) -> bytes:
    """Return what ``compute`` gave for this key. A damaged, full or read-only cache costs time."""
    name = digest_of(key)
    memo = cache_dir(kind) / name[:2] / name
    with suppress(OSError):
        held = memo.read_bytes()
        if held[:_CHECK_BYTES] == hashlib.sha256(held[_CHECK_BYTES:]).digest():
            return held[_CHECK_BYTES:]
    content = compute()
    with suppress(OSError):
        write_bytes(memo, hashlib.sha256(content).digest() + content, durable=False)
    return content


def content_digest(paths: Sequence[Path]) -> str:
    """Return one file's SHA-256, or a digest of several. An unchanged file is read only once."""
    digests = sorted(map(_remembered_digest, paths))
    return digests[0] if len(digests) == 1 else digest_of(digests)


def _remembered_digest(path: Path) -> str:
    key = str(path.resolve()), file_stamp(path.stat())
    return remembered("digests", key, lambda: file_digest(path).encode()).decode()
