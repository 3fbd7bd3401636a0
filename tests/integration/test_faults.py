"""Nothing is lost to a kill, Ctrl-C, a full or read-only disk, absent locks or a damaged file."""

import errno
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import TILING, add_cohort, pathforge, read_csv

from pathforge.core.io.h5 import FileHandleH5, inventory, read_inventory

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "faults.py"
PATHFORGE = Path(sys.executable).with_name("pathforge")
STUDY = {"experiment": {"task": "classification"}, "splits": {"folds": 2}}
ESTIMATOR = {"mil": ["SklearnLogisticRegressionClassifier"]}


def can_mount():
    command = "unshare -rm mount -t tmpfs tmpfs /tmp"
    return subprocess.run(command, shell=True, capture_output=True).returncode == 0


needs_mounts = pytest.mark.skipif(not can_mount(), reason="No private mounts")


def run(*command, **environment):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    "fault", ["kill", "interrupt", pytest.param("full-disk", marks=needs_mounts)]
)
def test_every_job_survives(fault):
    done = run(sys.executable, SCRIPT, "--fault", fault, "--moments", 3 if fault == "kill" else 2)
    assert done.stdout.count("nothing lost") == 4, done.stderr


@pytest.mark.parametrize(
    ("refusal", "job"), [(errno.ENOSYS, "optimisation"), (errno.ENOLCK, "extraction")]
)
def test_a_file_system_without_locks(tmp_path, refusal, job):
    (tmp_path / "refuse.c").write_text(
        f"#include <errno.h>\nint flock(int f, int how) {{ errno = {refusal}; return -1; }}"
    )
    library = tmp_path / "refuse.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, tmp_path / "refuse.c"], check=True)
    plain = f"import h5py; h5py.File({str(tmp_path / 'a.h5')!r}, 'w', locking=True)"
    assert "lock" in run(sys.executable, "-c", plain, LD_PRELOAD=str(library)).stderr
    done = run(sys.executable, SCRIPT, "--jobs", job, "--moments", 3, LD_PRELOAD=str(library))
    assert "nothing lost" in done.stdout, done.stderr


@needs_mounts
def test_read_only_folders(project):
    def read_only(folder, command):
        script = f'mount --bind -o ro "{folder}" "{folder}" && exec "$@"'
        words = PATHFORGE, *command.split(), "--config", project.config
        return run("unshare", "-rm", "sh", "-c", script, "sh", *words, PYTHONPATH=tests)

    tests = str(Path(__file__).parents[1])
    for number in range(8):
        project.add_slide(f"s{number}", patient=number, category=number % 2)
    assert project.run(plugins=["support"], grid=ESTIMATOR, **STUDY).exit_code == 0
    before = files_of(project.folder)
    for folder, command in (
        (project.results, "benchmark run"),
        (project.artifacts, "retrieval index"),
    ):
        done = read_only(folder, command)
        assert (done.returncode, f"Cannot write in {folder}" in done.stderr) == (2, True), (
            done.stderr
        )
    assert files_of(project.folder) == before
    # A colleague's features are only read.
    assert read_only(project.artifacts, "benchmark run").returncode == 0


def test_writers_on_one_artifact_keep_each_others_work(project):
    project.add_bag("a", np.ones((3, 4)))
    code = """
import sys
from pathforge.core.io.h5 import FileHandleH5
for _ in range(40):
    with FileHandleH5(sys.argv[1], "a") as handle:
        handle.h5.attrs["count"] = handle.h5.attrs.get("count", 0) + 1
"""
    path = project.artifacts / "a.h5"
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(run, sys.executable, "-c", code, path) for _ in range(3)]
        while not all(writer.done() for writer in writers):
            assert project.stored("a")[1].sum() == 12
    with FileHandleH5(path, "r") as handle:
        assert handle.h5.attrs["count"] == 120


