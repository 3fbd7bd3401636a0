"""Intervals, comparisons and selection correction, all from resamples of patients."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pathforge.core.evaluation.base import Floats, Metric, Predictions, ratio, sign_of

RESAMPLES = 2000
_CONFIDENCE = 0.95
_CELLS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Estimate:
    """A score and its 95% interval. Each is NaN where it is undefined."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, resampled: Floats) -> "Estimate":
        """Take the percentile interval of the resamples in which the score is defined."""
        defined = resampled[~np.isnan(resampled)]
        if np.isnan(value) or not len(defined):
            return cls(float(value), np.nan, np.nan)
        low, high = np.quantile(defined, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2])
        return cls(float(value), float(low), float(high))

    def to_json(self) -> dict[str, float | None]:
        """Return the fields, with None for NaN, which JSON lacks."""
        return {key: None if np.isnan(value) else value for key, value in asdict(self).items()}

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "undefined"
        spec = (
            ".3f" if 0.01 <= max(abs(self.value), abs(self.high)) < 100 or not self.value else ".3g"
        )
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class Difference:
    """One combination's score minus another's. Its interval and p hold for all pairs at once."""

    first: int
    second: int
    estimate: Estimate
    p_value: float

    @property
    def is_real(self) -> bool:
        """Whether the simultaneous interval excludes zero."""
        return self.estimate.low > 0 or self.estimate.high < 0


class PatientBootstrap:
    """Fixed resamples of whole patients, so that everything scored on them is paired."""

    def __init__(self, patients: Sequence[str], seed: int, resamples: int = RESAMPLES) -> None:
        names, self._patient_of = np.unique(patients, return_inverse=True)
        self._patients, self._seed, self._resamples = len(names), seed, resamples

    @cached_property
    def _draws(self) -> NDArray[np.uint8]:
        shares = np.full(self._patients, 1 / self._patients)
        draws = np.random.default_rng(self._seed).multinomial(
            self._patients, shares, self._resamples
        )
        return np.vstack([np.ones(self._patients), draws]).astype(np.uint8)

    def scores(self, metric: Metric, predictions: Predictions, *, left_out: bool = False) -> Floats:
        """Score the data and then each resample, or the patients that each one leaves out."""
        step = max(1, _CELLS_AT_ONCE // len(self._patient_of))
        parts = []
        for start in range(0, len(self._draws), step):
            counts = self._draws[start : start + step, self._patient_of]
            parts.append(
                metric(predictions, (counts == 0 if left_out else counts).astype(np.float64))
            )
        return np.concatenate(parts)

    def estimate(self, metric: Metric, predictions: Predictions) -> Estimate:
        """Return a score with its interval."""
        return self._estimate_from(self.scores(metric, predictions), metric, predictions)

    def estimates(
        self, metrics: Mapping[str, Metric], predictions: Predictions
    ) -> tuple[dict[str, Estimate], dict[str, Floats]]:
        """Return each metric's estimate, and the :meth:`scores` that it came from."""
        scores = {name: self.scores(metric, predictions) for name, metric in metrics.items()}
        found = {n: self._estimate_from(scores[n], m, predictions) for n, m in metrics.items()}
        return found, scores

    def _estimate_from(self, scores: Floats, metric: Metric, predictions: Predictions) -> Estimate:
        """Take the percentiles.

        A perfect score is perfect in every resample, however few the patients. Its lower end is
        then Clopper and Pearson's for as many successes as the rarest outcome has patients.
        """
        estimate = Estimate.of(scores[0], scores[1:])
        if sign_of(metric) < 0 or not np.allclose([estimate.value, estimate.low], 1, 0, 1e-9):
            return estimate
        # Only survival has horizons. Its outcome is the event flag, and only events are ranked.
        outcomes = predictions.target[:, 1 if len(predictions.horizons) else 0]
        kinds = [1] if len(predictions.horizons) else np.unique(outcomes)
        fewest = min(len(np.unique(self._patient_of[outcomes == kind])) for kind in kinds)
        return replace(estimate, low=((1 - _CONFIDENCE) / 2) ** (1 / max(1, fewest)))


def compare_all(scores: Floats) -> list[Difference]:
    """Compare every pair by the largest studentised difference (max-T).

    ``scores`` has a row for each combination, as :meth:`PatientBootstrap.scores` gives it.
    """
    observed, resampled = scores[:, 0], scores[:, 1:][:, ~np.isnan(scores[:, 1:]).any(0)]
    if len(scores) < 2 or resampled.shape[1] < 2:
        return []
    noise, largest, errors = resampled - observed[:, None], np.zeros(resampled.shape[1]), []
    for first in range(len(scores) - 1):
        gaps = noise[first] - noise[first + 1 :]
        errors.append(np.where(gaps.std(1) > 1e-12, gaps.std(1), 0))
        largest = np.maximum(
            largest, np.nan_to_num(ratio(np.abs(gaps), errors[-1][:, None])).max(0)
        )
    critical, differences = np.quantile(largest, _CONFIDENCE), []
    for first, row in enumerate(errors):
        for second, error in enumerate(row, first + 1):
            gap = float(observed[first] - observed[second])
            gap = gap if abs(gap) > 1e-12 else 0.0
            p_value = (1 + (largest * error >= abs(gap)).sum()) / (1 + len(largest))
            interval = Estimate(gap, float(gap - critical * error), float(gap + critical * error))
            differences.append(Difference(first, second, interval, float(p_value)))
    return differences


def selection_corrected(in_bag: Floats, left_out: Floats, sign: int, winner: Estimate) -> Estimate:
    """Estimate what picking the best combination achieves on patients that did not pick it.

    This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018). If
    ``winner``, the best one's own score, is perfect, the resamples cannot lower its interval.
    """
    usable = np.flatnonzero(~np.isnan(in_bag[:, 1:] + left_out[:, 1:]).any(0)) + 1
    if not len(usable):
        return Estimate(np.nan, np.nan, np.nan)
    scores = left_out[(sign * in_bag[:, usable]).argmax(0), usable]
    corrected = Estimate.of(scores.mean(), scores)
    is_perfect = sign > 0 and np.isclose(winner.value, 1, 0, 1e-9)
    return replace(corrected, low=min(corrected.low, winner.low)) if is_perfect else corrected
