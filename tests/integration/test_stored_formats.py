"""What each release stored opens whole, and what a later one stores is refused."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import optuna
import pytest
from support import TILING, Project, pathforge

from pathforge import PathForgeError, predict, search_index
from pathforge.adapters.optuna.storage import Journal
from pathforge.core.io.h5 import FileHandleH5, read_heatmaps, read_overview, read_tissue
from pathforge.inference.package import ModelPackage

RELEASES = sorted((Path(__file__).parents[1] / "stored").glob("v*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    project = Project(shutil.copytree(request.param, tmp_path / "project"))
    project.expected = json.loads((project.folder / "expected.json").read_text())
    project.command = lambda words: pathforge(f"{words} --config {project.config}")
    return project


def test_slide_artifacts(stored):
    assert "8 reused" in stored.command("features run").stdout
    coords, features = stored.stored("s0")
    assert [coords.tolist(), features.tolist()] == [
        stored.expected[k] for k in ("coords", "features")
    ]
    model = ModelPackage.open(next(stored.results.glob("models/ABMIL*"))).id
    with FileHandleH5(stored.folder / "out/artifacts/s0.h5", "r") as handle:
        assert read_tissue(handle) and read_overview(handle, TILING).startswith(b"\xff\xd8")
        assert len(read_heatmaps(handle, TILING, model)["attention"].scores) == len(coords)


def test_model_packages(stored):
    assert len(stored.expected["predictions"]) >= 10
    for name, expected in stored.expected["predictions"].items():
        package, output = stored.results / "models" / name, stored.folder / name
        (row,) = predict(package, stored.artifacts / "s0.h5", output, heatmaps=False).rows
        np.testing.assert_allclose([row["prob_1"], row["distance"]], expected, rtol=1e-4)


def test_retrieval_artifacts_and_the_index(stored):
    assert "0 done, 8 reused" in stored.command("retrieval representations").stdout
    assert "8 sample(s), 0 of them new" in stored.command("retrieval index").stdout
    rows = search_index(stored.results / "index", stored.artifacts / "s0.h5").rows
    found = {row["sample"]: row["score"] for row in rows}
    assert found == pytest.approx(stored.expected["hits"], abs=1e-3)


def test_a_study_goes_on(stored):
    stored.config.write_text(stored.config.read_text().replace("trials: 1", "trials: 2"))
    assert "2 COMPLETE" in stored.command("optimize worker --trials 1").stdout


def test_newer_formats_are_refused_and_left(stored):
    newer = "has format version 99, and this PathForge reads up to"
    for pattern, use in (
        ("models/ABMIL*/manifest.json", ModelPackage.open),
        ("index/index.json", lambda path: search_index(path.parent, stored.artifacts / "s0.h5")),
    ):
        (path,) = stored.results.glob(pattern)
        path.write_text(json.dumps({"format_version": 99}))
        with pytest.raises(PathForgeError, match=newer):
            use(path)
    storage = optuna.storages.JournalStorage(Journal(stored.results / "studies/study/journal.log"))
    storage.set_study_user_attr(0, "format_version", 99)
    assert newer in stored.command("optimize worker").stderr
    for name, command in (
        ("slide_retrieval/slide/s1.h5", "retrieval representations"),
        ("s1.h5", "features run"),
    ):
        with h5py.File(stored.artifacts / name, "a") as file:
            file.attrs["pathforge_format_version"] = 99
        before = (stored.artifacts / name).read_bytes()
        assert newer in stored.command(f"{command} --overwrite").stderr
        assert (stored.artifacts / name).read_bytes() == before
