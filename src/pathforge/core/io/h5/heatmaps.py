"""Heatmaps: a score from 0 to 1 at each tile's corner."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathforge.core.io.h5 import layout
from pathforge.core.io.h5.base import FileHandleH5
from pathforge.core.io.h5.values import Json, get_json, put, put_json
from pathforge.utils.files import folder_name


@dataclass(frozen=True)
class Heatmap:
    """(K, 2) level-0 corners and their scores.

    With a ``scale`` the map is signed: a score of 0.5 is no evidence, and 1 is ``scale`` units.
    """

    coords: NDArray[np.float32]
    scores: NDArray[np.float32]
    scale: float | None = None
    unit: str = ""


def write_heatmaps(
    handle: FileHandleH5,
    tiling_id: str,
    model: str,
    heatmaps: Mapping[str, Heatmap],
    metadata: Json,
) -> None:
    """Store one model's maps beside any other model's."""
    for name, heatmap in heatmaps.items():
        group = layout.heatmap(tiling_id, folder_name(f"{model}_{name}"))
        put(handle.h5, f"{group}/coords", data=heatmap.coords, dtype=np.float32)
        put(handle.h5, f"{group}/scores", data=heatmap.scores, dtype=np.float32)
        own = {"model": model, "name": name, "scale": heatmap.scale, "unit": heatmap.unit}
        fixed = {"coord_space": "level0_xy", "zero": None if heatmap.scale is None else 0.5}
        put_json(handle.h5, f"{group}/metadata", metadata | own | fixed)


def read_heatmaps(
    handle: FileHandleH5, tiling_id: str, model: str | None = None
) -> dict[str, Heatmap]:
    """Return one model's maps by name, or by default those that name no model."""
    heatmaps = {}
    for key, group in handle.h5.get(layout.heatmap(tiling_id), {}).items():
        metadata = get_json(group["metadata"])
        if metadata.get("model") == model:
            heatmaps[metadata.get("name", key)] = Heatmap(
                group["coords"][()],
                group["scores"][()],
                metadata.get("scale"),
                metadata.get("unit", ""),
            )
    return heatmaps
