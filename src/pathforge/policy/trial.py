"""Fit one combination on every fold and seed, and predict what each model did not see."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from pathforge import __version__
from pathforge.core.datasets.bags import Bag, BagDataset
from pathforge.core.datasets.samples import targets_of
from pathforge.core.datasets.splits import Fold, Indices
from pathforge.core.evaluation.base import Floats, Predictions
from pathforge.core.experiments import ComboConfig
from pathforge.core.tasks import TargetCoding
from pathforge.core.trainer_base import FitSpec, TrainerBase
from pathforge.policy.study import Study
from pathforge.utils.cache import content_digest
from pathforge.utils.digests import digest_of
from pathforge.utils.errors import PathForgeError
from pathforge.utils.files import replacing, sync, writing_in
from pathforge.utils.locks import locked
from pathforge.utils.registries import LOSSES, MODELS, TRAINERS

NO_FOLD = -1
FITS_FOLDER, _OUTPUTS_NAME = "fits", "outputs.npz"
# A pruner's steps: these epochs of the first fit, and then this many for each finished fit.
_EPOCHS_WATCHED, STEPS_A_FIT = (1, 3), 9

Watch = Callable[[int, Indices, Predictions], None]


@dataclass(frozen=True)
class Fit:
    """One fold's model under one seed."""

    folder: Path
    seed: int
    coding: TargetCoding

    @property
    def files(self) -> list[Path]:
        """What its trainer saved."""
        return _model_files(self.folder)


