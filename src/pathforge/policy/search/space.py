"""What a study varies, and the configuration of each trial."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

from pathforge.config import Config, MilConfig
from pathforge.config.optimization import Dimension
from pathforge.policy.search.families import FEATURE_AXES, family_of, name_of
from pathforge.utils.digests import canonical_json
from pathforge.utils.errors import InputError, Problems, suggestion
from pathforge.utils.registries import TASKS

Params = dict[str, Any]

_DEFAULT_SPACE: dict[str, Any] = {
    "lr": {"kind": "float", "low": 1e-5, "high": 1e-3, "log": True},
    "weight_decay": {"kind": "float", "low": 1e-6, "high": 1e-3, "log": True},
    "epochs": {"kind": "int", "low": 10, "high": 50, "step": 5},
    "z_dim": [128, 256, 512],
    "dropout_p": {"kind": "float", "low": 0.1, "high": 0.5},
}
_MOST_GRID_POINTS = 100_000


@dataclass(frozen=True)
class _Parameter:
    """It is drawn only when ``axis`` takes one of ``owners``, unless it has no axis."""

    dimension: Dimension
    entries: Mapping[Any, Any]
    axis: str | None = None
    owners: tuple[str, ...] = ()

    def entry(self, drawn: Any) -> Any:
        return self.entries.get(drawn, drawn)


class SearchSpace:
    """``search_space``, joined by each list of the grid that has several values.

    Building it refuses every parameter that would have no effect, and every value that is invalid.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.family = config, family_of(config)
        self._axes = (*FEATURE_AXES, *self.family.axes)
        self._grid = config.benchmark_parameters.model_dump(mode="json")
        self.parameters: dict[str, _Parameter] = {}
        given = {
            "mil" if name == "model" else name: dimension
            for name, dimension in (config.optimization.search_space or {}).items()
        }
        trains = "mil" in self._axes
        swept = [*self._axes, *(config.benchmark_parameters.mil_axes if trains else ())]
        joined = {key: self._grid[key] for key in swept if len(self._grid[key] or ()) > 1}
        wanted = {key: Dimension.model_validate(values) for key, values in joined.items()} | given
        problems = Problems()
        # Axes come first, as they decide which other parameters have an effect.
        for name in sorted(wanted, key=lambda name: name not in self._axes):
            with problems.collecting(f"optimization.search_space.{name}: "):
                self._add(name, wanted[name])
            if name in self._axes:
                problems.raise_any()
        if config.optimization.search_space is None:
            self._add_defaults()
        problems.raise_any()
        self._check_whole()

    def draw(self, suggest: Callable[[str, Dimension], Any]) -> Params:
        """Ask for each parameter that has an effect, given those drawn before it."""
        params: Params = {}
        for name, parameter in self.parameters.items():
            if not parameter.axis or self._chosen(params, parameter.axis) in parameter.owners:
                params[name] = suggest(name, parameter.dimension)
        return params

    def config_for(self, params: Params) -> Config:
        """Return the benchmark of one combination that a trial amounts to."""
        settings = self._base_settings()
        grid = settings["benchmark_parameters"]
        for axis in self._axes:
            if values := self._values(axis):
                grid[axis] = [
                    self.parameters[axis].entry(params[axis]) if axis in params else values[0]
                ]
        for name, drawn in params.items():
            if name not in self._axes:
                parameter = self.parameters[name]
                self.family.assign(
                    settings, parameter.axis, name.split(".")[-1], parameter.entry(drawn)
                )
        for key in self.parameters.keys() & MilConfig.model_fields:
            grid.pop(key, None)
        return self._validated(settings)

    def fixed_axes(self, params: Params) -> Params:
        """Return the value of each axis that is not searched, as a trial's cells of a table."""
        fixed = {axis: self._values(axis) for axis in self._axes}
        if "loss" in fixed:
            task = TASKS.get(str(self.config.experiment.task))
            uses_loss = "loss" in self._effects["mil", self._chosen(params, "mil")]
            fixed["loss"] = (fixed["loss"] or [getattr(task, "default_loss", None)]) * uses_loss
        return {
            "model" if axis == "mil" else axis: name_of(values[0]) if len(values) == 1 else None
            for axis, values in fixed.items()
        }

    @cached_property
    def widest(self) -> Config:
        """A configuration whose grid holds every pipeline that a trial could draw."""
        settings = self._base_settings()
        for axis in self._axes:
            if values := self._values(axis):
                settings["benchmark_parameters"][axis] = values
        return self._validated(settings)

    @cached_property
    def grid_points(self) -> list[Params]:
        """Every distinct trial, in a seeded order, so that a part of the grid is a fair sample."""
        counts = {name: p.dimension.count for name, p in self.parameters.items()}
        if endless := [name for name, count in counts.items() if count is None]:
            raise InputError(f"GridSampler needs choices or a step for {', '.join(endless)}.")
        if (size := prod(count or 1 for count in counts.values())) > _MOST_GRID_POINTS:
            raise InputError(f"GridSampler takes {_MOST_GRID_POINTS} points at most, not {size}.")
        points = list({canonical_json(point): point for point in self._every_point()}.values())
        random.Random(self.config.experiment.random_state).shuffle(points)
        return points

    def _every_point(self) -> Iterator[Params]:
        for positions in product(
            *(range(p.dimension.count or 1) for p in self.parameters.values())
        ):
            place = dict(zip(self.parameters, positions, strict=True))
            yield self.draw(lambda name, dimension: dimension.value(place[name]))  # noqa: B023

    def _add(self, name: str, dimension: Dimension) -> None:
        axis, owners = (None, ()) if name in self._axes and name != "loss" else self._owners(name)
        if name in self._axes and dimension.count is None:
            raise InputError("needs choices or a step, since every value is extracted anew.")
        if name in self._axes and (dimension.count or 0) > 100:
            raise InputError("has over 100 values, each of which is extracted anew.")
        entries = self._labelled(name, dimension.choices or [])
        if entries:
            dimension = Dimension(kind="categorical", choices=list(entries))
        self.parameters[name] = _Parameter(dimension, entries, axis, owners)
        try:
            for owner, value in product(owners or [None], dimension.probes):
                self.family.check(self.config_for(self._on(axis, owner) | {name: value}))
        except InputError:
            del self.parameters[name]
            raise

    def _add_defaults(self) -> None:
        fixed = self.config.mil.model_fields_set | self.config.benchmark_parameters.mil_axes.keys()
        for name, dimension in _DEFAULT_SPACE.items():
            if name not in fixed and any(name in names for names in self._effects.values()):
                self._add(name, Dimension.model_validate(dimension))

    @cached_property
    def _effects(self) -> dict[tuple[str, str], list[str]]:
        """The parameters that each model or strategy in play responds to."""
        return {
            (axis, name_of(entry)): self.family.parameters(self.config, axis, name_of(entry))
            for axis in self.family.owner_axes
            for entry in self._values(axis)
        }

    def _owners(self, name: str) -> tuple[str, tuple[str, ...]]:
        prefix, _, bare = name.rpartition(".")
        found = [
            key for key, names in self._effects.items() if bare in names and prefix in ("", key[1])
        ]
        if len({axis for axis, _ in found}) > 1:
            raise InputError(f"is ambiguous; write {' or '.join(f'{o}.{bare}' for _, o in found)}.")
        if not found:
            known = dict.fromkeys(
                [*self._axes, *(n for names in self._effects.values() for n in names)]
            )
            known.pop(name, None)
            hint = suggestion(name, known) or f" These would: {', '.join(known)}."
            raise InputError(
                f"would have no effect on {', '.join(o for _, o in self._effects)}.{hint}"
            )
        for other, parameter in self.parameters.items():
            if other.split(".")[-1] == bare and {o for _, o in found} & set(parameter.owners):
                raise InputError(f"sets the same thing as {other}.")
        return found[0][0], tuple(owner for _, owner in found)

    def _check_whole(self) -> None:
        if not any((p.dimension.count or 2) > 1 for p in self.parameters.values()):
            raise InputError(
                "There is nothing to optimise. Give optimization.search_space, or several values "
                "in a list of benchmark_parameters."
            )
        if patience := self.parameters.get("patience"):
            epochs = self.parameters.get("epochs")
            most = max(
                epochs.dimension.probes
                if epochs
                else self._grid["epochs"] or [self.config.mil.epochs]
            )
            if min(patience.dimension.probes) >= most - 1:
                raise InputError(
                    f"optimization.search_space.patience: would have no effect in {most} epochs."
                )

    def _labelled(self, name: str, choices: list[Any]) -> dict[Any, Any]:
        """Optuna stores plain values, so an entry with options goes by its name."""
        in_grid = self._grid.get(name) if name in self._axes else None
        by_name = {name_of(entry): entry for entry in in_grid or () if isinstance(entry, dict)}
        entries = [
            by_name.get(c, c) if isinstance(c, str) and c not in (in_grid or ()) else c
            for c in choices
        ]
        labels = [str(e) if isinstance(e, list) else name_of(e) for e in entries]
        counts = Counter(labels)
        return {
            label if counts[label] == 1 else f"{label} #{position + 1}": entry
            for position, (label, entry) in enumerate(zip(labels, entries, strict=True))
        }

    def _values(self, axis: str) -> list[Any]:
        if (parameter := self.parameters.get(axis)) is None:
            return list(self._grid[axis] or ())
        dimension = parameter.dimension
        return [parameter.entry(dimension.value(n)) for n in range(dimension.count or 0)]

    def _chosen(self, params: Params, axis: str) -> str:
        entry = (
            self.parameters[axis].entry(params[axis]) if axis in params else self._values(axis)[0]
        )
        return str(name_of(entry))

    def _on(self, axis: str | None, owner: str | None) -> Params:
        """Return parameters under which ``owner`` is the one chosen."""
        if axis not in self.parameters:
            return {}
        entries = self.parameters[axis].entries
        return {axis: next(label for label in entries if name_of(entries[label]) == owner)}

    def _base_settings(self) -> dict[str, Any]:
        settings = self.config.to_dict()
        settings.pop("optimization", None)
        settings.setdefault("benchmark_parameters", {})
        settings["experiment"].pop("mode", None)
        if metric := self.config.optimization.objective_metric:
            settings.setdefault("metrics", {})["rank_by"] = metric
        return settings

    def _validated(self, settings: dict[str, Any]) -> Config:
        models = settings["benchmark_parameters"].get("mil", ())
        if own := settings.pop("model_arguments", None):
            settings["model_arguments"] = {name: own[name] for name in own if name in models}
        return Config.from_dict(settings)
