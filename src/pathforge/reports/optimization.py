"""The outcome of an optimisation: its table, and its part of the report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pathforge.config.optimization import OptimizationConfig
from pathforge.core.evaluation.bootstrap import Estimate
from pathforge.core.io.tables import write_table
from pathforge.reports.results import estimate_cells
from pathforge.utils.terminal import Printable, text_table

_MOST_IMPORTANCES, _MOST_SHOWN = 20, 10


@dataclass(kw_only=True)
class TrialRow:
    """One trial. Only a complete one has a rank and scores, and only the winner test scores."""

    number: int
    state: str
    rank: int | None
    error: str
    was_retried: bool
    pipeline: dict[str, Any]
    params: dict[str, Any]
    last_report: float | None
    splits: dict[str, dict[str, Estimate]]
    checkpoint_path: str = ""

    @property
    def label(self) -> str:
        """The drawn parameters, in words."""
        return ", ".join(
            f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in self.params.items()
        )


def tally(states: Mapping[str, int]) -> str:
    """Say how many trials are in each state."""
    return f"Trials: {', '.join(f'{count} {state}' for state, count in states.items())}"


@dataclass(kw_only=True, repr=False)
class SearchSummary(Printable):
    """The trials, best first. ``corrected`` is the winner's score allowing for its selection.

    ``tested_before`` lists earlier winners of the study, which have also met the test data.
    """

    folder: Path
    settings: OptimizationConfig
    metric: str
    sign: int
    trials: list[TrialRow]
    corrected: Estimate | None = None
    importances: dict[str, float] = field(default_factory=dict)
    tested_before: list[int] = field(default_factory=list)

    @property
    def best(self) -> TrialRow:
        """The winner."""
        return self.trials[0]

    @property
    def counts(self) -> Counter[str]:
        """How many trials are in each state, with a retried one counted once."""
        return Counter(trial.state for trial in self.trials if not trial.was_retried)

    @property
    def failures(self) -> list[str]:
        """Each failed trial with its cause."""
        return [
            f"Trial {t.number}: {t.error}" for t in self.trials if t.error and not t.was_retried
        ]

    def __str__(self) -> str:
        metric = self.metric
        rows = [
            {"rank": t.rank, "trial": t.number, "parameters": t.label}
            | {f"val {metric}": t.splits["val"][metric]}
            for t in self.trials[:_MOST_SHOWN]
            if t.rank
        ]
        lines = [text_table(rows), tally(self.counts)]
        if self.corrected:
            lines.append(f"The winner's {metric}, corrected for its selection: {self.corrected}")
        if test := self.best.splits.get("test"):
            lines.append(f"The winner's test {metric}: {test[metric]}")
        lines.append(f"Report: {self.folder / 'report.html'}")
        return "\n".join([*lines, f"Its configuration: {self.folder / 'best_config.yaml'}"])

    def write_table(self) -> None:
        """Write ``optimization_results.csv``."""
        settings = dict.fromkeys(key for t in self.trials for key in (*t.pipeline, *t.params))
        rows = [
            {"rank": t.rank, "run_index": t.number, "trial_number": t.number, "status": t.state}
            | {"error": t.error}
            | {key: (t.pipeline | t.params).get(key) for key in settings}
            | {
                "objective_metric": self.metric,
                "objective_value": t.splits["val"][self.metric].value if t.rank else None,
                "checkpoint_path": t.checkpoint_path,
            }
            | estimate_cells(t.splits)
            for t in self.trials
        ]
        columns = dict.fromkeys(key for row in rows for key in row)
        write_table(self.folder / "optimization_results.csv", list(columns), rows)

    def picture(self) -> str:
        """Draw the history beside the importances."""
        from pathforge.reports.figures import picture

        trials = sorted(self.trials, key=lambda trial: trial.number)
        done = np.array([(t.number, t.splits["val"][self.metric].value) for t in trials if t.rank])
        pruned = [(t.number, t.last_report) for t in trials if t.state == "PRUNED"]
        failed = [t.number for t in trials if t.state == "FAIL"]
        shares = list(self.importances.items())[:_MOST_IMPORTANCES][::-1]

        def draw(figure: Any) -> None:
            history, importance = figure.subplots(1, 2, width_ratios=(2, 1))
            best = self.sign * np.maximum.accumulate(self.sign * done[:, 1])
            history.plot(*done.T, "o", label="complete")
            history.step(
                [*done[:, 0], trials[-1].number],
                [*best, best[-1]],
                where="post",
                label="best so far",
            )
            if pruned:
                history.plot(
                    *zip(*pruned, strict=True), ".", color="0.6", label="pruned, last score"
                )
            if failed:
                along = history.get_xaxis_transform()
                history.plot(failed, [0.03] * len(failed), "xC3", transform=along, label="failed")
            history.set(xlabel="Trial", ylabel=f"Validation {self.metric}")
            history.xaxis.get_major_locator().set_params(integer=True)
            figure.legend(loc="outside upper left", ncols=4)
            importance.barh(
                ["model" if name == "mil" else name for name, _ in shares],
                [share for _, share in shares],
            )
            importance.set(xlabel="Importance", visible=bool(shares))

        return picture(draw, 11, 3.8)
