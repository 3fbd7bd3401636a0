"""Samples through a model: features, predictions, heatmaps and scores."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pathforge.config import Config
from pathforge.core.datasets import WSI
from pathforge.core.datasets.bags import Bag
from pathforge.core.datasets.samples import Sample
from pathforge.core.evaluation.base import Floats, Predictions
from pathforge.core.evaluation.bootstrap import Estimate, PatientBootstrap
from pathforge.core.io.h5 import read_inventory
from pathforge.core.io.h5.mapping import MappedFeatures
from pathforge.core.io.tables import write_table
from pathforge.inference.predictor import DEFAULT_EXPLAINERS, Predictor
from pathforge.policy.feature_records import extract_as_recorded
from pathforge.reports.viewer.index import IndexedSlide, ViewerIndex, claim_folder, write_index
from pathforge.utils.errors import PathForgeError, Problems, SlideError, cause_of
from pathforge.utils.progress import progress
from pathforge.utils.registries import EXPLAINERS
from pathforge.utils.terminal import Printable, text_table

logger = logging.getLogger(__name__)

_MOST_ROWS_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class PredictionOptions:
    """``encoder_options`` supplies what a package never carries, such as ``model_path``."""

    heatmaps: bool = True
    explainers: Sequence[str] = ()
    encoder_options: Mapping[str, Any] = field(default_factory=dict)
    trust_imported_features: bool = False
    overwrite: bool = False


@dataclass(repr=False)
class PredictionResult(Printable):
    """The rows of ``predictions.csv``, and the scores of the samples that have a label."""

    folder: Path
    rows: list[dict[str, Any]] = field(default_factory=list)
    scores: dict[str, Estimate] = field(default_factory=dict)
    scored_samples: int = 0

    @property
    def failures(self) -> list[str]:
        """Each sample that met an error, with its cause."""
        return [f"{row['sample']}: {row['error']}" for row in self.rows if row["error"]]

    def __str__(self) -> str:
        shown = self.rows[:_MOST_ROWS_SHOWN]
        lines = [text_table([{k: v for k, v in row.items() if k != "error"} for row in shown])]
        if unusual := sum(bool(row.get("unusual")) for row in self.rows):
            lines.append(
                f"{unusual} sample(s) are unlike the training cohort. Check their stain and organ."
            )
        lines += [
            f"{name} of {self.scored_samples} samples: {s}" for name, s in self.scores.items()
        ]
        return "\n".join(
            [*lines, f"All {len(self.rows)} row(s): {self.folder / 'predictions.csv'}"]
        )


@dataclass
class PredictionRun:
    """``config`` holds the model's recipe. A sample without a target has an empty one."""

    predictor: Predictor
    config: Config
    options: PredictionOptions
    folder: Path

    def execute(
        self, samples: Sequence[Sample], unscored: frozenset[Sample] = frozenset()
    ) -> PredictionResult:
        """Predict every sample, and write the folder."""
        explainers = list(dict.fromkeys([*DEFAULT_EXPLAINERS, *self.options.explainers]))
        for name in explainers:
            EXPLAINERS.check(name)
        claim_folder(self.folder)
        errors = self._extract([wsi for sample in samples for wsi in sample.slides])
        result, outputs = PredictionResult(self.folder), {}
        with progress("Predicting", len(samples)) as advance:
            for sample in samples:
                row: dict[str, Any] = {"sample": sample.name, "status": "failed", "error": ""}
                try:
                    if (output := self._predict(sample, errors, explainers, row)) is not None:
                        outputs[sample] = output
                except (PathForgeError, OSError) as error:
                    logger.debug("%s failed", sample.name, exc_info=True)
                    row["error"] = cause_of(error)
                result.rows.append(row)
                advance(1)
        self._score(
            result, {s: out for s, out in outputs.items() if s.target and s not in unscored}
        )
        middle = [key for row in result.rows for key in row if key not in ("status", "error")]
        write_table(
            self.folder / "predictions.csv",
            [*dict.fromkeys(middle), "status", "error"],
            result.rows,
        )
        stored = self.predictor.package.id
        index = ViewerIndex(
            slides=list(self._listed(outputs)),
            tiling_id=self.predictor.tiling_id,
            stored_model=stored,
        )
        write_index(self.folder, index)
        return result

    def _extract(self, slides: Sequence[WSI]) -> dict[WSI, str]:
        """Make the features that are missing, and return the cause for each slide that fails."""
        features, problems = self.predictor.package.manifest.features, Problems()
        errors, pending = {}, []
        for wsi in slides:
            if wsi.path and features.identity:
                pending.append(wsi)
            elif wsi.artifact_path.exists():
                with problems.collecting(f"{wsi.slide}: "):
                    self._features(wsi)
            elif wsi.path:
                problems.add(
                    "The model was trained on imported features, so it cannot take raw slides."
                )
            else:
                errors[wsi] = wsi.absence
        problems.raise_any()
        if not pending:
            return errors
        extraction = extract_as_recorded(
            features, self.config, pending, overwrite=self.options.overwrite
        )
        extraction.write_csv(self.folder / "slides.csv")
        return errors | {
            outcome.wsi: outcome.error for outcome in extraction.outcomes if outcome.error
        }

    def _features(self, wsi: WSI) -> MappedFeatures:
        held, trusts = read_inventory(wsi.artifact_path), self.options.trust_imported_features
        name = self.predictor.compatible_features(held, trust_imported=trusts)
        return MappedFeatures.locate(wsi.artifact_path, self.predictor.tiling_id, name)

    def _predict(
        self,
        sample: Sample,
        errors: Mapping[WSI, str],
        explainers: Sequence[str],
        row: dict[str, Any],
    ) -> Floats | None:
        """Fill in a row. One failed slide fails its sample, so that no bag shrinks unseen."""
        task = self.predictor.task
        row |= {"dataset": sample.dataset, "patient": sample.patient} if sample.dataset else {}
        row |= task.target_cells(np.array(sample.target)) if sample.target else {}
        for wsi in filter(errors.__contains__, sample.slides):
            raise SlideError(
                errors[wsi] if wsi.slide == sample.name else f"{wsi.slide}: {errors[wsi]}"
            )
        parts = {wsi: part for wsi in sample.slides if (part := self._features(wsi)).stored.rows}
        if not parts:
            row["status"] = "empty"
            return None
        found = self.predictor.predict(bag := Bag(list(parts.values())))
        row |= task.prediction_cells(found.output)
        row |= {"spread": found.spread, "distance": found.distance, "unusual": found.is_unusual}
        row |= {"tiles": bag.tiles, "status": "done"}
        if self.options.heatmaps:
            from pathforge.policy.heatmaps import save_heatmaps  # Matplotlib is slow to load.

            try:
                save_heatmaps(
                    self.predictor, list(parts), bag, found.output, explainers, self.folder
                )
            except (PathForgeError, OSError) as error:
                row["error"] = f"Its heatmap was not saved. {cause_of(error)}"
        return found.output

    def _score(self, result: PredictionResult, outputs: Mapping[Sample, Floats]) -> None:
        task, path = self.predictor.task, self.folder / "metrics.csv"
        if not outputs:
            path.unlink(missing_ok=True)  # An earlier run's scores would pass for this one's.
            return
        targets = np.array([sample.target for sample in outputs], np.float64)
        found = Predictions(
            targets, np.array([*outputs.values()]), np.zeros(len(outputs), np.int64), task.horizons
        )
        bootstrap = PatientBootstrap(
            [s.patient for s in outputs], self.config.experiment.random_state
        )
        result.scores = {
            name: bootstrap.estimate(task.metrics.get(name), found) for name in task.metric_names
        }
        result.scored_samples = len(outputs)
        rows = [
            {"metric": name, **vars(score), "samples": len(outputs)}
            for name, score in result.scores.items()
        ]
        write_table(path, list(rows[0]), rows)

    def _listed(self, outputs: Mapping[Sample, Floats]) -> Iterator[IndexedSlide]:
        task = self.predictor.task
        for sample, output in outputs.items():
            target = np.array(sample.target, np.float64) if sample.target else None
            error = None if target is None else float(task.surprise(target[None], output[None])[0])
            for wsi in sample.slides:
                yield IndexedSlide.of(wsi, task, output, target, error, sample.dataset)
