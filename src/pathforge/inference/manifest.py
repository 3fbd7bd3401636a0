"""The manifest of a model package. It names code, but never holds or imports any."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from pathforge.config import ColorNorm, MilConfig
from pathforge.core.io.h5 import Inventory
from pathforge.core.slide_processing.jobs import Tiling
from pathforge.core.slide_processing.recipes import difference
from pathforge.utils.errors import SlideError, some_of

FORMAT_VERSION = 1


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class TaskRecord(_Part):
    """What is predicted. ``settings`` are the keys of ``experiment`` that say how labels read."""

    name: str
    classes: list[str]
    horizons: list[float]
    settings: dict[str, Any]


class FeatureRecord(_Part):
    """The recipe from a slide to features. Imported features have no ``identity``."""

    name: str
    dim: int = Field(gt=0)
    tile_px: int
    tile_mpp: float
    color_norm: ColorNorm | None
    encoder: str
    encoder_options: dict[str, Any]
    withheld_options: list[str]
    slide_processing: dict[str, Any]
    used_own_regions: bool
    identity: dict[str, Any] | None
    probe: list[float] | None = None

    @property
    def tiling_id(self) -> str:
        """The tiling's name in an artifact."""
        return Tiling(self.tile_px, self.tile_mpp, self.tile_px).id

    def found_in(self, held: Inventory, *, trust_imported: bool, owner: str = "model") -> str:
        """Return the name of an artifact's features that agree with these."""
        tiles = held.tilings.get(self.tiling_id)
        if tiles is None:
            raise SlideError(
                f"The {owner} needs tiles {self.tiling_id}, not {some_of([*held.tilings])}."
            )
        for name, stored in tiles.features.items():
            if stored.recipe and stored.recipe["identity"] == self.identity:
                return name
        if (named := tiles.features.get(self.name)) is None:
            raise SlideError(
                f"The {owner} needs features {self.name}, not {some_of([*tiles.features])}."
            )
        if named.recipe and self.identity:
            conflict = difference(named.recipe["identity"], self.identity)
            raise SlideError(f"Its features {self.name} were made with {conflict}.")
        if named.dim != self.dim:
            raise SlideError(f"The {owner} needs features of width {self.dim}, not {named.dim}.")
        if (named.recipe or self.identity) and not trust_imported:
            raise SlideError(
                f"Its features {self.name} and the {owner}'s come from different programs. "
                "Pass --trust-imported-features if you know that they agree."
            )
        return self.name


class MemberRecord(_Part):
    """One model of the ensemble, whose files are in the folder ``member{position}``."""

    seed: int = Field(ge=0, lt=2**32)
    coding: dict[str, Any]


class Manifest(_Part):
    """``checksums`` has the SHA-256 of every other file of the package."""

    format: Literal["pathforge-model"] = "pathforge-model"
    format_version: int = FORMAT_VERSION
    pathforge_version: str
    task: TaskRecord
    model: str
    loss: str | None
    mil: MilConfig
    model_arguments: dict[str, Any] = Field(default_factory=dict)
    features: FeatureRecord
    members: list[MemberRecord] = Field(min_length=1)
    validation: dict[str, dict[str, float | None]]
    checksums: dict[str, str] = Field(default_factory=dict)
