"""What stored work was made with, and how that differs from what is asked for now."""

import json
from math import dist, hypot
from operator import eq
from pathlib import Path
from typing import Any

from pathforge.config import SlideProcessingConfig
from pathforge.core.io.h5 import StoredTiling
from pathforge.core.io.h5.values import Json
from pathforge.core.slide_processing.jobs import FeatureSet, Tiling
from pathforge.utils.cache import content_digest
from pathforge.utils.digests import canonical_json

_UNPRINTABLE = {
    "tissue_annotations": "other regions from tissue_annotations_dir",
    "weights_digest": "other encoder weights",
    "preprocessing": "other preprocessing",
    "probe": "other code in the encoder",
}
# Well above what devices differ by.
_PROBE_TOLERANCE = 0.01


def tiling_recipe(
    settings: SlideProcessingConfig,
    tiling: Tiling,
    regions_path: Path | None,
    fallback_mpp: float | None,
) -> Json:
    """Return the settings that decide which tiles a slide has."""
    return {
        "tissue_annotations": content_digest([regions_path]) if regions_path else None,
        "segmentation_method": None if regions_path else settings.segmentation_method,
        "min_tissue_percent": settings.tissue_threshold_percent,
        "stride_px": tiling.stride_px,
        "apply_icc_profile": settings.apply_icc_profile,
        "fallback_mpp": fallback_mpp,
    }


def feature_identity(
    settings: SlideProcessingConfig, feature_set: FeatureSet, encoder: Json
) -> Json:
    """Return what feature sets of one tiling must share to be compatible."""
    pixels = settings.model_dump(include={"apply_icc_profile", "half_size_decoding"})
    return dict(
        json.loads(canonical_json(encoder | pixels | {"color_norm": feature_set.color_norm}))
    )


def identity_of(recipe: Json) -> Json:
    """Return a recipe's identity, with the probe of a user's own encoder."""
    return {**recipe["identity"], "probe": recipe.get("probe")}


def tiling_conflict(
    stored: StoredTiling, wanted: Json, settings: SlideProcessingConfig
) -> str | None:
    """Name the setting that stored tiles were made with, if it is not the wanted one."""
    if stored.recipe is None:  # Another program's tiles are taken as they are, if they can be.
        chose_spacing = settings.stride_px is not None or settings.overlap_px is not None
        return (
            difference(stored.spec, {"stride_px": wanted["stride_px"]}) if chose_spacing else None
        )
    if None in (stored.recipe["fallback_mpp"], wanted["fallback_mpp"]):
        wanted = wanted | {"fallback_mpp": stored.recipe["fallback_mpp"]}
    return difference(stored.recipe, wanted)


def difference(stored: Json, wanted: Json) -> str | None:
    """Describe the first setting in which a stored recipe departs from the wanted one."""
    # Any other difference changes the probe too, and says more.
    for key in sorted(wanted, key=lambda key: (key == "probe", key not in _UNPRINTABLE)):
        value = wanted[key]
        if not (_probes_agree if key == "probe" else eq)(stored.get(key), value):
            spelled = f"{key} {json.dumps(stored.get(key))}, not {json.dumps(value)}"
            return _UNPRINTABLE.get(key, spelled)
    return None


def _probes_agree(one: Any, other: Any) -> bool:
    return not (one and other) or dist(one, other) <= _PROBE_TOLERANCE * hypot(*other)
