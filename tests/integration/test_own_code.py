"""Stored work is never passed off as that of a user's edited code."""

import subprocess
import sys

from support import ColourEncoder, add_cohort, pathforge, tissue

from pathforge.core.encoder_base import EncoderBase
from pathforge.core.models.mil.pooling import MeanMIL
from pathforge.utils.registries import MODELS

STUDY = {"experiment": {"task": "classification"}, "splits": {"folds": 2}, "mil": {"epochs": 1}}


def test_an_encoder_whose_code_changes_conflicts_with_its_features_and_model(project, monkeypatch):
    monkeypatch.setattr(ColourEncoder, "probe", EncoderBase.probe)
    for number in range(8):
        project.add_slide(f"s{number}", tissue(number, 512), patient=number, category=number % 2)
    assert project.run("benchmark run", grid={"mil": "MeanMIL"}, **STUDY).exit_code == 0
    encode = ColourEncoder.encode
    monkeypatch.setattr(ColourEncoder, "encode", lambda *a, **k: encode(*a, **k) * 1.0001)
    assert "8 reused" in project.run().stdout
    monkeypatch.setattr(ColourEncoder, "encode", lambda *a, **k: encode(*a, **k)[:, ::-1])
    predict = f"predict {project.results} {project.slides} --output {project.folder}/out"
    for done in (project.run(), pathforge(predict)):
        assert (done.exit_code, "other code in the encoder" in done.stderr) == (2, True)
    assert "8 done" in project.run("features run --overwrite").stdout


def test_editing_what_a_model_imports_changes_its_digest(tmp_path):
    (tmp_path / "helper.py").write_text("WIDTH = 1")
    (tmp_path / "mine.py").write_text("from helper import WIDTH\nclass Mine: ...")
    code = """
import mine
from pathforge.utils.registries import MODELS
MODELS.register("Mine")(mine.Mine)
print(MODELS.entries["Mine"].code_digest)
"""
    digests = []
    for name in ("unrelated.py", "another.py", "helper.py"):
        (tmp_path / name).write_text("WIDTH = 20")
        digests.append(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    assert digests[0] == digests[1] != digests[2]


def test_a_notebooks_model_is_fitted_again_when_its_cell_runs_again(project, monkeypatch):
    monkeypatch.setattr(MODELS, "entries", dict(MODELS.entries))
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    add_cohort(project, 12)
    for runs_cell, fits in ((True, 2), (False, 0), (True, 2)):
        if runs_cell:
            MODELS.register("Cell")(type("Cell", (MeanMIL,), {"__module__": "__main__"}))
        assert (
            f"{fits} fit(s)" in project.run("benchmark run", grid={"mil": "Cell"}, **STUDY).stderr
        )
