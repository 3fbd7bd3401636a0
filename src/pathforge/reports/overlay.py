"""A heatmap on its slide as a picture, and its tiles as detections for QuPath."""

import json
from collections.abc import Mapping
from math import floor, log10
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from pathforge.core.evaluation.base import Floats
from pathforge.core.io.h5 import Heatmap
from pathforge.core.slide_processing.placement import Placement
from pathforge.reports.canvas import SlideCanvas, colours_of, extent_of
from pathforge.reports.figures import render_png
from pathforge.utils.files import replacing, write_bytes

TOP_TILES = 8
_SIDE_PX, _TILE_PX, _OPACITY = 900, 160, 0.6


def top_tiles(heatmap: Heatmap) -> list[int]:
    """Return the rows with the highest scores, best first."""
    return [int(row) for row in np.argsort(-heatmap.scores, kind="stable")[:TOP_TILES]]


def write_overlay(path: Path, canvas: SlideCanvas, name: str, heatmap: Heatmap, title: str) -> None:
    """Draw the tissue, the heatmap on it, and the top tiles if the slide can be read."""
    place, best = canvas.placement, top_tiles(heatmap)
    side = place.footprint_px
    view = canvas.framing(_SIDE_PX)
    extent = extent_of(*view)
    background = canvas.pixels(*view)

    def draw(figure: Figure) -> None:
        figure.suptitle(title, fontsize=11)
        upper, lower = figure.subfigures(2, 1, height_ratios=(4, 1))  # type: ignore[misc]
        plain, heated = upper.subplots(1, 2)
        # Under the heatmap the tissue is grey, or its own pink and blue would pass for evidence.
        for axes, image in ((plain, background), (heated, background.mean(2))):
            axes.imshow(image, "gray", vmin=-100, vmax=255, extent=extent)
            axes.set_axis_off()
        heated.imshow(
            canvas.heat(heatmap, *view), extent=extent, alpha=_OPACITY, interpolation="nearest"
        )
        limits = (0, 1) if heatmap.scale is None else (-heatmap.scale, heatmap.scale)
        legend = ScalarMappable(Normalize(*limits), colours_of(heatmap))
        upper.colorbar(legend, ax=heated, shrink=0.7, label=f"{name}\n({heatmap.unit})")
        _scale_bar(plain, extent, place.mpp)
        for number, axes in enumerate(lower.subplots(1, TOP_TILES)):
            axes.set_axis_off()
            if number < len(best):
                left, top = heatmap.coords[best[number]].tolist()
                corner = left, top
                plain.add_patch(Rectangle(corner, side, side, fill=False, edgecolor="#00e676"))
                plain.annotate(
                    str(number + 1),
                    corner,
                    va="top",
                    fontsize=7,
                    bbox={"fc": "#00e676", "lw": 0, "pad": 0.8},
                )
                if canvas.has_slide:
                    axes.imshow(canvas.tile(*corner, _TILE_PX))
                    value = limits[0] + heatmap.scores[best[number]] * (limits[1] - limits[0])
                    axes.set_title(f"{number + 1}: {value:.2f}", fontsize=9)

    write_bytes(path, render_png(draw, 12, 7), durable=False)


def write_detections(path: Path, place: Placement, measurements: Mapping[str, Floats]) -> None:
    """Write a square for each tile, counted from the corner of the scanned area as QuPath does."""
    side, names = place.footprint_px, list(measurements)
    corners = (place.coords[:, :2] - place.bounds_origin).tolist()
    rows = np.column_stack(list(measurements.values())).tolist()
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    with replacing(path, durable=False) as draft, draft.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for number, ((x, y), values) in enumerate(zip(corners, rows, strict=True)):
            ring = [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]
            feature = {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring]},
                "properties": {
                    "objectType": "detection",
                    "measurements": dict(zip(names, values, strict=True)),
                },
            }
            file.write(f"{',' if number else ''}\n{encode(feature)}")
        file.write("\n]}\n")


def _scale_bar(axes: Axes, extent: tuple[float, float, float, float], mpp: float) -> None:
    left, right = extent[:2]
    most_um = (right - left) * mpp / 4
    decade = 10 ** floor(log10(most_um))
    length_um = max(step * decade for step in (1, 2, 5) if step * decade <= most_um)
    label = f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} µm"
    share = length_um / mpp / (right - left)
    axes.plot(
        [0, share],
        [-0.02] * 2,
        "k",
        lw=3,
        solid_capstyle="butt",
        transform=axes.transAxes,
        clip_on=False,
    )
    axes.text(share + 0.01, -0.02, label, va="center", transform=axes.transAxes)
