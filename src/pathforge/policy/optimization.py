"""Tune the whole pipeline with Optuna, and report the winner honestly."""

import logging
import time
from collections import Counter
from contextlib import closing
from math import inf, isclose
from pathlib import Path

import numpy as np

from pathforge.adapters.optuna import TrialRecord
from pathforge.config import Config
from pathforge.config.execution import ExecutionConfig
from pathforge.core.evaluation.bootstrap import Estimate, selection_corrected
from pathforge.core.experiments import Experiment
from pathforge.execution import Failure, check_backend, map_items
from pathforge.policy.feature_extraction import FeatureExtractionPolicy
from pathforge.policy.fitting import forget_fits
from pathforge.policy.search.runner import NeedsFeatures, TrialRunner
from pathforge.reports.optimization import SearchSummary, TrialRow
from pathforge.utils.errors import InputError, PathForgeError
from pathforge.utils.progress import Advance, progress

logger = logging.getLogger(__name__)

_POLL_S = 1


class OptimizationPolicy:
    """Runs the study of ``optimization``. ``overwrite`` is passed on to extraction."""

    def __init__(
        self, experiment: Experiment | Config | str | Path, *, overwrite: bool = False
    ) -> None:
        self.experiment, self.overwrite = Experiment.of(experiment), overwrite

    def execute(self) -> SearchSummary:
        """Run the trials that the study lacks, then score the winner and write the outputs."""
        config = self.experiment.cfg
        check_backend(config)
        runner = self._checked(
            TrialRunner(config, self.overwrite, afresh=not config.execution.resume)
        )
        if runner.afresh:
            forget_fits(self.experiment)
        idle, running = _unfinished(runner)
        logger.info("%d of %d trial(s) to do", idle + running, runner.total)
        with progress("Trials", idle + running) as advance:
            while idle or running:
                death = self._round(runner, idle, advance)
                if not idle:  # Other workers hold the last trials, and may yet die.
                    time.sleep(_POLL_S)
                before, (idle, running) = (idle, running), _unfinished(runner)
                if death and before == (idle, running):
                    raise PathForgeError(f"No trial could be started. {death.cause}")
        return self._finalize(runner)

    def work(self, trials: int | None = None) -> Counter[str]:
        """Run trials in this process, beside any other workers, and count the study's states.

        It stops after ``trials``, or ``trials_per_worker``, or else when none is left to start.
        """
        config = self.experiment.cfg.model_copy(update={"execution": ExecutionConfig()})
        runner, settings = self._checked(TrialRunner(config, self.overwrite)), config.optimization
        left, last_work_s = trials or settings.trials_per_worker or inf, time.monotonic()
        while left:
            if runner():
                left, last_work_s = left - 1, time.monotonic()
                continue
            # In a database, a worker that has just died still looks alive for a while.
            waited_s = time.monotonic() - last_work_s
            if (
                not settings.storage
                or waited_s > settings.stale_after_s + 2 * _POLL_S
                or not any(_unfinished(runner))
            ):
                break
            time.sleep(_POLL_S)
        return runner.store.states()

    def finalize(self) -> SearchSummary:
        """Score the winner of the trials that workers have run, and write the outputs."""
        runner = TrialRunner(self.experiment.cfg, self.overwrite)
        idle, running = _unfinished(runner)
        if running:
            raise InputError(
                f"{running} trial(s) are still running, and test data waits for the final winner. "
                "A dead worker's trial is released after stale_trial_timeout."
            )
        if idle == runner.total:
            raise InputError("The study has no finished trial. Run `pathforge optimize run`.")
        if idle:
            logger.warning("%d of the %d trials have not been run.", idle, runner.total)
        return self._finalize(runner)

    def _round(self, runner: TrialRunner, trials: int, advance: Advance) -> Failure | None:
        """Run trials, then extract what any of them waits for. Return a death, if there was one."""
        needs, death = [], None
        items = map_items(self.experiment.cfg, "optimization", runner, range(trials))
        with closing(items) as results:
            for _, result in results:
                if isinstance(result, NeedsFeatures):
                    needs.append(result.params)
                elif not isinstance(result, Failure):
                    advance(result)
                elif result.killed_workers:
                    death = result
                else:
                    raise PathForgeError(result.cause)
        for params in needs:
            runner.prepare(runner.space.config_for(params))
        return None if needs else death

    def _checked(self, runner: TrialRunner) -> TrialRunner:
        """Refuse whatever is wrong before the stored study is touched."""
        _ = runner.total  # It refuses a grid that is endless or too large.
        extractor = FeatureExtractionPolicy(runner.space.widest, overwrite=self.overwrite)
        extractor.check(runner.objective.slides)
        return runner

    def _finalize(self, runner: TrialRunner) -> SearchSummary:
        records, objective = runner.store.records(), runner.objective
        complete = [record for record in records if record.state == "COMPLETE"]
        complete.sort(key=lambda record: record.notes["merit"], reverse=True)
        search = SearchSummary(
            folder=self.experiment.project_root,
            settings=self.experiment.cfg.optimization,
            metric=objective.metric,
            sign=objective.sign,
            trials=[_row(runner, record, rank) for rank, record in enumerate(complete, 1)]
            + [_row(runner, record, None) for record in records if record.state != "COMPLETE"],
        )
        search.write_table()
        if not complete:
            causes = Counter(record.error for record in records if record.error).most_common(1)
            raise PathForgeError(" ".join(["No trial completed.", *(cause for cause, _ in causes)]))

        best, config = search.trials[0], runner.space.config_for(complete[0].params)
        winner = objective.finish(_with_trial_resources(config), best.number)
        found = winner.splits["val"][objective.metric].value
        if not isclose(found, best.splits["val"][objective.metric].value, abs_tol=1e-6):
            raise PathForgeError(
                f"Trial {best.number} now scores {found:.4f}, not {complete[0].value:.4f}. Its "
                "features, fits or code have changed; set execution.resume: false to start again."
            )
        best.splits, best.checkpoint_path = winner.splits, winner.checkpoint_path
        if "test" in winner.splits:
            runner.store.settle(f"tested {best.number}", True)
        tested = [k.split()[1] for k in runner.store.study.user_attrs if k.startswith("tested ")]
        search.tested_before = sorted({*map(int, tested)} - {best.number})
        search.importances = runner.store.importances()
        if len(complete) > 1:
            in_bag, left_out = np.stack([runner.resamples(record) for record in complete], axis=1)
            own_score = best.splits["val"][objective.metric]
            search.corrected = selection_corrected(in_bag, left_out, objective.sign, own_score)
        search.write_table()
        winner.write(search)
        # In a project of its own, so that running it replaces none of these outputs.
        own = {"project_name": f"{config.experiment.project_name}_best"}
        config = config.model_copy(update={"experiment": config.experiment.model_copy(update=own)})
        config.save_yaml(search.folder / "best_config.yaml")
        return search


def _unfinished(runner: TrialRunner) -> tuple[int, int]:
    """Count the trials that await a worker, and those that have one."""
    states = runner.store.states()
    return states["WAITING"] + max(0, runner.total - states.total()), states["RUNNING"]


def _with_trial_resources(config: Config) -> Config:
    """The winner is finished as a benchmark, but on jobs like those of its trial."""
    execution, resources = config.execution, config.execution.resources
    resources = resources.model_copy(update={"benchmarking": resources.optimization})
    execution = execution.model_copy(update={"resources": resources})
    return config.model_copy(update={"execution": execution})


def _row(runner: TrialRunner, record: TrialRecord, rank: int | None) -> TrialRow:
    estimates = {
        name: Estimate(*np.array(numbers, np.float64).tolist())
        for name, numbers in record.notes.get("estimates", {}).items()
    }
    drawn = {name: record.params[name] for name in runner.space.parameters if name in record.params}
    return TrialRow(
        number=record.number,
        state=record.state,
        rank=rank,
        error=record.error,
        was_retried=record.was_retried,
        pipeline=runner.space.fixed_axes(record.params),
        params={"model" if name == "mil" else name: value for name, value in drawn.items()},
        last_report=record.last_report,
        splits={"val": estimates} if rank else {},
    )
