"""The main job: extract what is missing, fit the grid, rank it and report."""

import logging
from pathlib import Path

from pathforge.config import Config
from pathforge.config.retrieval import RETRIEVAL_TASK
from pathforge.core.datasets.annotations import load_cohort
from pathforge.core.datasets.samples import unlabelled_slides
from pathforge.core.experiments import Experiment
from pathforge.execution import check_backend
from pathforge.policy.feature_extraction import FeatureExtractionPolicy
from pathforge.policy.fitting import forget_fits, run_grid
from pathforge.policy.retrieval import RetrievalPolicy, RetrievalResult
from pathforge.policy.scoring import Scorer
from pathforge.policy.study import design_study
from pathforge.reports.benchmark import write_report
from pathforge.reports.results import BenchmarkResult
from pathforge.reports.viewer.index import write_index
from pathforge.utils.errors import Problems
from pathforge.utils.stopwatch import Stopwatch

logger = logging.getLogger(__name__)


class BenchmarkingPolicy:
    """Ranks every combination of the grid. ``overwrite`` is passed on to extraction."""

    def __init__(
        self, experiment: Experiment | Config | str | Path, *, overwrite: bool = False
    ) -> None:
        self.experiment, self.overwrite = Experiment.of(experiment), overwrite
        self._stopwatch = Stopwatch()

    def execute(self) -> BenchmarkResult | RetrievalResult:
        """Do the whole job, and write its tables and report in the project folder."""
        check_backend(self.experiment.cfg)
        if self.experiment.cfg.experiment.task == RETRIEVAL_TASK:
            return RetrievalPolicy(self.experiment, overwrite=self.overwrite).execute()
        result = self.rank_models(refit=not self.experiment.cfg.execution.resume)
        with self._stopwatch.timing("report"):
            result.write_tables()
            write_report(result, self.experiment.cfg)
            write_index(result.folder, result.viewer_index())
        logger.info("Time: %s", self._stopwatch)
        return result

    def rank_models(self, *, refit: bool = False) -> BenchmarkResult:
        """Extract, fit and rank, without the tables and the report."""
        problems = Problems()
        study = design_study(self.experiment, load_cohort(self.experiment.cfg, problems), problems)
        problems.raise_any()
        assert study is not None
        extractor = FeatureExtractionPolicy(self.experiment, overwrite=self.overwrite)
        self._stopwatch.seconds.clear()
        with self._stopwatch.timing("features"):
            extraction = extractor.execute_for_cohort(study.cohort, study.slides)
        left_out = extraction.left_out(unlabelled_slides(study.cohort, study.samples))
        study = study.without(left_out)
        imported = extraction.without_recipe
        for name in imported:
            logger.warning("The features %s have no recipe, and are used as they are.", name)

        if refit:
            forget_fits(self.experiment)
        scorer = Scorer(study)
        runs = scorer.rank(list(run_grid(study, scorer, self._stopwatch)))
        differences, corrected = scorer.compare([run for run in runs if run.rank])
        return BenchmarkResult(
            folder=self.experiment.project_root,
            task=study.task,
            rank_by=study.rank_by,
            runs=runs,
            samples=study.samples,
            fold_names=[fold.name for fold in study.folds],
            differences=differences,
            corrected=corrected,
            site_only=scorer.site_only(),
            left_out=list(left_out.values()),
            imported_features=imported,
        )
