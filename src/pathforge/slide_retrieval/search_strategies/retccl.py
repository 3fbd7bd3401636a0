"""RetCCL's search (Wang et al., 2023). It uses reference labels, and a higher score is better."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathforge.core.evaluation.hits import Hit
from pathforge.slide_retrieval.search_strategies.base import (
    Mask,
    SearchStrategyBase,
    entropy_of,
)
from pathforge.slide_retrieval.search_strategies.vectors import blocks_of, unit_rows
from pathforge.slide_retrieval.types import RetrievalRepresentation

_MOST_CELLS = 1 << 24
_BELOW_ANY_COSINE = -2


@dataclass(frozen=True)
class _Bag:
    """The matches of one tile of the query: how mixed, how good, and whom they speak for."""

    entropy: float
    score: float
    nominee: int


class RetCCLSearch(SearchStrategyBase):
    """Each tile of the query whose matches are better than average nominates one reference."""

    def prepare(self) -> None:
        self._tiles = np.concatenate([unit_rows(r.embedding) for r in self.references])
        self._classes, self._weights = self.label_weights()

    def rank(self, query: RetrievalRepresentation, eligible: Mask, depth: int) -> list[Hit]:
        eligible, tiles = eligible & self.all_but([query.sample_id]), unit_rows(query.embedding)
        barred = np.flatnonzero(~eligible[self.owners])
        bags: list[_Bag] = []
        for block in blocks_of(len(tiles), len(self._tiles), _MOST_CELLS):
            cosines = tiles[block] @ self._tiles.T
            cosines[:, barred] = _BELOW_ANY_COSINE
            bags += filter(None, map(self._bag, cosines))
        # An empty bag counts as zero. The margin keeps equal bags from falling below their mean.
        least = sum(bag.score for bag in bags) / len(tiles) - 1e-12
        scores: dict[int, float] = {}
        for bag in sorted(bags, key=lambda bag: -bag.entropy):
            if bag.score >= least:
                scores.setdefault(bag.nominee, bag.score)
        best = sorted(scores, key=lambda position: (-scores[position], position))[:depth]
        return [Hit(self.ids[position], scores[position]) for position in best]

    def _bag(self, cosines: NDArray[np.float32]) -> _Bag | None:
        threshold, most = self.params["cosine_threshold"], self.params["topk_per_patch"]
        peaks = np.maximum.reduceat(cosines, self.starts)
        if peaks.max() < threshold:
            return None
        # No top match is below the best tile of the reference in that place, so few are sorted.
        floor = np.partition(peaks, -most)[-most] if len(peaks) >= most else threshold
        rows = np.flatnonzero(cosines >= max(floor, threshold))
        top = rows[np.argsort(-cosines[rows], kind="stable")[:most]]
        classes = self._classes[self.owners[top]].tolist()
        ((commonest, _),) = Counter(classes).most_common(1)
        masses = np.add.reduceat((cosines + 1) * (cosines >= threshold), self.starts)
        return _Bag(
            float(entropy_of(np.bincount(self._classes, masses) * self._weights)),
            float(cosines[top].mean(dtype=np.float64)),
            int(self.owners[top[classes.index(commonest)]]),
        )
