"""Optuna's samplers and pruners."""

import io
import pickle
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from pathforge.config.optimization import Dimension
from pathforge.utils.errors import InputError

_CMA_PARTS = (
    *("cmaes._cma.CMA", "numpy.dtype", "numpy.ndarray"),
    *("numpy._core.multiarray._reconstruct", "numpy._core.multiarray.scalar"),
)


class _StateOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _CMA_PARTS:
            raise InputError(f"The study's sampler state names {module}.{name}, which is not run.")
        return super().find_class(module, name)


class _CmaEs(optuna.samplers.CmaEsSampler):
    """Optuna keeps this sampler's state as a pickle, in a study that others may write to."""

    def _restore_optimizer(self, completed_trials: list[FrozenTrial]) -> Any:
        prefix = self._attr_key_optimizer
        for trial in reversed(completed_trials):
            if parts := {k: v for k, v in trial.system_attrs.items() if k.startswith(prefix)}:
                state = bytes.fromhex(self._concat_optimizer_attrs(parts))
                return _StateOnly(io.BytesIO(state)).load()
        return None


def sampler_of(name: str, *seeds: int) -> optuna.samplers.BaseSampler:
    """Return a new sampler. A grid's points are queued, so it needs none of its own."""
    kinds = {"CmaEsSampler": _CmaEs, "GridSampler": optuna.samplers.RandomSampler}
    seed = int(np.random.SeedSequence(seeds).generate_state(1)[0])
    sampler: optuna.samplers.BaseSampler = (kinds.get(name) or getattr(optuna.samplers, name))(
        seed=seed
    )
    return sampler


def pruner_of(name: str, steps: int) -> optuna.pruners.BasePruner:
    """Return the pruner of trials that report so many steps at most."""
    if name == "HyperbandPruner":
        return optuna.pruners.HyperbandPruner(min_resource=1, max_resource=steps)
    return optuna.pruners.MedianPruner() if name == "MedianPruner" else optuna.pruners.NopPruner()


def suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    """Draw one parameter, or return the value that the trial already has."""
    low, high, step = dimension.low, dimension.high, dimension.step
    if low is None or high is None:
        return trial.suggest_categorical(name, dimension.choices or ())
    if dimension.kind == "int":
        return trial.suggest_int(name, int(low), int(high), step=int(step or 1), log=dimension.log)
    return trial.suggest_float(name, low, high, step=step, log=dimension.log)
