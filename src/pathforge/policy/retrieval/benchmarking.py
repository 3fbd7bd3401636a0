"""Compare retrieval methods: represent each sample, search, score and report."""

import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from pathforge.config import Config
from pathforge.core.datasets import WSI
from pathforge.core.datasets.agreement import agreeing_features, copied_slides
from pathforge.core.datasets.annotations import load_cohort
from pathforge.core.datasets.samples import Sample, without_slides
from pathforge.core.evaluation.bootstrap import (
    PatientBootstrap,
    compare_all,
    selection_corrected,
)
from pathforge.core.experiments import Experiment
from pathforge.core.experiments.retrieval import RetrievalCombo
from pathforge.policy.feature_extraction import FeatureExtractionPolicy
from pathforge.policy.outcomes import ExtractionResult
from pathforge.policy.retrieval.design import (
    RetrievalStudy,
    combinations,
    design_retrieval,
    retrieval_samples,
)
from pathforge.policy.retrieval.entries import (
    Tally,
    entry_jobs,
    store_entries,
)
from pathforge.reports.optimization import SearchSummary
from pathforge.reports.retrieval_files import write_files
from pathforge.reports.retrieval_results import RetrievalResult, RetrievalRun
from pathforge.reports.viewer.index import write_index
from pathforge.slide_retrieval.entries import EntryJob, load_entry
from pathforge.slide_retrieval.search_strategies.base import build_search
from pathforge.slide_retrieval.types import RetrievalRepresentation
from pathforge.utils.digests import digest_of
from pathforge.utils.errors import InputError, PathForgeError, Problems, cause_of, some_of
from pathforge.utils.machine import one_thread
from pathforge.utils.progress import progress

logger = logging.getLogger(__name__)


class RetrievalPolicy:
    """Ranks every representation with every search. ``overwrite`` is passed on to extraction."""

    def __init__(
        self, experiment: Experiment | Config | str | Path, *, overwrite: bool = False
    ) -> None:
        self.experiment = Experiment.of(experiment)
        self._extractor = FeatureExtractionPolicy(self.experiment, overwrite=overwrite)

    @cached_property
    def study(self) -> RetrievalStudy:
        """The checked design, before any slide is left out for having no features."""
        problems = Problems()
        cohort = load_cohort(self.experiment.cfg, problems)
        study = design_retrieval(self.experiment, cohort, problems)
        problems.raise_any()
        assert study is not None
        return study

    def execute(self) -> RetrievalResult:
        """Do the whole job, and write its tables, pictures and report in the project folder."""
        result = self.score()
        write_files(result)
        self.write_pages(result)
        return result

    def score(self, without: Collection[WSI] | None = None) -> RetrievalResult:
        """Rank the grid, without the tables and the report.

        Given ``without``, it extracts nothing: every other slide must have its features.
        """
        if without is None:
            study = self.study
            return self._after(self._extractor.execute_for_cohort(study.cohort, study.slides))
        return self._ranked(without_slides(self.study.samples, without))

    def precompute(self) -> Tally:
        """Extract what is missing and store every entry that the grid needs. It needs no labels."""
        config, problems = self.experiment.cfg, Problems()
        cohort, combos = load_cohort(config, problems), combinations(self.experiment)
        everyone = dict.fromkeys((wsi.row for wsi in cohort.slides), ())
        samples = retrieval_samples(config, cohort, everyone, problems)
        problems.raise_any()
        extraction = self._extractor.execute(cohort)
        samples = without_slides(samples, extraction.left_out())
        jobs = list(
            dict.fromkeys(j for combo in combos for j in entry_jobs(config, combo, samples))
        )
        tally = Tally(failures=extraction.failures)
        tally.add(jobs, store_entries(config, jobs))
        return tally

    def write_pages(self, result: RetrievalResult, search: SearchSummary | None = None) -> None:
        """Write the report, the viewer's index and any pictures."""
        from pathforge.policy.retrieval.pictures import save_pictures  # Matplotlib is slow to load.
        from pathforge.reports.retrieval_report import write_report

        write_index(result.folder, result.viewer_index())
        write_report(result, search)
        save_pictures(result, self.study.pictured)

    def _after(self, extraction: ExtractionResult) -> RetrievalResult:
        left_out = extraction.left_out(self.study.unlabelled)
        result = self._ranked(without_slides(self.study.samples, left_out))
        return replace(
            result, left_out=list(left_out.values()), imported_features=extraction.without_recipe
        )

    def _ranked(self, samples: list[Sample]) -> RetrievalResult:
        config, study = self.experiment.cfg, self.study.with_samples(samples)
        scorer = _Scorer(config, study)
        scorer.check_features()
        runs = [scorer.run(index, combo) for index, combo in enumerate(study.combos)]
        ranked = sorted((r for r in runs if not r.error), key=lambda r: -r.resampled[0].round(12))
        for place, run in enumerate(ranked, 1):
            run.rank = place
        differences, corrected = [], None
        if len(ranked) > 1:
            in_bag, left_out = np.stack([(r.resampled, r.out_of_bag) for r in ranked], axis=1)
            differences = compare_all(in_bag)
            corrected = selection_corrected(in_bag, left_out, 1, ranked[0].estimates[study.rank_by])
        return RetrievalResult(
            folder=self.experiment.project_root,
            config=config,
            task=study.task,
            metrics=study.metrics,
            rank_by=study.rank_by,
            runs=ranked + [run for run in runs if run.error],
            queries=study.queries,
            references=study.references,
            captions=study.captions,
            differences=differences,
            corrected=corrected,
        )


