"""What every section shares: unknown keys refused, paths anchored, lone values listed."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

T = TypeVar("T")


def anchored(path: Path, info: ValidationInfo) -> Path:
    """Resolve a path against the configuration file's folder, or else the working directory."""
    return (Path((info.context or {}).get("folder", ".")) / path.expanduser()).resolve()


def listed(value: object) -> object:
    """Read a lone value as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _distinct(values: list[T]) -> list[T]:
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


AnchoredPath = Annotated[Path, AfterValidator(anchored)]
Axis = Annotated[
    list[T],
    Field(min_length=1, max_length=1000),
    BeforeValidator(listed),
    AfterValidator(_distinct),
]
Whole = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=1, lt=2**32), BeforeValidator(_not_boolean)]
Workers = Annotated[Whole, Field(le=1024)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_boolean)]
Name = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    """A frozen group of settings."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        str_strip_whitespace=True,
        validate_default=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _bare_heading(cls, data: Any) -> Any:
        """Read a heading whose keys are all commented out as an empty section."""
        return {} if data is None else data
