"""``benchmark run``, from a table to a ranking."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score
from support import GLASS, TILING, add_cohort, pathforge, read_csv, tissue

from pathforge import BenchmarkingPolicy

QUICK = {"z_dim": 16, "lr": 5e-3, "epochs": 4}
LINEAR = "SklearnLogisticRegressionClassifier"


def benchmark(project, task="classification", experiment=(), grid=(), **sections):
    sections = {"mil": QUICK, "splits": {"folds": 3}} | sections
    settings = {
        "experiment": {"task": task} | dict(experiment),
        "grid": {"mil": ["ABMIL"]} | dict(grid),
    }
    return project.run("benchmark run", **settings, **sections)


def results(project):
    return read_csv(project.results / "benchmark_results.csv")


def columns(rows, prefixes):
    return [{key: value for key, value in row.items() if key.startswith(prefixes)} for row in rows]


def fits(project):
    return {
        path: path.stat().st_mtime_ns
        for path in project.results.glob("fits/*/*/weights.safetensors")
    }


@pytest.fixture
def split(project):
    project.datasets = {"train": "training", "test": "testing"}
    add_cohort(project, 36, "train", slides_each=2)
    add_cohort(project, 16, "test", seed=1)
    return project


def test_outputs_agree_with_each_other(split):
    shown = benchmark(split, grid={"mil": ["MeanMIL", "ABMIL", LINEAR]})
    assert (shown.exit_code, "val auroc" in shown.stdout) == (0, True)
    rows, predictions = results(split), read_csv(split.results / "predictions.csv")
    assert [row["rank"] for row in rows] == ["1", "2", "3"]
    assert [row["objective_value"] for row in rows] == sorted(
        (row["val_auroc"] for row in rows), key=float, reverse=True
    )
    for row in rows:
        assert (split.results / row["checkpoint_path"]).is_dir()
        for name, count, folds in (("val", 72, {"0", "1", "2"}), ("test", 16, {""})):
            own = [
                p for p in predictions if (p["run_index"], p["split"]) == (row["run_index"], name)
            ]
            assert (len({p["sample"] for p in own}), len(own), {p["fold"] for p in own}) == (
                count,
                count,
                folds,
            )
            auroc = roc_auc_score(
                [p["target"] == "tumour" for p in own], [float(p["prob_tumour"]) for p in own]
            )
            assert float(row[f"{name}_auroc"]) == pytest.approx(auroc)
            assert 0.9 < auroc <= float(row[f"{name}_auroc_high"])
    assert len({(p["patient"], p["fold"]) for p in predictions if p["split"] == "val"}) == 36
    assert len(read_csv(split.results / "comparisons.csv")) == 3
    page = (split.results / "report.html").read_text()
    assert all(
        words in page for words in ("conditional on the fitted models", "Tsamardinos", "no recipe")
    )
    assert ("http" not in page.replace("http-equiv", "").split("base64")[0], len(page) < 3e6) == (
        True,
        True,
    )


@pytest.mark.parametrize(
    ("task", "losses", "models", "metric", "least"),
    [
        ("regression", ["MSELoss", "HuberLoss"], ["ABMIL", "SklearnRidgeRegressor"], "r2", 0.5),
        (
            "survival",
            ["CoxPHLoss", "neg_log_likelihood_weibull"],
            ["ABMIL", "SklearnCoxPH"],
            "c_index",
            0.68,
        ),
        ("survival", ["neg_partial_log_likelihood"], ["torchmil:ABMIL"], "c_index", 0.68),
        (
            "survival_discrete",
            ["DiscreteTimeNLLLoss", "neg_log_likelihood"],
            ["CLAM"],
            "c_index",
            0.65,
        ),
    ],
)
def test_the_other_tasks_learn_at_a_batch_size_of_one(split, task, losses, models, metric, least):
    experiment = {"label_column": "share", "aggregation_level": "patient"}
    assert (
        benchmark(
            split, task, experiment, {"loss": losses, "mil": models}, mil=QUICK | {"epochs": 8}
        ).exit_code
        == 0
    )
    assert {row["objective_metric"] for row in results(split)} == {metric}
    assert (
        min(float(row[f"{name}_{metric}"]) for row in results(split) for name in ("val", "test"))
        > least
    )
    first = read_csv(split.results / "predictions.csv")[0]
    assert (first["sample"], "risk" in first) == ("train-00", task != "regression")


def test_three_classes_with_weights_mixed_precision_and_an_error_metric(project):
    rng = np.random.default_rng(0)
    for number in range(36):
        grade = [0, 0, 1, 2][number % 4]
        project.add_bag(
            f"s{number}", rng.normal(size=(9, 8)) + 3 * np.eye(8)[grade], category=grade
        )
    experiment = {"patient_column": None, "mixed_precision": True}
    metrics = {"rank_by": "brier_score", "extra": ["f1"]}
    benchmark(
        project,
        "classification",
        experiment,
        {"class_weighting": [False, True], "seeds": [1, 2]},
        metrics=metrics,
    )
    first, second = results(project)
    assert float(first["val_brier_score"]) < float(second["val_brier_score"])
    assert (float(second["val_auroc"]) > 0.95, len(fits(project))) == (True, 12)


@pytest.mark.parametrize(
    ("task", "label"), [("classification", "category"), ("survival_discrete", "time")]
)
def test_test_data_changes_no_rank_and_no_validation_score(split, task, label):
    grid = {"mil": ["ABMIL", "MeanMIL"]}
    benchmark(split, task, grid=grid)
    before = results(split)
    test_rows = [row for row in split.rows if row["dataset"] == "test"]
    for row, value in zip(test_rows, [row[label] for row in reversed(test_rows)], strict=True):
        row[label] = value
    split.add_bag(
        "outlier", np.full((5, 8), 1e3), **{k: v for k, v in test_rows[0].items() if k != "slide"}
    )
    shutil.rmtree(split.results)
    benchmark(split, task, grid=grid)
    kept = "rank", "model", "val_", "objective", "checkpoint"
    assert columns(results(split), kept) == columns(before, kept)
    assert columns(results(split), "test_") != columns(before, "test_")


def test_a_held_out_patient_has_no_part_in_its_own_model(split):
    benchmark(split)
    predictions = [p for p in read_csv(split.results / "predictions.csv") if p["split"] == "val"]
    for fold in "012":
        (path,) = split.results.glob(f"fits/*/seed0-fold{fold}/weights.safetensors")
        tiles = np.concatenate(
            [split.stored(p["sample"])[1] for p in predictions if p["fold"] != fold]
        )
        assert load_file(path)["mean"] == pytest.approx(tiles.mean(0), abs=1e-5)


def test_random_labels_with_duplicated_slides_score_chance(project):
    rng = np.random.default_rng(0)
    for number in range(60):
        look = 3 * rng.normal(size=32)
        for copy in range(3):
            features = look + 0.1 * rng.normal(size=(4, 32))
            project.add_bag(f"s{number}-{copy}", features, patient=number, category=number % 2)
    grid = {"mil": ["SklearnRandomForestClassifier"]}
    benchmark(project, grid=grid)
    assert float(results(project)[0]["val_auroc"]) < 0.68
    benchmark(
        project, experiment={"patient_column": None}, grid=grid
    )  # The leak is there to be had.
    assert float(results(project)[0]["val_auroc"]) > 0.85


def test_every_dataset_is_used_and_each_test_set_scored(project):
    project.datasets = {
        "a": "training",
        "b": "all",
        "v": "validation",
        "x": "testing",
        "y": "testing",
    }
    for seed, name in enumerate(project.datasets):
        add_cohort(project, 12, name, seed)
    for row in project.rows:
        row["category"] = "benign" if row["dataset"] == "y" else row["category"]
    assert benchmark(project).exit_code == 0
    (row,), predictions = results(project), read_csv(project.results / "predictions.csv")
    assert {(p["split"], p["dataset"], p["fold"]) for p in predictions} == {
        ("val", "v", ""),
        ("test", "x", ""),
        ("test", "y", ""),
    }
    assert (row["test_y_auroc"], "test_y_auroc" in row["undefined_metrics"]) == ("nan", True)
    assert float(row["test_x_auroc"]) > float(row["test_auroc"])
    seen = [
        np.concatenate(
            [project.stored(r["slide"])[1] for r in project.rows if r["dataset"] in "ab"]
        )
    ]
    assert load_file(next(iter(fits(project))))["mean"] == pytest.approx(seen[0].mean(0), abs=1e-5)


def test_site_alone_is_scored(project):
    add_cohort(project, 48)
    for number, row in enumerate(project.rows):
        row["site"] = f"site{number % 6}"
    assert (
        "site alone: 1.000"
        in benchmark(project, experiment={"site_column": "site"}, grid={"mil": [LINEAR]}).stdout
    )


def test_the_same_seed_gives_the_same_numbers_and_nothing_is_fitted_twice(split):
    benchmark(split)
    first, done = (split.results / "predictions.csv").read_text(), fits(split)
    split.datasets["later"] = "testing"
    add_cohort(split, 6, "later", seed=2)
    benchmark(split, grid={"mil": ["MeanMIL", "ABMIL"]})
    assert (len(fits(split)), fits(split).items() >= done.items()) == (6, True)
    del split.datasets["later"]
    shutil.rmtree(split.results)
    benchmark(split)
    assert (split.results / "predictions.csv").read_text() == first
    for change in ({"experiment": {"random_state": 1}}, {"mil": QUICK | {"bag_size": 4}}):
        benchmark(split, **change)
        assert (split.results / "predictions.csv").read_text() != first


def test_an_edited_label_takes_effect(split):
    benchmark(split)
    split.rows[0]["category"] = split.rows[1]["category"] = "tumour"
    benchmark(split)
    assert (len(fits(split)), read_csv(split.results / "predictions.csv")[0]["target"]) == (
        6,
        "tumour",
    )


PLUGIN = """
import os, signal, torch
from pathforge.core.losses import RegressionLoss
from pathforge.core.models import MILModelBase
from pathforge.core.tasks import RegressionMilTask, register_task
from pathforge.utils.registries import LOSSES, MODELS

