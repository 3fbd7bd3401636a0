"""Put another tool's features into an artifact, under the tiling that they really have."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from math import inf, log
from pathlib import Path

import numpy as np

from pathforge.core.io.foreign import ForeignFeatures
from pathforge.core.io.h5 import (
    Coords,
    FeatureSpool,
    Inventory,
    open_artifact,
    read_coords,
    read_features,
    write_features,
    write_tiling,
)
from pathforge.core.slide_processing.geometry import MPP_TOLERANCE, UNPLACED_LEVEL
from pathforge.core.slide_processing.jobs import Tiling
from pathforge.utils.errors import SlideError


def place(
    found: ForeignFeatures, mpp: float | None, tilings: Sequence[Tiling], *, is_stated: bool
) -> tuple[Tiling, Coords]:
    """Return the configured tiling that the features have, and their level-0 coordinates.

    ``is_stated`` says that the user wrote the tiling, so it can stand in for what a file omits.
    """
    mpp = mpp or found.nominal_mpp
    if found.footprint is None and not (is_stated and len(tilings) == 1):
        raise SlideError(
            "The file does not say how large its tiles are. Set one tile_px and one tile_mpp "
            "under benchmark_parameters, or give CLAM's folder as --patches."
        )
    if found.corners is None:
        return tilings[0], np.tile(
            np.array([0, 0, 0, 0, UNPLACED_LEVEL], np.int32), (len(found.features), 1)
        )
    if mpp is None:
        raise SlideError(
            "Its coordinates need the slide's resolution: give slides_dir or fallback_mpp."
        )
    pixels_per_unit = 1 / mpp if found.in_microns else 1.0
    if found.footprint is None:
        tiling, footprint_px = tilings[0], tilings[0].tile_px * tilings[0].tile_mpp / mpp
    else:
        footprint_px = found.footprint * pixels_per_unit
        tiling = _matching(found.tile_px, footprint_px * mpp, tilings)
    sizes = np.tile([footprint_px, footprint_px, 0], (len(found.corners), 1))
    rows = np.hstack([found.corners * pixels_per_unit, sizes])
    if not (np.abs(rows) < 2**31).all():
        raise SlideError("Its coordinates are not pixel positions.")
    stride_px = tiling.tile_px - found.overlap_px
    return Tiling(tiling.tile_px, tiling.tile_mpp, stride_px), rows.round().astype(np.int32)


def store_imported(
    artifact: Path,
    tiling: Tiling,
    coords: Coords,
    name: str,
    found: ForeignFeatures,
    *,
    overwrite: bool,
) -> None:
    """Store the features in the order of any stored tiles. Only ``overwrite`` removes work."""
    features = found.features.astype(np.float32)
    with open_artifact(artifact, "a") as handle:
        stored = Inventory.of(handle).tilings.get(tiling.id)
        order = _row_order(read_coords(handle, tiling.id), coords) if stored else None
        if stored and order is not None:
            features = features[order]
            if name in stored.features and np.array_equal(
                read_features(handle, tiling.id, name), features
            ):
                return
            if name in stored.features and not overwrite:
                raise SlideError(f"Other features are stored as {name}; --overwrite replaces them.")
        elif stored and not overwrite:
            raise SlideError(
                f"Other tiles are stored as {tiling.id}. Use another artifacts_dir, "
                "or replace them and their features with --overwrite."
            )
        else:
            write_tiling(handle, tiling.id, coords, asdict(tiling) | {"backend": found.source})
        with closing(FeatureSpool(artifact, features.shape[1])) as spool:
            spool.append(features)
            write_features(handle, tiling.id, name, spool, recipe=None)


def _matching(tile_px: int | None, width_um: float, tilings: Sequence[Tiling]) -> Tiling:
    def mismatch(tiling: Tiling) -> float:
        same_size = tile_px in (None, tiling.tile_px)
        return abs(log(width_um / (tiling.tile_px * tiling.tile_mpp))) if same_size else inf

    nearest = min(tilings, key=mismatch)
    if mismatch(nearest) > log(MPP_TOLERANCE):
        side_px = tile_px or nearest.tile_px
        raise SlideError(
            f"Its tiles are {width_um:.0f} µm wide. Set tile_px: {side_px} and "
            f"tile_mpp: {width_um / side_px:.3g} under benchmark_parameters."
        )
    return nearest


def _row_order(stored: Coords, incoming: Coords) -> list[int] | slice | None:
    """Return where each stored tile is among the incoming ones, if they are the same tiles."""
    if np.array_equal(stored[:, :2], incoming[:, :2]):
        return slice(None)
    rows = {(x, y): row for row, (x, y) in enumerate(incoming[:, :2].tolist())}
    order = [rows.get((x, y), -1) for x, y in stored[:, :2].tolist()]
    return order if sorted(order) == list(range(len(incoming))) else None
