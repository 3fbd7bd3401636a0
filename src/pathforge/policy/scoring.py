"""From predictions to intervals, ranks and comparisons. Test samples choose nothing here."""

from collections.abc import Sequence
from functools import cache
from math import isnan

import numpy as np

from pathforge.core.datasets.samples import targets_of
from pathforge.core.datasets.splits import Indices, deal_patients
from pathforge.core.evaluation.base import Floats, Predictions, sign_of
from pathforge.core.evaluation.bootstrap import (
    Difference,
    Estimate,
    PatientBootstrap,
    compare_all,
    selection_corrected,
)
from pathforge.policy.study import Study
from pathforge.reports.results import Run, SplitScores
from pathforge.utils.errors import PathForgeError

_SITE_FOLDS = 5


class Scorer:
    """Scores every run of a study on the same resamples of the same patients."""

    def __init__(self, study: Study) -> None:
        self._study, self._metric = study, study.metrics[study.rank_by]
        testing = study.rows("testing")
        self._rows = {"val": study.rows("validation") or study.rows("training"), "test": testing}
        if len(datasets := dict.fromkeys(study.samples[row].dataset for row in testing)) > 1:
            for name in datasets:
                self._rows[f"test_{name}"] = [
                    r for r in testing if study.samples[r].dataset == name
                ]
        self._bootstrap = cache(self._bootstrap_of)

    def score(self, run: Run, predicted: Indices, predictions: Predictions) -> None:
        """Fill in a run's splits."""
        splits = {}
        for split, rows in self._rows.items():
            if rows:
                part = predictions.rows(np.searchsorted(predicted, rows))
                bootstrap = self._bootstrap(tuple(rows))
                estimates, scores = bootstrap.estimates(self._study.metrics, part)
                splits[split] = SplitScores([self._study.samples[r] for r in rows], part, estimates)
                if split == "val":
                    run.resampled = scores[self._study.rank_by]
        if isnan(splits["val"].estimates[self._study.rank_by].value):
            raise PathForgeError(f"{self._study.rank_by} is undefined on the validation samples.")
        run.splits = splits

    def so_far(self, predicted: Indices, predictions: Predictions) -> float:
        """Return the ranking metric on whichever validation samples have a prediction yet."""
        part = predictions.rows(np.isin(predicted, self._rows["val"]))
        return float(self._metric(part, np.ones((1, len(part.target))))[0])

    def merit(self, run: Run) -> list[float]:
        """Return what orders runs, higher first. The task's last metric, an error, breaks ties."""
        names = self._study.rank_by, self._study.task.metric_names[-1]
        values = [run.splits["val"].estimates[name].value for name in names]
        signs = [sign_of(self._study.metrics[name]) for name in names]
        return [round(float(value), 12) for value in np.nan_to_num(np.multiply(values, signs))]

    def out_of_bag(self, run: Run) -> Floats:
        """Return the ranking metric on the patients that each resample leaves out."""
        bootstrap = self._bootstrap(tuple(self._rows["val"]))
        return bootstrap.scores(self._metric, run.splits["val"].predictions, left_out=True)

    def rank(self, runs: Sequence[Run]) -> list[Run]:
        """Order the runs, failures last."""
        ranked = sorted((run for run in runs if not run.error), key=self.merit, reverse=True)
        for place, run in enumerate(ranked, 1):
            run.rank = place
        return ranked + [run for run in runs if run.error]

    def compare(self, ranked: Sequence[Run]) -> tuple[list[Difference], Estimate | None]:
        """Return every pair's difference, and the winner's score corrected for its selection."""
        if len(ranked) < 2:
            return [], None
        in_bag = np.array([run.resampled for run in ranked])
        left_out = np.array([self.out_of_bag(run) for run in ranked])
        sign, winner = sign_of(self._metric), ranked[0].splits["val"].estimates[self._study.rank_by]
        return compare_all(in_bag), selection_corrected(in_bag, left_out, sign, winner)

    def site_only(self) -> Estimate | None:
        """Score a prediction from the other patients of the same site, with no image at all."""
        study, rows = self._study, self._study.rows("training")
        training = [study.samples[row] for row in rows]
        if not training[0].site:
            return None
        targets, sites = targets_of(training), np.array([sample.site for sample in training])
        patients = np.array([sample.patient for sample in training])
        rng = np.random.default_rng(study.experiment.cfg.experiment.random_state)
        part = deal_patients(patients, study.task.strata(targets), _SITE_FOLDS, rng)
        outputs = [
            study.task.prior(targets[(part != own) & (sites == site)], targets[part != own])
            for own, site in zip(part, sites, strict=True)
        ]
        predictions = Predictions(targets, np.array(outputs), part, study.task.horizons)
        return self._bootstrap(tuple(rows)).estimate(self._metric, predictions)

    def _bootstrap_of(self, rows: tuple[int, ...]) -> PatientBootstrap:
        patients = [self._study.samples[row].patient for row in rows]
        return PatientBootstrap(patients, self._study.experiment.cfg.experiment.random_state)