@dataclass
class Trial:
    """Each finished fit is kept under a digest of all that shaped it, so none is done twice."""

    study: Study
    combo: ComboConfig
    bags: Sequence[Bag]
    fits: list[Fit] = field(default_factory=list)

    @cached_property
    def folder(self) -> Path:
        """Where the fits are kept. No validation or test sample bears on its name."""
        loss = LOSSES.entries[self.combo.loss] if self.combo.loss else None
        code = MODELS.entries[self.combo.model].code_digest, loss and loss.code_digest
        folds = []
        for fold in self.study.folds:
            coding = self._coding(fold)
            spec = asdict(self._spec(coding, 0)) | {
                "mil": self.combo.mil.model_dump(),
                "num_workers": 0,
            }
            for data in (self._dataset(coding, fold.fit), self._dataset(coding, fold.stop)):
                fingerprints = [bag.fingerprint for bag in data.bags]
                folds.append([spec, fingerprints, data.targets.tolist(), data.weights.tolist()])
        return (
            self.study.experiment.project_root
            / FITS_FOLDER
            / digest_of([__version__, code, folds])[:20]
        )

    def unfinished(self) -> list[tuple[int, int]]:
        """Return the seed and fold of each fit that has work left."""
        return [
            (seed, number)
            for seed, number in self._schedule
            for known in [_stored_outputs(self._fit_folder(seed, number))]
            if any(
                self.bags[row].fingerprint not in known
                for row in np.concatenate(self._rows(number))
            )
        ]

    def run(self, watch: Watch | None = None) -> tuple[Indices, Predictions]:
        """Return the samples that were predicted, and their predictions averaged over the seeds.

        A training sample gets its own fold's prediction, and any other the mean of all folds.
        ``watch`` sees the same so far: early in the first fit, and between fits.
        """
        outputs: list[Floats] = []

        def after_epoch(epochs: int, predict: Callable[[], Floats]) -> None:
            if watch and not outputs and epochs in _EPOCHS_WATCHED:
                watch(epochs, *self._averaged([predict()]))

        for seed, number in self._schedule:
            if watch and outputs:
                watch(STEPS_A_FIT * len(outputs), *self._averaged(outputs))
            fit, output = self.fit(seed, number, after_epoch)
            self.fits.append(fit)
            outputs.append(output)
        return self._averaged(outputs)

    def fit(
        self,
        seed: int,
        number: int,
        after_epoch: Callable[[int, Callable[[], Floats]], None] = lambda *_: None,
    ) -> tuple[Fit, Floats]:
        """Fit one fold and predict what it did not see, doing only what its folder lacks."""
        fold, (seen, unseen) = self.study.folds[number], self._rows(number)
        coding, bags = self._coding(fold), [self.bags[row] for row in (*seen, *unseen)]
        own_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
        spec, folder = self._spec(coding, own_seed), self._fit_folder(seed, number)

        def decoded(outputs: Floats) -> Floats:
            if coding.needs_calibration:
                coding.calibrate(self._targets[seen], outputs[: len(seen)])
            return coding.decode(outputs[len(seen) :])

        with locked(folder / ".lock"):
            known = _stored_outputs(folder)
            if new := {bag.fingerprint: bag for bag in bags if bag.fingerprint not in known}:
                trainer: TrainerBase = TRAINERS.get(MODELS.entries[spec.model].trainer)(spec)
                if known:
                    trainer.load(folder)
                else:
                    trainer.after_epoch = lambda epochs: after_epoch(
                        epochs, lambda: decoded(_predicted(trainer, bags))
                    )
                    trainer.fit(self._dataset(coding, fold.fit), self._dataset(coding, fold.stop))
                    with writing_in(folder):
                        trainer.save(folder)
                        for file in _model_files(folder):
                            sync(file)
                known |= zip(new, _predicted(trainer, list(new.values())), strict=True)
                with replacing(folder / _OUTPUTS_NAME) as draft:  # Last: it marks a finished fit.
                    model = content_digest(_model_files(folder))
                    np.savez(draft, model=model, bags=list(known), outputs=list(known.values()))
        output = decoded(np.array([known[bag.fingerprint] for bag in bags]))
        return Fit(folder, own_seed, coding), output

    @property
    def _schedule(self) -> list[tuple[int, int]]:
        return list(product(self.study.seeds, range(len(self.study.folds))))

    def _fit_folder(self, seed: int, number: int) -> Path:
        return self.folder / f"seed{seed}-fold{number}"

    def _rows(self, number: int) -> tuple[Indices, Indices]:
        """Return the samples that calibrate a fold's model, and those that it predicts."""
        fold = self.study.folds[number]
        outside = np.arange(len(self.study.rows("training")), len(self.study.samples))
        calibrates = self.study.task.coding_type.needs_calibration
        return fold.seen if calibrates else fold.seen[:0], np.concatenate([fold.held, outside])

    def _averaged(self, outputs: Sequence[Floats]) -> tuple[Indices, Predictions]:
        count = len(self.study.samples)
        total = np.zeros((count, outputs[0].shape[1]))
        votes, fold_of = np.zeros(count), np.full(count, NO_FOLD)
        for (_, number), output in zip(self._schedule, outputs, strict=False):
            rows = self._rows(number)[1]
            total[rows] += output
            votes[rows] += 1
            fold_of[self.study.folds[number].held] = number
        rows = np.flatnonzero(votes)
        mean = total[rows] / votes[rows, None]
        return rows, Predictions(self._targets[rows], mean, fold_of[rows], self.study.task.horizons)

    @cached_property
    def _targets(self) -> Floats:
        return targets_of(self.study.samples)

    def _coding(self, fold: Fold) -> TargetCoding:
        return self.study.task.coding(self._targets[fold.seen], self.combo.mil)

    def _dataset(self, coding: TargetCoding, rows: Indices) -> BagDataset:
        bags, targets = [self.bags[row] for row in rows], self._targets[rows]
        return BagDataset("training", bags, coding.encode(targets), coding.weights(targets))

    def _spec(self, coding: TargetCoding, seed: int) -> FitSpec:
        settings = self.study.experiment.cfg.experiment
        return FitSpec(
            family=self.study.task.family,
            model=self.combo.model,
            loss=self.combo.loss,
            mil=self.combo.mil,
            input_dim=self.bags[0].moments.shape[1],
            output_dim=coding.output_dim,
            seed=seed,
            mixed_precision=settings.mixed_precision,
            num_workers=settings.num_workers,
            arguments=dict(self.combo.arguments),
        )


def _model_files(folder: Path) -> list[Path]:
    return [file for file in folder.glob("[!.]*") if file.name != _OUTPUTS_NAME]


def _stored_outputs(folder: Path) -> dict[str, Floats]:
    """Return a finished fit's raw outputs by each bag's fingerprint. A damaged fit has none."""
    try:
        with np.load(folder / _OUTPUTS_NAME) as stored:
            if stored["model"].item() != content_digest(_model_files(folder)):
                return {}
            return dict(zip(stored["bags"].tolist(), stored["outputs"], strict=True))
    except (FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError):
        return {}


def _predicted(trainer: TrainerBase, bags: Sequence[Bag]) -> Floats:
    outputs, width = trainer.predict(bags), trainer.spec.output_dim
    if outputs.shape != (len(bags), width) or not np.isfinite(outputs).all():
        raise PathForgeError(f"The model should give {width} finite outputs for each bag.")
    return outputs
