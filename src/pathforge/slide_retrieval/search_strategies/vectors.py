"""Directions of vectors, and blocks of them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray


def unit_rows(vectors: NDArray[np.floating]) -> NDArray[np.float32]:
    """Scale each row to length one. A row of zeros stays as it is."""
    rows = np.asarray(vectors, np.float32)
    lengths = np.sqrt(np.einsum("...i,...i->...", rows, rows))[..., None]
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))


def blocks_of(rows: int, width: int, most_cells: int) -> Iterator[slice]:
    """Split rows so that each block of that width stays within a number of cells."""
    step = max(1, most_cells // width)
    return (slice(start, start + step) for start in range(0, rows, step))