@dataclass(frozen=True)
class _Entries:
    """Every sample's representation, and a digest of what they were made from."""

    representations: dict[Sample, RetrievalRepresentation]
    digest: str


class _Scorer:
    """Runs each combination on the same samples, and scores it on the same resamples."""

    def __init__(self, config: Config, study: RetrievalStudy) -> None:
        self._config, self._study = config, study
        self._queries, self._references = study.queries, study.references
        self._excluded = study.task.exclusions(
            config.slide_retrieval.exclusion_level, self._queries, self._references, study.cases
        )
        patients = [query.patient for query in self._queries]
        self._bootstrap = PatientBootstrap(patients, config.experiment.random_state)
        self._entries = lru_cache(1)(self._load)  # Searches are the innermost axis.

    def check_features(self) -> None:
        """Refuse features that disagree, and copies of a slide that would slip past exclusion."""
        study, settings, problems = self._study, self._config.experiment, Problems()
        slides, references = study.slides, set(self._references)
        barred = dict(zip(self._queries, self._excluded, strict=True))
        excludes = self._config.slide_retrieval.exclusion_level != "none"
        for tiling, name in dict.fromkeys((c.tiling, c.feature_set.name) for c in study.combos):
            features = agreeing_features(
                slides, tiling.id, name, problems, trust_imported=settings.trust_imported_features
            )
            for copies in copied_slides(study.samples, features) if excludes else ():
                findable = {sample.name for sample, _ in copies if sample in references}
                if any(findable - barred[sample] for sample, _ in copies if sample in barred):
                    names = some_of([f"{w.slide} (patient {s.patient})" for s, w in copies])
                    problems.add(f"These are the same slide, and would find each other: {names}.")
        problems.raise_any()

    def run(self, index: int, combo: RetrievalCombo) -> RetrievalRun:
        """Search for every query. A failure stays within its run."""
        try:
            return self._scored(index, combo)
        except InputError:
            raise
        except Exception as error:  # A strategy may be anyone's, and the others can go on.
            logger.debug("Run %d failed", index, exc_info=True)
            return RetrievalRun(index, combo, error=cause_of(error))

    def _scored(self, index: int, combo: RetrievalCombo) -> RetrievalRun:
        study, task, queries = self._study, self._study.task, self._queries
        jobs = entry_jobs(self._config, combo, study.samples)
        entries, depth = self._entries(tuple(jobs)), max(m.k for m in study.metrics.values())
        labels = {reference.name: task.label_of(reference) for reference in self._references}
        stored = entries.representations
        search = build_search(combo.search, [stored[r] for r in self._references], labels)
        # A query that may find itself needs one more hit, as that one is not scored.
        depths = [
            depth + (query.name in labels and query.name not in barred)
            for query, barred in zip(queries, self._excluded, strict=True)
        ]
        run = RetrievalRun(index, combo, representation_id=jobs[0].address["representation_id"])
        workers = self._config.slide_retrieval.search_workers
        with (
            # The limit is the whole process's, so workers must not each set and restore it.
            one_thread() if workers > 1 else nullcontext(),
            progress(f"Searching by {combo.search}", len(queries)) as advance,
            ThreadPoolExecutor(workers) as pool,
        ):
            for hits in pool.map(
                search.search, [stored[q] for q in queries], self._excluded, depths
            ):
                run.hits.append(hits)
                advance(1)
        names = [[hit.sample_id for hit in hits] for hits in run.hits]
        run.judged = task.judge(queries, self._references, self._excluded, names, depth)
        bootstrap, ranking = self._bootstrap, study.metrics[study.rank_by]
        run.estimates, scores = bootstrap.estimates(study.metrics, run.judged)
        run.resampled = scores[study.rank_by]
        run.out_of_bag = bootstrap.scores(ranking, run.judged, left_out=True)
        roles = [(s.name, s.role, task.label_of(s)) for s in study.samples]
        run.cohort_digest = digest_of([entries.digest, roles, [sorted(e) for e in self._excluded]])
        return run

    def _load(self, jobs: tuple[EntryJob, ...]) -> _Entries:
        outcomes, tally = store_entries(self._config, jobs), Tally()
        tally.add(jobs, outcomes)
        if tally.failures:
            raise PathForgeError(some_of(tally.failures, 3))
        return _Entries(
            dict(zip(self._study.samples, map(load_entry, jobs, outcomes), strict=True)),
            digest_of([outcome.recipe for outcome in outcomes]),
        )
