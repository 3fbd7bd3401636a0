"""Whole-slide tile features and honest multiple-instance benchmarks."""

import os
from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each library reads its switch once, when it is imported, by whichever other one needs it first.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")

# Loaded on first use, so that importing any part of the package stays cheap.
_HOMES = {
    "BenchmarkingPolicy": "pathforge.policy.benchmarking",
    "Config": "pathforge.config",
    "Experiment": "pathforge.core.experiments",
    "FeatureExtractionPolicy": "pathforge.policy.feature_extraction",
    "InferencePolicy": "pathforge.policy.inference",
    "OptimizationPolicy": "pathforge.policy.optimization",
    "PathForgeError": "pathforge.utils.errors",
    "RetrievalPolicy": "pathforge.policy.retrieval",
    "Viewer": "pathforge.policy.viewing",
    "build_index": "pathforge.policy.retrieval",
    "check_project": "pathforge.policy.checking",
    "predict": "pathforge.policy.inference",
    "search_index": "pathforge.policy.retrieval",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pathforge' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
