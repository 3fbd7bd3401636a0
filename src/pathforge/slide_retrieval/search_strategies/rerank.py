"""Candidates by their pooled vectors, re-ranked by matching tiles. A higher score is better."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pathforge.core.evaluation.hits import Hit, TileMatch, TilePlace
from pathforge.slide_retrieval.search_strategies.base import Mask, SearchStrategyBase
from pathforge.slide_retrieval.search_strategies.records import (
    ANCHORS,
    Floats32,
    Records,
    Vocabulary,
    as_records,
    cosines_of,
    in_blocks,
    mismatch,
)
from pathforge.slide_retrieval.search_strategies.vectors import blocks_of
from pathforge.slide_retrieval.types import RetrievalRepresentation
from pathforge.utils.machine import one_thread

_MATCHES_KEPT = 3
_MOST_CELLS = 1 << 22


class Reranker:
    """Searches the ``rows`` of records, which may be on disk. ``ids`` names them, in order.

    Every tile on either side is matched with its most similar on the other. The score is one
    minus the root mean square of their cosine distances, each weighted by its tile's share.
    """

    def __init__(
        self,
        ids: Sequence[str],
        rows: NDArray[np.int64],
        records: Records,
        pooled: NDArray[np.float16],
        vocabulary: Vocabulary,
    ) -> None:
        import faiss

        self._ids, self._rows, self._records, self._vocabulary = ids, rows, records, vocabulary
        self._by_mean, self._by_anchors = (
            faiss.IndexScalarQuantizer(
                dim, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
            )
            for dim in (len(vocabulary.centre), 2 * ANCHORS)
        )
        for block in blocks_of(len(rows), pooled.shape[1], _MOST_CELLS):
            parts = np.hsplit(pooled[rows[block]], [self._by_mean.d])
            for index, part in zip((self._by_mean, self._by_anchors), parts, strict=True):
                index.add_sa_codes(np.ascontiguousarray(part, np.float16).view(np.uint8))

    @one_thread()  # The products are small, so threads would only wait for each other.
    def nearest(self, query: Records, eligible: Mask, depth: int, candidates: int) -> list[Hit]:
        """Return the best references for one record, from ``candidates`` by each pooled vector."""
        positions = self._candidates(query, eligible, max(candidates, depth))
        (tiles,), costs = self._vocabulary.directions(query), []
        for rows in in_blocks(self._records, self._rows[positions]):
            block = self._records[rows]
            cosines = cosines_of(self._vocabulary.directions(block), tiles)
            outward = mismatch(cosines.max(1)) * query["weights"]
            costs.append(outward.sum(1) + (mismatch(cosines.max(2)) * block["weights"]).sum(1))
        # Rounded, so that equal references tie wherever they lie in a block.
        scores = (1 - np.sqrt(np.concatenate(costs or [[]], dtype=np.float64) / 2)).round(5)
        best = np.argsort(-scores, kind="stable")[:depth]
        return [
            Hit(self._ids[position], score, self._matches(query, tiles, position))
            for position, score in zip(positions[best].tolist(), scores[best].tolist(), strict=True)
        ]

    def _candidates(self, query: Records, eligible: Mask, count: int) -> NDArray[np.int64]:
        """The mean finds tissue that is far from every anchor, and the anchors find mixtures."""
        if count >= eligible.sum():
            return np.flatnonzero(eligible)
        pooled = self._vocabulary.pooled(query).astype(np.float32)
        mean, shares, costs = np.hsplit(pooled, [self._by_mean.d, -ANCHORS])
        found = []
        for index, vector in (
            (self._by_mean, mean),
            (self._by_anchors, -np.hstack([costs, shares])),
        ):
            (positions,) = index.search(vector, count + int((~eligible).sum()))[1]
            found.append(positions[eligible[positions]][:count])
        return np.union1d(*found)

    def _matches(self, query: Records, tiles: Floats32, position: int) -> tuple[TileMatch, ...]:
        """Return the pairs of tiles that do most for the hit: alike, and common in the query."""
        (weights,), hit = query["weights"], self._records[self._rows[[position]]]
        (cosines,) = cosines_of(self._vocabulary.directions(hit), tiles)
        own = np.argsort(-weights * cosines.max(0), kind="stable")
        return tuple(
            TileMatch(
                TilePlace(*query["places"][0, tile].tolist()),
                TilePlace(*hit["places"][0, cosines[:, tile].argmax()].tolist()),
                round(float(cosines[:, tile].max()), 5),
            )
            for tile in own[weights[own] > 0][:_MATCHES_KEPT]
        )


class RerankSearch(SearchStrategyBase):
    """The same search as an index's, over references in memory."""

    def prepare(self) -> None:
        records, rows = as_records(self.references), np.arange(len(self.ids))
        vocabulary = Vocabulary.fit(records, rows)
        pooled = [vocabulary.pooled(records[block]) for block in in_blocks(records, rows)]
        self._reranker = Reranker(self.ids, rows, records, np.concatenate(pooled), vocabulary)

    def rank(self, query: RetrievalRepresentation, eligible: Mask, depth: int) -> list[Hit]:
        return self._reranker.nearest(
            as_records([query]), eligible, depth, self.params["candidates"]
        )
