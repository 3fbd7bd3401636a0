"""A module for each job. The policies themselves load on first use."""

from typing import Any

import pathforge


def __getattr__(name: str) -> Any:
    if not name.endswith("Policy"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(pathforge, name)
