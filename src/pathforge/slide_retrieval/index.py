"""A search index on disk: a manifest, and files of fixed-size rows that only ever grow.

A row counts once the manifest names it, so a killed writer loses nothing and readers need no lock.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from pathforge.config.retrieval import RepresentationChoice
from pathforge.core.evaluation.hits import Hit
from pathforge.slide_retrieval.search_strategies.records import (
    ANCHORS,
    Records,
    Vocabulary,
    as_records,
    in_blocks,
    record_type,
)
from pathforge.slide_retrieval.search_strategies.rerank import Reranker
from pathforge.slide_retrieval.types import RetrievalRepresentation
from pathforge.utils.errors import InputError
from pathforge.utils.files import ensure_writable, read_versioned, write_text, writing_in
from pathforge.utils.locks import locked

FORMAT_VERSION = 1
MANIFEST_NAME, _RECORDS_NAME, _LOCK_NAME = "index.json", "records.bin", ".index.lock"


class Member(NamedTuple):
    """A slide of a sample. A path that is not absolute starts at the index's folder."""

    name: str
    path: str | None
    artifact: str


class IndexedSample(NamedTuple):
    """A sample. ``source`` identifies what its representation was made from."""

    name: str
    dataset: str
    patient: str
    label: str
    slides: tuple[Member, ...]
    source: str
    row: int = -1


class IndexRecipe(BaseModel):
    """How a slide becomes a row, and how many hits and candidates a search takes by default."""

    features: dict[str, Any]
    aggregation_level: Literal["slide", "case", "patient"]
    representation: RepresentationChoice
    random_state: int = Field(ge=0, lt=2**32)
    tiles: int = Field(gt=0)
    dim: int = Field(gt=0)
    k: int = Field(gt=0)
    candidates: int = Field(gt=0)


class IndexManifest(BaseModel):
    """``samples`` are in order of name. The vocabulary was fitted when there were ``fitted``."""

    format: Literal["pathforge-index"] = "pathforge-index"
    format_version: int = FORMAT_VERSION
    recipe: IndexRecipe
    rows: int = Field(default=0, ge=0)
    fitted: int = Field(default=0, ge=0)
    samples: list[IndexedSample] = Field(default_factory=list)


def is_index(folder: Path) -> bool:
    """Tell whether a folder has an index's manifest."""
    return (folder / MANIFEST_NAME).is_file()


