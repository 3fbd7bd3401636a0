"""From a window of the slide to a tile."""

import cv2
import numpy as np
from numpy.typing import NDArray

# Within this of a whole factor, interpolating first is within a few grey levels of an average.
_NEAR_WHOLE = 0.025


def tile_of(window: NDArray[np.uint8], tile_px: int) -> NDArray[np.uint8]:
    """Average a window to the tile's size."""
    whole_px = max(1, round(len(window) / tile_px)) * tile_px
    # Scanners miss whole factors by a little, and OpenCV averages much faster by a whole one.
    if 0 < abs(len(window) - whole_px) <= _NEAR_WHOLE * whole_px:
        window = _interpolated(window, whole_px)
    if len(window) == tile_px:
        return window
    return np.asarray(cv2.resize(window, (tile_px,) * 2, interpolation=cv2.INTER_AREA), np.uint8)


def _interpolated(image: NDArray[np.uint8], side_px: int) -> NDArray[np.uint8]:
    """Resize bilinearly. As a warp, that takes OpenCV a quarter less time."""
    step = len(image) / side_px
    matrix = np.array([[step, 0, (step - 1) / 2], [0, step, (step - 1) / 2]])
    flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    resized = cv2.warpAffine(image, matrix, (side_px, side_px), flags=flags, borderMode=border)
    return np.asarray(resized, np.uint8)
