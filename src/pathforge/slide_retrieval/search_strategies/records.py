"""Representations as records of one size, and the pooled vectors that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathforge.slide_retrieval.search_strategies.vectors import blocks_of, unit_rows
from pathforge.slide_retrieval.types import RetrievalRepresentation

Records = NDArray[np.void]
Floats32 = NDArray[np.float32]

ANCHORS = 256
_SAMPLES_FITTED = 2048
_BLOCK_CELLS = 1 << 18


def record_type(tiles: int, dim: int) -> np.dtype[np.void]:
    """A sample's mean, and each tile's difference from it at one byte a feature.

    A place is the tile's slide among the sample's, then its x and y.
    """
    return np.dtype(
        [
            ("mean", "<f4", (dim,)),
            ("weights", "<f4", (tiles,)),
            ("scales", "<f4", (tiles,)),
            ("places", "<i4", (tiles, 3)),
            ("codes", "i1", (tiles, dim)),
        ]
    )


def as_records(representations: Sequence[RetrievalRepresentation], tiles: int = 0) -> Records:
    """Pack them. One that has too few tiles repeats its own, with no weight."""
    tiles = tiles or max(len(r.embedding) for r in representations)
    records = np.zeros(
        len(representations), record_type(tiles, representations[0].embedding.shape[1])
    )
    for record, representation in zip(records, representations, strict=True):
        features, extras = representation.embedding, representation.additional_data
        count, rows = len(features), np.arange(tiles) % len(features)
        weights = extras.get("weights", np.ones(count))
        record["weights"][:count] = weights / weights.sum()
        record["mean"] = record["weights"][:count] @ features
        residuals = features[rows] - record["mean"]
        record["scales"] = np.abs(residuals).max(1).clip(1e-30) / 127
        record["codes"] = np.rint(residuals / record["scales"][:, None])
        record["places"][:, 0] = extras.get("selected_members", np.zeros(count))[rows]
        record["places"][:, 1:] = extras.get("selected_coords", np.zeros((count, 2)))[rows]
    return records


def in_blocks(records: Records, rows: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Split rows so that each block's tiles stay in the processor's cache."""
    blocks = blocks_of(len(rows), records.dtype["codes"].itemsize, _BLOCK_CELLS)
    return [rows[block] for block in blocks]


def mismatch(cosines: Floats32) -> Floats32:
    """Return the cost of matching tiles. Squared, one unmatched kind of tissue weighs heavily."""
    return np.square(1 - cosines)


@dataclass(frozen=True)
class Vocabulary:
    """The references' mean, from which tiles' directions are taken, and some such directions."""

    centre: Floats32
    anchors: Floats32

    @classmethod
    def fit(cls, records: Records, rows: NDArray[np.int64]) -> "Vocabulary":
        """Learn from some of the records. No label takes part."""
        rng = np.random.default_rng(0)
        drawn = records[np.sort(rng.permutation(rows)[:_SAMPLES_FITTED])]
        centre = drawn["mean"].mean(0, np.float64).astype(np.float32)
        owners = np.resize(rng.permutation(len(drawn)), ANCHORS)
        tiles = [
            _directions(record, centre)[0, rng.choice(np.flatnonzero(record["weights"]))]
            for record in drawn[owners, None]
        ]
        return cls(centre, np.array(tiles))

    def directions(self, records: Records) -> Floats32:
        """Return the (N, tiles, D) unit vectors from the centre to each tile."""
        return _directions(records, self.centre)

    def pooled(self, records: Records) -> NDArray[np.float16]:
        """Return each record's mean direction, and its share at and cost to each anchor.

        One sample's shares times another's costs is near the cost of matching their tiles.
        """
        directions = self.directions(records)
        cosines = cosines_of(directions, self.anchors)
        # Matching cares more about which tissue is there than how much, hence the root.
        mean = (np.sqrt(records["weights"])[:, None] @ directions)[:, 0]
        shares = np.zeros((len(records), ANCHORS), np.float32)
        np.add.at(shares, (np.arange(len(records))[:, None], cosines.argmax(2)), records["weights"])
        parts = unit_rows(mean), shares, mismatch(cosines.max(1))
        return np.hstack(parts, dtype=np.float16)


def cosines_of(directions: Floats32, others: Floats32) -> Floats32:
    """Compare (N, tiles, D) directions with (M, D) others, as one matrix product."""
    products: Any = directions.reshape(-1, directions.shape[2]) @ others.T
    return np.asarray(products.reshape(*directions.shape[:2], -1))


def _directions(records: Records, centre: Floats32) -> Floats32:
    tiles = records["codes"].astype(np.float32)
    tiles *= records["scales"][..., None]
    tiles += (records["mean"] - centre)[:, None]
    return unit_rows(tiles)
