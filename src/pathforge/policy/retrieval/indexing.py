"""Build an index from a configuration's slides, or extend one with them."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pathforge.config import Config
from pathforge.config.retrieval import StrategyChoice
from pathforge.core.datasets.agreement import agreeing_features
from pathforge.core.datasets.annotations import Cohort, load_cohort
from pathforge.core.datasets.cells import is_missing
from pathforge.core.datasets.samples import Sample, slides_of, without_slides
from pathforge.core.experiments import Experiment
from pathforge.core.experiments.retrieval import RetrievalCombo
from pathforge.core.slide_processing.recipes import difference
from pathforge.policy.feature_extraction import FeatureExtractionPolicy
from pathforge.policy.feature_records import record_features
from pathforge.policy.retrieval.design import ensure_distinct, label_of, retrieval_samples
from pathforge.policy.retrieval.entries import (
    Tally,
    entry_jobs,
    store_entries,
)
from pathforge.reports.viewer.index import portable
from pathforge.slide_retrieval.entries import load_entry
from pathforge.slide_retrieval.index import IndexedSample, IndexRecipe, Member, SlideIndex, is_index
from pathforge.utils.errors import InputError, PathForgeError, Problems, some_of

logger = logging.getLogger(__name__)

DEFAULT_FOLDER = "index"
Choice = TypeVar("Choice", bound=StrategyChoice)


@dataclass(frozen=True)
class IndexResult:
    """How many samples the index holds, how many of them are new or renewed, and what failed."""

    folder: Path
    samples: int
    added: int
    failures: list[str]


def build_index(
    experiment: Experiment | Config | str | Path,
    output: str | Path | None = None,
    *,
    overwrite: bool = False,
) -> IndexResult:
    """Index every dataset but those of queries alone. By default the index is in the project.

    Samples that it already holds are only checked. ``overwrite`` is passed on to extraction.
    """
    experiment = Experiment.of(experiment)
    config, folder = experiment.cfg, Path(output or experiment.project_root / DEFAULT_FOLDER)
    combo, problems = _combination(experiment), Problems()
    cohort = load_cohort(config, problems)
    rows = [w.row for d in cohort.datasets if d.used_for != "query" for w in d.samples]
    samples = retrieval_samples(config, cohort, dict.fromkeys(rows, ()), problems)
    problems.raise_any()
    if not samples:
        raise InputError("There is nothing to index, as every dataset has used_for: query.")
    ensure_distinct(samples)
    SlideIndex.ensure_room(folder)
    if is_index(folder):
        _ensure_extends(SlideIndex.open(folder), config, combo, samples)

    extractor = FeatureExtractionPolicy(experiment, overwrite=overwrite)
    extraction = extractor.process(slides_of(cohort, samples))
    # A sample that lacks a failed slide would pass for whole, so it waits for the next run.
    failed = {outcome.wsi for outcome in extraction.outcomes if outcome.status == "failed"}
    whole = [sample for sample in samples if failed.isdisjoint(sample.slides)]
    samples = without_slides(whole, extraction.left_out())
    if not samples:
        raise PathForgeError(f"No slide has tiles to index. {some_of(extraction.failures)}")
    recipe = _recipe(config, combo, cohort, samples)
    jobs, tally = entry_jobs(config, combo, samples), Tally(failures=extraction.failures)
    tally.add(jobs, outcomes := store_entries(config, jobs))
    stored = {
        job.sample_id: (job, out) for job, out in zip(jobs, outcomes, strict=True) if out.recipe
    }
    labels = cohort.table.column(label_of(config))
    listed = [
        _listed(folder, sample, labels, stored[sample.name][1].recipe["source"])
        for sample in samples
        if sample.name in stored
    ]
    with SlideIndex.changing(folder, recipe) as index:
        _ensure_extends(index, config, combo, samples)
        _ensure_same_features(index, recipe, config)
        searching = {"k": recipe.k, "candidates": recipe.candidates}
        index.manifest.recipe = index.manifest.recipe.model_copy(update=searching)
        added = index.extend(listed, lambda sample: load_entry(*stored[sample.name]))
    return IndexResult(folder, len(index.manifest.samples), added, tally.failures)


def _combination(experiment: Experiment) -> RetrievalCombo:
    """An index has one feature set, and always the default method, with the grid's parameters."""
    grid = experiment.cfg.benchmark_parameters
    if len(experiment.tilings) > 1 or len(experiment.feature_sets) > 1:
        raise InputError(
            "An index holds one kind of features. Give one value each for tile_px, tile_mpp, "
            "feature_extraction and color_norm."
        )
    return RetrievalCombo(
        experiment.tilings[0],
        experiment.feature_sets[0],
        _settings_of("prototypes", grid.retrieval_representation),
        _settings_of("rerank", grid.search_strategy),
    )


