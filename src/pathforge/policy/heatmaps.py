"""Store and draw one bag's heatmaps, slide by slide."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from pathforge.core.datasets import WSI
from pathforge.core.datasets.bags import Bag
from pathforge.core.evaluation.base import Floats
from pathforge.core.explainer_base import Explanation
from pathforge.core.io.h5 import Coords, Heatmap, open_artifact, write_heatmaps
from pathforge.core.slide_processing.placement import Placement
from pathforge.inference.predictor import Predictor
from pathforge.reports.canvas import SlideCanvas
from pathforge.reports.overlay import write_detections, write_overlay
from pathforge.reports.viewer.index import in_words


def as_heatmaps(maps: Mapping[str, Explanation], coords: Coords, rows: slice) -> dict[str, Heatmap]:
    """Place one slide's rows of a bag's maps."""
    corners = coords[:, :2].astype(np.float32)
    return {
        name: Heatmap(corners, found.scores[rows].astype(np.float32), found.scale, found.unit)
        for name, found in maps.items()
    }


def save_heatmaps(
    predictor: Predictor,
    slides: Sequence[WSI],
    bag: Bag,
    output: Floats,
    explainers: Sequence[str],
    folder: Path,
) -> None:
    """Write each slide's maps to its artifact, and its picture and detections to ``folder``."""
    maps, end = predictor.explain(bag, explainers), 0
    tiling_id, task = predictor.tiling_id, predictor.task
    for wsi, part in zip(slides, bag.parts, strict=True):
        rows = slice(end, end := end + part.stored.rows)
        stored = Placement.read(wsi.artifact_path, tiling_id, None)
        if stored is None or len(stored.coords) != part.stored.rows:  # The rows have no place.
            continue
        with closing(SlideCanvas(wsi.artifact_path, tiling_id, wsi.path)) as canvas:
            place, leading = canvas.placement, task.leading_map(output)
            heatmaps = as_heatmaps(maps, place.coords, rows)
            with open_artifact(wsi.artifact_path, "a") as handle:
                metadata = {"tile_px_level0": place.footprint_px}
                write_heatmaps(handle, tiling_id, predictor.package.id, heatmaps, metadata)
            title = f"{wsi.slide}: {in_words(task.prediction_cells(output))}"
            write_overlay(folder / f"{wsi.slide}.png", canvas, leading, heatmaps[leading], title)
        measurements = {name: found.values[rows] for name, found in maps.items()}
        measurements["attention_percentile"] = maps["attention"].scores[rows]
        write_detections(folder / f"{wsi.slide}.geojson", place, measurements)
