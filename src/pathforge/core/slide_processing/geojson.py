"""The user's own regions, as QuPath exports them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pathforge.core.io.h5 import Polygon
from pathforge.core.io.slides import Slide
from pathforge.core.slide_processing.regions import Regions, Shapes
from pathforge.utils.errors import InputError, SlideError, cause_of
from pathforge.utils.files import read_text
from pathforge.utils.limits import REGIONS_BYTES


def read_regions(path: Path, slide: Slide) -> Regions:
    """Read a slide's annotations. Those of a class such as ``Ignore*`` are excluded."""
    tissue: list[Polygon] = []
    excluded: list[Polygon] = []
    try:
        content = json.loads(read_text(path, REGIONS_BYTES))
        for rings, is_ignored in _polygons(content, is_ignored=False):
            # QuPath crops a slide to its scanned area, and counts from that corner.
            polygon = [_closed(ring) + slide.bounds_origin for ring in rings]
            (excluded if is_ignored else tissue).extend([polygon] if polygon else [])
    except InputError as error:
        raise SlideError(str(error)) from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise SlideError(f"{path.name} is not valid GeoJSON ({cause_of(error)}).") from error
    if not tissue:
        raise SlideError(f"{path.name} holds no polygon to tile. Remove it to detect the tissue.")
    regions = Regions(Shapes(tissue), Shapes(excluded))
    boxes = regions.tissue.boxes
    if ((boxes[:, :2] >= (slide.width, slide.height)) | (boxes[:, 2:] <= 0)).any():
        raise SlideError(f"{path.name} has a region outside the slide. Is it another slide's?")
    return regions


def _polygons(node: Any, *, is_ignored: bool) -> Iterator[tuple[Any, bool]]:
    kind = "list" if isinstance(node, list) else node["type"]
    if kind in ("Polygon", "MultiPolygon"):
        for rings in [node["coordinates"]] if kind == "Polygon" else node["coordinates"]:
            yield rings, is_ignored
    elif kind == "Feature" and node["geometry"]:
        classification = (node.get("properties") or {}).get("classification") or {}
        if isinstance(classification, dict):
            classification = classification.get("name") or classification.get("names", [""])[0]
        ignored = str(classification).casefold().startswith("ignore")
        yield from _polygons(node["geometry"], is_ignored=ignored)
    elif kind in ("list", "FeatureCollection", "GeometryCollection"):
        children = node if kind == "list" else node.get("features", node.get("geometries"))
        for child in children:
            yield from _polygons(child, is_ignored=is_ignored)


def _closed(points: Any) -> Any:
    ring = np.array(points, np.float64)[:, :2]
    if ring.shape[1] < 2 or len(ring) < 3 or not np.isfinite(ring).all():
        raise ValueError("a ring needs at least three points with finite x and y")
    return ring if (ring[0] == ring[-1]).all() else np.vstack([ring, ring[:1]])
