"""Where an artifact's tiles lie on their slide."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pathforge.core.io.h5 import (
    Coords,
    Inventory,
    open_artifact,
    read_coords,
    read_overview,
)
from pathforge.core.io.slides import Slide
from pathforge.core.slide_processing.geometry import UNPLACED_LEVEL


@dataclass(frozen=True)
class Placement:
    """A tiling in level-0 pixels, with the stored picture that can stand in for the slide."""

    coords: Coords
    footprint_px: int
    mpp: float
    size: tuple[int, int]
    bounds_origin: tuple[int, int]
    overview_jpeg: bytes | None
    overview_downscale: float | None

    @classmethod
    def read(cls, artifact: Path, tiling_id: str, slide: Slide | None) -> "Placement | None":
        """Return None for a tiling with no tile, or none whose place is known."""
        with open_artifact(artifact) as handle:
            held, coords = Inventory.of(handle), read_coords(handle, tiling_id)
            jpeg = read_overview(handle, tiling_id)
        if not len(coords) or coords[0, 4] == UNPLACED_LEVEL:
            return None
        record, spec = held.slide or {}, held.tilings[tiling_id].spec
        sizes = slide.level_sizes if slide else record.get("level_sizes")
        read_px, _, level = coords[0, 2:].tolist()
        if sizes and level < len(sizes):
            footprint_px = round(read_px * sizes[0][0] / sizes[level][0])
        else:
            footprint_px = read_px * _scale_from_spacing(coords, level)
        width, height = sizes[0] if sizes else (coords[:, :2].max(0) + footprint_px).tolist()
        x, y = slide.bounds_origin if slide else record.get("bounds_origin", (0, 0))
        mpp = record.get("mpp") or spec["tile_px"] * spec["tile_mpp"] / footprint_px
        downscale = spec.get("tiles_overview_downscale_x")
        return cls(coords, footprint_px, mpp, (width, height), (x, y), jpeg, downscale)


def _scale_from_spacing(coords: Coords, level: int) -> int:
    """The original stores no downsample, but its neighbouring tiles are one tile apart."""
    if level == 0:
        return 1
    ordered = coords[np.lexsort((coords[:, 0], coords[:, 1])), :2]
    steps = np.abs(np.diff(ordered, axis=0))
    aligned = steps.sum(1)[(steps == 0).sum(1) == 1]
    return max(1, round(aligned.min() / coords[0, 2])) if len(aligned) else int(4**level)
