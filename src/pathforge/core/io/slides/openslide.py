"""The reference reader, for scanners' own formats."""

from pathlib import Path

import numpy as np
from openslide import OpenSlide, OpenSlideCache, OpenSlideError

from pathforge.core.io.slides.base import (
    Pixels,
    Slide,
    UnreadableBlockError,
    exact_levels,
    on_white,
)
from pathforge.core.io.slides.resolution import positive_number

_BLOCK_PX = 256
_CACHE_BYTES = 16 << 20


class OpenSlideSlide(Slide):
    """Anything that OpenSlide opens."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cache = OpenSlideCache(_CACHE_BYTES)
        self._slide = slide = self._open()
        self.level_sizes = slide.level_dimensions
        self.levels = exact_levels(self.level_sizes)
        self._downsamples = slide.level_downsamples
        self._numbers = numbers = {
            key.removeprefix("openslide."): number
            for key, text in slide.properties.items()
            if key.startswith("openslide.") and (number := positive_number(text))
        }
        if "mpp-x" in numbers:
            self.declared_mpp = numbers["mpp-x"], numbers.get("mpp-y", numbers["mpp-x"])
        # A DICOM level that was downloaded alone still names the objective of the full scan.
        if slide.properties.get("openslide.vendor") != "dicom":
            self.objective_power = numbers.get("objective-power")
        self.bounds_origin = int(numbers.get("bounds-x", 0)), int(numbers.get("bounds-y", 0))
        # Unlike color_profile, this does not parse it, so a bad one matters only if it is applied.
        self.icc_profile = slide.read_region((0, 0), 0, (0, 0)).info.get("icc_profile")

    def block_shape(self, level: int) -> tuple[int, int]:
        # Following the file's own tiles, where they are squarish, decodes each of them once.
        height, width = (
            int(self._numbers.get(f"level[{level}].tile-{side}", 0)) for side in ("height", "width")
        )
        if min(height, width) >= 128 and max(height, width) <= 1024:
            return height, width
        return _BLOCK_PX, _BLOCK_PX

    def read_block(self, level: int, row: int, column: int) -> Pixels:
        height, width = self.block_shape(level)
        # OpenSlide divides the corner by its own downsample, not by the true scale.
        downsample = self._downsamples[level]
        corner = round(column * width * downsample), round(row * height * downsample)
        try:
            region = self._slide.read_region(corner, level, (width, height))
        except OpenSlideError:
            # One error spoils a handle for every thread, so only a private one tells whose it was.
            self._slide = self._open()
            with self._open() as private:
                try:
                    region = private.read_region(corner, level, (width, height))
                except OpenSlideError as error:
                    raise UnreadableBlockError(str(error)) from error
        return on_white(np.asarray(region))

    def close(self) -> None:
        self._slide.close()

    def _open(self) -> OpenSlide:
        slide = OpenSlide(self._path)
        slide.set_cache(self._cache)
        return slide
