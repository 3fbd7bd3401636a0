"""Every name that users of the original PathForge and of the tile planner import."""

from importlib import import_module
from importlib.metadata import entry_points

import pytest

NAMES = {
    "adapters.losses": "TorchClassificationLoss TorchSurvCoxLoss",
    "adapters.metrics.classification": "auroc",
    "adapters.metrics.survival": "c_index",
    "adapters.torchmil.backend": "TorchMILBackendModel",
    "adapters.torchmil.collate": "collate_bags",
    "adapters.torchmil.heatmap_explainer": "TorchMILHeatmapExplainer",
    "config": "Config",
    "core.datasets": "DatasetBase BagDatasetBase WSIDataset WSI",
    "core.datasets.annotations": "SLIDE_ID_COL",
    "core.experiments": "Experiment ComboConfig build_tiling_id",
    "core.explainer_base": "ExplainerBase",
    "core.io.h5": "FileHandleH5 read_coords read_features read_tissue",
    "core.io.slide_retrieval.descriptors": "descriptor_exists read_descriptor write_descriptor",
    "core.io.slide_retrieval.layout": "entry",
    "core.io.slide_retrieval.retrieval_representations": """
        retrieval_representation_entry_exists read_retrieval_representation_entry
        write_retrieval_representation_entry""",
    "core.losses": "BaseLoss ClassificationLoss SurvivalContinuousLoss SurvivalDiscreteLoss",
    "core.models": "ModelBase TorchModelBase MILModelBase ScikitBase",
    "core.slide_processing": "SlideProcessorBase",
    "core.slide_processing.lazyslide": "LazySlideProcessor",
    "core.tasks": """
        TaskBase register_task build_task import_task_modules ClassificationMilTask
        RegressionMilTask SurvivalMilTask SurvivalDiscreteMilTask SlideRetrievalTask""",
    "planner": """
        MAX_LEVELS MAX_MASK_SIDE MAX_TILES SLIDE_TILE_SCHEMA_VERSION PyramidLevel SlideTile
        SlideTileError SlideTilePlan TileDecision TilePolicy TissueMask mask_from_rgb
        plan_slide_tiles""",
    "policy": "FeatureExtractionPolicy BenchmarkingPolicy OptimizationPolicy",
    "slide_retrieval.io": "save_slide_retrieval_representation",
    "slide_retrieval.representation_strategies.storage": """
        build_retrieval_representation_artifact_path build_retrieval_representation_id
        build_retrieval_representation_entry_id""",
    "slide_retrieval.types": "RetrievalItemIdentity",
    "training.lightning": "LightningTrainer",
    "utils.optional": "is_installed",
    "utils.registries": """
        MODELS LOSSES TRAINERS FEATURE_EXTRACTORS SLIDE_PROCESSORS CLASSIFICATION_METRICS
        SURVIVAL_METRICS EXPLAINERS populate_dynamic_registries""",
}
SCRIPTS = "", "-features", "-benchmark", "-optimize", "-infer", "-slide-retrieval-representations"


@pytest.mark.parametrize("path", NAMES)
def test_names(path):
    module = import_module(f"pathforge.{path}")
    assert [name for name in NAMES[path].split() if not hasattr(module, name)] == []


def test_the_top_level_names_load():
    package = import_module("pathforge")
    assert all(getattr(package, name) for name in dir(package))


@pytest.mark.parametrize("ending", SCRIPTS)
def test_scripts(ending):
    (script,) = entry_points(group="console_scripts", name=f"pathforge{ending}")
    assert script.load().__name__ == "main"
