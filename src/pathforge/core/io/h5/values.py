"""Arrays and JSON, marked complete as the contract asks."""

import json
from typing import Any

import h5py

from pathforge.core.io.h5.layout import RECIPE_ATTRIBUTE
from pathforge.utils.digests import canonical_json

Json = dict[str, Any]


def finished(group: h5py.Group, path: str, *, needs_mark: bool = True) -> h5py.Dataset | None:
    """Return a dataset if its writer finished. Retrieval's contract lets it go without a mark."""
    if not isinstance(dataset := group.get(path), h5py.Dataset):
        return None
    status = dataset.attrs.get("status", None if needs_mark else "complete")
    return dataset if status in ("complete", b"complete") else None


def put(file: h5py.File, path: str, recipe: Json | None = None, **content: object) -> h5py.Dataset:
    """Create or replace a dataset, which by default is contiguous and uncompressed."""
    if path in file:
        del file[path]
    dataset = file.create_dataset(path, **content)
    dataset.attrs["status"] = "complete"
    if recipe is not None:
        dataset.attrs[RECIPE_ATTRIBUTE] = canonical_json(recipe)
    return dataset


def put_json(file: h5py.File, path: str, value: object, recipe: Json | None = None) -> None:
    """Store a value as one UTF-8 string."""
    put(file, path, recipe, data=canonical_json(value), dtype=h5py.string_dtype())


def get_json(dataset: h5py.Dataset) -> Any:
    """Read what :func:`put_json` stored."""
    text = dataset[()]
    return json.loads(text if isinstance(text, bytes) else text.item())


def json_attribute(node: h5py.HLObject, name: str = RECIPE_ATTRIBUTE) -> Json | None:
    """Read a JSON attribute, which other programs' artifacts lack."""
    text = node.attrs.get(name)
    return None if text is None else dict(json.loads(text))