@MODELS.register("Mine")
class Mine(MILModelBase):
    made = 0
    def __init__(self, input_dim, output_dim):
        super().__init__()
        self.head = torch.nn.Linear(input_dim, output_dim)
        Mine.made += 1
    def forward_bag(self, bag, mask=None):
        if Mine.made == 3 and "SIGNAL" in os.environ:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
        return self.head(bag.mean(1))

@MODELS.register("Broken")
class Broken(Mine):
    def forward_bag(self, bag, mask=None):
        raise ValueError("<script>")

@LOSSES.register("Quartic")
class Quartic(RegressionLoss):
    def calculate_loss(self, preds, target):
        return (preds - target).pow(4).mean()

@register_task("percent")
class Percent(RegressionMilTask):
    default_loss = "Quartic"
    def read_targets(self, *arguments):
        return {row: (100 * value,) for row, (value,) in super().read_targets(*arguments).items()}
"""


def command_line(project, **environment):
    script = Path(sys.executable).with_name("pathforge-benchmark")
    return subprocess.run(
        [script, "--config", project.config],
        env=os.environ | environment,
        # A shell starts a background job with Ctrl-C ignored, and its children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        capture_output=True,
        text=True,
    )


def test_plugins_reach_the_command_line_and_a_failed_run_ranks_nowhere(split):
    (split.folder / "mine.py").write_text(PLUGIN)
    (info := split.folder / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pathforge.plugins]\nmine = mine\n")
    split.configure(
        {"task": "percent", "label_column": "share"}, {"mil": ["Broken", "Mine"]}, mil=QUICK
    )
    assert command_line(split, PYTHONPATH=str(split.folder)).returncode == 1
    assert [(r["rank"], r["model"], r["loss"], r["status"]) for r in results(split)] == [
        ("1", "Mine", "Quartic", "success"),
        ("", "Broken", "Quartic", "failed"),
    ]
    assert max(float(p["target"]) for p in read_csv(split.results / "predictions.csv")) > 20
    (model,) = split.results.glob("models/Mine-*")
    arguments = [model, split.artifacts / "test-01-0.h5", "--output", split.folder / "out"]
    assert "Load it with --plugin" in pathforge(f"predict {' '.join(map(str, arguments))}").stderr
    script = Path(sys.executable).with_name("pathforge")
    subprocess.run(
        [script, "predict", *arguments, "--plugin", split.folder / "mine.py"], check=True
    )
    assert (split.folder / "out/test-01-0.geojson").exists()
    assert "<script>" not in (split.results / "report.html").read_text()


@pytest.mark.parametrize(
    ("sent", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_stopped_run_resumes_at_its_fit(split, sent, code):
    (split.folder / "mine.py").write_text(PLUGIN)
    split.configure({"task": "classification"}, {"mil": ["Mine"]}, plugins=["mine.py"], mil=QUICK)
    assert command_line(split, SIGNAL=str(int(sent))).returncode == code
    done = fits(split)
    assert len(done) == 2
    if sent == signal.SIGKILL:
        assert command_line(split).returncode == 0
        assert (len(fits(split)), fits(split).items() >= done.items()) == (5, True)


@pytest.fixture
def scanned(project):
    for number in range(12):
        project.add_slide(f"s{number}", tissue(number, 512), patient=number, category=number % 2)
    return project


def test_a_cohort_never_shrinks_silently(scanned):
    scanned.add_slide("blank", np.full((512, 512, 3), GLASS, np.uint8), patient="b", category=0)
    scanned.add_slide("broken", patient="c", category=1).write_text("no slide")
    scanned.add_slide("unlabelled", patient="d", category="")
    stopped = benchmark(scanned)
    assert (stopped.exit_code, "broken: The file is empty" in stopped.stderr, fits(scanned)) == (
        1,
        True,
        {},
    )
    allowed = benchmark(scanned, experiment={"allow_failed_slides": True}, grid={"mil": [LINEAR]})
    assert (allowed.exit_code, "1 unlabelled, 1 empty, 1 failed" in allowed.stdout) == (1, True)
    assert "1 unlabelled, 1 empty, 1 failed" in (scanned.results / "report.html").read_text()
    assert len(json.loads((scanned.results / "summary.json").read_text())["left_out"]) == 3


def test_one_slide_under_two_patients_is_refused_by_name(scanned):
    shutil.copy(scanned.slides / "s3.tiff", scanned.slides / "copy.tiff")
    scanned.rows.append({"slide": "copy", "patient": "other", "category": 1})
    refused = benchmark(scanned)
    assert (refused.exit_code, "copy (main, patient other), s3 (main" in refused.stderr) == (
        2,
        True,
    )


def test_features_of_two_origins_are_not_mixed(scanned):
    scanned.add_bag("imported", np.random.default_rng(0).random((4, 12)), patient="i", category=0)
    assert "come from another program" in benchmark(scanned).stderr
    assert (
        benchmark(
            scanned, experiment={"trust_imported_features": True}, grid={"mil": [LINEAR]}
        ).exit_code
        == 0
    )


def test_compressed_features_give_the_same_fit(split):
    config = split.configure(
        {"task": "classification"}, {"mil": ["MeanMIL"]}, mil=QUICK, splits={"folds": 2}
    )
    expected = BenchmarkingPolicy(config).execute().runs[0].splits["test"].predictions.output
    for path in split.artifacts.glob("*.h5"):
        with h5py.File(path, "a") as file:
            values = file.pop(name := f"bags/{TILING}/features/colours")[()]
            file.create_dataset(name, data=values, compression="gzip").attrs["status"] = "complete"
    shutil.rmtree(split.results)
    assert np.array_equal(
        BenchmarkingPolicy(config).execute().runs[0].splits["test"].predictions.output, expected
    )