class SlideIndex:
    """An index as it was when it was opened."""

    def __init__(self, folder: Path, manifest: IndexManifest) -> None:
        self.folder, self.manifest = folder, manifest

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Read an index's manifest, and map its files before a writer can retire any."""
        index = cls._unmapped(path)
        if index.manifest.rows:
            _ = index._stored
        return index

    @classmethod
    def _unmapped(cls, path: str | Path) -> Self:
        if not is_index(folder := Path(path)):
            raise InputError(
                f"{folder} is not an index. Build one with `pathforge retrieval index`."
            )
        try:
            fields = read_versioned(folder / MANIFEST_NAME, FORMAT_VERSION, f"The index {folder}")
            manifest = IndexManifest.model_validate(fields)
            if not all(0 <= sample.row < manifest.rows for sample in manifest.samples):
                raise ValueError("a sample has no row")
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(folder, error) from error
        return cls(folder, manifest)

    @classmethod
    @contextmanager
    def changing(cls, folder: Path, recipe: IndexRecipe) -> Iterator[Self]:
        """Yield the index, or an empty one of this recipe, while other writers wait."""
        cls.ensure_room(folder)
        with locked(folder / _LOCK_NAME):
            if not is_index(folder):
                cls(folder, IndexManifest(recipe=recipe))._save_manifest()
            yield cls._unmapped(folder)

    @staticmethod
    def ensure_room(folder: Path) -> None:
        """Refuse a folder that holds anything but an index."""
        ensure_writable(folder)
        if any(folder.glob("[!.]*")) and not is_index(folder):
            raise InputError(
                f"{folder} is not empty, and is not an index. Choose another --output."
            )

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each sample's place in the manifest, by name."""
        return {sample.name: place for place, sample in enumerate(self.manifest.samples)}

    def sample(self, name: str) -> IndexedSample:
        """Return the sample that a hit names."""
        return self.manifest.samples[self.positions[name]]

    def search(
        self,
        query: RetrievalRepresentation | IndexedSample,
        excluded: Iterable[str] = (),
        k: int | None = None,
        candidates: int | None = None,
    ) -> list[Hit]:
        """Return the nearest samples that are not excluded, for a new one or one of its own."""
        recipe, eligible = self.manifest.recipe, np.ones(len(self.positions), bool)
        eligible[[self.positions[name] for name in excluded]] = False
        if not eligible.any():
            return []
        record = (
            self._stored[0][[query.row]]
            if isinstance(query, IndexedSample)
            else as_records([query])
        )
        return self._reranker.nearest(
            record, eligible, k or recipe.k, candidates or recipe.candidates
        )

    def extend(
        self,
        samples: Sequence[IndexedSample],
        representation_of: Callable[[IndexedSample], RetrievalRepresentation],
    ) -> int:
        """Add samples or renew those of the same name, and return how many needed a new row.

        Once the index has doubled, its vocabulary is fitted again from the stored records.
        """
        before, known = self.manifest, {sample.name: sample for sample in self.manifest.samples}
        lacking: list[IndexedSample] = []
        for sample in samples:
            if (old := known.get(sample.name)) and old.source == sample.source:
                known[sample.name] = sample._replace(row=old.row)
            else:
                known[sample.name] = sample._replace(row=before.rows + len(lacking))
                lacking.append(sample)
        rows, tiles = before.rows + len(lacking), before.recipe.tiles
        new_records = (as_records([representation_of(sample)], tiles) for sample in lacking)
        self._append(_RECORDS_NAME, before.rows * self._record_type.itemsize, new_records)

        fitted = len(known) if len(known) >= 2 * before.fitted else before.fitted
        ordered = [known[name] for name in sorted(known)]
        self.manifest = before.model_copy(
            update={"rows": rows, "fitted": fitted, "samples": ordered}
        )
        for name in ("positions", "_stored", "_reranker"):
            vars(self).pop(name, None)
        if lacking:
            self._pool_from(before.rows if fitted == before.fitted else 0)
        self._save_manifest()
        for path in set(self.folder.glob("pooled-*.bin")) - {self.folder / self._pooled_name}:
            path.unlink()
        return len(lacking)

    def _pool_from(self, first_row: int) -> None:
        """Write pooled vectors. Their file starts with the vocabulary that made them."""
        records = self._records()
        if first_row:
            vocabulary, pooled = self._pooled(first_row)
            kept_bytes = self._vocabulary_bytes + pooled.nbytes
            head = []
        else:
            vocabulary, kept_bytes = Vocabulary.fit(records, self._rows()), 0
            head = [np.vstack([vocabulary.centre, vocabulary.anchors], dtype="<f4")]
        blocks = in_blocks(records, np.arange(first_row, len(records)))
        vectors = (vocabulary.pooled(records[block]).astype("<f2") for block in blocks)
        self._append(self._pooled_name, kept_bytes, chain(head, vectors))

    def _append(self, name: str, kept_bytes: int, arrays: Iterable[NDArray[Any]]) -> None:
        with writing_in(self.folder), (self.folder / name).open("ab") as file:
            if file.tell() < kept_bytes:
                raise _damaged(self.folder, f"{name} is cut short")
            file.truncate(kept_bytes)  # Whatever follows is from a writer that did not finish.
            file.writelines(array.tobytes() for array in arrays)
            file.flush()
            os.fsync(file.fileno())

    def _save_manifest(self) -> None:
        write_text(self.folder / MANIFEST_NAME, self.manifest.model_dump_json() + "\n")

    @cached_property
    def _stored(self) -> tuple[Records, NDArray[np.float16], Vocabulary]:
        vocabulary, pooled = self._pooled(self.manifest.rows)
        return self._records(), pooled, vocabulary

    @cached_property
    def _reranker(self) -> Reranker:
        return Reranker(list(self.positions), self._rows(), *self._stored)

    @property
    def _record_type(self) -> np.dtype[np.void]:
        return record_type(self.manifest.recipe.tiles, self.manifest.recipe.dim)

    @property
    def _pooled_name(self) -> str:
        return f"pooled-{self.manifest.fitted}.bin"

    @property
    def _vocabulary_bytes(self) -> int:
        return 4 * (1 + ANCHORS) * self.manifest.recipe.dim

    def _rows(self) -> NDArray[np.int64]:
        return np.array([sample.row for sample in self.manifest.samples], np.int64)

    def _records(self) -> Records:
        return self._mapped(_RECORDS_NAME, self._record_type, 0, (self.manifest.rows,))

    def _pooled(self, rows: int) -> tuple[Vocabulary, NDArray[np.float16]]:
        name, dim = self._pooled_name, self.manifest.recipe.dim
        head = np.array(self._mapped(name, "<f4", 0, (1 + ANCHORS, dim)))
        pooled = self._mapped(name, "<f2", self._vocabulary_bytes, (rows, dim + 2 * ANCHORS))
        return Vocabulary(head[0], head[1:]), pooled

    def _mapped(self, name: str, kind: Any, offset: int, shape: tuple[int, ...]) -> NDArray[Any]:
        try:
            return np.asarray(np.memmap(self.folder / name, kind, "r", offset, shape))
        except (FileNotFoundError, ValueError) as error:
            raise _damaged(self.folder, f"{name} is missing or cut short") from error


def _damaged(folder: Path, cause: object) -> InputError:
    return InputError(
        f"The index {folder} is damaged ({' '.join(str(cause).split())[:300]}). "
        "Restore it, or delete it and build it again."
    )
