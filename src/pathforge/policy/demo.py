"""The main job on a generated cohort."""

import logging
from pathlib import Path

import numpy as np

from pathforge.core.datasets.synthetic import draw_tissue, write_slide
from pathforge.core.io.tables import write_table
from pathforge.policy.benchmarking import BenchmarkingPolicy
from pathforge.policy.inference import predict
from pathforge.reports.results import BenchmarkResult
from pathforge.utils.errors import InputError
from pathforge.utils.files import ensure_writable, write_text
from pathforge.utils.progress import progress

logger = logging.getLogger(__name__)

_PATIENTS = {"train": 40, "test": 20}
_SIDE_PX = 1280
_SHOWN = "synthetic-test-01a"
_NOTICE = "SYNTHETIC.txt"
_CONFIG = """\
# The slides of this demo are drawn by a program. Its scores say nothing about real tissue.
experiment:
  project_name: synthetic-demo
  project_root: .
  annotation_file: annotations.csv
  task: classification
  report: true

datasets:
  - {name: train, slides_dir: slides, artifacts_dir: artifacts, used_for: training}
  - {name: test, slides_dir: slides, artifacts_dir: artifacts, used_for: testing}

benchmark_parameters:
  feature_extraction: [resnet18]
  mil: [ABMIL, MeanMIL]
"""


def run_demo(output: str | Path = "pathforge-demo") -> tuple[BenchmarkResult, Path]:
    """Draw the cohort in ``output`` unless it is there, benchmark it, and draw one heatmap."""
    output = Path(output)
    ensure_writable(output)
    if any(output.iterdir()) and not (output / _NOTICE).exists():
        raise InputError(f"{output} is not empty. Choose another folder with --output.")
    logger.info("This demo uses synthetic slides: its scores say nothing about real tissue.")
    if not (output / "config.yaml").exists():
        write_text(output / _NOTICE, "These slides, patients and labels are all generated.\n")
        _draw_cohort(output)
        write_text(output / "config.yaml", _CONFIG)
    result = BenchmarkingPolicy(output / "config.yaml").execute()
    assert isinstance(result, BenchmarkResult)
    predicted = predict(result.folder, output / "slides" / f"{_SHOWN}.tiff", output / "prediction")
    return result, predicted.folder / f"{_SHOWN}.png"


def _draw_cohort(output: Path) -> None:
    rng, outcomes, rows = np.random.default_rng(0), np.random.default_rng(1), []
    ensure_writable(output / "slides")
    with progress("Drawing slides", sum(_PATIENTS.values())) as advance:
        for dataset, count in _PATIENTS.items():
            for number in range(count):
                patient, has_lesion = f"synthetic-{dataset}-{number:02d}", number % 2 == 1
                death, last_visit = (
                    outcomes.gamma(4, 5 if has_lesion else 15),
                    outcomes.uniform(40, 99),
                )
                labels = {
                    "patient": patient,
                    "category": "lesion" if has_lesion else "benign",
                    "marker": round(outcomes.normal(60 if has_lesion else 30, 8), 1),
                    "time": round(min(death, last_visit), 1),
                    "event": int(death <= last_visit),
                }
                for slide in (f"{patient}a", f"{patient}b")[: 1 + (number % 5 == 0)]:
                    image = draw_tissue(rng, _SIDE_PX, has_lesion=has_lesion)
                    write_slide(output / "slides" / f"{slide}.tiff", image, mpp=0.5)
                    rows.append({"dataset": dataset, "slide": slide} | labels)
                advance(1)
    write_table(output / "annotations.csv", list(rows[0]), rows)
