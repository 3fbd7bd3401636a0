"""Settings that take slides to features."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, ValidationInfo, field_validator, model_serializer, model_validator

from pathforge.config.base import (
    AnchoredPath,
    Count,
    Name,
    Positive,
    Section,
    Whole,
    Workers,
    anchored,
)
from pathforge.utils.errors import suggestion
from pathforge.utils.registries import FEATURE_EXTRACTORS, SLIDE_PROCESSORS
from pathforge.utils.registries.encoder_cards import ENCODER_CARDS, Pooling

ColorNorm = Literal["macenko", "reinhard"]
SegmentationMethod = Literal["default", "otsu", "conservative"]
DatasetUse = Literal[
    "training", "validation", "testing", "all", "ignore", "reference", "query", "query_reference"
]


class DatasetConfig(Section):
    """Where one dataset's slides and artifacts are, and its part in a benchmark."""

    name: Name
    artifacts_dir: AnchoredPath
    slides_dir: AnchoredPath | None = None
    used_for: DatasetUse = "training"
    tissue_annotations_dir: AnchoredPath | None = None
    allow_unannotated: bool = False
    fallback_mpp: Positive | None = None


class FeatureExtractionConfig(Section):
    """How tiles reach the encoders. Zero workers means one for each core."""

    batch_size: Count | None = None
    num_workers: Workers = 0
    amp: bool = False


class SlideProcessingConfig(Section):
    """Tissue, tiling and memory."""

    backend: str = "native"
    segmentation_method: SegmentationMethod = "default"
    min_tissue_percent: Annotated[Whole, Field(le=100)] | None = None
    overlap_px: Whole | None = None
    stride_px: Count | None = None
    apply_icc_profile: bool = False
    half_size_decoding: bool = False
    save_tiles: bool = False
    memory_budget_mb: Count = 1024
    feature_extraction: FeatureExtractionConfig = Field(default_factory=FeatureExtractionConfig)

    @field_validator("backend")
    @classmethod
    def _usable_backend(cls, name: str) -> str:
        return SLIDE_PROCESSORS.valid(name)

    @field_validator("segmentation_method", mode="before")
    @classmethod
    def _null_is_default(cls, method: object) -> object:
        return method or "default"

    @model_validator(mode="after")
    def _one_spacing(self) -> Self:
        if self.overlap_px is not None and self.stride_px is not None:
            raise ValueError("give overlap_px or stride_px, not both")
        return self

    @property
    def tissue_threshold_percent(self) -> int:
        """The share of a tile that must be tissue."""
        if self.min_tissue_percent is not None:
            return self.min_tissue_percent
        return 1 if self.segmentation_method == "conservative" else 10

    def stride_for(self, tile_px: int) -> int:
        """Return the step between tiles of this size, in the tile's own pixels."""
        return self.stride_px or tile_px - (self.overlap_px or 0)


class EncoderChoice(Section):
    """An entry of ``feature_extraction``: a name, or ``{name: {options}}``."""

    label: Name
    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_entry(cls, entry: Any, info: ValidationInfo) -> Any:
        if isinstance(entry, str):
            return {"label": entry}
        if not isinstance(entry, dict) or len(entry) != 1:
            raise ValueError("should be a name, or one name with its options indented below it")
        ((label, options),) = entry.items()
        if isinstance(options, dict) and options.get("model_path"):
            path = anchored(Path(str(options["model_path"])), info)
            options = options | {"model_path": str(path)}
        return {"label": label, "options": options or {}}

    @model_validator(mode="after")
    def _known_options(self) -> Self:
        if not self.label.strip("."):
            raise ValueError("an encoder's name needs more than dots")
        if self.is_plugin:
            return self
        known = ("model_path", "pooling", "trust_remote_code")
        for key in self.arguments.keys() - known:
            raise ValueError(f"unknown option {key!r}.{suggestion(str(key), ['model', *known])}")
        if self.arguments.get("pooling") not in (None, *get_args(Pooling)):
            raise ValueError(f"pooling should be one of {', '.join(get_args(Pooling))}")
        if not isinstance(self.arguments.get("trust_remote_code", False), bool):
            raise ValueError("trust_remote_code should be true or false")
        return self

    @model_serializer
    def _as_entry(self) -> Any:
        return {self.label: self.options} if self.options else self.label

    def __hash__(self) -> int:
        return hash(self.label)

    def stored_as(self, color_norm: ColorNorm | None) -> str:
        """Return the features' name in an artifact, where a slash would start a group."""
        return re.sub(r"[/\\:]", "--", self.label) + (f"_{color_norm}" if color_norm else "")

    @property
    def model(self) -> str:
        """What to load: a catalogue or timm name, a hub id, or a registered encoder."""
        return str(self.options.get("model", self.label))

    @property
    def arguments(self) -> dict[str, Any]:
        """The options that the encoder itself takes."""
        return {key: value for key, value in self.options.items() if key != "model"}

    @property
    def is_plugin(self) -> bool:
        """Whether this is a user's own encoder."""
        return self.model in FEATURE_EXTRACTORS.entries and self.model not in ENCODER_CARDS
