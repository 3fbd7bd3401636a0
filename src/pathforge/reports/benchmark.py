"""``report.html``: one page that works offline."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from pathforge import __version__
from pathforge.config import Config
from pathforge.core.datasets.samples import targets_of
from pathforge.core.evaluation.bootstrap import RESAMPLES, Estimate
from pathforge.reports.contact_sheet import overview_url
from pathforge.reports.optimization import SearchSummary
from pathforge.reports.pages import write_page
from pathforge.reports.results import BenchmarkResult, Run

# These keep the page under 3 MB. The tables hold the rest.
_MOST_ROWS, _MOST_PLOTTED, _MOST_SPLITS_PLOTTED, _WORST_SHOWN = 200, 25, 8, 10
_LONGEST_LABEL = 60
_CITED = "torch", "lightning", "timm", "scikit-learn", "numpy"


def write_report(
    result: BenchmarkResult, config: Config, search: SearchSummary | None = None
) -> None:
    """Write the page in the project folder. With ``search``, the result is that of its winner."""
    from pathforge.reports.figures import interval_plot, task_plots

    ranked, metric = result.ranked, result.rank_by
    best = ranked[0] if ranked else None
    plot, plots = None, {}
    if best:
        shown = ranked[:_MOST_PLOTTED]
        series = {
            split_title(split): [run.splits[split].estimates[metric] for run in shown]
            for split in ("val", "test")
            if split in best.splits
        }
        plot = interval_plot(
            [result.name_of(run)[:_LONGEST_LABEL] for run in shown], series, metric
        )
        for split, scores in list(best.splits.items())[:_MOST_SPLITS_PLOTTED]:
            plots[split] = task_plots(result.task, scores.predictions)
    write_page(
        result.folder / "report.html",
        "benchmark.html",
        result=result,
        config=config,
        search=search,
        best=best,
        split_title=split_title,
        datasets=list(_datasets(result)),
        left_out=Counter(slide.reason for slide in result.left_out),
        interval_plot=plot,
        plots=plots,
        effects=_effects(result),
        worst=list(_worst(result, best)) if best else [],
        most_rows=_MOST_ROWS,
        resamples=RESAMPLES,
        versions={"PathForge": __version__}
        | {name: version(name) for name in (*_CITED, *["optuna"] * bool(search))},
    )


def split_title(split: str) -> str:
    """Name a split for a reader."""
    return {"val": "Validation", "test": "Test"}.get(
        split
    ) or f"Test: {split.removeprefix('test_')}"


def _datasets(result: BenchmarkResult) -> Iterator[dict[str, Any]]:
    for name in dict.fromkeys(sample.dataset for sample in result.samples):
        samples = [sample for sample in result.samples if sample.dataset == name]
        yield {
            "name": name,
            "role": samples[0].role,
            "patients": len({sample.patient for sample in samples}),
            "slides": sum(len(sample.slides) for sample in samples),
            "samples": len(samples),
            "targets": result.task.describe(targets_of(samples)),
        }


def _effects(result: BenchmarkResult) -> dict[str, list[tuple[object, int, Estimate]]]:
    """Average each axis's values over the other settings that all of them were run with."""
    effects = {}
    for axis in result.varying:
        scores: dict[object, dict[object, Any]] = defaultdict(dict)
        for run in result.ranked:
            settings = run.combo.to_dict()
            if axis in settings and (axis != "loss" or settings["loss"]):
                # An estimator has only its features in common with the other models.
                shared = (
                    result.varying
                    if axis != "model"
                    else ("feature_extraction", "tile_px", "tile_mpp", "color_norm")
                )
                context = tuple(settings.get(key) for key in shared if key != axis)
                scores[settings[axis]].setdefault(context, []).append(run.resampled)
        common = set.intersection(*map(set, scores.values())) if len(scores) > 1 else set()
        rows = []
        for value, by_context in scores.items() if common else ():
            resampled = [
                row for context, group in by_context.items() if context in common for row in group
            ]
            mean = np.mean(resampled, axis=0)
            rows.append((value, len(resampled), Estimate.of(mean[0], mean[1:])))
        if rows:
            effects[axis] = rows
    return effects


def _worst(result: BenchmarkResult, best: Run) -> Iterator[dict[str, Any]]:
    """Only validation samples, so that studying them spends no test data."""
    scores = best.splits["val"]
    found = scores.predictions
    for row in np.argsort(-result.task.surprise(found.target, found.output), kind="stable")[
        :_WORST_SHOWN
    ]:
        sample = scores.samples[row]
        cells = result.task.columns(found.target[row], found.output[row])
        shown = {
            k: v
            for k, v in cells.items()
            if not k.startswith("prob_") or k == f"prob_{cells['target']}"
        }
        yield {
            "sample": sample,
            "picture": overview_url(sample.slides[0].artifact_path, best.combo.tiling.id),
            "cells": {k: f"{v:.3g}" if isinstance(v, float) else v for k, v in shown.items()},
        }
