"""Predict for new slides: from files and folders, or from a table."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pathforge.config import Config
from pathforge.core.datasets.annotations import Cohort, load_cohort, loose_slide
from pathforge.core.datasets.lookup import FileIndex, without_suffix
from pathforge.core.datasets.samples import Sample, build_samples, spread
from pathforge.core.experiments import Experiment
from pathforge.core.io.h5 import read_inventory
from pathforge.core.io.slides import SLIDE_SUFFIXES
from pathforge.core.io.tables import folded, read_table
from pathforge.inference.package import ModelPackage
from pathforge.inference.predictor import Predictor
from pathforge.policy.feature_records import loose_config, recipe_sections
from pathforge.policy.prediction import (
    PredictionOptions,
    PredictionResult,
    PredictionRun,
)
from pathforge.reports.viewer.index import INDEX_NAME, claim_folder, read_index
from pathforge.utils.errors import InputError, Problems, some_of
from pathforge.utils.files import replacing
from pathforge.utils.registries import populate_dynamic_registries

logger = logging.getLogger(__name__)

_RESULTS_NAMES = "benchmark_results.csv", "optimization_results.csv"


def open_model(path: str | Path) -> Predictor:
    """Load a model package, or the winner of a project's last benchmark or optimisation."""
    if not (tables := _result_tables(Path(path))):
        return Predictor(ModelPackage.open(path))
    if read_table(tables[-1], "rank", "run it again").has("search_strategy"):
        raise InputError(
            f"{path} compares retrieval methods, and has no model. "
            "Use `pathforge retrieval index` and `pathforge retrieval search`."
        )
    if not (best := read_index(Path(path)).model):
        raise InputError(f"No run in {path} succeeded.")
    return Predictor(ModelPackage.open(Path(path) / best))


def _result_tables(folder: Path) -> list[Path]:
    return [folder / name for name in _RESULTS_NAMES if (folder / name).is_file()]


def predict(
    model: str | Path,
    inputs: str | Path | Iterable[str | Path],
    output: str | Path,
    *,
    fallback_mpp: float | None = None,
    regions_dir: str | Path | None = None,
    allow_unannotated: bool = False,
    one_sample: str | None = None,
    plugins: Iterable[str] = (),
    **options: Any,
) -> PredictionResult:
    """Predict for slides, folders or artifacts. ``options`` are those of ``PredictionOptions``.

    Each slide is a sample, unless ``one_sample`` names a patient or case that they all belong to.
    """
    populate_dynamic_registries(plugins)
    predictor, output, chosen = open_model(model), Path(output), PredictionOptions(**options)
    _ensure_own_folder(output)
    features = predictor.package.manifest.features
    config = loose_config(
        features,
        chosen.encoder_options,
        output / "artifacts",
        fallback_mpp,
        regions_dir,
        allow_unannotated,
    )

    files = _named_files([inputs] if isinstance(inputs, str | Path) else list(inputs), output)
    artifacts = {name: path for name, path in files.items() if path.suffix == ".h5"}
    problems = Problems()
    for path in artifacts.values():
        with problems.collecting(f"{path}: "):
            predictor.compatible_features(
                read_inventory(path), trust_imported=chosen.trust_imported_features
            )
    problems.raise_any()
    slides = []
    for name, path in files.items():
        wsi = replace(loose_slide(config.datasets[0], name, path), dataset="")
        if name in artifacts:
            wsi = replace(
                wsi,
                path=None,
                artifact_path=_own_copy(path, wsi.artifact_path) if chosen.heatmaps else path,
            )
        slides.append(wsi)
    level = predictor.task.settings.aggregation_level
    if level != "slide" and not one_sample and len(slides) > 1:
        logger.warning(
            "The model was trained on a bag for each %s, but here each slide is one.", level
        )
    groups = {one_sample: slides} if one_sample else {wsi.slide: [wsi] for wsi in slides}
    samples = [
        Sample(
            name=name, dataset="", role="testing", patient=name, slides=tuple(members), target=()
        )
        for name, members in groups.items()
    ]
    return PredictionRun(predictor, config, chosen, output).execute(samples)


