"""What an artifact holds, read without touching its arrays."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import h5py
from pydantic import TypeAdapter

from pathforge import __version__
from pathforge.core.io.h5 import layout
from pathforge.core.io.h5.base import FileHandleH5, open_artifact
from pathforge.core.io.h5.values import Json, finished, get_json, json_attribute
from pathforge.utils.cache import file_stamp, remembered
from pathforge.utils.limits import SLIDE_TILES

# Where a file system counts whole seconds, a new file could change again and keep its stamp.
_SETTLED_S = 2


@dataclass(frozen=True)
class StoredFeatures:
    """A feature set. ``offset`` locates it in the file if it is plain float32, and so mappable."""

    rows: int
    dim: int
    recipe: Json | None
    offset: int | None


@dataclass(frozen=True)
class StoredTiling:
    """A tiling and its feature sets. Other programs' work has no recipe."""

    tiles: int
    spec: Json
    recipe: Json | None
    features: dict[str, StoredFeatures]


@dataclass(frozen=True)
class Inventory:
    """The record of the slide that was read, and the finished tilings by id."""

    slide: Json | None = None
    tilings: dict[str, StoredTiling] = field(default_factory=dict)

    @classmethod
    def of(cls, handle: FileHandleH5) -> "Inventory":
        """Take stock of an open artifact."""
        found = {name: _tiling(group) for name, group in handle.h5.get(layout.BAGS, {}).items()}
        slide = json_attribute(handle.h5, layout.SLIDE_ATTRIBUTE)
        return cls(slide, {name: tiling for name, tiling in found.items() if tiling})


_AS_JSON = TypeAdapter(Inventory)


def read_inventory(path: Path) -> Inventory:
    """Take stock of an artifact, which need not exist. HDF5 is slow at that, so it is done once."""

    def take_stock() -> bytes:
        with open_artifact(path) as handle:
            return _AS_JSON.dump_json(Inventory.of(handle))

    try:
        status = path.stat()
    except FileNotFoundError:
        return Inventory()
    if abs(time.time() - status.st_ctime) < _SETTLED_S:
        return _AS_JSON.validate_json(take_stock())
    key = __version__, str(path.absolute()), file_stamp(status)
    return _AS_JSON.validate_json(remembered("inventories", key, take_stock))


def _tiling(group: h5py.Group) -> StoredTiling | None:
    coords, spec = finished(group, "coords"), finished(group, "tiling_spec")
    if not (coords and spec):
        return None
    SLIDE_TILES.check(len(coords), "Its tiling", ValueError)
    features = {
        name: StoredFeatures(
            dataset.shape[0],
            dataset.shape[1],
            json_attribute(dataset),
            dataset.id.get_offset() if dataset.dtype == "<f4" else None,
        )
        for name in group.get("features", ())
        if (dataset := finished(group, f"features/{name}"))
        # A single row stands for the whole slide.
        if dataset.ndim == 2 and len(dataset) in (len(coords), 1)
    }
    return StoredTiling(len(coords), dict(get_json(spec)), json_attribute(coords), features)
