"""A small image of the whole scan, and the picture of its tiles."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from math import ceil, sqrt

import cv2
import numpy as np
import simplejpeg

from pathforge.core.io.h5 import Coords
from pathforge.core.io.slides import Pixels, Slide, WindowReader
from pathforge.core.slide_processing.regions import Regions
from pathforge.planner import PyramidLevel

_DETECTION_MPP = 8.0
_MOST_PIXELS = 6_000_000
_LEAST_SIDE_PX, _PICTURE_SIDE_PX = 700, 1200
_WINDOW_PX = 512
# Pink, so that tiles over damage are planned, and then dropped and counted instead of missed.
_DAMAGE_RGB = 205, 125, 175
_DIMMING = np.array([0.72, 0.76, 0.8], np.float32)
_TILE_RGB, _EXCLUDED_RGB = (0, 110, 60), (255, 140, 0)


@dataclass(frozen=True)
class Overview:
    """The scan with ``downscale`` level-0 pixels to a pixel. Detection reduces it further."""

    pixels: Pixels
    downscale: int
    detection_factor: int

    def for_detection(self) -> tuple[Pixels, int]:
        """Return the image in which to find tissue, and its downscale."""
        return _reduced(self.pixels, self.detection_factor), self.downscale * self.detection_factor


def overview_source(slide: Slide, mpp: float) -> tuple[PyramidLevel, int, int]:
    """Return the level to read, its reduction, and the further reduction for detection."""
    least = sqrt(slide.width * slide.height / _MOST_PIXELS)
    detection = max(1.0, least, _DETECTION_MPP / mpp)
    wanted = max(1.0, least, min(detection, max(slide.width, slide.height) / _LEAST_SIDE_PX))
    level = [level for level in slide.levels if level.scale_numerator <= wanted * 1.25][-1]
    scale = level.scale_numerator
    factor = max(round(wanted / scale), ceil(least / scale))
    return level, factor, max(1, round(detection / (scale * factor)))


def overview_window_px(factor: int) -> int:
    """Return the side of the windows that an overview is read in."""
    return factor * max(1, _WINDOW_PX // factor)


def build_overview(
    slide: Slide, mpp: float, pool: Executor, capacity_bytes: int, *, to_srgb: bool
) -> Overview:
    """Build the overview from the pyramid itself, in bounded memory whatever levels there are."""
    first, factor, detection_factor = overview_source(slide, mpp)
    downscale = first.scale_numerator * factor
    width, height = max(1, slide.width // downscale), max(1, slide.height // downscale)
    pixels = np.empty((height, width, 3), np.uint8)
    for level in reversed(slide.levels[: slide.levels.index(first) + 1]):
        factor, remainder = divmod(downscale, level.scale_numerator)
        if remainder:
            continue
        side_px = overview_window_px(factor)
        step = side_px // factor
        corners = np.mgrid[:height:step, :width:step].reshape(2, -1).T[:, ::-1]
        reader = WindowReader(
            slide,
            level,
            side_px,
            corners * factor,
            pool,
            capacity_bytes,
            to_srgb=to_srgb,
            damage_rgb=_DAMAGE_RGB,
        )
        for start in range(0, len(corners), 8):
            windows = range(start, min(start + 8, len(corners)))
            parts = reader.read(windows, partial(_reduced, factor=factor))
            for (x, y), part in zip(corners[windows], parts, strict=True):
                assert part is not None
                pixels[y : y + step, x : x + step] = part[: height - y, : width - x]
        if not reader.unreadable_blocks:  # Otherwise a finer level may be sound.
            break
    return Overview(pixels, downscale, detection_factor)


def draw_tiles(
    overview: Overview, regions: Regions, coords: Coords, footprint_px: int
) -> tuple[bytes, tuple[float, float]]:
    """Return a JPEG with all but the tiles dimmed and ink outlined, and its two downscales."""
    height, width = overview.pixels.shape[:2]
    extent = width * overview.downscale, height * overview.downscale
    shrink = min(1.0, _PICTURE_SIDE_PX / max(height, width))
    size = max(1, round(width * shrink)), max(1, round(height * shrink))
    image = cv2.resize(overview.pixels, size, interpolation=cv2.INTER_AREA)
    downscale = np.divide(extent, size)
    corners = np.stack([coords[:, :2], coords[:, :2] + footprint_px], axis=1) / downscale
    boxes = corners.round().astype(int).tolist()

    covered = np.zeros(image.shape[:2], np.uint8)
    for start, end in boxes:
        cv2.rectangle(covered, start, end, 255, cv2.FILLED)
    image[covered == 0] = (image[covered == 0] * _DIMMING).astype(np.uint8)
    if footprint_px / downscale[0] >= 12:
        for start, end in boxes:
            cv2.rectangle(image, start, end, _TILE_RGB)
    excluded = regions.excluded.draw((0, 0, *extent), *size)
    for mask, colour in ((covered, _TILE_RGB), (excluded, _EXCLUDED_RGB)):
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(image, contours, -1, colour, 2)
    return simplejpeg.encode_jpeg(image, quality=80), (float(downscale[0]), float(downscale[1]))


def _reduced(pixels: Pixels, factor: int) -> Pixels:
    if factor == 1:
        return pixels
    height, width = (max(1, side // factor) for side in pixels.shape[:2])
    whole = pixels[: height * factor, : width * factor]
    return np.asarray(cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
