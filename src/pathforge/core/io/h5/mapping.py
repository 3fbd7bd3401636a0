"""Stored features as an array that is read only where it is touched."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pathforge.core.io.h5.base import open_artifact
from pathforge.core.io.h5.features import read_features
from pathforge.core.io.h5.inventory import StoredFeatures, read_inventory
from pathforge.utils.cache import file_stamp, remembered
from pathforge.utils.errors import SlideError

_ROWS_AT_ONCE = 4096


@dataclass
class MappedFeatures:
    """One feature set of one artifact. No file stays open, so a cohort of any size fits."""

    path: Path
    tiling_id: str
    name: str
    stored: StoredFeatures
    stamp: tuple[int, ...]

    @classmethod
    def locate(cls, path: Path, tiling_id: str, name: str) -> "MappedFeatures":
        """Find the features in their file."""
        stamp = file_stamp(path.stat())
        tiling = read_inventory(path).tilings.get(tiling_id)
        if tiling is None or name not in tiling.features:
            raise SlideError(f"{path} no longer holds {name} for {tiling_id}.")
        return cls(path, tiling_id, name, tiling.features[name], stamp)

    def array(self) -> NDArray[np.float32]:
        """Return the (N, D) features. Another program's compressed ones are read whole."""
        with self.path.open("rb") as file:
            if file_stamp(os.fstat(file.fileno())) != self.stamp:
                self._follow_rewrite()
                return self.array()
            if self.stored.offset is not None:
                shape = self.stored.rows, self.stored.dim
                return np.asarray(np.memmap(file, "<f4", "r", self.stored.offset, shape))
        with open_artifact(self.path) as handle:
            return read_features(handle, self.tiling_id, self.name)

    @cached_property
    def moments(self) -> NDArray[np.float64]:
        """The sum and the sum of squares of each feature, computed once for a file's version."""

        def add_up() -> bytes:
            features, moments = self.array(), np.zeros((2, self.stored.dim))
            for start in range(0, len(features), _ROWS_AT_ONCE):
                rows = features[start : start + _ROWS_AT_ONCE].astype(np.float64)
                moments += rows.sum(0), np.einsum("ij,ij->j", rows, rows)
            return moments.tobytes()

        key = str(self.path), self.stamp, self.tiling_id, self.name
        return np.frombuffer(remembered("moments", key, add_up)).reshape(2, -1)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the values, wherever they are stored."""
        return hashlib.sha256(self.moments.tobytes()).hexdigest()

    def _follow_rewrite(self) -> None:
        """Another run may add an encoder, which replaces the file but not these values."""
        now = self.locate(self.path, self.tiling_id, self.name)
        if now.fingerprint != self.__dict__.get("fingerprint", now.fingerprint):
            raise SlideError(f"The features in {self.path} changed during the run. Run again.")
        self.stored, self.stamp = now.stored, now.stamp
