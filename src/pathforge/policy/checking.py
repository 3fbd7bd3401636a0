"""Find every problem that needs no pixels to be found."""

from dataclasses import dataclass, field
from pathlib import Path

from pathforge.config import Config
from pathforge.config.retrieval import RETRIEVAL_TASK
from pathforge.core.datasets.annotations import Cohort, load_cohort
from pathforge.core.experiments import Experiment
from pathforge.core.io.h5.values import Json
from pathforge.core.slide_processing.inspection import ensure_budget, inspect_header
from pathforge.core.slide_processing.jobs import FeatureSet
from pathforge.core.slide_processing.views import USUAL_VIEW
from pathforge.encoders.loading import check_encoder
from pathforge.execution import check_backend
from pathforge.policy.retrieval.design import design_retrieval
from pathforge.policy.study import design_study
from pathforge.policy.survey import survey_slides
from pathforge.utils.errors import Problems
from pathforge.utils.progress import progress
from pathforge.utils.terminal import Printable


@dataclass(repr=False)
class CheckResult(Printable):
    """What is wrong, and what a run would do."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        verdict = f"{len(self.problems)} problem(s):" if self.problems else "No problems found."
        return "\n".join([*self.notes, verdict, *(f"- {problem}" for problem in self.problems)])


def check_project(config: Config | str | Path) -> CheckResult:
    """Check the configuration, the table and the header of each slide that has work to do."""
    problems, result = Problems(), CheckResult()
    with problems.collecting():
        experiment = Experiment(
            config if isinstance(config, Config) else Config.salvage(config, problems)
        )
        cohort, settings = load_cohort(experiment.cfg, problems), experiment.cfg.experiment
        for name, count in cohort.unused_rows.items():
            result.notes.append(f"{count} row(s) are in dataset {name}, which is not in use.")
        wants_benchmark = settings.task and settings.mode in (None, "benchmark")
        with problems.collecting():
            check_backend(experiment.cfg)
        if settings.mode == "optimization" or (
            wants_benchmark and "optimization" in experiment.cfg.model_fields_set
        ):
            with problems.collecting():
                from pathforge.policy.search.runner import TrialRunner  # Optuna is slow to load.

                runner = TrialRunner(experiment.cfg)
                result.notes.append(
                    f"{runner.total} trial(s) on {runner.objective.metric}, "
                    f"over {', '.join(runner.space.parameters)}."
                )
                experiment = Experiment(runner.space.widest)
        if wants_benchmark and settings.task == RETRIEVAL_TASK:
            if design := design_retrieval(experiment, cohort, problems):
                result.notes.append(
                    f"{len(design.queries)} queries, {len(design.references)} references, "
                    f"{len(design.unlabelled)} unlabelled slide(s), {len(design.combos)} run(s)."
                )
        elif wants_benchmark and (study := design_study(experiment, cohort, problems)):
            result.notes.append(
                f"{len(study.samples)} samples, {len(cohort.slides) - len(study.slides)} "
                f"unlabelled slide(s), {len(study.folds)} folds, {len(study.combos)} run(s)."
            )
        result.notes.append(_check_slides(experiment, cohort, problems))
    result.problems = list(problems.found)
    return result


def _check_slides(experiment: Experiment, cohort: Cohort, problems: Problems) -> str:
    settings = experiment.cfg.slide_processing

    def check_if_needed(feature_set: FeatureSet, stored: list[Json], is_needed: bool) -> None:
        if is_needed and settings.backend == "native":
            with problems.collecting():
                check_encoder(feature_set.encoder)

    survey = survey_slides(experiment, cohort.slides, check_if_needed)
    problems.add(*survey.problems)
    problems.add(*(f"{cohort.where(o.wsi)}: {o.error}" for o in survey.settled if o.error))
    needed_mb = {}
    with progress("Reading headers", len(survey.jobs)) as advance:
        for wsi, job in survey.jobs.items():
            findings = inspect_header(job, {bag.tiling: [USUAL_VIEW] for bag in job.bags}, settings)
            problems.add(*(f"{cohort.where(wsi)}: {fault}" for fault in findings.faults))
            needed_mb[wsi.slide] = findings.needed_mb
            advance(1)
    with problems.collecting():
        ensure_budget(needed_mb, settings)
    return f"{len(cohort.slides)} slide(s), of which {len(survey.jobs)} need extracting."
