"""Users' text stays text, nothing that is loaded runs code, and nothing reaches the network."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import openpyxl
import optuna
import pytest
import torch
from support import add_cohort, pathforge, read_csv, tissue, write_csv

from pathforge.adapters.optuna.storage import Journal

TEXTS = "<script>alert(1)<script>", "=1+1", "../x", "@SUM(A1)", "{{ 7*7 }}", '"><img src=x>'
STUDY = {"splits": {"folds": 2}, "mil": {"epochs": 1}, "execution": {"max_workers": 1}}


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found, self.text = [], ""
        self.feed(page.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs).get("src")))

    def handle_data(self, data):
        self.text += data


class Payload:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return os.mkdir, (str(self.mark),)


def test_hostile_text_stays_text_and_in_its_folder(project, tmp_path):
    project.datasets = {"../../main": "training", "<script>test": "testing"}
    for number in range(18):
        text = TEXTS[number % len(TEXTS)]
        path = project.add_slide(
            f"{text.replace('/', '')}{number}",
            tissue(number, 512),
            dataset=[*project.datasets][number >= 12],
            patient=f"{text}{number}",
            category=TEXTS[number % 3],
        )
        project.rows[-1] |= {"slide": f"../../{path.stem}", "wsi_path": f"slides/{path.name}"}
    before = set(tmp_path.parent.iterdir())
    grid = {"feature_extraction": [{"../=<script>": {"model": "colours"}}], "mil": ["MeanMIL"]}
    experiment = {"task": "classification", "report": True}
    study = {"optimization": {"trials": 1, "study_name": "../../.."}}
    for command in (
        "benchmark run",
        f"infer run --input-csv {project.table}",
        f"features export --format tiles --output {tmp_path}/exports",
        f"features export --output {tmp_path}/exports",
        "optimize run",
    ):
        done = project.run(command, experiment=experiment, grid=grid, **STUDY, **study)
        assert done.exit_code == 0, done.stderr
    project.datasets = dict.fromkeys(project.datasets, "query_reference")
    experiment = {"task": "slide_retrieval", "aggregation_level": "patient", "project_name": "r"}
    for command in ("benchmark run", "retrieval index"):
        assert project.run(command, experiment=experiment, grid=grid).exit_code == 0
    search = f"retrieval search {tmp_path}/experiments/r/index {project.slides}/=1+11.tiff"
    assert pathforge(f"{search} --output {tmp_path}/experiments/hits.csv").exit_code == 0

    assert set(tmp_path.parent.iterdir()) == before
    made = {path.name for path in tmp_path.iterdir()} - {"slides", "table.csv", "config.yaml"}
    assert made == {"artifacts", "experiments", "exports"}
    assert len([*project.artifacts.glob("*.h5")]) == 18
    assert len([*project.artifacts.glob("slide_retrieval/patient/*.h5")]) == 18
    results = tmp_path / "experiments"
    pages, tables = ([*results.rglob(kind)] for kind in ("*.html", "*.csv"))
    assert (len(pages), len(tables) > 10) == (3, True)
    for page in map(Tags, pages):
        assert TEXTS[0] in page.text
        assert all(
            tag != "script" and (src or "data:").startswith("data:") for tag, src in page.found
        )
    cells = {cell for table in tables for row in read_csv(table) for cell in (*row, *row.values())}
    assert "'=1+1" in cells
    assert [cell for cell in cells if re.match(r"[=+@]|-\D", cell)] == []
    (workbook,) = results.rglob("*.xlsx")
    held = [cell for row in openpyxl.load_workbook(workbook).active for cell in row if cell.value]
    assert ({cell.data_type for cell in held}, "=1+11" in {c.value for c in held}) == ({"s"}, True)


@pytest.mark.parametrize("suffix", [".pt", ".npy", ".npz"])
def test_imported_features_run_no_code(project, suffix):
    payload, path = Payload(project.folder / "ran"), project.slides / f"a{suffix}"
    if suffix == ".pt":
        torch.save({"features": payload}, path)
    else:
        (np.save if suffix == ".npy" else np.savez)(path, np.array([payload]))
    project.rows.append({"slide": "a"})
    assert project.run(f"features import --source {project.slides}").exit_code == 1
    assert not payload.mark.exists()


def test_a_configuration_runs_no_code(project):
    project.config.write_text(f"a: !!python/object/apply:os.mkdir [{project.folder}/ran]")
    assert pathforge(f"check --config {project.config}").exit_code == 2
    assert not (project.folder / "ran").exists()


def test_a_shared_study_runs_no_code(project):
    add_cohort(project, 12)
    settings = STUDY | {"experiment": {"task": "classification"}, "grid": {"mil": ["MeanMIL"]}}
    study = {"sampler": "CmaEsSampler", "pruner": "none"}
    project.run("optimize run", optimization=study | {"trials": 1}, **settings)
    storage = optuna.storages.JournalStorage(Journal(project.results / "studies/study/journal.log"))
    trial = storage.create_new_trial(0)
    for name, distribution in storage.get_trial(0).distributions.items():
        value = distribution.to_internal_repr(storage.get_trial(0).params[name])
        storage.set_trial_param(trial, name, value, distribution)
    state = pickle.dumps(Payload(project.folder / "ran")).hex()
    storage.set_trial_system_attr(trial, "cma:optimizer:0", state)
    storage.set_trial_state_values(trial, optuna.trial.TrialState.COMPLETE, [0.5])
    done = project.run("optimize run", optimization=study | {"trials": 3}, **settings)
    assert ("mkdir, which is not run" in done.stderr, done.exit_code) == (True, 2)
    assert not (project.folder / "ran").exists()


def test_a_package_cannot_choose_a_backend_that_runs_code(project):
    for number in range(8):
        project.add_slide(f"s{number}", tissue(number, 512), patient=number, category=number % 2)
    project.run(
        "benchmark run", experiment={"task": "classification"}, grid={"mil": "MeanMIL"}, **STUDY
    )
    (path,) = project.results.glob("models/*/manifest.json")
    manifest = json.loads(path.read_text())
    manifest["features"]["slide_processing"]["backend"] = "lazyslide"
    manifest["features"]["encoder_options"]["trust_remote_code"] = True
    path.write_text(json.dumps(manifest))
    done = pathforge(f"predict {path.parent} {project.slides} --output {project.folder}/out")
    assert (done.exit_code, "may download and run code" in done.stderr) == (2, True)


@pytest.mark.skipif(not shutil.which("strace"), reason="No strace")
def test_a_whole_job_with_local_weights_opens_no_internet_socket(project):
    import timm

    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=0)
    torch.save(network.state_dict(), project.folder / "weights.pt")
    for number in range(8):
        project.add_slide(f"s{number}", tissue(number, 512), patient=number, category=number % 2)
    write_csv(project.table, project.rows)
    grid = {"feature_extraction": [{"test_resnet": {"model_path": "weights.pt"}}], "mil": "MeanMIL"}
    project.configure({"task": "classification"}, grid, optimization={"trials": 1}, **STUDY)
    code = """
import socket, pathforge
best = pathforge.OptimizationPolicy("config.yaml").execute()
options = {"model_path": "weights.pt"}
pathforge.predict(best.folder, "slides/s0.tiff", "out", encoder_options=options)
pathforge.build_index("config.yaml")
import huggingface_hub, onnxruntime
print(huggingface_hub.utils.build_hf_headers()["user-agent"])
socket.socket(socket.AF_INET, socket.SOCK_DGRAM).connect(("127.0.0.1", 9))  # To show it is seen.
"""
    home, trace = project.folder / "home", project.folder / "trace.txt"
    # Some libraries keep quiet only where they see a CI service.
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1"}
    tracing = "strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg", "-o", trace
    done = subprocess.run(
        [*tracing, sys.executable, "-c", code],
        cwd=project.folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "torch" not in done.stdout
    (only,) = [line for line in trace.read_text().splitlines() if "AF_INET" in line]
    assert "htons(9)" in only
    assert [*home.rglob("graph.onnx")] and not [*home.rglob("*[Mm]icrosoft*")]
