"""Metrics and statistics against scikit-learn, scikit-survival and simulation."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sk
from sksurv import metrics as surv
from sksurv.linear_model.coxph import BreslowEstimator
from sksurv.util import Surv

from pathforge.core.evaluation.base import Predictions, sign_of
from pathforge.core.evaluation.bootstrap import (
    Estimate,
    PatientBootstrap,
    compare_all,
    selection_corrected,
)
from pathforge.core.evaluation.hazards import fit_baseline
from pathforge.utils.registries import CLASSIFICATION_METRICS, REGRESSION_METRICS, SURVIVAL_METRICS

AUROC = CLASSIFICATION_METRICS.get("auroc")
SEEDS = st.integers(0, 10_000)


def predictions(target, output, fold=None, horizons=()):
    target, output = (np.array(a, float).reshape(len(a), -1) for a in (target, output))
    return Predictions(
        target, output, np.zeros(len(target), int) if fold is None else fold, np.array(horizons)
    )


def binary(target, score):
    return predictions(target, np.column_stack([1 - score, score]))


def score(registry, name, found, counts=None):
    counts = np.ones(len(found.target)) if counts is None else counts
    return registry.get(name)(found, counts[None].astype(float))[0]


def resample(rng, found):
    """Counts as a bootstrap gives them, and the rows that they stand for."""
    counts = rng.integers(0, 4, len(found.target))
    return counts, found.rows(np.arange(len(counts)).repeat(counts))


def classified(rng, classes):
    odds = rng.integers(1, 6, (90, classes))  # Few values, so that there are ties.
    return predictions(rng.integers(0, classes, 90), odds / odds.sum(1, keepdims=True))


def censored(rng):
    risk = rng.normal(size=120).round(1)
    death, censoring = np.ceil(rng.exponential(20 * np.exp(-risk))), rng.integers(1, 60, 120)
    horizons = np.array([4.0, 9.5, 15.0])
    output = np.column_stack([risk, np.exp(-np.outer(np.exp(risk), horizons) / 20)])
    target = np.column_stack([np.minimum(death, censoring), death <= censoring])
    target[:4] = (99, 0), (99, 0), (1, 1), (1, 1)
    return predictions(target, output, horizons=horizons)


@given(SEEDS, st.integers(2, 4))
def test_classification_agrees_with_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    counts, drawn = resample(rng, found := classified(rng, classes))
    truth, called = drawn.target[:, 0].astype(int), drawn.output.argmax(1)
    scores = drawn.output[:, 1] if classes == 2 else drawn.output
    expected = {
        "auroc": sk.roc_auc_score(truth, scores, multi_class="ovr"),
        "pr_auc": sk.average_precision_score(truth, scores),
        "accuracy": sk.accuracy_score(truth, called),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, called),
        "f1": sk.f1_score(truth, called, average="binary" if classes == 2 else "macro"),
        "brier_score": sk.brier_score_loss(truth, scores),
    }
    assert {
        name: score(CLASSIFICATION_METRICS, name, found, counts) for name in expected
    } == pytest.approx(expected)


@given(SEEDS)
def test_regression_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    counts, drawn = resample(rng, found := predictions(*rng.normal(1e4, 3, (2, 50))))
    references = {
        "r2": sk.r2_score,
        "mae": sk.mean_absolute_error,
        "mse": sk.mean_squared_error,
        "rmse": sk.root_mean_squared_error,
    }
    for name, reference in references.items():
        assert score(REGRESSION_METRICS, name, found, counts) == pytest.approx(
            reference(drawn.target, drawn.output)
        )


@given(SEEDS)
def test_survival_agrees_with_scikit_survival(seed):
    rng = np.random.default_rng(seed)
    found = censored(rng)
    counts = np.append([1] * 4, rng.integers(0, 4, 116))
    drawn = found.rows(np.arange(120).repeat(counts))
    time, event, risk = drawn.target[:, 0], drawn.target[:, 1] > 0, drawn.output[:, 0]
    outcome = Surv.from_arrays(event, time)
    expected = {
        "c_index": surv.concordance_index_censored(event, time, risk)[0],
        "td_auc": surv.cumulative_dynamic_auc(outcome, outcome, risk, found.horizons)[1],
        "brier_score": surv.brier_score(outcome, outcome, drawn.output[:, 1:], found.horizons)[
            1
        ].mean(),
    }
    assert {
        name: score(SURVIVAL_METRICS, name, found, counts) for name in expected
    } == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["auroc", "pr_auc", "accuracy", "balanced_accuracy", "f1"])
def test_torchmetrics_agrees(name, classes):
    rng = np.random.default_rng(0)
    counts, _ = resample(rng, found := classified(rng, classes))
    theirs, ours = (
        score(CLASSIFICATION_METRICS, n, found, counts) for n in (f"torchmetrics:{name}", name)
    )
    assert theirs == pytest.approx(ours, abs=1e-6)


def test_torchsurv_agrees():
    found = censored(np.random.default_rng(0))
    outcome = Surv.from_arrays(found.target[:, 1] > 0, found.target[:, 0])
    by_time = surv.cumulative_dynamic_auc(outcome, outcome, found.output[:, 0], found.horizons)[0]
    assert score(SURVIVAL_METRICS, "torchsurv:td_auc", found) == pytest.approx(
        by_time.mean(), abs=1e-4
    )
    assert score(SURVIVAL_METRICS, "torchsurv:c_index", found) == pytest.approx(
        score(SURVIVAL_METRICS, "c_index", found), abs=1e-5
    )


@pytest.mark.parametrize("name", ["c_index", "td_auc"])
def test_risks_keep_their_direction_and_are_never_compared_across_folds(name):
    found, fold = censored(np.random.default_rng(0)), np.arange(120) % 3
    value, shifted, reversed_ = (
        score(SURVIVAL_METRICS, name, predictions(found.target, risk, fold, found.horizons))
        for risk in (
            found.output[:, 0],
            found.output[:, 0] * (fold + 1) + 50 * fold,
            -found.output[:, 0],
        )
    )
    assert value > 0.65
    assert (shifted, reversed_) == pytest.approx((value, 1 - value))


def test_the_baseline_hazard_is_breslows():
    found = censored(np.random.default_rng(0))
    (time, event), risk = found.target.T, found.output[:, 0]
    slope, baseline = fit_baseline(found.target, risk, found.horizons)
    assert 0.5 < slope < 1.3
    assert baseline == pytest.approx(
        BreslowEstimator().fit(slope * risk, event > 0, time).cum_baseline_hazard_(found.horizons)
    )
    assert fit_baseline(found.target, -risk, found.horizons)[0] == 0


def test_undefined_metrics_say_so():
    one_class = binary(np.ones(5), np.linspace(0.1, 0.9, 5))
    assert str(PatientBootstrap(list("abcde"), 0).estimate(AUROC, one_class)) == "undefined"
    assert np.isnan(score(REGRESSION_METRICS, "r2", predictions([0.1] * 3, [1, 2, 3])))
    no_events = predictions([(1, 0), (5, 0)], [(0, 1), (1, 1)], horizons=[2])
    assert np.isnan(
        [score(SURVIVAL_METRICS, name, no_events) for name in ("c_index", "td_auc")]
    ).all()


def test_errors_rank_lowest_first():
    signs = {name: sign_of(REGRESSION_METRICS.get(name)) for name in REGRESSION_METRICS.entries}
    assert signs == {"r2": 1, "mae": -1, "mse": -1, "rmse": -1}
    assert {sign_of(r.get("brier_score")) for r in (CLASSIFICATION_METRICS, SURVIVAL_METRICS)} == {
        -1
    }


def test_copies_of_a_patients_slide_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    once, patients = binary(np.arange(40) % 2, rng.random(40)), np.arange(40).astype(str)
    rows = np.arange(40).repeat(5)
    single = PatientBootstrap(patients, 0).estimate(AUROC, once)
    assert vars(
        PatientBootstrap(patients[rows], 0).estimate(AUROC, once.rows(rows))
    ) == pytest.approx(vars(single))
    assert single.high - single.low > 0.25


def equal_models(rng, count):
    """Every model has an AUROC of one half."""
    bootstrap = PatientBootstrap(np.arange(80).astype(str), 0, resamples=300)
    models = [binary(np.arange(80) % 2, rng.random(80)) for _ in range(count)]
    return [
        np.array([bootstrap.scores(AUROC, m, left_out=out) for m in models])
        for out in (False, True)
    ]


def test_picking_among_equal_models_finds_no_difference_and_no_skill():
    rng = np.random.default_rng(0)
    trials = [equal_models(rng, 10) for _ in range(60)]
    assert np.mean([any(d.is_real for d in compare_all(in_bag)) for in_bag, _ in trials]) <= 0.15
    assert np.mean([in_bag[:, 0].max() for in_bag, _ in trials]) > 0.58
    assert np.mean(
        [selection_corrected(*trial, 1, Estimate(0.6, 0.5, 0.7)).value for trial in trials]
    ) == pytest.approx(0.5, abs=0.025)


def test_a_real_difference_is_found_and_a_twin_is_not():
    rng, truth = np.random.default_rng(0), np.arange(80) % 2
    good, chance = binary(truth, (truth + 1.5 * rng.random(80)) / 3), binary(truth, rng.random(80))
    bootstrap = PatientBootstrap(np.arange(80).astype(str), 0)
    found = compare_all(
        np.array([bootstrap.scores(AUROC, model) for model in (good, good, chance)])
    )
    assert [(d.first, d.second, d.is_real, d.p_value < 0.05) for d in found] == [
        (0, 1, False, False),
        (0, 2, True, True),
        (1, 2, True, True),
    ]


def test_a_perfect_score_is_as_uncertain_as_its_patients_are_few():
    def estimate(cases, copies=1):
        labels = np.repeat([1.0] * cases + [0.0] * 50, copies)
        found = Predictions(labels[:, None], np.column_stack([1 - labels, labels]), 0 * labels)
        patients = np.arange(cases + 50).repeat(copies)
        return PatientBootstrap(patients, 0).estimate(CLASSIFICATION_METRICS.get("auroc"), found)

    for cases in (3, 10, 50):
        exact = binomtest(cases, cases).proportion_ci().low
        assert astuple(estimate(cases)) == pytest.approx((1, exact, 1))
    assert estimate(3, copies=5) == estimate(3)
