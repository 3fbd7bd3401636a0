"""Feature matrices, stored so that they can be mapped."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from pathforge.core.io.h5 import layout
from pathforge.core.io.h5.base import FileHandleH5, work_dir
from pathforge.core.io.h5.values import Json, put
from pathforge.utils.errors import SlideError
from pathforge.utils.files import writing_in

_CHUNK_BYTES = 4 << 20


class FeatureSpool:
    """Rows waiting to be stored. They spill to disk, so memory does not grow with the slide."""

    def __init__(self, artifact: Path, dim: int) -> None:
        self.rows, self.dim, self._folder = 0, dim, work_dir(artifact)
        self._file = SpooledTemporaryFile(_CHUNK_BYTES, dir=str(self._folder))  # noqa: SIM115

    def append(self, features: NDArray[np.floating]) -> None:
        """Add (N, D) rows, refusing any that is not finite."""
        features = features.astype("<f4", order="C", copy=False)
        if features.ndim != 2 or features.shape[1] != self.dim:
            raise SlideError(f"Expected rows of {self.dim} features, not shape {features.shape}.")
        if not np.isfinite(features).all():
            raise SlideError("Some features are NaN or infinite, so none were stored.")
        with writing_in(self._folder):
            self._file.write(features.tobytes())
        self.rows += len(features)

    def chunks(self) -> Iterator[NDArray[np.float32]]:
        """Yield the rows in order."""
        self._file.seek(0)
        row_bytes = 4 * self.dim
        while data := self._file.read(max(1, _CHUNK_BYTES // row_bytes) * row_bytes):
            yield np.frombuffer(data, "<f4").reshape(-1, self.dim)

    def close(self) -> None:
        """Discard the rows."""
        self._file.close()


def write_features(
    handle: FileHandleH5, tiling_id: str, name: str, spool: FeatureSpool, recipe: Json | None
) -> None:
    """Store one feature set, with a row for each of the tiling's coordinates."""
    tiles = len(handle.h5[layout.bag(tiling_id, "coords")])
    if spool.rows != tiles:
        raise SlideError(f"There are {spool.rows} rows of features for {tiles} tiles.")
    path = layout.features(tiling_id, name)
    dataset = put(handle.h5, path, recipe, shape=(spool.rows, spool.dim), dtype="<f4")
    start = 0
    for chunk in spool.chunks():
        dataset[start : start + len(chunk)] = chunk
        start += len(chunk)


def read_features(handle: FileHandleH5, tiling_id: str, name: str) -> NDArray[np.float32]:
    """Return a whole (N, D) feature set."""
    return np.asarray(handle.h5[layout.features(tiling_id, name)][()], np.float32)
