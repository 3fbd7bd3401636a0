"""A slide's tile plan, as a record that holds no pixels and no names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pathforge.config import Config
from pathforge.core.experiments import Experiment
from pathforge.core.slide_processing.geometry import choose_geometry
from pathforge.core.slide_processing.source import open_source
from pathforge.core.slide_processing.views import USUAL_VIEW
from pathforge.planner import SLIDE_TILE_SCHEMA_VERSION
from pathforge.utils.errors import InputError, SlideError


def audit_plan(
    path: str | Path,
    *,
    tile_px: int = 256,
    tile_mpp: float = 0.5,
    fallback_mpp: float | None = None,
    regions: str | Path | None = None,
    slide_processing: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Plan a slide as extraction would for an encoder with a 224 px input."""
    # The settings pass through a whole configuration, so that they obey the same rules.
    experiment = Experiment(
        Config.from_dict(
            {
                "experiment": {"annotation_file": "unused"},
                "datasets": [{"name": "unused", "artifacts_dir": "unused"}],
                "benchmark_parameters": {"tile_px": tile_px, "tile_mpp": tile_mpp},
                "slide_processing": slide_processing,
            }
        )
    )
    settings, (tiling,) = experiment.cfg.slide_processing, experiment.tilings
    try:
        regions_path = Path(regions) if regions else None
        with open_source(Path(path), settings, fallback_mpp, regions_path) as source:
            geometry = choose_geometry(source.slide, source.mpp, tiling)
            admission = source.admit(geometry, tiling.tile_px, [USUAL_VIEW])
            partitions = list(source.partitions(geometry, admission))
    except SlideError as error:
        raise InputError(f"{path}: {error}") from error
    return {
        "schema_version": SLIDE_TILE_SCHEMA_VERSION,
        "source_digest": source.record["digest"],
        "source_width": source.slide.width,
        "source_height": source.slide.height,
        "source_mpp": source.mpp,
        "selected_count": sum(len(part.plan.selected_tiles) for part in partitions),
        "peak_working_bytes": max(part.plan.peak_working_bytes for part in partitions),
        "review_required": True,
        "partitions": [
            {"origin": list(part.origin), "digest": part.plan.digest, "plan": part.plan.to_dict()}
            for part in partitions
        ],
    }
