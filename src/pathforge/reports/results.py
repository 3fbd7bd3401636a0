"""The outcome of a benchmark, and its tables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import isnan
from pathlib import Path

from pathforge.core.datasets.samples import Sample
from pathforge.core.evaluation.base import Floats, Predictions
from pathforge.core.evaluation.bootstrap import Estimate
from pathforge.core.experiments import ComboConfig
from pathforge.core.io.tables import write_table
from pathforge.reports.ranking import RankedRun, Ranking
from pathforge.reports.viewer.index import IndexedSlide, ViewerIndex


def estimate_cells(splits: Mapping[str, Mapping[str, Estimate]]) -> dict[str, object]:
    """Return scores by split and metric as the cells of a results table."""
    named = {f"{split}_{m}": e for split, scores in splits.items() for m, e in scores.items()}
    cells: dict[str, object] = {}
    for name, estimate in named.items():
        cells |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return cells | {"undefined_metrics": " ".join(n for n, e in named.items() if isnan(e.value))}


@dataclass(frozen=True)
class SplitScores:
    """One combination on one set of samples."""

    samples: list[Sample] = field(repr=False)
    predictions: Predictions = field(repr=False)
    estimates: dict[str, Estimate]


@dataclass
class Run(RankedRun):
    """One combination. Its splits are ``val``, ``test``, and ``test_{dataset}`` if several."""

    combo: ComboConfig
    splits: dict[str, SplitScores] = field(default_factory=dict)
    checkpoint_path: str = ""
    # The ranking metric on the validation patients, and then on each resample of them.
    resampled: Floats | None = field(default=None, repr=False)


@dataclass(kw_only=True, repr=False)
class BenchmarkResult(Ranking[Run]):
    """``site_only`` is the score of a prediction from the site alone."""

    samples: list[Sample]
    fold_names: list[str]
    site_only: Estimate | None

    @cached_property
    def varying(self) -> list[str]:
        """The model, and the other settings in which runs differ."""
        rows = [run.combo.to_dict() for run in sorted(self.runs, key=lambda run: run.index)]
        keys = dict.fromkeys(key for row in rows for key in row)
        # An estimator's lack of a loss is no difference worth a column.
        values = {k: {row.get(k) for row in rows if row["loss"] or k != "loss"} for k in keys}
        return [key for key in keys if key == "model" or len(values[key]) > 1]

    def name_of(self, run: Run) -> str:
        settings = run.combo.to_dict()
        return ", ".join(
            value if isinstance(value, str) else f"{key} {value}"
            for key in self.varying
            if (value := settings.get(key)) is not None
        )

    def summary_of(self, run: Run) -> dict[str, object]:
        settings, metric = run.combo.to_dict(), self.rank_by
        return {key: settings.get(key) for key in self.varying} | {
            f"{split} {metric}": run.splits[split].estimates[metric]
            for split in ("val", "test")
            if split in run.splits
        }

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.site_only:
            yield f"The {self.rank_by} of site alone: {self.site_only}"

    def write_tables(self) -> None:
        """Write the results, predictions, comparisons and summary."""
        rows = [self._result_row(run) for run in self.runs]
        settings = dict.fromkeys(key for run in self.runs for key in run.combo.to_dict())
        columns = ["rank", "run_index", "status", "error", *settings]
        columns = list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))
        write_table(self.folder / "benchmark_results.csv", columns, rows)

        self.write_predictions(self.folder / "predictions.csv")

        site_only = self.site_only and self.site_only.to_json()
        self.write_summary(site_only=site_only, horizons=self.task.horizons.tolist())

    def write_predictions(self, path: Path) -> None:
        """Write every run's prediction for every sample."""
        first = next(self._prediction_rows(), {"run_index": None})
        write_table(path, list(first), self._prediction_rows())

    def viewer_index(self) -> ViewerIndex:
        """List the winner's predictions, slide by slide."""
        if not self.ranked:
            return ViewerIndex(slides=[])
        best, slides = self.ranked[0], []
        for split in filter(best.splits.__contains__, ("val", "test")):
            found = best.splits[split].predictions
            surprise = self.task.surprise(found.target, found.output)
            for row, sample in enumerate(best.splits[split].samples):
                slides += [
                    IndexedSlide.of(
                        wsi, self.task, found.output[row], found.target[row], surprise[row], split
                    )
                    for wsi in sample.slides
                ]
        return ViewerIndex(
            slides=slides, tiling_id=best.combo.tiling.id, model=best.checkpoint_path
        )

    def _result_row(self, run: Run) -> dict[str, object]:
        row: dict[str, object] = {
            **run.status_cells(),
            **run.combo.to_dict(),
            "objective_metric": self.rank_by,
            "objective_value": run.splits["val"].estimates[self.rank_by].value
            if run.splits
            else None,
            "checkpoint_path": run.checkpoint_path,
        }
        return row | estimate_cells({split: s.estimates for split, s in run.splits.items()})

    def _prediction_rows(self) -> Iterator[dict[str, object]]:
        for run in sorted(self.runs, key=lambda run: run.index):
            for split in filter(run.splits.__contains__, ("val", "test")):
                scores = run.splits[split]
                for row, sample in enumerate(scores.samples):
                    fold, found = scores.predictions.fold[row], scores.predictions
                    yield {
                        "run_index": run.index,
                        "split": split,
                        "dataset": sample.dataset,
                        "fold": self.fold_names[fold] if fold >= 0 else None,
                        "sample": sample.name,
                        "patient": sample.patient,
                        **self.task.columns(found.target[row], found.output[row]),
                    }
