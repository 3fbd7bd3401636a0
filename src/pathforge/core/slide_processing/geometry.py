"""Which level to read, and how many of its pixels make a tile."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathforge.core.io.h5 import Coords
from pathforge.core.io.slides import Slide
from pathforge.core.slide_processing.jobs import Tiling
from pathforge.planner import MAX_TILE_SIDE, PyramidLevel
from pathforge.utils.errors import SlideError
from pathforge.utils.limits import SLIDE_TILES

# Scanners' nominal resolutions differ by this much, so a slightly coarser source still serves.
MPP_TOLERANCE = 1.1
# The level of rows that were imported without coordinates.
UNPLACED_LEVEL = -1


@dataclass(frozen=True)
class Geometry:
    """Windows of ``read_px`` every ``step_px``, both in pixels of ``level``."""

    level: PyramidLevel
    read_px: int
    step_px: int

    @property
    def footprint_px(self) -> int:
        """A tile's side in level-0 pixels."""
        return self.read_px * self.level.scale_numerator

    def corners(self, coords: Coords) -> NDArray[np.int64]:
        """Convert stored coordinates to corners in the level's own pixels."""
        return np.rint(coords[:, :2] / self.level.scale_numerator).astype(np.int64)


def choose_geometry(slide: Slide, mpp: float, tiling: Tiling) -> Geometry:
    """Pick the coarsest level that is fine enough, and windows of the tiling's size in microns."""
    ratio = tiling.tile_mpp / mpp
    fine_enough = [
        level for level in slide.levels if level.scale_numerator <= ratio * MPP_TOLERANCE
    ]
    if not fine_enough:
        raise SlideError(
            f"The scan has {mpp:.4g} µm/px, too coarse for tile_mpp {tiling.tile_mpp:g}."
        )
    zoom = ratio / fine_enough[-1].scale_numerator
    read_px = round(tiling.tile_px * zoom)
    if read_px > MAX_TILE_SIDE:
        raise SlideError(
            f"A tile would span {read_px} pixels of the nearest level, and the limit is "
            f"{MAX_TILE_SIDE}. Lower tile_px or tile_mpp."
        )
    level, step_px = fine_enough[-1], max(1, round(tiling.stride_px * zoom))
    SLIDE_TILES.check(level.width * level.height / step_px**2, "The slide", SlideError)
    return Geometry(level, read_px, step_px)


def stored_geometry(slide: Slide, mpp: float, tiling: Tiling, coords: Coords) -> Geometry:
    """Recover the windows of stored coordinates, checking that they suit this slide."""
    if not len(coords):
        return choose_geometry(slide, mpp, tiling)
    read_px, _, index = coords[0, 2:].tolist()
    if index == UNPLACED_LEVEL:
        raise SlideError(
            f"The tiles {tiling.id} were imported without coordinates, so cannot be read."
        )
    advice = "Check that the artifact is this slide's, or delete it to extract again."
    is_uniform = (coords[:, 2:] == (read_px, read_px, index)).all()
    is_inside = (coords[:, :2] < (slide.width, slide.height)).all()
    if not (is_uniform and is_inside and 0 <= index < len(slide.level_sizes)):
        raise SlideError(f"The stored tiles do not fit the slide's pyramid. {advice}")
    level = [level for level in slide.levels if level.index <= index][-1]
    if level.index != index:
        read_px = round(read_px * level.width / slide.level_sizes[index][0])
    geometry = Geometry(level, read_px, read_px)
    width_um, wanted_um = geometry.footprint_px * mpp, tiling.tile_px * tiling.tile_mpp
    if not 1 / MPP_TOLERANCE <= width_um / wanted_um <= MPP_TOLERANCE:
        raise SlideError(
            f"The stored tiles are {width_um:.0f} µm wide, not {wanted_um:.0f}. {advice}"
        )
    return geometry
