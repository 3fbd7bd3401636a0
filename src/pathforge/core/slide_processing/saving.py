"""Store a slide's results in one atomic write."""

from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from pathforge.config import SlideProcessingConfig
from pathforge.core.io.h5 import (
    FileHandleH5,
    Inventory,
    layout,
    open_artifact,
    read_coords,
    write_features,
    write_tiling,
    write_tissue,
)
from pathforge.core.io.h5.values import Json
from pathforge.core.slide_processing.jobs import BagResult, FeatureSet, SlideResult
from pathforge.core.slide_processing.recipes import tiling_recipe
from pathforge.utils.digests import canonical_json
from pathforge.utils.errors import SlideError


def save_result(
    result: SlideResult, settings: SlideProcessingConfig, recipe_of: Callable[[FeatureSet], Json]
) -> None:
    """Write every feature set that succeeded. Work on an earlier version of the slide goes."""
    bags = [bag for bag in result.bags if not bag.has_failed]
    if not bags:
        return
    path, digest = result.job.artifact_path, result.record["digest"]
    with open_artifact(path, "a") as handle:
        # Checked under the lock, as another run may have renewed the artifact meanwhile.
        recorded = Inventory.of(handle).slide
        if recorded and recorded["digest"] != digest:
            handle.h5.clear()
        handle.h5.attrs[layout.SLIDE_ATTRIBUTE] = canonical_json(result.record)
        for bag in bags:
            tiles = _save_tiling(handle, result, bag, settings)
            for feature_set, spool in bag.features.items():
                if feature_set not in bag.errors:
                    recipe = recipe_of(feature_set) | {"slide_digest": digest, "tiling": tiles}
                    write_features(handle, bag.job.tiling.id, feature_set.name, spool, recipe)


def _save_tiling(
    handle: FileHandleH5, result: SlideResult, bag: BagResult, settings: SlideProcessingConfig
) -> Json:
    """Store the tiles unless they are there, and return how they were made."""
    tiling = bag.job.tiling
    fallback_mpp = result.record["mpp"] if result.record["is_fallback"] else None
    recipe = tiling_recipe(settings, tiling, result.job.regions_path, fallback_mpp)
    stored = Inventory.of(handle).tilings.get(tiling.id)
    if stored and (not bag.job.replaces_coords or stored.recipe == recipe):
        if np.array_equal(read_coords(handle, tiling.id), bag.coords):
            return asdict(tiling) | (stored.recipe or stored.spec)
        if not bag.job.replaces_coords:
            raise SlideError("Another run stored different tiles meanwhile. Run again.")
    if result.regions is None or bag.overview_downscale is None:
        raise SlideError("Another run removed the stored tiles meanwhile. Run again.")
    spec = asdict(tiling) | {
        "backend": settings.backend,
        "unreadable_tiles": bag.unreadable_tiles,
        "tiles_overview_downscale_x": bag.overview_downscale[0],
        "tiles_overview_downscale_y": bag.overview_downscale[1],
    }
    write_tiling(handle, tiling.id, bag.coords, spec, recipe, bag.overview_jpeg, bag.plan_digests)
    write_tissue(handle, result.regions.tissue.polygons, result.regions.excluded.polygons, recipe)
    return asdict(tiling) | recipe
