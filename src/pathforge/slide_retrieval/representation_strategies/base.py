"""The contract of a representation strategy, and the clustering that several share.

A strategy is a function of :class:`Tiles`, a seed and its declared parameters, which returns a
:class:`Selection`.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathforge.utils.machine import one_thread

Rows = NDArray[np.int64]
# More points hardly move the centres, but take more rounds to settle.
_MOST_POINTS_A_CLUSTER = 256


@dataclass(frozen=True)
class Tiles:
    """A sample's (N, d) descriptors or features, and the (N, 2) level-0 corners of their tiles."""

    values: NDArray[np.float32]
    coords: NDArray[np.int32]


@dataclass(frozen=True)
class Selection:
    """The M selected rows, and the group of each of the N tiles.

    The embedding is those rows' features, unless the strategy gives its own. ``weights`` are the
    shares of the sample that the rows stand for, if they are not equal.
    """

    indices: Rows
    group_ids: Rows
    embedding: NDArray[np.float32] | None = None
    weights: NDArray[np.float32] | None = None


def k_means(points: NDArray[Any], clusters: int, seed: int) -> tuple[Rows, NDArray[Any]]:
    """Return each point's cluster and the centres. Equal points may leave a cluster empty."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    drawn = np.random.default_rng(seed).permutation(len(points))[
        : _MOST_POINTS_A_CLUSTER * clusters
    ]
    # Threads add up in any order, so a seed would not fix the result.
    with (
        one_thread(),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        fitted = KMeans(min(clusters, len(points)), n_init=1, random_state=seed)
        fitted.fit(points[np.sort(drawn)])
        labels = fitted.labels_ if len(drawn) == len(points) else fitted.predict(points)
    return labels.astype(np.int64), fitted.cluster_centers_


def members_of(group_ids: Rows) -> list[Rows]:
    """Return the rows of each group that has any, in rising order of group."""
    return [np.flatnonzero(group_ids == group) for group in np.unique(group_ids)]


def distances_to(point: NDArray[Any], points: NDArray[Any]) -> NDArray[np.float64]:
    """Return the Euclidean distance of each point from one."""
    gaps = points - point
    return np.sqrt(np.asarray(np.einsum("ij,ij->i", gaps, gaps), np.float64))
