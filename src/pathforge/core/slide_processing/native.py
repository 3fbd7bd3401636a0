"""PathForge's own extraction: one thread plans and reads ahead while another encodes."""

import logging
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import zip_longest

import numpy as np

from pathforge.config import EncoderChoice, SlideProcessingConfig
from pathforge.core.io.h5 import FeatureSpool
from pathforge.core.io.h5.values import Json
from pathforge.core.io.slides import Pixels
from pathforge.core.slide_processing.base import SlideProcessorBase
from pathforge.core.slide_processing.budget import BATCHES_AHEAD, Admission
from pathforge.core.slide_processing.geometry import Geometry
from pathforge.core.slide_processing.jobs import (
    BagJob,
    BagResult,
    FeatureSet,
    SlideJob,
    SlideResult,
)
from pathforge.core.slide_processing.source import TileSource, open_job, picture_bag, plan_bag
from pathforge.core.slide_processing.views import View, prepare_views
from pathforge.utils.errors import DiskFullError, SlideError, cause_of
from pathforge.utils.prefetch import prefetch
from pathforge.utils.progress import Advance

logger = logging.getLogger(__name__)

_MOST_UNREADABLE_SHARE = 0.05


@dataclass(frozen=True)
class _Batch:
    bag: BagResult
    inputs: dict[View, Pixels]
    share_of_slide: float


@dataclass
class _Lookahead:
    """Hashes the next slide and finds its tissue meanwhile, so that no encoder waits for that."""

    settings: SlideProcessingConfig
    thread: Executor
    _next: Future[TileSource | None] | None = None

    def start(self, job: SlideJob, beside: Admission) -> None:
        """Begin on a job, within the budget that another's tiles leave."""
        settings = self.settings.model_copy(update={"memory_budget_mb": beside.spare_mb})

        def look() -> TileSource | None:
            with open_job(job, settings) as source:
                plans_tiles = not all(bag.reuses_coords for bag in job.bags)
                return source if plans_tiles and source.regions else None

        self._next = self.thread.submit(look)

    def take(self) -> TileSource | None:
        """Wait for the closed source. If it failed, the slide's own turn will show why."""
        future, self._next = self._next, None
        return future.result() if future and not future.exception() else None


class NativeProcessor(SlideProcessorBase):
    """Decodes each tile once for all encoders, within the plan's admitted batches."""

    def describe_encoder(self, choice: EncoderChoice) -> tuple[Json, Json]:
        encoder = self.load_encoder(choice)
        precision = encoder.precision(self.settings.feature_extraction.amp)
        provenance: Json = {"device": encoder.device, "precision": precision}
        if choice.is_plugin:  # Its code can change while its weights stay.
            with suppress(Exception):  # Then it will fail on the slides too, and say why.
                provenance["probe"] = encoder.probe
        return asdict(encoder.recipe), provenance

    def run(self, jobs: Sequence[SlideJob], advance: Advance) -> Generator[SlideResult, None, None]:
        with closing(prefetch(self._read_all(jobs), BATCHES_AHEAD)) as events:
            share = 0.0
            for event in self.stopwatch.timed("waiting for tiles", events):
                if isinstance(event, _Batch):
                    with self.stopwatch.timing("encoding"):
                        self._encode(event)
                    share += event.share_of_slide
                    advance(event.share_of_slide)
                else:
                    advance(1 - share)
                    share = 0.0
                    yield event

    def _view(self, feature_set: FeatureSet) -> View:
        return View.of(self.load_encoder(feature_set.encoder), feature_set.color_norm)

    def views(self, bag: BagJob) -> list[View]:
        return list(dict.fromkeys(map(self._view, bag.feature_sets)))

    def _read_all(self, jobs: Sequence[SlideJob]) -> Generator[_Batch | SlideResult, None, None]:
        with ThreadPoolExecutor(1, "pathforge-ahead") as thread:
            ahead = _Lookahead(self.settings, thread)
            for job, following in zip_longest(jobs, jobs[1:]):
                result = SlideResult.start(job)
                with result.failing():
                    batches = self._read_slide(result, ahead, following)
                    yield from self.stopwatch.timed("reading", batches)
                yield result

    def _read_slide(
        self, result: SlideResult, ahead: _Lookahead, following: SlideJob | None
    ) -> Iterator[_Batch]:
        seen = ahead.take()
        with open_job(result.job, self.settings) as source:
            result.record = source.record
            if seen and seen.record == source.record:
                source.overview, source.regions = seen.overview, seen.regions
            for bag in result.bags:
                with bag.failing():
                    plan = plan_bag(source, result, bag, self.views(bag.job))
                    if following and bag is result.bags[-1]:
                        ahead.start(following, plan[1])
                    yield from self._read_bag(source, result, bag, *plan)

    def _read_bag(
        self,
        source: TileSource,
        result: SlideResult,
        bag: BagResult,
        geometry: Geometry,
        admission: Admission,
        batches: list[range],
    ) -> Iterator[_Batch]:
        tiling, views = bag.job.tiling, self.views(bag.job)
        for feature_set in bag.job.feature_sets:
            dim = self.load_encoder(feature_set.encoder).recipe.dim
            bag.features[feature_set] = FeatureSpool(result.job.artifact_path, dim)

        least_px = tiling.tile_px if self.settings.half_size_decoding else None
        reader = source.reader(geometry, admission, bag.coords, least_px)
        prepare = partial(prepare_views, tile_px=tiling.tile_px, views=views)
        is_readable = np.ones(len(bag.coords), np.bool_)
        # Stored rows may already have features, so none of them can be dropped.
        allowed = 0 if bag.job.reuses_coords else int(_MOST_UNREADABLE_SHARE * len(bag.coords))
        for batch in batches:
            if bag.has_failed:
                return
            prepared = reader.read(batch, prepare)
            is_readable[batch] = [tile is not None for tile in prepared]
            tiles = [tile for tile in prepared if tile is not None]
            bag.unreadable_tiles += len(batch) - len(tiles)
            if bag.unreadable_tiles > allowed:
                raise SlideError(
                    f"The file is damaged: at least {bag.unreadable_tiles} of its "
                    f"{len(bag.coords)} tiles cannot be decoded, and {allowed} may be dropped."
                )
            if tiles:
                inputs = dict(zip(views, map(np.stack, zip(*tiles, strict=True)), strict=True))
                del prepared, tiles
                yield _Batch(bag, inputs, len(batch) / len(bag.coords) / len(result.bags))
        bag.coords = bag.coords[is_readable]
        picture_bag(source, result, bag, geometry)

    def _encode(self, batch: _Batch) -> None:
        amp = self.settings.feature_extraction.amp
        for feature_set, spool in batch.bag.features.items():
            if feature_set not in batch.bag.errors:
                try:
                    encoder = self.load_encoder(feature_set.encoder)
                    spool.append(encoder.encode(batch.inputs[self._view(feature_set)], amp=amp))
                except DiskFullError:
                    raise
                except Exception as error:  # The encoder may be the user's own code.
                    logger.debug("Encoding with %s failed", feature_set.name, exc_info=True)
                    batch.bag.errors[feature_set] = cause_of(error)