def test_a_slide_cut_short_leaves_its_features(project):
    path = project.add_slide("a")
    project.run()
    whole, before = path.read_bytes(), files_of(project.artifacts)
    for length in (0, 100, len(whole) // 2):
        path.write_bytes(whole[:length])
        done = project.run()
        assert (done.exit_code, project.outcomes()["a"]["status"]) == (1, "failed")
        assert "damaged" in done.stderr or "cut short" in done.stderr
        assert files_of(project.artifacts) == before
    path.write_bytes(whole)
    assert "1 reused" in project.run().stdout


@pytest.mark.parametrize("kept_share", [0, 0.01, 0.5, 0.99])
def test_an_artifact_cut_short_is_named_and_left(project, monkeypatch, kept_share):
    monkeypatch.setattr(inventory, "_SETTLED_S", 0)  # So that its sound inventory is remembered.
    project.add_slide("a")
    project.run()
    path = project.artifacts / "a.h5"
    assert TILING in read_inventory(path).tilings
    path.write_bytes(cut := path.read_bytes()[: int(kept_share * path.stat().st_size)])
    done = project.run(grid={"tile_px": [256, 128]})
    assert (done.exit_code, f"{path} is damaged" in done.stderr) == (1, True)
    assert path.read_bytes() == cut


def test_an_inventory_is_read_once_for_each_version_of_a_file(project, monkeypatch):
    monkeypatch.setattr(inventory, "_SETTLED_S", 0)
    project.add_bag("a", np.ones((3, 4)))
    first = read_inventory(path := project.artifacts / "a.h5")
    with monkeypatch.context() as patch:
        patch.setattr(inventory, "open_artifact", None)
        assert read_inventory(path) == first
    project.add_bag("a", np.ones((5, 4)))
    assert read_inventory(path).tilings[TILING].tiles == 5


def test_damaged_fits_packages_and_caches_are_made_again(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PATHFORGE_CACHE", str(tmp_path / "cache"))
    add_cohort(project, 12)
    settings = STUDY | {"grid": {"mil": ["MeanMIL"]}, "mil": {"epochs": 1}}
    project.run("benchmark run", **settings)
    expected = read_csv(project.results / "predictions.csv")
    damaged = [
        *project.results.glob("fits/*/seed0-fold0/outputs.npz"),
        *project.results.glob("fits/*/seed0-fold1/weights.safetensors"),
        *project.results.glob("models/*/member0/*"),
        *(tmp_path / "cache").glob("moments/*/*"),
    ]
    assert len(damaged) == 15
    for path in damaged:
        path.write_bytes(bytes(path.stat().st_size))
    predict = f"predict {project.results} {project.artifacts} --no-heatmaps --output {tmp_path}/out"
    assert "is damaged" in pathforge(predict).stderr
    assert project.run("benchmark run", **settings).exit_code == 0
    assert read_csv(project.results / "predictions.csv") == expected
    assert pathforge(predict).exit_code == 0


def test_a_study_goes_on_after_half_a_line(project):
    add_cohort(project, 12)
    settings = STUDY | {"grid": {"mil": ["MeanMIL"]}, "mil": {"epochs": 1}}
    project.run("optimize run", optimization={"trials": 1}, **settings)
    journal = project.results / "studies/study/journal.log"
    with journal.open("a") as file:
        file.write('{"op_code":4,"worker_')
    for trials in (2, 3):
        done = project.run(
            "optimize run", optimization={"trials": trials, "pruner": "none"}, **settings
        )
        assert f"{trials} COMPLETE" in done.stdout


def test_an_artifact_that_the_user_holds_open_is_read_and_extended(project):
    project.add_slide("a")
    project.run()
    with h5py.File(project.artifacts / "a.h5"):
        assert "1 done, 1 reused" in project.run(grid={"tile_px": [256, 128]}).stdout


def test_damage_deep_in_an_artifact_is_named(project):
    add_cohort(project, 2)
    project.run("retrieval representations")
    path = project.artifacts / "slide_retrieval/slide/main-00-0.h5"
    whole = path.read_bytes()
    for found in re.finditer(b"HEAP", whole):  # Each group keeps its members' names in one.
        path.write_bytes(whole[: found.start()] + b"oops" + whole[found.end() :])
        done = project.run("retrieval index --output " + str(project.folder / str(found.start())))
        assert (done.exit_code, f"{path} is damaged" in done.stderr) == (1, True), done.stderr
