"""The contract of a slide processor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence

from pathforge.config import EncoderChoice, SlideProcessingConfig
from pathforge.core.encoder_base import EncoderBase
from pathforge.core.io.h5.values import Json
from pathforge.core.slide_processing.inspection import ensure_budget, inspect_header
from pathforge.core.slide_processing.jobs import BagJob, SlideJob, SlideResult
from pathforge.core.slide_processing.views import USUAL_VIEW, View
from pathforge.utils.progress import Advance
from pathforge.utils.stopwatch import Stopwatch

EncoderLoader = Callable[[EncoderChoice], EncoderBase]


class SlideProcessorBase(ABC):
    """Finds tissue, tiles it and encodes the tiles. Storing the results is the caller's work."""

    def __init__(self, settings: SlideProcessingConfig, load_encoder: EncoderLoader) -> None:
        self.settings = settings
        self.load_encoder = load_encoder
        self.stopwatch = Stopwatch()

    @abstractmethod
    def describe_encoder(self, choice: EncoderChoice) -> tuple[Json, Json]:
        """Load an encoder once; return what decides its output, then its device and precision."""

    def views(self, bag: BagJob) -> list[View]:
        """Return the forms in which each tile is held, for the memory budget."""
        return [USUAL_VIEW]

    def admit(self, jobs: Sequence[SlideJob]) -> None:
        """Refuse a memory budget that any job would exceed. Other faults fail only their slide."""
        needed_mb = {}
        for job in jobs:
            views = {bag.tiling: self.views(bag) for bag in job.bags}
            needed_mb[str(job.slide_path)] = inspect_header(job, views, self.settings).needed_mb
        ensure_budget(needed_mb, self.settings)

    @abstractmethod
    def run(self, jobs: Sequence[SlideJob], advance: Advance) -> Generator[SlideResult, None, None]:
        """Yield each job's result in order, even a failure, and advance by one for each."""
