"""What a benchmark of models and one of retrieval methods share: runs in order, and their gaps."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from pathforge.core.evaluation.bootstrap import Difference, Estimate
from pathforge.core.io.tables import write_table
from pathforge.core.tasks import TaskBase
from pathforge.utils.files import write_json
from pathforge.utils.terminal import Printable, text_table

_PAIR_COLUMNS = "run_index", "other_run_index", "difference", "low", "high", "p_value"


@dataclass(frozen=True)
class LeftOut:
    """A slide of the table that took no part: ``unlabelled``, ``empty`` or ``failed``."""

    dataset: str
    slide: str
    reason: str
    detail: str = ""


@dataclass
class RankedRun:
    """One combination. A failed one has an ``error``, and no rank."""

    index: int
    error: str = field(default="", kw_only=True)
    rank: int | None = field(default=None, kw_only=True)

    def status_cells(self) -> dict[str, object]:
        """Return the first cells of its row in ``benchmark_results.csv``."""
        status = "failed" if self.error else "success"
        return {"rank": self.rank, "run_index": self.index, "status": status, "error": self.error}


R = TypeVar("R", bound=RankedRun)


@dataclass(kw_only=True, repr=False)
class Ranking(Printable, ABC, Generic[R]):
    """The runs, best first and failures last.

    ``differences`` index the ranked runs, and ``corrected`` is the winner's score allowing for its
    selection.
    """

    folder: Path
    task: TaskBase
    rank_by: str
    runs: list[R]
    differences: list[Difference]
    corrected: Estimate | None
    left_out: list[LeftOut] = field(default_factory=list)
    imported_features: list[str] = field(default_factory=list)

    @abstractmethod
    def name_of(self, run: R) -> str:
        """Name a run by what sets it apart."""

    @abstractmethod
    def summary_of(self, run: R) -> dict[str, object]:
        """Return what tells a run apart, and then its scores."""

    @property
    def ranked(self) -> list[R]:
        """The runs that have a rank."""
        return [run for run in self.runs if run.rank]

    @property
    def failures(self) -> list[str]:
        """Each failed run and each failed slide, with its cause."""
        runs = [f"Run {r.index} ({self.name_of(r)}): {r.error}" for r in self.runs if r.error]
        return runs + [f"{slide.slide}: {slide.detail}" for slide in self.left_out if slide.detail]

    def gap_to_best(self, run: R) -> Difference | None:
        """Return the winner's score minus this run's."""
        place = (run.rank or 0) - 1
        return self.differences[place - 1] if 0 < place <= len(self.differences) else None

    def notes(self) -> Iterator[str]:
        """Yield what a reader of the leaderboard should know."""
        if self.corrected:
            yield f"The winner's {self.rank_by}, corrected for its selection: {self.corrected}"
        if reasons := Counter(slide.reason for slide in self.left_out):
            yield f"Slides left out: {', '.join(f'{n} {why}' for why, n in reasons.items())}"

    def write_summary(self, **more: object) -> None:
        """Write ``comparisons.csv`` and ``summary.json``."""
        indices = [run.index for run in self.ranked]
        pairs = (
            (indices[d.first], indices[d.second], *asdict(d.estimate).values(), d.p_value)
            for d in self.differences
        )
        rows = (dict(zip(_PAIR_COLUMNS, pair, strict=True)) for pair in pairs)
        write_table(self.folder / "comparisons.csv", _PAIR_COLUMNS, rows)
        summary = {
            "metric": self.rank_by,
            "best_run_index": next(iter(indices), None),
            "selection_corrected": self.corrected and self.corrected.to_json(),
            "classes": self.task.classes,
            "features_without_recipe": self.imported_features,
            "left_out": [asdict(slide) for slide in self.left_out],
        }
        write_json(self.folder / "summary.json", summary | more)

    def __str__(self) -> str:
        rows = []
        for run in self.runs:
            verdict = (gap := self.gap_to_best(run)) and ("yes" if gap.is_real else "not shown")
            rows.append({"rank": run.rank or "failed", **self.summary_of(run), "worse?": verdict})
        report = f"Report: {self.folder / 'report.html'}"
        return "\n".join([text_table(rows), *self.notes(), report])
