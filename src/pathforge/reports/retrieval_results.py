"""The outcome of a retrieval benchmark."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pathforge.config import Config
from pathforge.core.datasets.samples import Sample
from pathforge.core.evaluation.base import Floats, Predictions
from pathforge.core.evaluation.bootstrap import Estimate
from pathforge.core.evaluation.hits import Hit
from pathforge.core.evaluation.retrieval import MetricAtK
from pathforge.core.experiments.retrieval import RetrievalCombo
from pathforge.core.tasks import SlideRetrievalTask
from pathforge.reports.ranking import RankedRun, Ranking
from pathforge.reports.viewer.index import IndexedSlide, SimilarSlide, ViewerIndex


@dataclass
class RetrievalRun(RankedRun):
    """One combination, with each query's ``hits`` and those as the metrics take them.

    ``resampled`` is the ranking metric on the queries and then on each resample of their patients.
    ``out_of_bag`` is the same on the patients that each resample leaves out.
    """

    combo: RetrievalCombo
    representation_id: str = ""
    cohort_digest: str = ""
    hits: list[list[Hit]] = field(default_factory=list, repr=False)
    judged: Predictions | None = field(default=None, repr=False)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    resampled: Floats = field(default_factory=lambda: np.empty(0))
    out_of_bag: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def value(self) -> float | None:
        """The ranking metric, unless the run failed."""
        return None if self.error else float(self.resampled[0])


@dataclass(kw_only=True, repr=False)
class RetrievalResult(Ranking[RetrievalRun]):
    """``captions`` holds the columns of the table that go under pictures."""

    task: SlideRetrievalTask
    config: Config
    metrics: dict[str, MetricAtK]
    queries: list[Sample]
    references: list[Sample]
    captions: dict[str, list[str]]

    @cached_property
    def reference_named(self) -> dict[str, Sample]:
        """The sample that each hit names."""
        return {reference.name: reference for reference in self.references}

    def name_of(self, run: RetrievalRun) -> str:
        combo, combos = run.combo, [other.combo for other in self.runs]
        parts = [f"{combo.representation} + {combo.search}"]
        parts += [combo.feature_set.name] * (len({c.feature_set for c in combos}) > 1)
        return ", ".join(parts + [combo.tiling.id] * (len({c.tiling for c in combos}) > 1))

    def summary_of(self, run: RetrievalRun) -> dict[str, object]:
        return {
            "method": self.name_of(run),
            "uses labels": "yes" if run.combo.search.entry.uses_labels else "no",
            self.rank_by: run.estimates.get(self.rank_by),
        }

    def shown_hits(self, run: RetrievalRun, row: int) -> list[tuple[Sample, Hit]]:
        """Return the hits of one query that pictures show: not itself, and not too many."""
        others = [hit for hit in run.hits[row] if hit.sample_id != self.queries[row].name]
        most = self.config.slide_retrieval.visualization_top_k
        return [(self.reference_named[hit.sample_id], hit) for hit in others[:most]]

    def caption_of(self, sample: Sample) -> list[str]:
        """Return a sample's label, and then the chosen columns of the table."""
        return [self.task.label_of(sample)] + [
            f"{name}: {', '.join(dict.fromkeys(cells[wsi.row] for wsi in sample.slides))}"
            for name, cells in self.captions.items()
        ]

    def misses(self, run: RetrievalRun) -> Floats:
        """Return the share of each query's first k places that hold no relevant hit."""
        assert run.judged is not None
        first = run.judged.output[:, : self.metrics[self.rank_by].k]
        return np.asarray((first != run.judged.target[:, :1]).mean(1))

    def viewer_index(self) -> ViewerIndex:
        """List every slide, and with each query's the winner's hits."""
        if not self.ranked:
            return ViewerIndex(slides=[])
        best, samples = self.ranked[0], list(dict.fromkeys([*self.queries, *self.references]))
        numbers = {wsi: n for n, wsi in enumerate(w for sample in samples for w in sample.slides)}
        misses, slides = self.misses(best).tolist(), []
        for row, sample in enumerate(samples):
            is_query = row < len(self.queries)
            hits = self.shown_hits(best, row) if is_query else []
            similar = [
                SimilarSlide.of([numbers[wsi] for wsi in found.slides], hit) for found, hit in hits
            ]
            labels = [
                self.task.label_of(found) for found, _ in hits[: self.metrics[self.rank_by].k]
            ]
            slides += [
                IndexedSlide(
                    name=wsi.slide,
                    group="query" if is_query else "reference",
                    path=wsi.path,
                    artifact=wsi.artifact_path,
                    label=self.task.label_of(sample),
                    prediction=_vote(labels),
                    error=misses[row] if is_query else None,
                    similar=similar,
                )
                for wsi in sample.slides
            ]
        return ViewerIndex(slides=slides, tiling_id=best.combo.tiling.id)


def _vote(labels: Sequence[str]) -> str:
    return "".join(f"{label} ({n} of {len(labels)})" for label, n in Counter(labels).most_common(1))