class InferencePolicy:
    """Predicts for a table of slides, which lie in the datasets of a configuration.

    The model is the project's best unless one is given, and its recipe replaces the grid.
    """

    def __init__(
        self,
        experiment: Experiment | Config | str | Path,
        model: str | Path | None = None,
        **options: Any,
    ) -> None:
        self.experiment, self.options = Experiment.of(experiment), PredictionOptions(**options)
        if model is None and not _result_tables(self.experiment.project_root):
            raise InputError("The project has no model yet. Run its benchmark, or give --model.")
        self.predictor = open_model(model or self.experiment.project_root)

    def execute(self, table: str | Path, output: str | Path | None = None) -> PredictionResult:
        """Predict, and score the samples that have a label and took no part in the model."""
        table = Path(table)
        output = Path(output or self.experiment.project_root / "inference" / table.stem)
        _ensure_own_folder(output)
        config, options = self._settings_for(table)
        problems = Problems()
        cohort = load_cohort(config, problems)
        for name, count in cohort.unused_rows.items():
            problems.add(
                f"{table.name} has {count} row(s) of dataset {name!r}, which is not configured."
            )
        samples = self._samples(config, cohort, problems)
        for name, datasets in spread(
            (w.slide.casefold(), w.dataset) for w in cohort.slides
        ).items():
            problems.add(
                f"The slide {name} is in {some_of(datasets)}, so its pictures would collide."
            )
        problems.raise_any()
        return PredictionRun(self.predictor, config, options, output).execute(
            samples, self._seen(samples)
        )

    def _settings_for(self, path: Path) -> tuple[Config, PredictionOptions]:
        own, features = self.experiment.cfg, self.predictor.package.manifest.features
        table = read_table(path, own.experiment.slide_column, "set experiment.slide_column")
        named = {folded(name) for name in table.column(own.experiment.dataset_column)}
        datasets = [d for d in own.datasets if folded(d.name) in named] or own.datasets
        experiment = own.experiment.model_dump(exclude={"annotation_sheet", "site_column"})
        experiment |= self.predictor.package.manifest.task.settings | {
            "annotation_file": path.resolve()
        }
        if not table.has(own.experiment.dataset_column) and len(datasets) == 1:
            del experiment["dataset_column"]
        if experiment["aggregation_level"] != "patient" and not table.has(
            experiment["patient_column"] or ""
        ):
            experiment["patient_column"] = None
        # The project's own entry for this encoder has the options that a package leaves out.
        entries = [
            s.encoder.arguments for s in self.experiment.feature_sets if s.name == features.name
        ]
        private = {
            key: entry[key]
            for entry in entries
            for key in features.withheld_options
            if key in entry
        }
        options = replace(
            self.options,
            encoder_options=private | dict(self.options.encoder_options),
            trust_imported_features=self.options.trust_imported_features
            or own.experiment.trust_imported_features,
        )
        settings = {
            "experiment": experiment,
            "datasets": [d.model_dump() | {"used_for": "testing"} for d in datasets],
        }
        return Config.from_dict(
            settings | recipe_sections(features, options.encoder_options, own.slide_processing)
        ), options

    def _samples(self, config: Config, cohort: Cohort, problems: Problems) -> list[Sample]:
        task, rows = self.predictor.task, [wsi.row for wsi in cohort.slides]
        labelled = {}
        if cohort.table.has(getattr(task.settings, task.target_setting)):
            targets = task.read_targets(cohort.table, rows, [], problems)
            labelled = {
                (s.dataset, s.name): s.target
                for s in build_samples(config, cohort, targets, problems)
            }
        samples = build_samples(config, cohort, dict.fromkeys(rows, ()), problems)
        return [replace(s, target=labelled.get((s.dataset, s.name), ())) for s in samples]

    def _seen(self, samples: Sequence[Sample]) -> frozenset[Sample]:
        """Return the labelled samples that trained or chose the project's own model."""
        is_own = self.predictor.package.folder.resolve().is_relative_to(
            self.experiment.project_root
        )
        if not is_own or not any(sample.target for sample in samples):
            return frozenset()
        config, ignored = self.experiment.cfg, Problems()
        cohort = load_cohort(config, ignored)
        everyone = build_samples(
            config, cohort, dict.fromkeys((w.row for w in cohort.slides), ()), ignored
        )
        used = [sample for sample in everyone if sample.role != "testing"]
        names = {name for s in used for name in (s.patient, *(wsi.slide for wsi in s.slides))}
        seen = [
            s for s in samples if s.target and names & {s.patient, *(wsi.slide for wsi in s.slides)}
        ]
        if seen:
            message = "Not scoring %d sample(s) whose patients trained or chose the model: %s"
            logger.warning(message, len(seen), some_of([sample.name for sample in seen]))
        return frozenset(seen)


def _ensure_own_folder(output: Path) -> None:
    if _result_tables(output):
        raise InputError(f"{output} holds a benchmark, whose predictions.csv would be replaced.")
    held = [
        name for name in ("artifacts", "predictions.csv", "slides.csv") if (output / name).exists()
    ]
    if held and not (output / INDEX_NAME).exists():
        raise InputError(f"{output} has its own {some_of(held)}. Choose another --output.")


def _named_files(inputs: Sequence[str | Path], output: Path) -> dict[str, Path]:
    """Name each slide or artifact. A folder stands for its slides, or else for its artifacts."""
    found: list[Path] = []
    for path in map(Path, inputs):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.is_file() or any(path.glob("*.[dD][cC][mM]")):
            found.append(path)
            continue
        # The pictures of an earlier run are not slides.
        slides = [p for p in FileIndex(path, SLIDE_SUFFIXES).slides if not _is_earlier_picture(p)]
        if not (within := slides or FileIndex(path, (".h5",)).slides):
            raise InputError(f"{path} holds no slide and no artifact.")
        found += within
    files: dict[str, Path] = {}
    owners: dict[str, Path] = {}
    for path in found:
        name = without_suffix(
            path.resolve().name if path.is_dir() else path.name, (*SLIDE_SUFFIXES, ".h5")
        )
        other = owners.setdefault(name.casefold(), path)
        if other.resolve() != path.resolve():
            raise InputError(
                f"{other} and {path} have the same name, so their outputs would collide."
            )
        if path.resolve() == (output / f"{name}.png").resolve():
            raise InputError(f"The heatmap of {path} would replace it. Choose another --output.")
        files[name] = path
    return files


def _is_earlier_picture(path: Path) -> bool:
    return path.suffix == ".png" and all(
        file.exists() for file in (path.with_suffix(".geojson"), path.with_name(INDEX_NAME))
    )


def _own_copy(artifact: Path, copy: Path) -> Path:
    """Heatmaps go into a copy, so that the input is only read."""
    if artifact.resolve() != copy.resolve():
        claim_folder(copy.parent.parent)
        with replacing(copy) as draft:
            shutil.copyfile(artifact, draft)
    return copy
