"""Settings that take features to scores."""

from typing import Annotated, Literal

from pydantic import Field

from pathforge.config.base import Count, Name, NonNegative, Positive, Section

Optimizer = Literal["Adam", "AdamW", "Adagrad", "Adamax", "NAdam", "RAdam", "RMSprop", "SGD"]
Width = Annotated[Count, Field(le=16_384)]
Probability = Annotated[NonNegative, Field(lt=1)]


class MilConfig(Section):
    """How one model is fitted. Any of these may be a grid axis under ``benchmark_parameters``."""

    epochs: Count = 20
    patience: Count = 5
    batch_size: Count = 1
    bag_size: Count = 4096
    optimizer: Optimizer = "Adam"
    lr: Positive = 5e-4
    weight_decay: NonNegative = 1e-5
    z_dim: Width = 256
    dropout_p: Probability = 0.25
    class_weighting: bool = False


class SplitsConfig(Section):
    """Cross-validation folds: this many, or the user's own from a column of the table."""

    folds: Annotated[Count, Field(ge=2)] = 5
    column: Name | None = None


class MetricsConfig(Section):
    """Which validation metric ranks the combinations, and any to report beside the task's own."""

    rank_by: Name | None = None
    extra: list[Name] = Field(default_factory=list)
