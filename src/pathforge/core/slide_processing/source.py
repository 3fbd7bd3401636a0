"""An open slide with the settings under which it is planned and read."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from pathforge.config import SlideProcessingConfig
from pathforge.core.io.h5 import Coords, open_artifact, read_coords
from pathforge.core.io.h5.values import Json
from pathforge.core.io.slides import (
    Pixels,
    Slide,
    WindowReader,
    open_slide,
    resolve_mpp,
    slide_digest,
)
from pathforge.core.slide_processing.budget import (
    Admission,
    admit_overview,
    admit_tiles,
    reading_threads,
)
from pathforge.core.slide_processing.geometry import (
    MPP_TOLERANCE,
    Geometry,
    choose_geometry,
    stored_geometry,
)
from pathforge.core.slide_processing.jobs import BagResult, SlideJob, SlideResult
from pathforge.core.slide_processing.overview import Overview, build_overview, draw_tiles
from pathforge.core.slide_processing.regions import Regions
from pathforge.core.slide_processing.segmentation import find_regions
from pathforge.core.slide_processing.tiling import Partition, plan_partitions
from pathforge.core.slide_processing.views import View
from pathforge.utils.errors import SlideError

T = TypeVar("T")


@dataclass
class TileSource:
    """The steps that extraction, plan audits and tile export share. Each is done once, if asked.

    ``record`` describes the slide for its artifact.
    """

    slide: Slide
    mpp: float
    record: Json
    settings: SlideProcessingConfig
    pool: Executor
    regions_path: Path | None = None

    @cached_property
    def overview(self) -> Overview:
        """The whole scan, small."""
        capacity_bytes = admit_overview(self.slide, self.mpp, self.settings)
        to_srgb = self.settings.apply_icc_profile
        return build_overview(self.slide, self.mpp, self.pool, capacity_bytes, to_srgb=to_srgb)

    @cached_property
    def regions(self) -> Regions:
        """Where tiles may lie."""
        method = self.settings.segmentation_method
        return find_regions(self.slide, self.mpp, self.overview, method, self.regions_path)

    def admit(self, geometry: Geometry, tile_px: int, views: Sequence[View]) -> Admission:
        """Fit the reading of these views into the budget."""
        return admit_tiles(self.slide, geometry, self.settings, tile_px, views)

    def partitions(self, geometry: Geometry, admission: Admission) -> Iterator[Partition]:
        """Yield the plans. A specimen too small for the default threshold still gets its tiles."""
        plan = partial(plan_partitions, self.record["digest"], geometry, regions=self.regions)
        policy = admission.policy
        may_lower = self.settings.min_tissue_percent is None and self.regions.tissue.polygons
        if may_lower and not any(part.plan.selected_tiles for part in plan(policy)):
            policy = replace(policy, min_tissue_percent=1)
        return plan(policy)

    def reader(
        self, geometry: Geometry, admission: Admission, coords: Coords, least_px: int | None = None
    ) -> WindowReader:
        """Return a reader of these tiles, in this order.

        With ``least_px``, windows may be decoded at half their size if they keep about that many.
        """
        slide, level, corners = self.slide, geometry.level, geometry.corners(coords)
        side_px = geometry.read_px
        if least_px and side_px * MPP_TOLERANCE >= 2 * least_px and (half := slide.halved(level)):
            level = replace(level, width=-(-level.width // 2), height=-(-level.height // 2))
            slide, side_px, corners = half, round(side_px / 2), corners // 2
        return WindowReader(
            slide,
            level,
            side_px,
            corners,
            self.pool,
            admission.cache_bytes,
            to_srgb=self.settings.apply_icc_profile,
            threads=reading_threads(self.settings),
        )

    def read_stored(
        self, geometry: Geometry, coords: Coords, side_px: int, finish: Callable[[Pixels], T]
    ) -> Iterator[tuple[range, list[T | None]]]:
        """Yield batches of rows with their windows, which ``finish`` reduces to ``side_px``."""
        admission = self.admit(geometry, side_px, [View(side_px, side_px)])
        reader = self.reader(geometry, admission, coords)
        for batch in admission.batches(len(coords)):
            yield batch, reader.read(batch, finish)


@contextmanager
def open_source(
    path: Path,
    settings: SlideProcessingConfig,
    fallback_mpp: float | None = None,
    regions_path: Path | None = None,
    expected: Json | None = None,
) -> Iterator[TileSource]:
    """Open a slide, checking throughout that it is the one that ``expected`` records."""
    with (
        open_slide(path) as slide,
        ThreadPoolExecutor(reading_threads(settings), "pathforge-read") as pool,
    ):
        resolution = resolve_mpp(slide, fallback_mpp)
        record: Json = {
            "digest": slide_digest(path),
            "level_sizes": [list(size) for size in slide.level_sizes],
            "bounds_origin": list(slide.bounds_origin),
            **asdict(resolution),
        }
        for key in ("digest", "level_sizes"):
            if expected and expected[key] != record[key]:
                raise SlideError(
                    f"The slide's {key} is not the one that its tiles were planned on."
                )
        yield TileSource(slide, resolution.mpp, record, settings, pool, regions_path)
    if slide_digest(path) != record["digest"]:
        raise SlideError("The slide file changed while it was being read. Run again.")


def open_job(job: SlideJob, settings: SlideProcessingConfig) -> AbstractContextManager[TileSource]:
    """Open a job's slide."""
    return open_source(job.slide_path, settings, job.fallback_mpp, job.regions_path, job.expected)


def plan_bag(
    source: TileSource, result: SlideResult, bag: BagResult, views: Sequence[View]
) -> tuple[Geometry, Admission, list[range]]:
    """Fill in a bag's coordinates, stored or newly planned, and return how to read them."""
    tiling = bag.job.tiling
    if bag.job.reuses_coords:
        with open_artifact(result.job.artifact_path) as handle:
            bag.coords = read_coords(handle, tiling.id)
        geometry = stored_geometry(source.slide, source.mpp, tiling, bag.coords)
        admission = source.admit(geometry, tiling.tile_px, views)
        return geometry, admission, admission.batches(len(bag.coords))
    geometry = choose_geometry(source.slide, source.mpp, tiling)
    admission = source.admit(geometry, tiling.tile_px, views)
    batches: list[Coords] = []
    for partition in source.partitions(geometry, admission):
        bag.plan_digests.append(partition.plan.digest)
        batches.extend(partition.batches())
    bag.coords = np.concatenate([bag.coords, *batches])
    edges = accumulate(map(len, batches), initial=0)
    return geometry, admission, [range(start, end) for start, end in pairwise(edges)]


def picture_bag(
    source: TileSource, result: SlideResult, bag: BagResult, geometry: Geometry
) -> None:
    """Give newly planned tiles their overview and regions."""
    if not bag.job.reuses_coords:
        result.regions = source.regions
        bag.overview_jpeg, bag.overview_downscale = draw_tiles(
            source.overview, source.regions, bag.coords, geometry.footprint_px
        )