def _settings_of(name: str, choices: list[Choice]) -> Choice:
    named = [choice for choice in choices if choice.name == name]
    if len(named) > 1:
        raise InputError(f"An index has one setting of {name}, but the grid has {len(named)}.")
    if len(named) < len(choices):
        others = some_of([str(choice) for choice in choices if choice.name != name])
        logger.warning("An index uses %s, and not %s.", name, others)
    return named[0] if named else type(choices[0]).model_validate(name)


def _recipe(
    config: Config, combo: RetrievalCombo, cohort: Cohort, samples: list[Sample]
) -> IndexRecipe:
    problems, settings = Problems(), config.experiment
    features = agreeing_features(
        slides_of(cohort, samples),
        combo.tiling.id,
        combo.feature_set.name,
        problems,
        trust_imported=settings.trust_imported_features,
    )
    problems.raise_any()
    record = record_features(
        config.slide_processing, combo.tiling, combo.feature_set, features.values()
    )
    return IndexRecipe(
        features=record.model_dump(mode="json"),
        aggregation_level=settings.aggregation_level,
        representation=combo.representation,
        random_state=settings.random_state,
        tiles=int(combo.representation.params["n_prototypes"]),
        dim=record.dim,
        k=int(combo.search.params["k"]),
        candidates=int(combo.search.params["candidates"]),
    )


def _ensure_extends(
    index: SlideIndex, config: Config, combo: RetrievalCombo, samples: list[Sample]
) -> None:
    """Refuse other settings, and a sample that would take the place of another dataset's."""
    recipe, settings = index.manifest.recipe, config.experiment
    wanted = {
        "tile_px": combo.tiling.tile_px,
        "tile_mpp": combo.tiling.tile_mpp,
        "color_norm": combo.feature_set.color_norm,
        "aggregation_level": settings.aggregation_level,
        "random_state": settings.random_state,
        **combo.representation.params,
    }
    held = recipe.features | recipe.model_dump() | recipe.representation.params
    _refuse(index, difference(held, wanted))
    taken = [
        f"{s.name} ({other.dataset})"
        for s in samples
        if s.name in index.positions and (other := index.sample(s.name)).dataset != s.dataset
    ]
    if taken:
        raise InputError(
            f"The index {index.folder} already has these from another dataset: {some_of(taken)}. "
            "Rename the new ones, or give their dataset that name if they are the same."
        )


def _ensure_same_features(index: SlideIndex, recipe: IndexRecipe, config: Config) -> None:
    held, new = index.manifest.recipe.features, recipe.features
    if held["identity"] and new["identity"]:
        _refuse(index, difference(held["identity"], new["identity"]))
        return
    _refuse(index, difference(held, {"name": new["name"], "dim": new["dim"]}))
    if (held["identity"] or new["identity"]) and not config.experiment.trust_imported_features:
        _refuse(index, "another program's features (see experiment.trust_imported_features)")


def _refuse(index: SlideIndex, conflict: str | None) -> None:
    if conflict:
        raise InputError(
            f"The index {index.folder} was made with {conflict}. "
            "Restore the setting, or choose another --output."
        )


def _listed(folder: Path, sample: Sample, labels: list[str], source: str) -> IndexedSample:
    own = sorted({labels[wsi.row] for wsi in sample.slides if not is_missing(labels[wsi.row])})
    levels = 3 if folder.name == DEFAULT_FOLDER else 2  # There it lies within a project.
    members = tuple(
        Member(
            w.slide,
            str(portable(w.path, folder, levels)) if w.path else None,
            str(portable(w.artifact_path, folder, levels)),
        )
        for w in sample.slides
    )
    return IndexedSample(
        sample.name, sample.dataset, sample.patient, ", ".join(own), members, source
    )
