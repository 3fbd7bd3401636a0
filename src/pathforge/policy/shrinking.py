"""Leave slides out of a study, the same ones for every combination."""

import logging
from collections import Counter
from collections.abc import Iterable

from pathforge.core.datasets import WSI
from pathforge.policy.outcomes import ExtractionResult
from pathforge.reports.ranking import LeftOut

logger = logging.getLogger(__name__)


def slides_left_out(
    extraction: ExtractionResult, unlabelled: Iterable[WSI] = ()
) -> dict[WSI, LeftOut]:
    """Return why each slide takes no part, and say how many there are."""
    left_out = {wsi: LeftOut(wsi.dataset, wsi.slide, "unlabelled") for wsi in unlabelled}
    for wsi, outcome in extraction.unusable.items():
        left_out[wsi] = LeftOut(wsi.dataset, wsi.slide, outcome.status, outcome.error)
    for reason, count in Counter(slide.reason for slide in left_out.values()).items():
        logger.warning("Leaving out %d %s slide(s)", count, reason)
    return left_out
