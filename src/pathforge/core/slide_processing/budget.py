"""Divide the memory budget among decoded blocks, tiles in flight and batches read ahead."""

from collections.abc import Sequence
from dataclasses import dataclass

from pathforge.config import SlideProcessingConfig
from pathforge.core.io.slides import Slide, WindowReader
from pathforge.core.slide_processing.geometry import Geometry
from pathforge.core.slide_processing.overview import overview_source, overview_window_px
from pathforge.core.slide_processing.views import View
from pathforge.planner import TilePolicy, peak_working_bytes
from pathforge.utils.errors import InputError
from pathforge.utils.machine import usable_cores

BATCHES_AHEAD = 2
_MEGABYTE = 1 << 20
# Enough for the blocks that two rows of partitions share, on a slide 100,000 pixels wide.
_USEFUL_CACHE_BYTES = 128 * _MEGABYTE
# Stain normalisers hold several float32 copies of a tile.
_STAIN_BYTES_PER_PIXEL = 80


class BudgetError(InputError):
    """The budget cannot hold one tile."""

    def __init__(self, budget_mb: int, needed_bytes: int) -> None:
        self.needed_mb = -(-needed_bytes // _MEGABYTE)
        super().__init__(
            f"slide_processing.memory_budget_mb is {budget_mb}, "
            f"but reading needs at least {self.needed_mb}."
        )


@dataclass(frozen=True)
class Admission:
    """The planner's policy, and the part of its reserve that holds decoded blocks."""

    policy: TilePolicy
    cache_bytes: int

    def batches(self, tiles: int) -> list[range]:
        """Split stored tiles, which come with no plan, by the rule that a plan applies."""
        size = self.policy.max_inflight_tiles
        return [range(start, min(start + size, tiles)) for start in range(0, tiles, size)]

    @property
    def spare_mb(self) -> int:
        """The part of the budget that reading these tiles leaves unused."""
        policy = self.policy
        tile_bytes = policy.working_bytes_per_pixel * policy.width * policy.height
        peak_bytes = peak_working_bytes(
            policy.reserved_bytes, tile_bytes, policy.max_inflight_tiles
        )
        return (policy.budget_bytes - peak_bytes) // _MEGABYTE


def reading_threads(settings: SlideProcessingConfig) -> int:
    """Return the number of threads that decode and cut tiles."""
    return settings.feature_extraction.num_workers or usable_cores()


def admit_tiles(
    slide: Slide,
    geometry: Geometry,
    settings: SlideProcessingConfig,
    tile_px: int,
    views: Sequence[View],
) -> Admission:
    """Find the largest batch, up to the configured one, that the budget admits."""
    window_area = geometry.read_px**2
    input_bytes = 3 * sum(view.resize_px**2 for view in views)
    # A window and a resampled copy, the tile as an array and an image, and each encoder's input.
    held_bytes = 7 * window_area + 7 * tile_px**2 + input_bytes
    held_bytes += any(view.color_norm for view in views) * _STAIN_BYTES_PER_PIXEL * tile_px**2
    bytes_per_pixel = -(-held_bytes // window_area)
    tile_bytes = bytes_per_pixel * window_area
    ahead_bytes = (BATCHES_AHEAD + 1) * input_bytes

    least_cache, scratch = WindowReader.least_bytes(
        slide, geometry.level, geometry.read_px, reading_threads(settings)
    )
    spare = _spare(settings, peak_working_bytes(least_cache + scratch + ahead_bytes, tile_bytes, 1))
    wanted = settings.feature_extraction.batch_size or max(32, 4 * usable_cores())
    batch = min(wanted, 1 + spare // 2 // (tile_bytes + ahead_bytes))
    spare -= (batch - 1) * (tile_bytes + ahead_bytes)
    cache_bytes = _cache_bytes(least_cache, spare)
    overlap_px = geometry.read_px - geometry.step_px
    policy = TilePolicy(
        width=geometry.read_px,
        height=geometry.read_px,
        overlap_x=overlap_px,
        overlap_y=overlap_px,
        working_bytes_per_pixel=bytes_per_pixel,
        max_inflight_tiles=batch,
        reserved_bytes=cache_bytes + scratch + batch * ahead_bytes,
        budget_bytes=settings.memory_budget_mb * _MEGABYTE,
        min_tissue_percent=settings.tissue_threshold_percent,
    )
    return Admission(policy, cache_bytes)


def admit_overview(slide: Slide, mpp: float, settings: SlideProcessingConfig) -> int:
    """Return the bytes of decoded blocks that may be held while the overview is read."""
    level, factor, _ = overview_source(slide, mpp)
    side_px, threads = overview_window_px(factor), reading_threads(settings)
    least_cache, scratch = WindowReader.least_bytes(slide, level, side_px, threads)
    needed = peak_working_bytes(least_cache + scratch, 3 * side_px**2, threads)
    return _cache_bytes(least_cache, _spare(settings, needed))


def _spare(settings: SlideProcessingConfig, needed_bytes: int) -> int:
    if (spare := settings.memory_budget_mb * _MEGABYTE - needed_bytes) < 0:
        raise BudgetError(settings.memory_budget_mb, needed_bytes)
    return spare


def _cache_bytes(least_bytes: int, spare_bytes: int) -> int:
    return min(least_bytes + spare_bytes, max(_USEFUL_CACHE_BYTES, 2 * least_bytes))
