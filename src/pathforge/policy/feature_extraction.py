"""Tile and encode a cohort."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path

from pathforge import __version__
from pathforge.config import Config
from pathforge.config.execution import ExecutionConfig
from pathforge.core.datasets import WSI
from pathforge.core.datasets.annotations import Cohort, single_slide
from pathforge.core.experiments import Experiment
from pathforge.core.io.h5 import Inventory, read_inventory
from pathforge.core.io.h5.values import Json
from pathforge.core.slide_processing import SlideProcessorBase
from pathforge.core.slide_processing.jobs import FeatureSet, SlideJob, SlideResult
from pathforge.core.slide_processing.recipes import feature_identity, identity_of
from pathforge.core.slide_processing.saving import save_result
from pathforge.core.slide_processing.tile_images import save_tile_images
from pathforge.encoders.loading import check_encoder, load_encoder, request_digest
from pathforge.execution import Failure, map_items
from pathforge.policy.outcomes import ExtractionResult, FailedSlidesError, SlideOutcome
from pathforge.policy.survey import Survey, survey_slides
from pathforge.utils.digests import digest_of
from pathforge.utils.errors import DiskFullError, InputError, SlideError, cause_of
from pathforge.utils.files import ensure_writable
from pathforge.utils.progress import progress
from pathforge.utils.registries import SLIDE_PROCESSORS

logger = logging.getLogger(__name__)


class FeatureExtractionPolicy:
    """Extracts whatever features the grid needs and the artifacts lack.

    Stored work that conflicts with the settings is refused, or with ``overwrite`` replaced.
    """

    def __init__(
        self, experiment: Experiment | Config | str | Path, *, overwrite: bool = False
    ) -> None:
        self.experiment, self.overwrite = Experiment.of(experiment), overwrite
        self._settings = self.experiment.cfg.slide_processing
        self._request_of = cache(self._request_digest)

    def execute(
        self, cohort: Cohort | None = None, slides: Sequence[WSI] | None = None
    ) -> ExtractionResult:
        """Process every slide of the table, or only ``slides``, and write ``slides.csv``."""
        cohort = cohort or self.experiment.load_annotations()
        project = self.experiment.project_root
        ensure_writable(project)
        for name, count in cohort.unused_rows.items():
            logger.info("Leaving out %d row(s) of dataset %s, which is not in use", count, name)
        result = self.process(cohort.slides if slides is None else slides)
        result.write_csv(project / "slides.csv")
        if self.experiment.cfg.experiment.report:
            from pathforge.reports.contact_sheet import write_contact_sheet

            rows = [(outcome.to_dict(), outcome.wsi.artifact_path) for outcome in result.outcomes]
            write_contact_sheet(project / "overviews.html", rows)
        return result

    def execute_for_cohort(self, cohort: Cohort, slides: Sequence[WSI]) -> ExtractionResult:
        """Do as :meth:`execute`, but stop a study that failed slides would silently shrink."""
        result = self.execute(cohort, slides)
        if result.failures and not self.experiment.cfg.experiment.allow_failed_slides:
            raise FailedSlidesError(result.failures)
        return result

    def check(self, slides: Sequence[WSI]) -> None:
        """Refuse conflicts with stored work, and encoders that are needed but cannot be had."""
        jobs = self._survey(slides, loads_encoders=False).jobs
        for feature_set in _needed(jobs) if self._settings.backend == "native" else ():
            check_encoder(feature_set.encoder)

    def has_work(self, slides: Sequence[WSI]) -> bool:
        """Tell whether any of these slides would be read."""
        return bool(self._survey(slides, loads_encoders=False).jobs)

    def process_slide(self, dataset: str, path: str | Path) -> ExtractionResult:
        """Process one slide file, writing nothing but its artifact. Safe beside other such jobs."""
        wsi = single_slide(self.experiment.cfg, dataset, Path(path))
        return ExtractionResult(_SlideTask(self.experiment.cfg, self.overwrite)(wsi))

    @cached_property
    def _processor(self) -> SlideProcessorBase:
        factory = SLIDE_PROCESSORS.get(self._settings.backend)
        processor: SlideProcessorBase = factory(self._settings, cache(load_encoder))
        return processor

    def identity(self, feature_set: FeatureSet) -> Json:
        """Load an encoder, and return what its features must share to be compatible."""
        return identity_of(self._recipe(feature_set))

    def process(self, slides: Sequence[WSI]) -> ExtractionResult:
        """Process some slides, writing nothing but their artifacts."""
        config = self.experiment.cfg
        survey = self._survey(slides, loads_encoders=not config.execution.is_distributed)
        for folder in {wsi.artifact_path.parent for wsi in survey.jobs}:
            ensure_writable(folder)
        run = self._spread if config.execution.is_distributed else self._run
        outcomes = survey.settled + list(run(survey.jobs) if survey.jobs else ())
        by_key = {(o.wsi, o.tiling, o.feature_set): o for o in outcomes}
        keys = product(slides, self.experiment.tilings, self.experiment.feature_sets)
        outcomes = [by_key[key] for key in keys]
        if self._settings.save_tiles:
            with progress("Saving tiles", len(outcomes)) as advance:
                for index, outcome in enumerate(outcomes):
                    outcomes[index] = self._with_tiles_saved(outcome)
                    advance(1)
        return ExtractionResult(outcomes)

    def _survey(self, slides: Sequence[WSI], *, loads_encoders: bool) -> Survey:
        def identity(feature_set: FeatureSet, stored: list[Json], is_needed: bool) -> Json | None:
            return self._identity_if_in_doubt(feature_set, stored, is_needed and loads_encoders)

        survey = survey_slides(self.experiment, slides, identity)
        if survey.conflicts and not self.overwrite:
            raise InputError(*survey.problems)
        return survey

    def _spread(self, jobs: dict[WSI, SlideJob]) -> Iterator[SlideOutcome]:
        config = self.experiment.cfg
        logger.info("Extracting %d slide(s)", len(jobs))
        task = _SlideTask(config, self.overwrite)
        with (
            progress("Extracting", len(jobs)) as advance,
            closing(map_items(config, "feature_extraction", task, list(jobs))) as results,
        ):
            for wsi, result in results:
                if isinstance(result, Failure):
                    pairs = ((bag.tiling, s) for bag in jobs[wsi].bags for s in bag.feature_sets)
                    result = [SlideOutcome(wsi, *pair, "failed", result.cause) for pair in pairs]
                yield from result
                advance(1)

    def _run(self, jobs: dict[WSI, SlideJob]) -> Iterator[SlideOutcome]:
        # Every encoder loads now, so that one which cannot stops the run before any work.
        for feature_set in _needed(jobs):
            self._recipe(feature_set)
        self._processor.admit(list(jobs.values()))
        logger.info("Extracting %d slide(s)", len(jobs))
        with (
            progress("Extracting", len(jobs)) as advance,
            closing(self._processor.run(list(jobs.values()), advance)) as results,
            ThreadPoolExecutor(1, "pathforge-write") as writer,
        ):
            # One slide is written while the next is encoded.
            store = self._processor.stopwatch.timing("writing")(self._store)
            writing: list[Future[list[SlideOutcome]]] = []
            for wsi, result in zip(jobs, results, strict=True):
                yield from writing.pop().result() if writing else ()
                writing.append(writer.submit(store, wsi, result))
            yield from writing.pop().result()
        logger.info("Time, with reading and writing beside the rest: %s", self._processor.stopwatch)

    def _store(self, wsi: WSI, result: SlideResult) -> list[SlideOutcome]:
        held = Inventory()
        try:
            save_result(result, self._settings, self._recipe)
            held = read_inventory(wsi.artifact_path)
        except DiskFullError:
            raise
        except (SlideError, OSError, RuntimeError) as error:  # HDF5 raises the last.
            result.fail(f"Its features could not be stored. {cause_of(error)}")
        outcomes = []
        for bag in result.bags:
            for feature_set in bag.job.feature_sets:
                key = wsi, bag.job.tiling, feature_set
                if spool := bag.features.get(feature_set):
                    spool.close()
                if cause := bag.errors.get(feature_set):
                    outcomes.append(
                        SlideOutcome(*key, "failed", cause, mpp=result.record.get("mpp"))
                    )
                else:
                    outcomes.append(SlideOutcome.stored(*key, "done", held))
            if bag.unreadable_tiles and not bag.has_failed:
                logger.warning("%s: dropped %d damaged tile(s)", wsi.slide, bag.unreadable_tiles)
        return outcomes

    def _with_tiles_saved(self, outcome: SlideOutcome) -> SlideOutcome:
        wsi, tiling = outcome.wsi, outcome.tiling
        if outcome.status == "failed" or wsi.path is None:
            return outcome
        folder = wsi.artifact_path.parent / "tiles" / tiling.id / wsi.slide
        try:
            save_tile_images(
                wsi.path, wsi.artifact_path, wsi.fallback_mpp, tiling, self._settings, folder
            )
        except (SlideError, OSError) as error:
            return replace(outcome, status="failed", error=f"Saving tiles: {cause_of(error)}")
        return outcome

    def _recipe(self, feature_set: FeatureSet) -> Json:
        encoder, provenance = self._processor.describe_encoder(feature_set.encoder)
        return {
            "identity": feature_identity(self._settings, feature_set, encoder),
            "model": feature_set.encoder.model,
            "request": self._request_of(feature_set),
            "pathforge_version": __version__,
            **provenance,
        }

    def _request_digest(self, feature_set: FeatureSet) -> str | None:
        request = request_digest(feature_set.encoder)
        context = self._settings.backend, feature_identity(self._settings, feature_set, {})
        return request and digest_of([request, context])

    def _identity_if_in_doubt(
        self, feature_set: FeatureSet, stored: list[Json], is_needed: bool
    ) -> Json | None:
        """Load an encoder only if it has work to do or may not be the one that did the last."""
        if not stored:
            return None
        weights = feature_set.encoder.arguments.get("model_path")
        if not is_needed and weights and not Path(weights).exists():
            logger.warning("%s is gone, so the stored features are taken on trust.", weights)
            return None
        request = self._request_of(feature_set)
        if not is_needed and request and all(recipe["request"] == request for recipe in stored):
            return None
        return self.identity(feature_set)


class _SlideTask:
    """Processes one slide at a time where it is called, loading each encoder once."""

    def __init__(self, config: Config, overwrite: bool) -> None:
        self._config = config.model_copy(update={"execution": ExecutionConfig()})
        self._overwrite = overwrite

    @cached_property
    def _policy(self) -> FeatureExtractionPolicy:
        return FeatureExtractionPolicy(self._config, overwrite=self._overwrite)

    def __call__(self, wsi: WSI) -> list[SlideOutcome]:
        return self._policy.process([wsi]).outcomes


def _needed(jobs: dict[WSI, SlideJob]) -> set[FeatureSet]:
    return {s for job in jobs.values() for bag in job.bags for s in bag.feature_sets}
