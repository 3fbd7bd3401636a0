"""Canonical JSON, and hashes."""

import hashlib
import json
from pathlib import Path

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def canonical_json(value: object) -> str:
    """Serialise with sorted keys and no spaces, so that equal values give equal text."""
    return _ENCODER.encode(value)


def digest_of(value: object) -> str:
    """Return the SHA-256 of a value's canonical JSON, in lowercase hexadecimal."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
