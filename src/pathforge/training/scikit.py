"""Fit an estimator on pooled features."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pathforge.core.datasets.bags import Bag, BagDataset, Features, scaling_of
from pathforge.core.models import ScikitBase
from pathforge.core.trainer_base import FitSpec, TrainerBase
from pathforge.utils.errors import InputError

_STEP = 0.25


class ScikitTrainer(TrainerBase):
    """There is no epoch to choose, so every training patient is fitted."""

    def __init__(self, spec: FitSpec) -> None:
        super().__init__(spec)
        self.model: ScikitBase = spec.build_model()

    def fit(self, train: BagDataset, stop: BagDataset) -> None:
        vectors = _pooled([*train.bags, *stop.bags])
        self.scaling = scaling_of(vectors.mean(0), vectors.std(0))
        targets = np.concatenate([train.targets, stop.targets])
        weights = np.concatenate([train.weights, stop.weights])
        with warnings.catch_warnings(action="ignore"):  # Convergence notices, for every fold.
            self.model.fit((vectors - self.scaling[0]) / self.scaling[1], targets, weights)

    def predict(self, bags: Sequence[Bag]) -> NDArray[np.float64]:
        return self.model.predict((_pooled(bags) - self.scaling[0]) / self.scaling[1])

    def tile_outputs(self, features: Features) -> NDArray[np.float64]:
        # A lone tile is unlike any mean that was fitted, so step towards it and extrapolate.
        vectors = (features - self.scaling[0]) / self.scaling[1]
        mean = vectors.mean(0, keepdims=True)
        whole = self.model.predict(mean)
        return whole + (self.model.predict(mean + _STEP * (vectors - mean)) - whole) / _STEP

    def save(self, folder: Path) -> None:
        self.model.save(folder / "estimator.skops")
        np.save(folder / "scaling.npy", self.scaling)
        np.save(folder / "probe.npy", self._probed())

    def load(self, folder: Path) -> None:
        with warnings.catch_warnings(action="ignore"):  # Of another version, which is tried below.
            self.model.load(folder / "estimator.skops")
        self.scaling = np.load(folder / "scaling.npy")
        if not np.allclose(self._probed(), np.load(folder / "probe.npy"), 1e-4, 1e-6, True):
            raise InputError(
                f"The estimator in {folder} no longer gives the outputs that it was saved with. "
                "Install the scikit-learn that fitted it, or fit it again."
            )

    def _probed(self) -> NDArray[np.float64]:
        """scikit-learn does not promise that a saved model works under another version."""
        return self.model.predict(np.sin(np.outer(range(8), np.arange(self.spec.input_dim) + 1)))


def _pooled(bags: Sequence[Bag]) -> NDArray[np.float64]:
    return np.array([bag.moments[0] / bag.tiles for bag in bags])
