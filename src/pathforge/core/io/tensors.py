"""Torch's files are pickles, of which only tensors and plain values are ever loaded."""

import pickle
from pathlib import Path
from typing import Any

from pathforge.utils.errors import InputError


def load_tensors(path: Path) -> Any:
    """Load onto the CPU, refusing a file that would run code."""
    import torch

    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is not plain tensors, and code in it is never run.") from error
