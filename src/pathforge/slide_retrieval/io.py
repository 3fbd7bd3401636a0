"""Representations to and from their entries."""

from collections.abc import Mapping
from typing import Any

from pathforge.core.io.h5 import FileHandleH5
from pathforge.core.io.h5.values import Json
from pathforge.core.io.slide_retrieval.retrieval_representations import (
    read_retrieval_representation_entry,
    retrieval_representation_entry_exists,
    write_retrieval_representation_entry,
)
from pathforge.slide_retrieval.types import RetrievalItemIdentity, RetrievalRepresentation


def save_slide_retrieval_representation(
    *,
    retrieval_artifact: FileHandleH5,
    tile_id: str,
    representation_id: str,
    entry_id: str | None,
    representation: RetrievalRepresentation,
    params: Mapping[str, Any] | None = None,
    recipe: Json | None = None,
) -> None:
    """Store a representation, replacing any earlier one."""
    write_retrieval_representation_entry(
        retrieval_artifact,
        tile_id,
        representation_id,
        entry_id,
        metadata=RetrievalItemIdentity(representation.sample_id).to_dict(),
        embedding=representation.embedding,
        params=params,
        additional_data=representation.additional_data,
        recipe=recipe,
    )


def load_slide_retrieval_representation(
    *, retrieval_artifact: FileHandleH5, tile_id: str, representation_id: str, entry_id: str | None
) -> RetrievalRepresentation | None:
    """Return a stored representation, if there is one."""
    address = retrieval_artifact, tile_id, representation_id, entry_id
    if not retrieval_representation_entry_exists(*address):
        return None
    entry = read_retrieval_representation_entry(*address)
    return RetrievalRepresentation(
        entry["metadata"].get("sample_id", retrieval_artifact.path.stem),
        entry["embedding"],
        entry["additional_data"],
    )
