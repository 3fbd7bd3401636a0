"""Tissue outlines."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pathforge.core.io.h5 import layout
from pathforge.core.io.h5.base import FileHandleH5
from pathforge.core.io.h5.values import Json, finished, get_json, json_attribute, put_json

# Closed (N, 2) rings in level-0 pixels: the outline, then its holes.
Polygon = list[NDArray[np.float64]]


def write_tissue(
    handle: FileHandleH5, tissue: Sequence[Polygon], excluded: Sequence[Polygon], recipe: Json
) -> None:
    """Store the tissue, and the ink or ignored regions that no tile may touch."""
    file = handle.h5
    foreign = (stored := finished(file, layout.TISSUE)) and json_attribute(stored) is None
    home = layout.DETECTED_TISSUE if foreign else layout.TISSUE
    for path, polygons in ((home, tissue), (layout.EXCLUDED, excluded)):
        rings = [[ring.round(2).tolist() for ring in polygon] for polygon in polygons]
        put_json(file, path, rings, recipe)


def read_tissue(handle: FileHandleH5, path: str = layout.TISSUE) -> list[Polygon]:
    """Return the stored polygons, if any."""
    polygons = get_json(stored) if (stored := finished(handle.h5, path)) else []
    return [[np.array(ring, np.float64) for ring in polygon] for polygon in polygons]
