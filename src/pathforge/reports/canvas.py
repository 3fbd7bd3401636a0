"""Any part of a slide, its tissue or a heatmap as pixels. All is placed in level-0 pixels."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, lru_cache
from io import BytesIO
from math import ceil
from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

from pathforge.core.io.h5 import (
    Heatmap,
    layout,
    open_artifact,
    read_inventory,
    read_tissue,
)
from pathforge.core.io.slides import Pixels, Slide, WindowReader, open_slide, slide_digest
from pathforge.core.slide_processing.overview import build_overview
from pathforge.core.slide_processing.placement import Placement
from pathforge.core.slide_processing.regions import Shapes
from pathforge.utils.errors import SlideError
from pathforge.utils.machine import usable_cores

_CACHE_BYTES = 128 << 20
_BLANK, _DAMAGE_RGB = 245, (128, 128, 128)
_POOL = ThreadPoolExecutor(usable_cores(), "pathforge-draw")


def colours_of(heatmap: Heatmap) -> str:
    """Name the colour map: blue to red about zero for a signed heatmap."""
    return "viridis" if heatmap.scale is None else "RdBu_r"


def extent_of(
    x: float, y: float, downscale: float, width: int, height: int
) -> tuple[float, float, float, float]:
    """Return a view's edges as Matplotlib takes them."""
    return x, x + width * downscale, y + height * downscale, y


