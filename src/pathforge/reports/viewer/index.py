"""``viewer.json``: the only slides that the viewer of a folder will open."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from pathforge.core.datasets import WSI
from pathforge.core.evaluation.base import Floats
from pathforge.core.evaluation.hits import Hit
from pathforge.core.tasks import TaskBase
from pathforge.utils.errors import InputError
from pathforge.utils.files import ensure_writable, write_text

INDEX_NAME = "viewer.json"


class SimilarSlide(BaseModel):
    """A hit by its place among the viewer's slides, with the corners of its matching tiles."""

    number: int
    score: float
    tiles: list[tuple[int, int]]

    @classmethod
    def of(cls, numbers: Sequence[int], hit: Hit) -> "SimilarSlide":
        """Of the slides of a hit's sample, choose the one that matched best."""
        tiles = [match.hit for match in hit.matches]
        member = tiles[0].member if tiles else 0
        corners = [(tile.x, tile.y) for tile in tiles if tile.member == member]
        return cls(number=numbers[member], score=hit.score, tiles=list(dict.fromkeys(corners)))


class IndexedSlide(BaseModel):
    """A slide with its sample's label and prediction. A larger ``error`` is a worse prediction.

    One that is there only as a search index's has a ``tiling_id`` of its own, and no heatmap.
    """

    name: str
    group: str
    path: Path | None
    artifact: Path
    label: str
    prediction: str = ""
    error: float | None = None
    leading_map: str = ""
    similar: list[SimilarSlide] = Field(default_factory=list)
    tiling_id: str | None = None
    is_listed: bool = True

    @classmethod
    def of(
        cls,
        wsi: WSI,
        task: TaskBase,
        output: Floats,
        target: Floats | None,
        error: float | None,
        group: str,
    ) -> "IndexedSlide":
        """Describe a slide in a reader's words."""
        return cls(
            name=wsi.slide,
            group=group,
            path=wsi.path,
            artifact=wsi.artifact_path,
            label="" if target is None else in_words(task.target_cells(target)),
            prediction=in_words(task.prediction_cells(output)),
            error=error,
            leading_map=task.leading_map(output),
        )


class ViewerIndex(BaseModel):
    """Heatmaps are stored under ``stored_model``, or else computed by the package at ``model``."""

    slides: list[IndexedSlide]
    tiling_id: str = ""
    model: str | None = None
    stored_model: str | None = None


def in_words(cells: dict[str, object]) -> str:
    """Put a target's or a prediction's cells in a few words."""
    if probability := cells.get(f"prob_{cells.get('prediction')}"):
        return f"{cells['prediction']} ({probability:.2f})"
    texts = {
        key: f"{value:.3g}" if isinstance(value, float) else str(value)
        for key, value in cells.items()
    }
    return ", ".join(
        text if key in ("target", "prediction") else f"{key} {text}" for key, text in texts.items()
    )


def portable(path: Path, folder: Path, levels: int = 2) -> Path:
    """Return a path from a folder, if it would survive moving that along with its neighbours."""
    path, home = path.resolve(), folder.resolve()
    is_near = any(map(path.is_relative_to, home.parents[:levels]))
    return Path(os.path.relpath(path, home)) if is_near else path


def write_index(folder: Path, index: ViewerIndex) -> None:
    """Save the index."""
    slides = [
        s.model_copy(
            update={
                "path": s.path and portable(s.path, folder),
                "artifact": portable(s.artifact, folder),
            }
        )
        for s in index.slides
    ]
    write_text(folder / INDEX_NAME, index.model_copy(update={"slides": slides}).model_dump_json())


def claim_folder(folder: Path) -> None:
    """Mark a folder as one of predictions, so that an interrupted run may go on in it."""
    ensure_writable(folder)
    if not (folder / INDEX_NAME).exists():
        write_index(folder, ViewerIndex(slides=[]))


def read_index(folder: Path) -> ViewerIndex:
    """Load a project's or a prediction folder's index."""
    try:
        index = ViewerIndex.model_validate_json((folder / INDEX_NAME).read_bytes())
    except (OSError, ValidationError) as error:
        raise InputError(
            f"{folder} has no readable {INDEX_NAME}. "
            "Give the folder of a benchmark, a prediction or a search index."
        ) from error
    for slide in index.slides:
        slide.path, slide.artifact = slide.path and folder / slide.path, folder / slide.artifact
    return index
