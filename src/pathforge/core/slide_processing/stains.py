"""Stain normalisation: torchstain finds a tile's stains, and OpenCV maps its pixels."""

import cv2
import numpy as np

from pathforge.config import ColorNorm
from pathforge.core.io.slides import Pixels

# The CIELAB statistics of a reference H&E tile, as LazySlide and the original PathForge use them.
_REINHARD_MEANS = np.array([72.909996, 20.8268, -4.9465137])
_REINHARD_STDS = np.array([18.560713, 14.889295, 5.6756697])
_WHITE = 240
_DENSITIES = np.log(_WHITE / np.arange(1, 257), dtype=np.float32)
# Macenko's threshold: an optical density of 0.15.
_STAINED_BELOW = 206
_LEAST_STAINED_SHARE = 0.01
_LEAST_CONTRAST = 2.0
# Two stain colours and two percentiles need no more pixels than about this many squared.
_SAMPLE_SIDE_PX = 112


def normalise_stain(tile: Pixels, method: ColorNorm) -> Pixels:
    """Map a tile to the reference colours. One with too little stain to estimate is unchanged."""
    step = max(1, len(tile) // _SAMPLE_SIDE_PX)
    sample = np.ascontiguousarray(tile[::step, ::step])
    stained = cv2.inRange(sample, np.zeros(3), np.full(3, _STAINED_BELOW - 1.0)) > 0
    if stained.mean() < _LEAST_STAINED_SHARE or sample[..., 1].std() < _LEAST_CONTRAST:
        return tile
    try:
        with np.errstate(divide="raise", invalid="raise"):
            levels = _macenko(tile, sample) if method == "macenko" else _reinhard(tile)
    except (FloatingPointError, np.linalg.LinAlgError):  # One colour spans no plane of stains.
        return tile
    return np.asarray(levels.clip(0, 255), np.uint8)


def _macenko(tile: Pixels, sample: Pixels) -> np.ndarray:
    """Unmixing, rescaling and remixing the two stains is one matrix on optical densities."""
    from torchstain.numpy.normalizers import NumpyMacenkoNormalizer

    own, reference = NumpyMacenkoNormalizer(), NumpyMacenkoNormalizer()
    own.fit(sample, Io=_WHITE)
    mixing = reference.HERef * (reference.maxCRef / own.maxCRef) @ np.linalg.pinv(own.HERef)
    return _WHITE * cv2.exp(cv2.transform(cv2.LUT(tile, _DENSITIES), -mixing))


def _reinhard(tile: Pixels) -> np.ndarray:
    """Give each CIELAB channel the reference's mean and deviation."""
    lab = cv2.cvtColor(tile / np.float32(255), cv2.COLOR_RGB2Lab)
    means, stds = map(np.ravel, cv2.meanStdDev(lab))
    gains = _REINHARD_STDS / stds
    moved = cv2.transform(lab, np.column_stack([np.diag(gains), _REINHARD_MEANS - gains * means]))
    return 255 * cv2.cvtColor(moved, cv2.COLOR_Lab2RGB)
