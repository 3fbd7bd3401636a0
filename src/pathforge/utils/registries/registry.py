"""The one registry class."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import Any, TypeVar

from pathforge.utils.cache import content_digest
from pathforge.utils.errors import InputError, some_of, suggestion
from pathforge.utils.optional import is_installed, require
from pathforge.utils.registries.parameters import Parameter
from pathforge.utils.registries.sources import source_files

Factory = Callable[..., Any]
F = TypeVar("F", bound=Factory)


class RegistryError(InputError, KeyError):
    """A name is unknown, or already taken."""


@dataclass(frozen=True)
class Entry:
    """A class or factory, or its ``module:attribute`` address so that nothing is imported yet.

    For a model or a loss, ``tasks`` names the task families that it suits, if not all.
    A retrieval strategy declares its ``parameters``, any ``descriptor`` that it needs of each
    tile's pixels, and whether it ``uses_labels`` of the references.
    """

    target: str | Factory
    summary: str = ""
    requires: str | None = None
    arguments: tuple[object, ...] = ()
    tasks: tuple[str, ...] | None = None
    trainer: str = "lightning"
    most_classes: int | None = None
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    descriptor: str | None = None
    uses_labels: bool = False
    _token: str = field(default_factory=lambda: os.urandom(16).hex(), init=False, repr=False)

    @property
    def source_file(self) -> str | None:
        """The file that defines a user's own entry, if it has one."""
        module = None if isinstance(self.target, str) else sys.modules.get(self.target.__module__)
        return getattr(module, "__file__", None)

    @property
    def code_digest(self) -> str | None:
        """Identifies the code of a user's own entry. In a notebook, only this process knows it."""
        if isinstance(self.target, str):
            return None
        files = source_files(self.target.__module__)
        return content_digest(files) if files else self._token


class Registry:
    """Names mapped to classes or factories. Only :meth:`get` imports anything."""

    def __init__(self, kind: str, entries: dict[str, Entry] | None = None) -> None:
        self.kind = kind
        self.entries = dict(entries or {})

    def register(self, name: str) -> Callable[[F], F]:
        """Return a decorator that registers its class or factory under ``name``."""

        def add(target: F) -> F:
            # A notebook's cell may be run again.
            home = (
                getattr(self.entries[name].target, "__module__", "")
                if name in self.entries
                else None
            )
            if home is not None and not home == target.__module__ == "__main__":
                raise RegistryError(f"The {self.kind} name {name!r} is already registered.")
            self.entries[name] = Entry(
                target,
                (target.__doc__ or "").strip().split("\n")[0],
                tasks=getattr(target, "tasks", None),
                trainer=getattr(target, "trainer", Entry.trainer),
                parameters=getattr(target, "declared_parameters", {}),
                uses_labels=getattr(target, "uses_labels", False),
            )
            return target

        return add

    def check(self, name: str) -> Entry:
        """Return the entry of a usable name, or raise an error that says why it is not."""
        if name not in self.entries:
            hint = (
                suggestion(name, self.entries) or f" Choose from: {some_of([*self.entries], 12)}."
            )
            raise RegistryError(f"Unknown {self.kind} {name!r}.{hint}")
        entry = self.entries[name]
        if entry.requires:
            require(entry.requires, f"The {self.kind} {name!r}")
        return entry

    def valid(self, name: str) -> str:
        """Return a usable name, or raise the ``ValueError`` that validators expect."""
        try:
            self.check(name)
        except InputError as error:
            raise ValueError(str(error)) from None
        return name

    def get(self, name: str) -> Factory:
        """Return the class or factory of ``name``, importing it if need be."""
        entry = self.check(name)
        target: Factory = (
            resolve_name(entry.target) if isinstance(entry.target, str) else entry.target
        )
        return partial(target, *entry.arguments) if entry.arguments else target

    def is_available(self, name: str) -> bool:
        """Tell whether ``name`` is registered and what it needs is installed."""
        entry = self.entries.get(name)
        return entry is not None and (entry.requires is None or is_installed(entry.requires))

    def list_plugins(self) -> list[str]:
        """Return every registered name."""
        return list(self.entries)
