"""Run a study's trials, in whichever process is given this."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pathforge.adapters.optuna import RunningTrial, StudyStore, TrialRecord
from pathforge.config import Config
from pathforge.config.execution import ExecutionConfig
from pathforge.core.datasets import WSI
from pathforge.core.evaluation.base import Floats
from pathforge.core.experiments import Experiment
from pathforge.policy.feature_extraction import FeatureExtractionPolicy
from pathforge.policy.search.objectives import Objective, Score, objective_for
from pathforge.policy.search.space import Params, SearchSpace
from pathforge.utils.digests import digest_of
from pathforge.utils.errors import InputError, PathForgeError, some_of
from pathforge.utils.files import ensure_writable, folder_name, replacing
from pathforge.utils.locks import locked

logger = logging.getLogger(__name__)

_REMEDY = "Set another optimization.study_name, or execution.resume: false to start it again."
# What the scores depend on, beside the table's own content.
_DESIGN: dict[str, Any] = {
    "experiment": {"task", "random_state", "mixed_precision", "survival_time_bins"},
    "slide_processing": {
        "backend",
        "segmentation_method",
        "min_tissue_percent",
        "overlap_px",
        "stride_px",
        "apply_icc_profile",
        "half_size_decoding",
    },
    "optimization": {"search_space"},
    "slide_retrieval": {"exclusion_level", "weights_dir"},
    **dict.fromkeys(("benchmark_parameters", "mil", "model_arguments", "splits"), True),
}


@dataclass(frozen=True)
class NeedsFeatures:
    """A trial went back in the queue, so that its slides can be spread over the workers."""

    params: Params


@dataclass
class TrialRunner:
    """``prepared`` has the slides that each feature set lacks, once it has been extracted."""

    config: Config
    overwrite: bool = False
    prepared: dict[str, list[WSI]] = field(default_factory=dict)
    afresh: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return TrialRunner, (self.config, self.overwrite, self.prepared)

    @cached_property
    def space(self) -> SearchSpace:
        """What the trials draw from."""
        return SearchSpace(self.config)

    @cached_property
    def objective(self) -> Objective:
        """What the trials score."""
        objective, mode = objective_for(self.space.widest), self.config.optimization.objective_mode
        if mode not in (None, right := "max" if objective.sign > 0 else "min"):
            raise InputError(
                f"optimization.objective_mode: {mode} would seek the worst {objective.metric}. "
                f"Set it to {right}, or leave it out."
            )
        return objective

    @cached_property
    def total(self) -> int:
        """How many trials the study should hold."""
        settings = self.config.optimization
        is_grid = settings.sampler == "GridSampler"
        return min(settings.trials, len(self.space.grid_points)) if is_grid else settings.trials

    @cached_property
    def folder(self) -> Path:
        """Where the study's own files are."""
        name = folder_name(self.config.optimization.study_name)
        return Experiment(self.config).project_root / "studies" / name

    @cached_property
    def store(self) -> StudyStore:
        """The stored study, unless its trials were scored on something else."""
        objective, settings = self.objective, self.config.optimization
        ensure_writable(self.folder)
        store = StudyStore(
            settings,
            self.folder,
            sign=objective.sign,
            steps=objective.steps,
            seed=self.config.experiment.random_state,
            afresh=self.afresh,
        )
        design = self.config.model_dump(mode="json", include=_DESIGN, exclude_defaults=True)
        design |= {"the objective": objective.metric, "the table": objective.design}
        digests = {key: digest_of(value) for key, value in design.items() if value}
        stored = store.settle("design", digests)
        if changed := sorted(
            key for key in stored | digests if stored.get(key) != digests.get(key)
        ):
            raise InputError(
                f"The study {settings.study_name} began with other settings "
                f"({', '.join(changed)}), so its trials cannot be compared with new ones. "
                f"{_REMEDY}"
            )
        return store

    def __call__(self, _: object = None) -> bool | NeedsFeatures:
        """Run the next trial, and tell whether there was one."""
        with self.store.claim(self.total, self.space.draw, self._grid_point) as running:
            if running is None:
                return False
            config = self.space.config_for(running.params)
            if self.config.execution.is_distributed and self._awaits_extraction(config):
                return NeedsFeatures(running.params)
            self._run(
                running, config.model_copy(update={"execution": ExecutionConfig(max_workers=1)})
            )
        return True

    def prepare(self, config: Config) -> list[WSI]:
        """Extract a trial's features unless that is done, and return the slides that have none."""
        if (source := _source_of(config)) not in self.prepared:
            extractor = FeatureExtractionPolicy(config, overwrite=self.overwrite)
            with locked(self.folder / f".{digest_of(source)[:16]}.lock"):
                extraction = extractor.execute_for_cohort(
                    self.objective.cohort, self.objective.slides
                )
            made = digest_of(sorted(o.origin for o in extraction.outcomes))
            if self.store.settle(f"features {source}", made) != made:
                raise InputError(
                    f"The features {source} have changed since the study began. {_REMEDY}"
                )
            self.prepared[source] = list(extraction.unusable)
        return self.prepared[source]

    def resamples(self, record: TrialRecord) -> Floats:
        """Return a complete trial's scores on each resample, in it and out of it."""
        return np.asarray(np.load(self.folder / f"{folder_name(record.notes['resamples'])}.npy"))

    def _grid_point(self, position: int) -> Params | None:
        is_grid = self.config.optimization.sampler == "GridSampler"
        return self.space.grid_points[position] if is_grid else None

    def _awaits_extraction(self, config: Config) -> bool:
        if _source_of(config) in self.prepared:
            return False
        return FeatureExtractionPolicy(config, overwrite=self.overwrite).has_work(
            self.objective.slides
        )

    def _run(self, running: RunningTrial, config: Config) -> None:
        without = self.prepare(config)
        try:
            self._ensure_same_slides(config, without)
            score = self.objective.score(config, without, running.report)
        except OSError:  # A full disk says nothing about the parameters.
            raise
        except Exception as error:  # A model may be anyone's, and the study can go on.
            logger.debug("A trial ended early", exc_info=True)
            running.end_with(error)
        else:
            running.complete(score.estimates[self.objective.metric].value, **self._kept(score))

    def _ensure_same_slides(self, config: Config, without: list[WSI]) -> None:
        """A tiling must not win by losing the hard slides."""
        if len(without) == len(self.objective.slides):
            raise PathForgeError(f"No slide has the features {_source_of(config)}.")
        names = sorted(wsi.slide for wsi in without)
        if differing := set(self.store.settle("left out", names)) ^ set(names):
            raise PathForgeError(
                f"The slides {some_of(sorted(differing))} are usable with only one of "
                f"{_source_of(config)} and the first trial's features. Take them out of the table."
            )

    def _kept(self, score: Score) -> dict[str, Any]:
        resamples = np.stack([score.in_bag, score.left_out])
        name = digest_of(resamples.tobytes().hex())[:20]
        with replacing(self.folder / f"{name}.npy") as draft:
            np.save(draft, resamples)
        estimates = {
            metric: list(estimate.to_json().values())
            for metric, estimate in score.estimates.items()
        }
        return {"resamples": name, "merit": score.merit, "estimates": estimates}


def _source_of(config: Config) -> str:
    experiment = Experiment(config)
    return f"{experiment.feature_sets[0].name} at {experiment.tilings[0].id}"
