"""Entries: one sample under one representation. ``entry_id`` is None for a slide."""

from collections.abc import Mapping
from typing import Any, TypedDict

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathforge.core.io.h5 import FileHandleH5
from pathforge.core.io.h5.values import Json, finished, get_json, json_attribute, put
from pathforge.core.io.slide_retrieval import layout
from pathforge.core.io.slide_retrieval.text import loose_json


class StoredEntry(TypedDict):
    """An entry's content. Strings are decoded."""

    metadata: Json
    params: Json
    embedding: NDArray[Any]
    additional_data: dict[str, NDArray[Any]]


def retrieval_representation_entry_exists(
    retrieval_artifact: FileHandleH5, tile_id: str, representation_id: str, entry_id: str | None
) -> bool:
    """Tell whether an entry has its embedding and its metadata."""
    return bool(_parts(retrieval_artifact, layout.entry(tile_id, representation_id, entry_id)))


def read_retrieval_representation_entry(
    retrieval_artifact: FileHandleH5, tile_id: str, representation_id: str, entry_id: str | None
) -> StoredEntry:
    """Return an entry, or raise ``KeyError``."""
    root = layout.entry(tile_id, representation_id, entry_id)
    if not (parts := _parts(retrieval_artifact, root)):
        raise KeyError(f"{retrieval_artifact.path} has no entry {root}.")
    group = retrieval_artifact.h5[root]
    extras, params = group.get(layout.ADDITIONAL_DATA, {}), group.get(layout.PARAMS)
    return StoredEntry(
        metadata=get_json(parts[1]),
        params=get_json(params) if params else {},
        embedding=_array(parts[0]),
        additional_data={
            name: _array(dataset)
            for name in extras
            if (dataset := finished(extras, name, needs_mark=False))
        },
    )


def write_retrieval_representation_entry(
    retrieval_artifact: FileHandleH5,
    tile_id: str,
    representation_id: str,
    entry_id: str | None,
    *,
    metadata: Mapping[str, Any],
    embedding: ArrayLike,
    params: Mapping[str, Any] | None = None,
    additional_data: Mapping[str, ArrayLike] | None = None,
    recipe: Json | None = None,
) -> None:
    """Store an entry, dropping any earlier additional data. ``recipe`` says what it was made of."""
    file, root = retrieval_artifact.h5, layout.entry(tile_id, representation_id, entry_id)
    extras = {
        f"{layout.ADDITIONAL_DATA}/{layout.checked_name(name, 'name')}": _content(name, values)
        for name, values in (additional_data or {}).items()
    }
    for name, mapping in ((layout.METADATA, metadata), (layout.PARAMS, params or {})):
        extras[name] = _content(name, loose_json(mapping))
    put(file, f"{root}/{layout.EMBEDDING}", recipe, **_content(layout.EMBEDDING, embedding))
    file.pop(f"{root}/{layout.ADDITIONAL_DATA}", None)
    for name, content in extras.items():
        put(file, f"{root}/{name}", **content)


def read_entry_recipe(
    retrieval_artifact: FileHandleH5, tile_id: str, representation_id: str, entry_id: str | None
) -> Json | None:
    """Return what an entry was made of. One that is absent, or another program's, has no recipe."""
    parts = _parts(retrieval_artifact, layout.entry(tile_id, representation_id, entry_id))
    return json_attribute(parts[0]) if parts else None


def read_representation_type(
    retrieval_artifact: FileHandleH5, tile_id: str, representation_id: str, entry_id: str | None
) -> str | None:
    """Return an entry's type, which is optional."""
    path = f"{layout.entry(tile_id, representation_id, entry_id)}/{layout.REPRESENTATION_TYPE}"
    dataset = finished(retrieval_artifact.h5, path, needs_mark=False)
    return str(_array(dataset).item()) if dataset else None


def write_representation_type(
    retrieval_artifact: FileHandleH5,
    tile_id: str,
    representation_id: str,
    entry_id: str | None,
    representation_type: str,
) -> None:
    """Store an entry's type."""
    path = f"{layout.entry(tile_id, representation_id, entry_id)}/{layout.REPRESENTATION_TYPE}"
    put(retrieval_artifact.h5, path, data=representation_type, dtype=h5py.string_dtype())


def delete_retrieval_representation(
    retrieval_artifact: FileHandleH5, tile_id: str, representation_id: str, entry_id: str | None
) -> None:
    """Remove one entry, if it is there."""
    retrieval_artifact.h5.pop(layout.entry(tile_id, representation_id, entry_id), None)


def delete_all_retrieval_representations_for_representation(
    retrieval_artifact: FileHandleH5, tile_id: str, representation_id: str
) -> None:
    """Remove every entry of one representation."""
    retrieval_artifact.h5.pop(layout.entry(tile_id, representation_id), None)


def delete_all_retrieval_representations_for_bag(
    retrieval_artifact: FileHandleH5, tile_id: str
) -> None:
    """Remove every representation of a tiling. Its descriptors stay."""
    retrieval_artifact.h5.pop(layout.representations(tile_id), None)


def _parts(retrieval_artifact: FileHandleH5, root: str) -> list[h5py.Dataset]:
    """Return an entry's embedding and metadata, or nothing unless it has both."""
    names = layout.EMBEDDING, layout.METADATA
    parts = [finished(retrieval_artifact.h5, f"{root}/{n}", needs_mark=False) for n in names]
    return parts if all(parts) else []


def _array(dataset: h5py.Dataset) -> NDArray[Any]:
    if h5py.check_string_dtype(dataset.dtype):
        return np.asarray(dataset.asstr("utf-8")[()], str)
    return np.asarray(dataset[()])


def _content(name: str, values: ArrayLike) -> dict[str, Any]:
    array = np.asarray(values)
    if array.dtype.kind not in "OSU":
        return {"data": array}
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise ValueError(f"{name} should be an array of numbers or of text.")
    return {"data": array.astype(object), "dtype": h5py.string_dtype()}
