"""What became of each slide."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pathforge.core.datasets import WSI
from pathforge.core.io.h5 import Inventory
from pathforge.core.io.tables import write_table
from pathforge.core.slide_processing.jobs import FeatureSet, Tiling
from pathforge.reports.ranking import LeftOut
from pathforge.utils.digests import digest_of
from pathforge.utils.errors import PathForgeError
from pathforge.utils.terminal import Printable

logger = logging.getLogger(__name__)

_MOST_LISTED = 20

Status = Literal["done", "reused", "empty", "failed"]
_COLUMNS = (
    *("dataset", "slide", "tiling_id", "feature_extraction", "status"),
    *("tiles", "mpp", "error", "unreadable_tiles"),
)


class FailedSlidesError(PathForgeError):
    """Some slides have no features, and the configuration does not allow going on without them."""

    def __init__(self, failures: list[str]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        return "\n".join(
            [
                f"The run stopped. slides.csv lists {len(self.failures)} failure(s):",
                *(f"- {failure}" for failure in self.failures[:_MOST_LISTED]),
                "Mend them, or set experiment.allow_failed_slides: true to go on without them.",
            ]
        )


@dataclass(frozen=True)
class SlideOutcome:
    """One slide under one feature set: a row of ``slides.csv``.

    ``origin`` changes when the features are made from another slide or in another way.
    """

    wsi: WSI
    tiling: Tiling
    feature_set: FeatureSet
    status: Status
    error: str = ""
    tiles: int | None = None
    mpp: float | None = None
    unreadable_tiles: int | None = None
    has_recipe: bool = True
    origin: str = ""

    @classmethod
    def stored(
        cls, wsi: WSI, tiling: Tiling, feature_set: FeatureSet, status: Status, held: Inventory
    ) -> "SlideOutcome":
        """Describe features that an artifact holds."""
        tiles = held.tilings[tiling.id]
        recipe = tiles.features[feature_set.name].recipe
        origin = [(recipe or {}).get(key) for key in ("identity", "slide_digest", "tiling")]
        return cls(
            wsi,
            tiling,
            feature_set,
            status if tiles.tiles else "empty",
            tiles=tiles.tiles,
            mpp=held.slide["mpp"] if held.slide else None,
            unreadable_tiles=tiles.spec.get("unreadable_tiles"),
            has_recipe=recipe is not None,
            origin=digest_of([tiles.tiles, origin]),
        )

    def to_dict(self) -> dict[str, object]:
        """Return the row."""
        names = self.wsi.dataset, self.wsi.slide, self.tiling.id, self.feature_set.name
        counts = self.tiles, self.mpp and round(self.mpp, 6), self.error, self.unreadable_tiles
        return dict(zip(_COLUMNS, (*names, self.status, *counts), strict=True))


@dataclass(frozen=True, repr=False)
class ExtractionResult(Printable):
    """Every outcome of a run, in the table's order."""

    outcomes: list[SlideOutcome]

    @property
    def failures(self) -> list[str]:
        """Each failed slide with its cause."""
        failed = (outcome for outcome in self.outcomes if outcome.status == "failed")
        return list(dict.fromkeys(f"{outcome.wsi.slide}: {outcome.error}" for outcome in failed))

    @property
    def without_recipe(self) -> list[str]:
        """The names of the feature sets that another program made."""
        return sorted({o.feature_set.name for o in self.outcomes if not o.has_recipe})

    @property
    def unusable(self) -> dict[WSI, SlideOutcome]:
        """The slides that are empty or failed under any feature set. Failing counts for more."""
        return {
            o.wsi: o for status in ("empty", "failed") for o in self.outcomes if o.status == status
        }

    @property
    def counts(self) -> Counter[str]:
        """How many outcomes have each status."""
        return Counter(outcome.status for outcome in self.outcomes)

    def left_out(self, unlabelled: Iterable[WSI] = ()) -> dict[WSI, LeftOut]:
        """Return why each slide takes no part, and say how many there are."""
        left_out = {wsi: LeftOut(wsi.dataset, wsi.slide, "unlabelled") for wsi in unlabelled}
        for wsi, outcome in self.unusable.items():
            left_out[wsi] = LeftOut(wsi.dataset, wsi.slide, outcome.status, outcome.error)
        for reason, count in Counter(slide.reason for slide in left_out.values()).items():
            logger.warning("Leaving out %d %s slide(s)", count, reason)
        return left_out

    def __str__(self) -> str:
        counts = self.counts
        return f"Feature sets: {', '.join(f'{counts[name]} {name}' for name in get_args(Status))}"

    def write_csv(self, path: Path) -> None:
        """Write ``slides.csv``."""
        write_table(path, _COLUMNS, (outcome.to_dict() for outcome in self.outcomes))
