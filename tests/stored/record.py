"""Store a small project in today's formats: python tests/stored/record.py tests/stored/vN

A folder that has been released is never recorded again, since later releases must open it.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import Project, tissue

from pathforge import predict, search_index
from pathforge.utils.registries import MODELS

KEPT = "config.yaml", "table.csv", "artifacts", "experiments/project/models"
KEPT += "experiments/project/index", "experiments/project/studies", "out/artifacts/s0.h5"
SETTINGS = {"experiment": {"task": "classification"}, "splits": {"folds": 2}}
SETTINGS |= {"mil": {"epochs": 1, "z_dim": 4}, "optimization": {"trials": 1, "pruner": "none"}}


def record(project, target):
    for number in range(8):
        image = tissue(number, 1024)[384:640, 256:768].copy()
        project.add_slide(f"s{number}", image, patient=number, category=number % 2)
    networks = [n for n, e in MODELS.entries.items() if e.trainer == "lightning" and not e.requires]
    assert not project.run("benchmark run", grid={"mil": networks}, **SETTINGS).exit_code
    expected = {"predictions": {}}
    for package in sorted(project.results.glob("models/[!.]*")):
        (row,) = predict(package, project.slides / "s0.tiff", project.folder / "out").rows
        expected["predictions"][package.name] = row["prob_1"], row["distance"]
    grid = {"mil": "ABMIL", "retrieval_representation": [{"prototypes": {"n_prototypes": 2}}]}
    for command in ("retrieval index", "optimize worker"):
        assert not project.run(command, grid=grid, **SETTINGS).exit_code
    hits = search_index(project.results / "index", project.artifacts / "s0.h5").rows
    expected["hits"] = {row["sample"]: row["score"] for row in hits}
    expected["coords"], expected["features"] = (array.tolist() for array in project.stored("s0"))
    for name in KEPT:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if (source := project.folder / name).is_dir():
            shutil.copytree(source, target / name, ignore=shutil.ignore_patterns(".*"))
        else:
            shutil.copyfile(source, target / name)
    (target / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        record(Project(scratch), Path(sys.argv[1]))
