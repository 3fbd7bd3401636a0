"""From a cohort's samples to their stored entries."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from pathforge.config import Config
from pathforge.core.datasets.samples import Sample
from pathforge.core.experiments.retrieval import RetrievalCombo
from pathforge.execution import Failure, attempt, map_items, processes_for
from pathforge.slide_retrieval.entries import EntryJob, EntryOutcome, current_entry, store_entry
from pathforge.utils.files import ensure_writable
from pathforge.utils.progress import progress

# Fewer are done before a process has started.
_LEAST_ENTRIES_A_PROCESS = 50


@dataclass
class Tally:
    """How many entries were ``done`` or ``reused``, and each failure with its cause."""

    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    def add(self, jobs: Sequence[EntryJob], outcomes: Sequence[EntryOutcome]) -> None:
        """Count some jobs' outcomes."""
        self.counts.update(outcome.status for outcome in outcomes)
        self.failures += [
            f"{job.sample_id} ({job.representation}): {outcome.error}"
            for job, outcome in zip(jobs, outcomes, strict=True)
            if outcome.error
        ]


def entry_jobs(config: Config, combo: RetrievalCombo, samples: Sequence[Sample]) -> list[EntryJob]:
    """Return a job for each sample."""
    return [
        EntryJob(
            sample_id=sample.name,
            aggregation_level=config.experiment.aggregation_level,
            slides=sample.slides,
            tiling=combo.tiling,
            features=combo.feature_set.name,
            representation=combo.representation,
            seed=config.experiment.random_state,
            settings=config.slide_processing,
            sish_weights_dir=config.slide_retrieval.weights_dir if combo.needs_sish_keys else None,
        )
        for sample in samples
    ]


def store_entries(config: Config, jobs: Sequence[EntryJob]) -> list[EntryOutcome]:
    """Run the jobs, and return their outcomes in order. Only missing entries go to workers."""
    outcomes: dict[EntryJob, EntryOutcome | Failure] = {}
    with progress("Representing", len(jobs)) as advance:
        for job in jobs:
            if outcome := attempt(current_entry, job):
                outcomes[job] = outcome
                advance(1)
        missing = [job for job in jobs if job not in outcomes]
        for folder in {job.path.parent for job in missing}:
            ensure_writable(folder)
        code = [choice.entry for choice in {job.representation for job in missing}]
        processes = min(processes_for(config, code), len(missing) // _LEAST_ENTRIES_A_PROCESS)
        with closing(map_items(config, "aggregation", store_entry, missing, processes)) as results:
            for job, result in results:
                outcomes[job] = result
                advance(1)
    return [
        EntryOutcome("failed", {}, outcome.cause) if isinstance(outcome, Failure) else outcome
        for outcome in map(outcomes.__getitem__, jobs)
    ]
