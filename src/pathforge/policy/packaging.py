"""Turn a finished trial into a model package."""

import re

import numpy as np

from pathforge import __version__
from pathforge.inference.manifest import Manifest, MemberRecord, TaskRecord
from pathforge.inference.package import write_package
from pathforge.inference.reference import Reference
from pathforge.policy.feature_records import is_path, record_features
from pathforge.policy.trial import Trial
from pathforge.reports.results import Run
from pathforge.utils.digests import digest_of

_LABEL_SETTINGS = {
    *("label_column", "survival_time_column", "survival_event_column"),
    *("survival_event_value", "aggregation_level"),
}


def save_package(trial: Trial, run: Run) -> str:
    """Write the package in the project, and return its path from there."""
    study, combo = trial.study, trial.combo
    settings, task = study.experiment.cfg.experiment, study.task
    manifest = Manifest(
        pathforge_version=__version__,
        task=TaskRecord(
            name=str(settings.task),
            classes=task.classes,
            horizons=task.horizons.tolist(),
            settings=settings.model_dump(include=_LABEL_SETTINGS),
        ),
        model=combo.model,
        loss=combo.loss,
        mil=combo.mil,
        model_arguments={k: v for k, v in combo.arguments.items() if not is_path(v)},
        features=record_features(
            study.experiment.cfg.slide_processing,
            combo.tiling,
            combo.feature_set,
            (part for row in study.rows("training") for part in trial.bags[row].parts),
        ),
        members=[MemberRecord(seed=fit.seed, coding=fit.coding.state()) for fit in trial.fits],
        validation={
            name: estimate.to_json() for name, estimate in run.splits["val"].estimates.items()
        },
    )
    # Two runs can share their fits, yet differ in the names of their classes or features.
    content = digest_of([trial.folder.name, manifest.model_dump(exclude={"validation"})])
    path = f"models/{re.sub(r'[^A-Za-z0-9]+', '-', combo.model)}-{content[:12]}"
    vectors = np.array(
        [trial.bags[row].moments[0] / trial.bags[row].tiles for row in study.rows("training")]
    )
    reference = Reference.fit(vectors, [f.held if len(f.held) else f.stop for f in study.folds])
    files = [fit.files for fit in trial.fits]
    write_package(study.experiment.project_root / path, manifest, files, reference)
    return path