class SlideCanvas:
    """A slide as its tiles were cut from it. Without its file, the stored overview stands in.

    A view is the level-0 ``x`` and ``y`` of its corner, its ``downscale``, and its size in pixels.
    """

    def __init__(self, artifact: Path, tiling_id: str, slide_path: Path | None) -> None:
        self._artifact, self._slide = artifact, _same_slide(artifact, slide_path)
        placement = Placement.read(artifact, tiling_id, self._slide)
        if placement is None:
            self.close()
            raise SlideError("Its tiles have no coordinates, so there is nothing to draw.")
        self.placement = placement
        if slide := self._slide:  # Neighbouring views share blocks, and a PNG is one block.
            blocks = max(1, _CACHE_BYTES // (3 * int(np.prod(slide.block_shape(0)))))
            slide.read_block = lru_cache(blocks)(slide.read_block)  # type: ignore[method-assign]

    @property
    def has_slide(self) -> bool:
        """Whether full resolution is available."""
        return self._slide is not None

    def close(self) -> None:
        """Release the slide."""
        if self._slide:
            self._slide.close()
            vars(self._slide).pop("read_block", None)

    def framing(self, side_px: int) -> tuple[float, float, float, int, int]:
        """Return the view that holds every tile and a margin, with its longer side so long."""
        corners, margin = self.placement.coords[:, :2], self.placement.footprint_px
        start = np.maximum(corners.min(0) - margin, 0)
        end = np.minimum(
            corners.max(0) + 2 * margin, np.maximum(self.placement.size, start + margin)
        )
        downscale = float((end - start).max()) / side_px
        width, height = np.maximum((end - start) / downscale, 1).round().astype(int).tolist()
        return float(start[0]), float(start[1]), downscale, width, height

    def thumbnail(self, side_px: int) -> Pixels:
        """Return the slide, cropped to its tiles."""
        return self.pixels(*self.framing(side_px))

    def tile(self, x: float, y: float, side_px: int) -> Pixels:
        """Return the tile with this corner."""
        return self.pixels(x, y, self.placement.footprint_px / side_px, side_px, side_px)

    def pixels(self, x: float, y: float, downscale: float, width: int, height: int) -> Pixels:
        """Return a view of the slide as RGB."""
        slide = self._slide
        if slide is None:
            return _resampled(*self._overview, x, y, downscale, width, height)
        level = [lv for lv in slide.levels if lv.scale_numerator <= max(downscale, 1)][-1]
        scale = level.scale_numerator
        if downscale > 4 * scale and downscale >= self._overview[1] / 2:
            return _resampled(*self._overview, x, y, downscale, width, height)
        corner = np.array([[x // scale, y // scale]], np.int64)
        side_px = ceil(max(width, height) * downscale / scale) + bool(x % scale or y % scale)
        reader = WindowReader(slide, level, side_px, corner, _POOL, 1 << 62, damage_rgb=_DAMAGE_RGB)
        (window,) = reader.read(range(1), lambda pixels: pixels)
        assert window is not None
        return _resampled(window, scale, x % scale, y % scale, downscale, width, height)

    def tissue(self, x: float, y: float, downscale: float, width: int, height: int) -> Pixels:
        """Return a view of the tissue's outline as RGBA."""
        margin = 2 * downscale  # So that the edge of the view is not taken for an outline.
        box = (
            x - margin,
            y - margin,
            x + width * downscale + margin,
            y + height * downscale + margin,
        )
        inside = self._tissue.draw(box, width + 4, height + 4)
        outline = cv2.morphologyEx(inside, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))[
            2:-2, 2:-2
        ]
        return np.asarray(
            (outline[..., None] > 0) * np.array([0, 160, 70, 255], np.uint8), np.uint8
        )

    def heat(
        self, heatmap: Heatmap, x: float, y: float, downscale: float, width: int, height: int
    ) -> Pixels:
        """Return a view of a heatmap as RGBA. Where tiles overlap, their scores are averaged."""
        start = (heatmap.coords.astype(np.float64) - (x, y)) / downscale
        end = np.maximum(
            np.rint(start + self.placement.footprint_px / downscale), np.rint(start) + 1
        )
        seen = (end[:, 0] > 0) & (end[:, 1] > 0) & (start[:, 0] < width) & (start[:, 1] < height)
        corners = (np.rint(a[seen]).clip(0, (width, height)).astype(np.int64) for a in (start, end))
        boxes = np.hstack(list(corners))
        total, count = (
            _painted(boxes, w, width, height) for w in (heatmap.scores[seen], np.ones(len(boxes)))
        )
        rgba = colormaps[colours_of(heatmap)]((total / np.maximum(count, 1)).clip(0, 1), bytes=True)
        return np.asarray(rgba * (count > 0.5)[..., None], np.uint8)

    @cached_property
    def _overview(self) -> tuple[Pixels, float]:
        place = self.placement
        if self._slide:
            overview = build_overview(self._slide, place.mpp, _POOL, _CACHE_BYTES, to_srgb=False)
            return overview.pixels, overview.downscale
        if place.overview_jpeg and place.overview_downscale:
            image = Image.open(BytesIO(place.overview_jpeg)).convert("RGB")
            return np.asarray(image), place.overview_downscale
        return np.full((1, 1, 3), _BLANK, np.uint8), max(place.size)

    @cached_property
    def _tissue(self) -> Shapes:
        with open_artifact(self._artifact) as handle:
            return Shapes(read_tissue(handle, layout.DETECTED_TISSUE) or read_tissue(handle))


def _same_slide(artifact: Path, path: Path | None) -> Slide | None:
    """Open the slide, unless it is gone or is no longer the one that was encoded."""
    record = read_inventory(artifact).slide
    with suppress(SlideError, OSError):
        if path and (record is None or slide_digest(path) == record["digest"]):
            return open_slide(path)
    return None


def _resampled(
    image: Pixels, scale: float, x: float, y: float, downscale: float, width: int, height: int
) -> Pixels:
    """Return a view of an image whose pixels each span ``scale`` level-0 pixels."""
    zoom = downscale / scale
    if (factor := min(int(zoom), *image.shape[:2])) > 1:  # Averaging first avoids aliasing.
        image, scale = np.asarray(Image.fromarray(image).reduce(factor)), scale * factor
        zoom /= factor
    shift = (zoom - 1) / 2
    matrix = np.array([[zoom, 0, x / scale + shift], [0, zoom, y / scale + shift]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    view = cv2.warpAffine(image, matrix, (width, height), flags=flags, borderValue=(255, 255, 255))
    return np.asarray(view, np.uint8)


def _painted(
    boxes: NDArray[np.int64], weights: NDArray[np.floating], width: int, height: int
) -> NDArray[np.float64]:
    """Sum weighted rectangles, in a time that does not depend on their area."""
    left, top, right, bottom = boxes.T
    places = np.concatenate([top, top, bottom, bottom]) * (width + 1) + np.concatenate(
        [left, right] * 2
    )
    signed = np.concatenate([weights, -weights, -weights, weights])
    corners = np.bincount(places, signed, (width + 1) * (height + 1)).reshape(height + 1, -1)
    return np.asarray(corners.cumsum(0).cumsum(1)[:height, :width], np.float64)
