"""The contract of a search strategy."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathforge.config.retrieval import SearchChoice
from pathforge.core.evaluation.hits import Hit
from pathforge.slide_retrieval.types import RetrievalRepresentation
from pathforge.utils.registries import SEARCH_STRATEGIES

Mask = NDArray[np.bool_]


class SearchStrategyBase(ABC):
    """Searches references, which it holds in order of sample id so that ties break that way.

    ``labels`` has the label of each reference that has one. Reference i owns the ``sizes[i]``
    rows from ``starts[i]`` of all their rows together, and ``owners`` gives each row's reference.
    """

    def __init__(
        self,
        references: Sequence[RetrievalRepresentation],
        labels: Mapping[str, str],
        params: Mapping[str, Any],
    ) -> None:
        # A reference with no tile is infinitely far from everything.
        self.references = sorted(
            (reference for reference in references if len(reference.embedding)),
            key=lambda reference: reference.sample_id,
        )
        self.ids = [reference.sample_id for reference in self.references]
        self.labels, self.params = labels, params
        self._positions = {name: position for position, name in enumerate(self.ids)}
        if len(self._positions) < len(self.ids):
            raise ValueError("Two references have the same sample id.")
        self.sizes = np.array([len(reference.embedding) for reference in self.references], np.int64)
        self.starts = self.sizes.cumsum() - self.sizes
        self.owners = np.arange(len(self.ids)).repeat(self.sizes)
        if self.references:
            self.prepare()

    def prepare(self) -> None:  # noqa: B027
        """Do whatever every query would otherwise repeat."""

    @abstractmethod
    def rank(self, query: RetrievalRepresentation, eligible: Mask, depth: int) -> list[Hit]:
        """Return up to ``depth`` of the eligible references, best first. Threads may share this."""

    def search(
        self, query: RetrievalRepresentation, excluded: Collection[str] = (), depth: int = 0
    ) -> list[Hit]:
        """Return the best ``k`` references that are not excluded, or ``depth`` if that is more."""
        eligible = self.all_but(excluded)
        if not eligible.any() or not len(query.embedding):
            return []
        return self.rank(query, eligible, max(depth, self.params.get("k", 1)))

    def all_but(self, names: Collection[str]) -> Mask:
        """Mark every reference that is not named."""
        mask = np.ones(len(self.ids), bool)
        mask[[self._positions[name] for name in names if name in self._positions]] = False
        return mask

    def label_weights(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Number each reference's label, and weigh labels by rarity. No label counts as one."""
        names = [self.labels.get(name, "") for name in self.ids]
        _, numbers, counts = np.unique(names, return_inverse=True, return_counts=True)
        return numbers, (1 / counts) / (1 / counts).sum()


def build_search(
    choice: SearchChoice | str | Mapping[str, Any],
    references: Sequence[RetrievalRepresentation],
    labels: Mapping[str, str] | None = None,
) -> SearchStrategyBase:
    """Return the search that an entry of ``search_strategy`` names.

    Only a strategy that declares that it uses labels gets to see them.
    """
    choice = choice if isinstance(choice, SearchChoice) else SearchChoice.model_validate(choice)
    seen = labels if labels and choice.entry.uses_labels else {}
    search: SearchStrategyBase = SEARCH_STRATEGIES.get(choice.name)(references, seen, choice.params)
    return search


def entropy_of(masses: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the entropy of each row's shares, rounded so that equal ones tie."""
    shares = masses / masses.sum(-1, keepdims=True)
    return np.asarray(-(shares * np.log2(np.where(shares > 0, shares, 1))).sum(-1).round(12))
