"""An Optuna study that many processes share, and that survives any of them being killed."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from filelock import Timeout
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.storages import RDBStorage, RetryHeartbeatStaleTrialCallback
from optuna.storages.journal import JournalStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from pathforge.adapters.optuna.sampling import pruner_of, sampler_of, suggest
from pathforge.adapters.optuna.storage import (
    MOST_DEATHS,
    Journal,
    beating,
    database_error,
    open_database,
)
from pathforge.config.optimization import Dimension, OptimizationConfig
from pathforge.utils.errors import cause_of
from pathforge.utils.files import ensure_version
from pathforge.utils.locks import locked

Params = dict[str, Any]
Suggest = Callable[[str, Dimension], Any]

FORMAT_VERSION = 1
_DIED = "Its worker died."


@dataclass(frozen=True)
class TrialRecord:
    """A trial as it is stored. One that ``was_retried`` lost its worker, and does not count."""

    number: int
    state: str
    params: Params
    value: float | None
    last_report: float | None
    error: str
    was_retried: bool
    notes: Mapping[str, Any]


@dataclass
class RunningTrial:
    """A trial that this process owns. Unless it is ended, it goes back in the queue."""

    trial: optuna.Trial
    params: Params

    def report(self, step: int, value: float) -> None:
        """Give a score so far, and raise ``optuna.TrialPruned`` if it is not worth going on."""
        self.trial.report(value, step)
        if self.trial.should_prune():
            raise optuna.TrialPruned

    def complete(self, value: float, **notes: Any) -> None:
        """End with a score."""
        for key, note in notes.items():
            self.trial.set_user_attr(key, note)
        self.trial.study.tell(self.trial, value)

    def end_with(self, error: Exception) -> None:
        """End as pruned or as failed, by what was raised. Trouble with the storage is neither."""
        if isinstance(error, UpdateFinishedTrialError | StorageInternalError | SQLAlchemyError):
            raise error
        if isinstance(error, optuna.TrialPruned):
            self.trial.study.tell(self.trial, state=TrialState.PRUNED)
        else:
            self.trial.set_user_attr("error", cause_of(error)[:1000])
            self.trial.study.tell(self.trial, state=TrialState.FAIL)


class StudyStore:
    """``folder`` holds the locks, and the journal unless a database does.

    ``steps`` is the most that a trial reports.
    """

    def __init__(
        self,
        settings: OptimizationConfig,
        folder: Path,
        *,
        sign: int,
        steps: int,
        seed: int,
        afresh: bool = False,
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._settings, self._folder, self._seed = settings, folder, seed
        with self._exclusively():
            self._storage = open_database(settings) or JournalStorage(
                Journal(folder / "journal.log")
            )
            if afresh:
                with suppress(KeyError):
                    optuna.delete_study(study_name=settings.study_name, storage=self._storage)
            self.study = optuna.create_study(
                storage=self._storage,
                study_name=settings.study_name,
                direction="maximize" if sign > 0 else "minimize",
                pruner=pruner_of(settings.pruner, steps),
                load_if_exists=True,
            )
            self._id = self._storage.get_study_id_from_name(settings.study_name)
        version = self.settle("format_version", FORMAT_VERSION)
        ensure_version(version, FORMAT_VERSION, f"The study {settings.study_name}")

    def settle(self, key: str, value: Any) -> Any:
        """Store a fact about the study unless one is there, and return the one that stands."""
        with self._exclusively():
            if key not in self.study.user_attrs:
                self.study.set_user_attr(key, value)
            return self.study.user_attrs[key]

    def records(self) -> list[TrialRecord]:
        """Return every trial, after queueing again those whose worker is dead."""
        with self._exclusively():
            return self._records()

    def states(self) -> Counter[str]:
        """Count the trials in each state, with a retried one counted once."""
        return _states(self.records())

    @contextmanager
    def claim(
        self, total: int, draw: Callable[[Suggest], Params], fixed: Callable[[int], Params | None]
    ) -> Iterator[RunningTrial | None]:
        """Yield a queued trial, or else a new one, or None once there are ``total``.

        ``fixed`` may dictate the parameters of the new trial at a position.
        """
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            # The trial was given to another worker while this one was silent.
            stack.enter_context(suppress(UpdateFinishedTrialError))
            with self._exclusively():
                running = None
                if trial := self._next_trial(total, fixed):
                    stack.enter_context(self._owning(trial.number))
                    running = RunningTrial(trial, self._drawn(trial, draw))
            yield running

    def importances(self) -> dict[str, float]:
        """Return each parameter's share in what sets the best complete trials apart."""
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # Too few trials.
            shares = optuna.importance.get_param_importances(self.study)
            return {name: float(share) for name, share in shares.items() if np.isfinite(share)}
        return {}

    def _records(self) -> list[TrialRecord]:
        self._requeue_dead()
        trials = self.study.get_trials(deepcopy=False)
        retried = {n for t in trials for n in RetryHeartbeatStaleTrialCallback.retry_history(t)}
        return [_record(trial, trial.number in retried) for trial in trials]

    def _next_trial(self, total: int, fixed: Callable[[int], Params | None]) -> optuna.Trial | None:
        if not (states := _states(self._records()))["WAITING"]:
            if states.total() >= total:
                return None
            if point := fixed(states.total()):
                self.study.enqueue_trial(point)
        return self.study.ask()

    def _drawn(self, trial: optuna.Trial, draw: Callable[[Suggest], Params]) -> Params:
        """Each draw has a seed of its own, since a kill may have left only some of them stored."""
        samplers = (
            sampler_of(self._settings.sampler, self._seed, trial.number, n) for n in count()
        )
        self.study.sampler = next(samplers)
        _ = trial.relative_params

        def seeded(name: str, dimension: Dimension) -> Any:
            self.study.sampler = next(samplers)
            return suggest(trial, name, dimension)

        return draw(seeded)

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        with locked(self._folder / ".lock"), warnings.catch_warnings(action="ignore"):
            try:
                yield
            except (SQLAlchemyError, StorageInternalError) as error:
                raise database_error(error) from None

    @contextmanager
    def _owning(self, number: int) -> Iterator[None]:
        """Show that the trial lives: by heartbeats in a database, or else by a held lock."""
        trial_id = self._trial_id(number)
        with ExitStack() as stack:
            if isinstance(self._storage, RDBStorage):
                stack.enter_context(beating(self._storage, trial_id, self._settings.heartbeat_s))
            else:
                stack.enter_context(self._trial_lock(number))
            try:
                yield
            finally:
                with self._exclusively(), suppress(UpdateFinishedTrialError):
                    if self._storage.get_trial(trial_id).state == TrialState.RUNNING:
                        self._storage.set_trial_state_values(trial_id, TrialState.WAITING)

    def _requeue_dead(self) -> None:
        if isinstance(self._storage, RDBStorage):
            optuna.storages.fail_stale_trials(self.study)
            return
        for trial in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            with suppress(Timeout, UpdateFinishedTrialError), self._trial_lock(trial.number):
                trial_id = self._trial_id(trial.number)
                deaths = trial.user_attrs.get("deaths", 0) + 1
                self._storage.set_trial_user_attr(trial_id, "deaths", deaths)
                state = TrialState.WAITING if deaths < MOST_DEATHS else TrialState.FAIL
                self._storage.set_trial_state_values(trial_id, state)

    def _trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, number)

    def _trial_lock(self, number: int) -> AbstractContextManager[None]:
        return locked(self._folder / f".trial{number}.lock", waits=False)


def _states(records: list[TrialRecord]) -> Counter[str]:
    return Counter(record.state for record in records if not record.was_retried)


def _record(trial: FrozenTrial, was_retried: bool) -> TrialRecord:
    has_failed = trial.state == TrialState.FAIL
    return TrialRecord(
        number=trial.number,
        state=trial.state.name,
        params=trial.params,
        value=trial.value if trial.state == TrialState.COMPLETE else None,
        last_report=trial.intermediate_values.get(trial.last_step or 0),
        error=trial.user_attrs.get("error", _DIED + " It was retried." * was_retried) * has_failed,
        was_retried=was_retried,
        notes=trial.user_attrs,
    )
