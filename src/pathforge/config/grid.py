"""The axes of the grid."""

from collections import Counter
from itertools import product
from math import prod
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pathforge.config.base import Axis, Count, NonNegative, Positive, Section, Whole
from pathforge.config.extraction import ColorNorm, EncoderChoice
from pathforge.config.retrieval import RepresentationChoice, SearchChoice
from pathforge.config.training import MilConfig, Optimizer, Probability, Width
from pathforge.utils.limits import GRID_RUNS
from pathforge.utils.registries import LOSSES, MODELS


def _spelled_none(value: object) -> object:
    return None if value in ("none", "None") else value


class GridConfig(Section):
    """Every combination of these lists is run; ``seeds`` are repeats of each."""

    tile_px: Axis[Annotated[Count, Field(ge=16, le=4096)]] = Field(default=[256])
    tile_mpp: Axis[Positive] = Field(default=[0.5])
    color_norm: Axis[Annotated[ColorNorm | None, BeforeValidator(_spelled_none)]] = Field(
        default=[None]
    )
    feature_extraction: Axis[EncoderChoice] = Field(default=["resnet18"])  # type: ignore[list-item]
    mil: Axis[Annotated[str, AfterValidator(MODELS.valid)]] = Field(default=["ABMIL", "MeanMIL"])
    loss: Axis[Annotated[str, AfterValidator(LOSSES.valid)]] | None = None
    retrieval_representation: Axis[RepresentationChoice] = Field(default=["prototypes"])  # type: ignore[list-item]
    search_strategy: Axis[SearchChoice] = Field(default=["rerank"])  # type: ignore[list-item]
    seeds: Axis[Whole] | None = None
    epochs: Axis[Count] | None = None
    patience: Axis[Count] | None = None
    batch_size: Axis[Count] | None = None
    bag_size: Axis[Count] | None = None
    optimizer: Axis[Optimizer] | None = None
    lr: Axis[Positive] | None = None
    weight_decay: Axis[NonNegative] | None = None
    z_dim: Axis[Width] | None = None
    dropout_p: Axis[Probability] | None = None
    class_weighting: Axis[bool] | None = None

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        axes = (values for key, values in self if values and key != "seeds")
        GRID_RUNS.check(prod(map(len, axes)), "the grid", ValueError)
        pairs = product(self.feature_extraction, self.color_norm)
        for name, count in Counter(encoder.stored_as(norm) for encoder, norm in pairs).items():
            if count > 1:
                raise ValueError(
                    f"two feature_extraction entries would both be stored as {name!r}; "
                    "rename one, as in {my_name: {model: resnet18}}"
                )
        return self

    @property
    def mil_axes(self) -> dict[str, list[Any]]:
        """The ``mil`` settings that are swept."""
        return {key: values for key in MilConfig.model_fields if (values := getattr(self, key))}
