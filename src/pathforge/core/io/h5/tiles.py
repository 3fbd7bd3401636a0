"""A tiling: its coordinates, specification and picture."""

import numpy as np
from numpy.typing import NDArray

from pathforge.core.io.h5 import layout
from pathforge.core.io.h5.base import FileHandleH5
from pathforge.core.io.h5.values import Json, finished, put, put_json

# Rows of level-0 x and y, then the width and height read, in pixels of the level that follows.
Coords = NDArray[np.int32]


def write_tiling(
    handle: FileHandleH5,
    tiling_id: str,
    coords: Coords,
    spec: Json,
    recipe: Json | None = None,
    overview_jpeg: bytes | None = None,
    plan_digests: list[str] | None = None,
) -> None:
    """Store a tiling, removing any earlier one and all that was aligned with its rows."""
    file = handle.h5
    if layout.bag(tiling_id) in file:
        del file[layout.bag(tiling_id)]
    put(file, layout.bag(tiling_id, "coords"), recipe, data=coords.reshape(-1, 5), dtype=np.int32)
    put_json(file, layout.bag(tiling_id, "tiling_spec"), spec | {"coord_space": "level0"})
    if overview_jpeg:
        jpeg = np.frombuffer(overview_jpeg, np.uint8)
        put(file, layout.bag(tiling_id, "tiles_overview"), data=jpeg)
    if plan_digests:
        put_json(file, layout.bag(tiling_id, "plan_digests"), plan_digests)


def read_coords(handle: FileHandleH5, tiling_id: str) -> Coords:
    """Return a tiling's (N, 5) coordinates."""
    return np.asarray(handle.h5[layout.bag(tiling_id, "coords")][()], np.int32)


def read_overview(handle: FileHandleH5, tiling_id: str) -> bytes | None:
    """Return the JPEG of a tiling on its slide, if there is one."""
    jpeg = finished(handle.h5, layout.bag(tiling_id, "tiles_overview"))
    return bytes(jpeg[()]) if jpeg else None
