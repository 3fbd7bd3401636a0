"""The pictures that ``evaluation.visualization`` asks for."""

import logging
from collections.abc import Callable, Iterator
from functools import partial

from pathforge.core.datasets.samples import Sample
from pathforge.core.io.h5 import open_artifact
from pathforge.policy.retrieval.entries import entry_jobs
from pathforge.reports.retrieval_figures import Thumbnails, write_hits, write_selection
from pathforge.reports.retrieval_files import representation_folder, run_folder
from pathforge.reports.retrieval_results import RetrievalResult, RetrievalRun
from pathforge.slide_retrieval.io import load_slide_retrieval_representation
from pathforge.utils.errors import SlideError, cause_of
from pathforge.utils.progress import progress

logger = logging.getLogger(__name__)


def save_pictures(result: RetrievalResult, pictured: frozenset[str] | None) -> None:
    """Draw every slide, or the named ones. One that cannot be drawn only gets a warning."""
    drawings = [
        (name, draw) for name, draw in _drawings(result) if pictured is None or name in pictured
    ]
    with progress("Drawing", len(drawings)) as advance:
        for name, draw in drawings:
            try:
                draw()
            except SlideError as error:
                logger.warning("%s has no picture. %s", name, cause_of(error))
            advance(1)


def _drawings(result: RetrievalResult) -> Iterator[tuple[str, Callable[[], None]]]:
    kinds, thumbnails = result.config.evaluation.visualization, Thumbnails()
    for run in result.ranked if "retrieval_results" in kinds else ():
        folder = run_folder(result, run) / "vis_retrieval_results"
        for row, query in enumerate(result.queries):
            path = folder / f"{query.name}.png"
            yield query.name, partial(write_hits, path, result, run, row, thumbnails)
    distinct = {(run.combo.tiling, run.representation_id): run for run in result.ranked}
    for run in distinct.values() if "retrieval_representation" in kinds else ():
        for sample in dict.fromkeys([*result.queries, *result.references]):
            yield sample.name, partial(_draw_selection, result, run, sample)


def _draw_selection(result: RetrievalResult, run: RetrievalRun, sample: Sample) -> None:
    (job,), choice = entry_jobs(result.config, run.combo, [sample]), run.combo.representation
    with open_artifact(job.path) as handle:
        entry = load_slide_retrieval_representation(retrieval_artifact=handle, **job.address)
    if entry is None:
        raise SlideError("Its entry was removed during the run.")
    folder = representation_folder(result, run) / "vis_retrieval_representation"
    # Settings of one strategy share its folder, so each but the default gets one within it.
    folder /= run.representation_id.rpartition("_")[2] if choice.changed else ""
    write_selection(
        folder / f"{sample.name}.png",
        sample.slides[0],
        job.tiling.id,
        entry.additional_data["group_ids"],
        entry.additional_data["selected_indices"],
        f"{sample.name}: {choice}",
    )
