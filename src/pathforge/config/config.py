"""The whole configuration."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import (
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pathforge.config.base import AnchoredPath, Count, Name, Section, Whole, Workers, anchored
from pathforge.config.execution import ExecutionConfig
from pathforge.config.extraction import DatasetConfig, SlideProcessingConfig
from pathforge.config.grid import GridConfig
from pathforge.config.loading import describe_problems, drop_faulty_keys, read_yaml
from pathforge.config.optimization import OptimizationConfig
from pathforge.config.retrieval import EvaluationConfig, SlideRetrievalConfig
from pathforge.config.training import MetricsConfig, MilConfig, SplitsConfig
from pathforge.utils.errors import InputError, Problems
from pathforge.utils.files import write_text
from pathforge.utils.registries import TASKS, populate_dynamic_registries


class ExperimentConfig(Section):
    """The project, its table and its task."""

    annotation_file: AnchoredPath
    annotation_sheet: Name | None = None
    project_name: Name = "project"
    project_root: AnchoredPath = Path("experiments")
    mode: Literal["benchmark", "optimization", "feature_extraction", "inference"] | None = None
    task: str | None = None
    slide_column: Name = "slide"
    dataset_column: Name = "dataset"
    patient_column: Name | None = "patient"
    site_column: Name | None = None
    label_column: Name = "category"
    positive_class: Name | None = None
    survival_time_column: Name = "time"
    survival_event_column: Name = "event"
    survival_event_value: Name | None = None
    survival_time_bins: Count = Field(default=4, ge=2, le=1000)
    aggregation_level: Literal["slide", "case", "patient"] = "slide"
    random_state: Whole = 0
    report: bool = False
    mixed_precision: bool = False
    num_workers: Workers = 0
    allow_failed_slides: bool = False
    trust_imported_features: bool = False

    @field_validator("project_name")
    @classmethod
    def _one_folder(cls, name: str) -> str:
        if name == ".." or Path(name).name != name:
            raise ValueError("should be a folder's name, not a path; set project_root for that")
        return name

    @field_validator("positive_class", "survival_event_value", mode="before")
    @classmethod
    def _as_in_a_table(cls, value: object) -> object:
        return str(value) if isinstance(value, int | float) else value

    @field_validator("task")
    @classmethod
    def _usable_task(cls, name: str | None) -> str | None:
        return name if name is None else TASKS.valid(name)

    @model_validator(mode="after")
    def _task_for_benchmark(self) -> Self:
        if self.mode in ("benchmark", "optimization") and self.task is None:
            raise ValueError(f"mode {self.mode} needs a task, such as classification")
        return self


class Config(Section):
    """A validated configuration. Build it with :meth:`from_yaml` or :meth:`from_dict`."""

    # First, so that what plugins register is known when the other sections are validated.
    plugins: list[Name] = Field(default_factory=list)
    experiment: ExperimentConfig
    datasets: list[DatasetConfig] = Field(min_length=1)
    slide_processing: SlideProcessingConfig = Field(default_factory=SlideProcessingConfig)
    benchmark_parameters: GridConfig = Field(default_factory=GridConfig)
    mil: MilConfig = Field(default_factory=MilConfig)
    model_arguments: dict[Name, dict[Name, JsonValue]] = Field(default_factory=dict)
    splits: SplitsConfig = Field(default_factory=SplitsConfig)
    metrics: MetricsConfig = Field(default_factory=MetricsConfig)
    slide_retrieval: SlideRetrievalConfig = Field(default_factory=SlideRetrievalConfig)
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    optimization: OptimizationConfig = Field(default_factory=OptimizationConfig)
    execution: ExecutionConfig = Field(default_factory=ExecutionConfig)

    @classmethod
    def from_yaml(cls, path: str | Path) -> Self:
        """Read a file, against whose folder relative paths resolve."""
        return cls.from_dict(read_yaml(Path(path)), Path(path).parent)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], folder: str | Path = ".") -> Self:
        """Validate settings, raising one :class:`InputError` that lists every problem."""
        try:
            return cls.model_validate(data, context={"folder": folder})
        except ValidationError as error:
            raise InputError(*describe_problems(cls, error)) from None

    @classmethod
    def salvage(cls, path: str | Path, problems: Problems) -> Self:
        """Read a file with its faulty keys left out, and note each of them in ``problems``."""
        data = read_yaml(Path(path))
        try:
            return cls.model_validate(data, context={"folder": Path(path).parent})
        except ValidationError as error:
            problems.add(*describe_problems(cls, error))
            drop_faulty_keys(data, error)
        try:
            return cls.from_dict(data, Path(path).parent)
        except InputError:
            raise InputError(*problems.found) from None

    def to_dict(self) -> dict[str, Any]:
        """Return the settings that were given, with absolute paths and no password."""
        settings = self.model_dump(mode="json", exclude_unset=True)
        settings["experiment"]["project_root"] = str(self.experiment.project_root)
        return settings

    def save_yaml(self, path: str | Path) -> None:
        """Write :meth:`to_dict` as a configuration file."""
        write_text(Path(path), yaml.safe_dump(self.to_dict(), sort_keys=False, allow_unicode=True))

    @field_validator("plugins")
    @classmethod
    def _load_plugins(cls, plugins: list[str], info: ValidationInfo) -> list[str]:
        found = [str(anchored(Path(p), info)) if p.endswith(".py") else p for p in plugins]
        populate_dynamic_registries(found)
        return found

    @field_validator("datasets")
    @classmethod
    def _usable_datasets(cls, datasets: list[DatasetConfig]) -> list[DatasetConfig]:
        if len({dataset.name.casefold() for dataset in datasets}) < len(datasets):
            raise ValueError("two datasets have the same name")
        if all(dataset.used_for == "ignore" for dataset in datasets):
            raise ValueError("every dataset has used_for: ignore")
        return datasets

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        for tile_px in self.benchmark_parameters.tile_px:
            if not 1 <= self.slide_processing.stride_for(tile_px) <= tile_px:
                raise ValueError(
                    f"slide_processing: with tile_px {tile_px}, overlap_px must be below it "
                    "and stride_px at most it"
                )
        if self.slide_processing.backend == "lazyslide":
            for key in ("apply_icc_profile", "half_size_decoding"):
                if getattr(self.slide_processing, key):
                    raise ValueError(f"{key} needs slide_processing.backend: native")
            if any(choice.arguments for choice in self.benchmark_parameters.feature_extraction):
                raise ValueError("an encoder's options need slide_processing.backend: native")
        for key in self.mil.model_fields_set & self.benchmark_parameters.mil_axes.keys():
            raise ValueError(f"{key} is set under both mil and benchmark_parameters; keep one")
        space = self.optimization.search_space or {}
        searched = [c for key in ("mil", "model") if key in space for c in space[key].choices or ()]
        for model in self.model_arguments:
            if model not in (*self.benchmark_parameters.mil, *searched):
                raise ValueError(f"model_arguments: {model} is not under benchmark_parameters.mil")
        if {"folds", "column"} <= self.splits.model_fields_set and self.splits.column:
            raise ValueError("splits: give folds or column, not both")
        return self
