"""What a trial scores. It is the benchmark of one combination, with the test data taken away."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from math import isnan

from pathforge.config import Config
from pathforge.config.retrieval import RETRIEVAL_TASK
from pathforge.core.datasets import WSI
from pathforge.core.datasets.annotations import Cohort, load_cohort
from pathforge.core.datasets.bags import Bag
from pathforge.core.datasets.samples import Sample
from pathforge.core.datasets.splits import Indices
from pathforge.core.evaluation.base import Floats, Predictions, sign_of
from pathforge.core.evaluation.bootstrap import Estimate
from pathforge.core.experiments import Experiment
from pathforge.policy.benchmarking import BenchmarkingPolicy
from pathforge.policy.fitting import Source, load_bags
from pathforge.policy.retrieval import RetrievalPolicy
from pathforge.policy.scoring import Scorer
from pathforge.policy.study import Study, design_study
from pathforge.policy.trial import STEPS_A_FIT, Trial
from pathforge.reports.benchmark import write_report
from pathforge.reports.optimization import SearchSummary
from pathforge.reports.results import Run
from pathforge.reports.retrieval_files import write_run
from pathforge.reports.viewer.index import write_index
from pathforge.utils.errors import PathForgeError, Problems

Report = Callable[[int, float], None]


@dataclass(frozen=True)
class Score:
    """``merit`` orders trials as a benchmark orders runs. The arrays are by resample."""

    estimates: dict[str, Estimate]
    merit: list[float]
    in_bag: Floats
    left_out: Floats


@dataclass(frozen=True)
class Winner:
    """The best trial's scores by split and metric, its model, and how to write its pages."""

    splits: dict[str, dict[str, Estimate]]
    checkpoint_path: str
    write: Callable[[SearchSummary], None]


class Objective(ABC):
    """Built from a grid of every pipeline that could be drawn, which it checks before any work.

    ``slides`` are those that trials read, ``design`` is what the table contributes to every score,
    and ``steps`` is the most that a trial reports.
    """

    cohort: Cohort
    slides: list[WSI]
    metric: str
    sign: int
    steps: int
    design: object

    @abstractmethod
    def score(self, config: Config, without: Collection[WSI], report: Report) -> Score:
        """Score one combination, whose features exist for all slides but ``without``."""

    @abstractmethod
    def finish(self, config: Config, number: int) -> Winner:
        """Run the winner's whole benchmark, in which the test data has its only part."""


class MilObjective(Objective):
    """The validation score of a MIL model."""

    def __init__(self, widest: Config) -> None:
        problems = Problems()
        self.cohort = load_cohort(widest, problems)
        study = self._study(widest, problems)
        self._testing = {w for s in study.samples if s.role == "testing" for w in s.slides}
        study = study.without(self._testing)
        self.slides, self.metric = study.slides, study.rank_by
        self.sign = sign_of(study.metrics[self.metric])
        self.steps = STEPS_A_FIT * len(study.folds) * len(study.seeds)
        self.design = _described(study.samples)
        self._bags: dict[Source, list[Bag]] = {}

    def score(self, config: Config, without: Collection[WSI], report: Report) -> Score:
        study = self._study(config, Problems()).without({*self._testing, *without})
        scorer, (combo,) = Scorer(study), study.combos
        if (source := (combo.tiling, combo.feature_set)) not in self._bags:
            self._bags[source] = load_bags(study, source)

        def watch(step: int, rows: Indices, predictions: Predictions) -> None:
            if not isnan(value := scorer.so_far(rows, predictions)):
                report(step, value)

        run = Run(0, combo)
        scorer.score(run, *Trial(study, combo, self._bags[source]).run(watch))
        assert run.resampled is not None
        return Score(
            run.splits["val"].estimates, scorer.merit(run), run.resampled, scorer.out_of_bag(run)
        )

    def finish(self, config: Config, number: int) -> Winner:
        result = BenchmarkingPolicy(config).rank_models()
        (run,) = result.runs
        _ensure_finished(number, run.error)
        run.index = number

        def write(search: SearchSummary) -> None:
            result.write_predictions(result.folder / "optimization_predictions.csv")
            write_report(replace(result, corrected=search.corrected), config, search)
            write_index(result.folder, result.viewer_index())

        splits = {split: scores.estimates for split, scores in run.splits.items()}
        return Winner(splits, run.checkpoint_path, write)

    def _study(self, config: Config, problems: Problems) -> Study:
        study = design_study(Experiment(config), self.cohort, problems)
        problems.raise_any()
        assert study is not None
        return study


class RetrievalObjective(Objective):
    """The queries' score under one representation and search. Retrieval has no test data."""

    sign, steps = 1, 1

    def __init__(self, widest: Config) -> None:
        study = RetrievalPolicy(widest).study
        self.cohort, self.slides, self.metric = study.cohort, study.slides, study.rank_by
        self.design = [_described(study.samples), sorted(study.cases.values())]

    def score(self, config: Config, without: Collection[WSI], report: Report) -> Score:
        (run,) = RetrievalPolicy(config).score(without).runs
        if run.error:
            raise PathForgeError(run.error)
        return Score(
            run.estimates, [round(float(run.resampled[0]), 12)], run.resampled, run.out_of_bag
        )

    def finish(self, config: Config, number: int) -> Winner:
        result = (policy := RetrievalPolicy(config)).score()
        (run,) = result.runs
        _ensure_finished(number, run.error)

        def write(search: SearchSummary) -> None:
            write_run(result, run)
            policy.write_pages(replace(result, corrected=search.corrected), search)

        return Winner({"val": run.estimates}, "", write)


def _described(samples: list[Sample]) -> list[object]:
    return [
        (s.name, s.role, s.patient, s.target, s.site, s.fold, [wsi.slide for wsi in s.slides])
        for s in samples
    ]


def _ensure_finished(number: int, error: str) -> None:
    if error:
        raise PathForgeError(f"Trial {number} won, but could not be finished. {error}")


def objective_for(widest: Config) -> Objective:
    """Return the objective of a configuration's task."""
    return (RetrievalObjective if widest.experiment.task == RETRIEVAL_TASK else MilObjective)(
        widest
    )
