"""Descriptors: an (N, D) matrix whose rows go with a tiling's tiles."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathforge.core.io.h5 import FileHandleH5
from pathforge.core.io.h5.values import finished, put
from pathforge.core.io.slide_retrieval import layout


def descriptor_exists(
    retrieval_artifact: FileHandleH5,
    tile_id: str,
    descriptor_name: str,
    *,
    expected_rows: int | None = None,
    expected_dim: int | None = None,
    expected_attrs: Mapping[str, object] | None = None,
) -> bool:
    """Tell whether a finished matrix is there, with whatever shape and attributes are expected."""
    path = layout.descriptor(tile_id, descriptor_name)
    dataset = finished(retrieval_artifact.h5, path, needs_mark=False)
    return (
        dataset is not None
        and dataset.ndim == 2
        and expected_rows in (None, dataset.shape[0])
        and expected_dim in (None, dataset.shape[1])
        and all(dataset.attrs.get(key) == value for key, value in (expected_attrs or {}).items())
    )


def read_descriptor(
    retrieval_artifact: FileHandleH5, tile_id: str, descriptor_name: str
) -> NDArray[np.float32]:
    """Return a matrix, or raise ``KeyError``."""
    path = layout.descriptor(tile_id, descriptor_name)
    if not (dataset := finished(retrieval_artifact.h5, path, needs_mark=False)):
        raise KeyError(f"{retrieval_artifact.path} has no {path}.")
    return _matrix(dataset[()])


def write_descriptor(
    retrieval_artifact: FileHandleH5,
    tile_id: str,
    descriptor_name: str,
    matrix: ArrayLike,
    *,
    attrs: Mapping[str, object] | None = None,
) -> None:
    """Store a matrix, replacing any earlier one and its attributes."""
    path = layout.descriptor(tile_id, descriptor_name)
    dataset = put(retrieval_artifact.h5, path, data=_matrix(matrix), compression="gzip")
    dataset.attrs.update(attrs or {})


def _matrix(values: ArrayLike) -> NDArray[np.float32]:
    matrix = np.asarray(values, np.float32)
    if matrix.ndim != 2:
        raise ValueError(f"A descriptor should have shape (N, D), not {matrix.shape}.")
    return matrix
