"""What a processor is asked for, and what it returns."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pathforge.config import ColorNorm, EncoderChoice
from pathforge.core.io.h5 import Coords, FeatureSpool
from pathforge.core.io.h5.values import Json
from pathforge.core.slide_processing.regions import Regions
from pathforge.utils.errors import DiskFullError, cause_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tiling:
    """Tiles of ``tile_px`` pixels, each ``tile_mpp`` microns wide, every ``stride_px`` pixels."""

    tile_px: int
    tile_mpp: float
    stride_px: int

    @property
    def id(self) -> str:
        """The tiling's name in an artifact."""
        return f"{self.tile_px}px_{self.tile_mpp:g}mpp"


@dataclass(frozen=True)
class FeatureSet:
    """An encoder, and the colour normalisation of its input."""

    encoder: EncoderChoice
    color_norm: ColorNorm | None = None

    @property
    def name(self) -> str:
        """The features' name in an artifact."""
        return self.encoder.stored_as(self.color_norm)


@dataclass(frozen=True)
class BagJob:
    """The feature sets that one tiling lacks. Stored coordinates are kept if ``reuses_coords``."""

    tiling: Tiling
    feature_sets: tuple[FeatureSet, ...]
    reuses_coords: bool = False
    replaces_coords: bool = False


@dataclass(frozen=True, kw_only=True)
class SlideJob:
    """One slide's missing work. ``expected`` is the artifact's record of the slide, if it holds."""

    slide_path: Path
    artifact_path: Path
    bags: tuple[BagJob, ...]
    fallback_mpp: float | None = None
    regions_path: Path | None = None
    expected: Json | None = None


class _Fallible(ABC):
    @abstractmethod
    def fail(self, cause: str) -> None: ...

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Record whatever the block raises, since one slide never stops the others."""
        try:
            yield
        except DiskFullError:
            raise
        except Exception as error:
            logger.debug("A slide failed", exc_info=True)
            self.fail(cause_of(error))


@dataclass
class BagResult(_Fallible):
    """One tiling's rows. Each feature set ends in ``features`` or in ``errors``."""

    job: BagJob
    coords: Coords = field(default_factory=lambda: np.empty((0, 5), np.int32))
    overview_jpeg: bytes | None = None
    overview_downscale: tuple[float, float] | None = None
    plan_digests: list[str] = field(default_factory=list)
    unreadable_tiles: int = 0
    features: dict[FeatureSet, FeatureSpool] = field(default_factory=dict)
    errors: dict[FeatureSet, str] = field(default_factory=dict)

    def fail(self, cause: str) -> None:
        """Give up every feature set."""
        self.errors = dict.fromkeys(self.job.feature_sets, cause) | self.errors

    @property
    def has_failed(self) -> bool:
        """Whether no feature set is left."""
        return len(self.errors) == len(self.job.feature_sets)


@dataclass
class SlideResult(_Fallible):
    """A job's outcome. ``record`` describes the slide that was read."""

    job: SlideJob
    bags: list[BagResult]
    record: Json = field(default_factory=dict)
    regions: Regions | None = None

    @classmethod
    def start(cls, job: SlideJob) -> "SlideResult":
        """Return an outcome with nothing in it yet."""
        return cls(job, [BagResult(bag) for bag in job.bags])

    def fail(self, cause: str) -> None:
        """Give up every tiling."""
        for bag in self.bags:
            bag.fail(cause)
