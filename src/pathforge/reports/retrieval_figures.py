"""Pictures of a query beside its hits, and of the tiles that represent a slide."""

from contextlib import closing, suppress
from functools import lru_cache
from math import ceil
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from pathforge.core.datasets import WSI
from pathforge.core.io.slides import Pixels
from pathforge.reports.canvas import SlideCanvas, extent_of
from pathforge.reports.figures import render_png
from pathforge.reports.retrieval_results import RetrievalResult, RetrievalRun
from pathforge.utils.errors import SlideError
from pathforge.utils.files import write_bytes

_THUMBNAIL_PX, _SLIDE_PX, _TILE_PX = 320, 700, 128
_HITS_IN_ROW, _TILES_IN_ROW, _MOST_TILES, _MOST_GROUPS_NAMED = 5, 8, 64, 20
_RELEVANT, _IRRELEVANT, _MARK = "#1b7a34", "#b3261e", "#00e676"


class Thumbnails:
    """Remembers recent slides, as the same references are found again and again."""

    def __init__(self) -> None:
        self.of = lru_cache(512)(self._read)

    @staticmethod
    def _read(wsi: WSI, tiling_id: str) -> Pixels | None:
        with (
            suppress(SlideError),
            closing(SlideCanvas(wsi.artifact_path, tiling_id, wsi.path)) as canvas,
        ):
            return canvas.thumbnail(_THUMBNAIL_PX)
        return None


def write_hits(
    path: Path, result: RetrievalResult, run: RetrievalRun, row: int, thumbnails: Thumbnails
) -> None:
    """Draw one query, and its hits to the right. A hit with another label has a red title."""
    query, hits = result.queries[row], result.shown_hits(run, row)
    rows = max(1, ceil(len(hits) / _HITS_IN_ROW))

    def draw(figure: Figure) -> None:
        figure.suptitle(result.name_of(run), fontsize=11)
        grid = figure.add_gridspec(rows, 1 + _HITS_IN_ROW, width_ratios=[1.5] + [1] * _HITS_IN_ROW)
        panels = [(grid[:, 0], query, f"Query: {query.name}", "black")]
        for place, (found, hit) in enumerate(hits):
            down, across = divmod(place, _HITS_IN_ROW)
            colour = _RELEVANT if found.target == query.target else _IRRELEVANT
            title = f"{place + 1}. {found.name[:28]}\nscore {hit.score:.4g}"
            panels.append((grid[down, 1 + across], found, title, colour))
        for cell, sample, title, colour in panels:
            axes = figure.add_subplot(cell)
            axes.set_axis_off()
            lines = [title, *(line[:32] for line in result.caption_of(sample))]
            axes.set_title("\n".join(lines), color=colour, fontsize=9)
            if (pixels := thumbnails.of(sample.slides[0], run.combo.tiling.id)) is not None:
                axes.imshow(pixels)

    write_bytes(
        path, render_png(draw, 14, 0.5 + rows * (2.6 + 0.15 * len(result.captions))), durable=False
    )


def write_selection(
    path: Path,
    wsi: WSI,
    tiling_id: str,
    group_ids: NDArray[np.integer],
    selected: NDArray[np.integer],
    title: str,
) -> None:
    """Draw a slide's tiles by group, the selected ones in place, and then those tiles."""
    with closing(SlideCanvas(wsi.artifact_path, tiling_id, wsi.path)) as canvas:
        place, view = canvas.placement, canvas.framing(_SLIDE_PX)
        if len(group_ids) != len(place.coords):
            raise SlideError("It has one vector for the whole slide.")
        background, corners = canvas.pixels(*view), place.coords[:, :2]
        shown = selected[:_MOST_TILES] if canvas.has_slide else selected[:0]
        tiles = [canvas.tile(x, y, _TILE_PX) for x, y in corners[shown].tolist()]
    squares = corners[:, None] + place.footprint_px * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    palette, rows = colormaps["tab20"], ceil(len(tiles) / _TILES_IN_ROW)

    def draw(figure: Figure) -> None:
        figure.suptitle(title, fontsize=11)
        upper, lower = figure.subfigures(2, 1, height_ratios=(5.5, 0.01 + 1.6 * rows))  # type: ignore[misc]
        grouped, marked = upper.subplots(1, 2)
        for axes, name in ((grouped, "Groups"), (marked, f"{len(selected)} selected tiles")):
            axes.imshow(background, extent=extent_of(*view))
            axes.set(title=name, autoscale_on=False)
            axes.set_axis_off()
        colours = palette(group_ids % palette.N)
        grouped.add_collection(PolyCollection(squares, facecolors=colours, alpha=0.8))
        marked.add_collection(
            PolyCollection(squares[selected], facecolors="none", edgecolors=_MARK)
        )
        if len(groups := np.unique(group_ids).tolist()) <= _MOST_GROUPS_NAMED:
            keys = [Patch(color=palette(group % palette.N), label=str(group)) for group in groups]
            upper.legend(handles=keys, loc="outside left center", title="Group")
        for number, (row, pixels) in enumerate(zip(shown, tiles, strict=True), 1):
            box = {"fc": _MARK, "lw": 0, "pad": 0.8}
            marked.annotate(str(number), corners[row].tolist(), va="top", fontsize=7, bbox=box)
            axes = lower.add_subplot(rows, _TILES_IN_ROW, number)
            axes.imshow(pixels)
            axes.set_title(f"{number}: group {group_ids[row]}", fontsize=9)
            axes.set_axis_off()

    write_bytes(path, render_png(draw, 12, 5.8 + 1.6 * rows), durable=False)
