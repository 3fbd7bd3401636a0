"""The tables of a retrieval benchmark, and each run's own files."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from pathforge.core.io.tables import write_table, write_workbook
from pathforge.reports.retrieval_results import RetrievalResult, RetrievalRun
from pathforge.utils.files import write_json

_MATCH_COLUMNS = (
    *("query_sample_id", "rank", "sample_id", "similarity"),
    *("query_slide", "query_x", "query_y", "slide", "x", "y"),
)


def write_files(result: RetrievalResult) -> None:
    """Write each run's folder, and then the tables that compare the runs."""
    for run in result.ranked:
        write_run(result, run)
    rows = [result_row(result, run) for run in result.runs]
    write_table(result.folder / "benchmark_results.csv", list(rows[0]), rows)
    result.write_summary()


def write_run(result: RetrievalResult, run: RetrievalRun) -> None:
    """Write one run's folder."""
    folder = run_folder(result, run)
    write_json(folder / "manifest.json", manifest_of(result, run))
    write_json(folder / "evaluation_metrics.json", _evaluation(result, run))
    _write_hits(folder / "query_results.xlsx", result, run)
    if matches := list(_matches(result, run)):
        write_table(folder / "matches.csv", _MATCH_COLUMNS, matches)


def result_row(result: RetrievalResult, run: RetrievalRun) -> dict[str, object]:
    """Return a run's row of ``benchmark_results.csv``."""
    row: dict[str, object] = {
        **run.status_cells(),
        **run.combo.to_dict(),
        "objective_metric": result.rank_by,
        "objective_value": run.value,
        "run_dir": None
        if run.error
        else run_folder(result, run).relative_to(result.folder).as_posix(),
    }
    for name in result.metrics:
        values = asdict(run.estimates[name]).values() if run.estimates else [None] * 3
        row |= zip((name, f"{name}_low", f"{name}_high"), values, strict=True)
    return row


def manifest_of(result: RetrievalResult, run: RetrievalRun) -> dict[str, Any]:
    """Describe a run. ``cohort_digest`` covers its samples, labels, exclusions and features."""
    combo = run.combo
    return {
        "aggregation_level": result.config.experiment.aggregation_level,
        "cohort_digest": run.cohort_digest,
        "exclusion_level": result.config.slide_retrieval.exclusion_level,
        "feature_extraction": combo.feature_set.name,
        "num_queries": len(result.queries),
        "num_reference_items": len(result.references),
        "representation_id": run.representation_id,
        "search_method": combo.search.name,
        "search_params": combo.search.params,
        "slide_representation": combo.representation.name,
        "slide_representation_params": combo.representation.params,
        "tiling_id": combo.tiling.id,
        "top_k_saved": max(map(len, run.hits)),
    }


def run_hash(manifest: dict[str, Any]) -> str:
    """Return the eight digits that name a run's folder."""
    text = json.dumps(manifest, sort_keys=True)
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:8]


def representation_folder(result: RetrievalResult, run: RetrievalRun) -> Path:
    """Return the folder of all runs with this one's features and representation."""
    features = _component(f"{run.combo.tiling.id}_{run.combo.feature_set.name}")
    strategy = _component(run.combo.representation.name.replace("_", "-"))
    return result.folder / "eval_slide_retrieval" / features / strategy


def run_folder(result: RetrievalResult, run: RetrievalRun) -> Path:
    """Return the folder of a run's own files."""
    search = _component(run.combo.search.name.replace("_", "-"))
    return representation_folder(result, run) / search / f"run_{run_hash(manifest_of(result, run))}"


def _component(name: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "-", name.lower())


def _write_hits(path: Path, result: RetrievalResult, run: RetrievalRun) -> None:
    ranks = range(1, max(map(len, run.hits)) + 1)
    columns = [f"rank_{rank}_{what}" for rank in ranks for what in ("sample_id", "score")]
    rows = (
        [query.name, *(text for hit in hits for text in (hit.sample_id, str(hit.score)))]
        for query, hits in zip(result.queries, run.hits, strict=True)
    )
    write_workbook(path, [["query_sample_id", *columns], *rows])


def _matches(result: RetrievalResult, run: RetrievalRun) -> Iterator[dict[str, object]]:
    for query, hits in zip(result.queries, run.hits, strict=True):
        for rank, hit in enumerate(hits, 1):
            for match in hit.matches:
                cells: list[object] = [query.name, rank, hit.sample_id, match.similarity]
                found = result.reference_named[hit.sample_id]
                for sample, tile in ((query, match.query), (found, match.hit)):
                    cells += sample.slides[tile.member].slide, tile.x, tile.y
                yield dict(zip(_MATCH_COLUMNS, cells, strict=True))


def _evaluation(result: RetrievalResult, run: RetrievalRun) -> dict[str, Any]:
    found, once, metrics = run.judged, np.ones((1, len(result.queries))), {}
    assert found is not None
    numbers, counts = np.unique(found.target[:, 0], return_counts=True)
    labels = [result.task.classes[int(number)] for number in numbers]
    for name, metric in result.metrics.items():
        estimate = run.estimates[name].to_json()
        metrics[name] = {
            "k": metric.k,
            "macro": estimate["value"],
            "macro_interval": [estimate["low"], estimate["high"]],
            "micro": metric.micro(found, once).item(),
            "per_label": dict(zip(labels, metric.per_label(found, once)[0].tolist(), strict=True)),
            "counts": {
                "num_queries": len(result.queries),
                "num_evaluable_queries": len(result.queries),
                "num_labels": len(labels),
            },
            "counts_per_label": dict(zip(labels, counts.tolist(), strict=True)),
        }
    datasets = sorted({reference.dataset for reference in result.references})
    return {
        "task": result.task.family,
        "run_dir": str(run_folder(result, run)),
        "label_column": result.task.settings.label_column,
        "aggregation_level": result.config.experiment.aggregation_level,
        "combo_cfg": run.combo.to_dict(),
        "manifest": manifest_of(result, run) | {"reference_dataset_names": datasets},
        "metrics": metrics,
    }
