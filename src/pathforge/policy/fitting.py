"""Fit a study's combinations, here or on workers, and score them."""

import logging
import shutil
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import cache, partial
from typing import Any

from pathforge.config import Config
from pathforge.core.datasets.agreement import agreeing_features, copied_slides
from pathforge.core.datasets.bags import Bag
from pathforge.core.experiments import ComboConfig, Experiment
from pathforge.core.slide_processing.jobs import FeatureSet, Tiling
from pathforge.execution import Failure, map_items, processes_for
from pathforge.policy.packaging import save_package
from pathforge.policy.scoring import Scorer
from pathforge.policy.study import Study
from pathforge.policy.trial import FITS_FOLDER, Trial
from pathforge.reports.results import Run
from pathforge.utils.errors import InputError, Problems, cause_of, some_of
from pathforge.utils.progress import progress
from pathforge.utils.registries import LOSSES, MODELS
from pathforge.utils.stopwatch import Stopwatch

logger = logging.getLogger(__name__)

Source = tuple[Tiling, FeatureSet]


def load_bags(study: Study, source: Source) -> list[Bag]:
    """Return each sample's bag under one feature set, or raise all that is wrong with them."""
    (tiling, feature_set), problems = source, Problems()
    trusts = study.experiment.cfg.experiment.trust_imported_features
    features = agreeing_features(
        study.slides, tiling.id, feature_set.name, problems, trust_imported=trusts
    )
    for copies in copied_slides(study.samples, features):
        if len({s.patient if s.role == "training" else (s.role,) for s, _ in copies}) > 1:
            names = some_of([f"{w.slide} ({s.dataset}, patient {s.patient})" for s, w in copies])
            problems.add(
                f"These are the same slide, and would be on both sides of a split: {names}."
            )
    problems.raise_any()
    return [Bag([features[wsi] for wsi in sample.slides]) for sample in study.samples]


class _Fitter:
    """Does the fit that a combination's index, a seed and a fold name. Workers find the bags."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.trial, self._bags = cache(self._trial), cache(partial(load_bags, study))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Fitter, (self.study,)

    def _trial(self, index: int) -> Trial:
        combo = self.study.combos[index]
        return Trial(self.study, combo, self._bags((combo.tiling, combo.feature_set)))

    def __call__(self, item: tuple[int, int, int]) -> Failure | None:
        trial = self.trial(item[0])
        try:
            trial.fit(*item[1:])
        except InputError as error:  # From one model, it is no reason to stop the others.
            return Failure(cause_of(error))
        return None


def run_grid(study: Study, scorer: Scorer, stopwatch: Stopwatch) -> Iterator[Run]:
    """Yield each combination's run, scored and packaged, or failed with its cause."""
    fitter = _Fitter(study)
    with stopwatch.timing("features"):
        trials = [fitter.trial(index) for index in range(len(study.combos))]
    runs = [Run(index, trial.combo) for index, trial in enumerate(trials)]
    items = [(index, *fit) for index, trial in enumerate(trials) for fit in trial.unfinished()]
    processes = _processes(study.experiment.cfg, {trials[item[0]].combo for item in items})
    logger.info("%d fit(s) to do, for %d combination(s)", len(items), len(trials))
    with (
        stopwatch.timing("fitting"),
        progress("Fitting", len(items)) as advance,
        closing(
            map_items(study.experiment.cfg, "benchmarking", fitter, items, processes)
        ) as results,
    ):
        for (index, *_), failure in results:
            if failure:
                runs[index].error = failure.cause
            advance(1)
    for run, trial in zip(runs, trials, strict=True):
        try:
            if not run.error:
                with stopwatch.timing("scoring and packaging"):
                    scorer.score(run, *trial.run())
                    run.checkpoint_path = save_package(trial, run)
        except Exception as error:  # A metric may be anyone's, and the others can go on.
            logger.debug("Run %d failed", run.index, exc_info=True)
            run.error, run.splits = cause_of(error), {}
        yield run


def _processes(config: Config, combos: Collection[ComboConfig]) -> int:
    """One fit leaves cores and a GPU idle, so several run at once if workers can build them."""
    models = [MODELS.entries[combo.model] for combo in combos]
    if not config.execution.max_workers and all(entry.trainer == "scikit" for entry in models):
        return 1  # An estimator is done before a worker starts.
    return processes_for(config, models + [LOSSES.entries[c.loss] for c in combos if c.loss])


def forget_fits(experiment: Experiment) -> None:
    """Delete the project's stored fits. Model packages hold copies, and stay."""
    shutil.rmtree(experiment.project_root / FITS_FOLDER, ignore_errors=True)
