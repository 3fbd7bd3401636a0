"""The reader contract: a pyramid whose levels are grids of independently decoded blocks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pathforge.planner import PyramidLevel, scale_fits
from pathforge.utils import limits
from pathforge.utils.errors import SlideError

Pixels = NDArray[np.uint8]
WHITE = 255


class UnreadableBlockError(SlideError):
    """One block of a slide is damaged."""


class Slide(ABC):
    """An open brightfield slide. Label and macro images are out of its reach.

    Attributes:
        level_sizes: Width and height of each of the file's levels, finest first.
        levels: Those whose scale is known exactly; only they are read.
        declared_mpp: The microns per pixel that the file claims on each axis, unchecked.
        bounds_origin: The corner of the scanned area, which QuPath treats as its origin.
    """

    level_sizes: Sequence[tuple[int, int]]
    levels: tuple[PyramidLevel, ...]
    declared_mpp: tuple[float, float] | None = None
    objective_power: float | None = None
    bounds_origin: tuple[int, int] = (0, 0)
    icc_profile: bytes | None = None

    @property
    def width(self) -> int:
        """Level-0 pixels across."""
        return self.level_sizes[0][0]

    @property
    def height(self) -> int:
        """Level-0 pixels down."""
        return self.level_sizes[0][1]

    @abstractmethod
    def block_shape(self, level: int) -> tuple[int, int]:
        """Return the height and width of a level's blocks."""

    @abstractmethod
    def read_block(self, level: int, row: int, column: int) -> Pixels:
        """Decode one block to RGB, from any thread. Padding past the level's edge is ignored."""

    def halved(self, level: PyramidLevel) -> "Slide | None":
        """Return a view in which a level decodes at half its size for less work, if it can."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Release the file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def integer_scale(base: tuple[int, int], size: tuple[int, int]) -> int | None:
    """Return the integer by which ``base`` was divided to give ``size``, if there is one."""
    nearest = max(1, round(max(base) / max(size)))
    # A tiny level fits several integers, and scanners divide by powers of two.
    for scale in (1 << round(np.log2(nearest)), nearest):
        if scale_fits(base[0], size[0], scale) and scale_fits(base[1], size[1], scale):
            return scale
    return None


def exact_levels(sizes: Sequence[tuple[int, int]]) -> tuple[PyramidLevel, ...]:
    """Keep the levels with an integer scale. Any other would drift from level 0."""
    limits.SLIDE_SIDE_PX.check(max(sizes[0]), "The slide", SlideError)
    limits.SLIDE_AREA_PX.check(sizes[0][0] * sizes[0][1], "The slide", SlideError)
    levels: list[PyramidLevel] = []
    for index, size in enumerate(sizes):
        scale = integer_scale(sizes[0], size)
        if scale and (not levels or scale > levels[-1].scale_numerator):
            levels.append(PyramidLevel(index, *size, scale))
    return tuple(levels)


def on_white(rgba: Pixels, *, premultiplied: bool = False) -> Pixels:
    """Composite onto white, so that what was never scanned reads as glass."""
    rgb, alpha = rgba[..., :3], rgba[..., 3:4]
    if alpha.min() == WHITE:
        return np.ascontiguousarray(rgb)
    if not premultiplied:
        rgb = ((rgb.astype(np.uint16) * alpha + 127) // WHITE).astype(np.uint8)
    return np.minimum(rgb, alpha) + (WHITE - alpha)


def not_brightfield(what: str) -> SlideError:
    """Return the error for an image of another kind."""
    return SlideError(f"The file is {what}. PathForge reads flat, 8-bit RGB brightfield images.")
