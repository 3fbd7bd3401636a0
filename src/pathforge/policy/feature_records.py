"""The recipe that a model package or an index carries, so that it can take a raw slide."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from pathforge.config import Config, SlideProcessingConfig
from pathforge.core.datasets import WSI
from pathforge.core.io.h5.mapping import MappedFeatures
from pathforge.core.slide_processing.jobs import FeatureSet, Tiling
from pathforge.core.slide_processing.recipes import difference
from pathforge.inference.manifest import FeatureRecord
from pathforge.policy.feature_extraction import FeatureExtractionPolicy
from pathforge.policy.outcomes import ExtractionResult
from pathforge.utils.errors import InputError, some_of

_PRIVATE_OPTION = re.compile(
    r"token|secret|passw|key|auth|path|dir|file|trust_remote_code", re.IGNORECASE
)


def record_features(
    settings: SlideProcessingConfig,
    tiling: Tiling,
    feature_set: FeatureSet,
    features: Iterable[MappedFeatures],
) -> FeatureRecord:
    """Describe how some slides' features, which agree with each other, were made."""
    options, stored = feature_set.encoder.arguments, [part.stored for part in features]
    recipes = [part.recipe for part in stored if part.recipe]
    withheld = [key for key, value in options.items() if _is_private(key, value)]
    kept = {"backend", "segmentation_method", "min_tissue_percent"}
    kept |= {"apply_icc_profile", "half_size_decoding"}
    return FeatureRecord(
        name=feature_set.name,
        dim=stored[0].dim,
        tile_px=tiling.tile_px,
        tile_mpp=tiling.tile_mpp,
        color_norm=feature_set.color_norm,
        encoder=feature_set.encoder.model,
        encoder_options={key: value for key, value in options.items() if key not in withheld},
        withheld_options=withheld,
        slide_processing=settings.model_dump(include=kept) | {"stride_px": tiling.stride_px},
        used_own_regions={bool(r["tiling"].get("tissue_annotations")) for r in recipes} == {True},
        identity=recipes[0]["identity"] if recipes else None,
        probe=recipes[0].get("probe") if recipes else None,
    )


def recipe_sections(
    features: FeatureRecord,
    encoder_options: Mapping[str, Any],
    own: SlideProcessingConfig | None = None,
) -> dict[str, Any]:
    """Return the sections of a configuration that make the recorded features."""
    # Only the user may allow remote code or point at local files, whatever the record says.
    carried = {
        k: v
        for k, v in features.encoder_options.items()
        if k not in ("trust_remote_code", "model_path")
    }
    entry = carried | dict(encoder_options) | {"model": features.encoder}
    if (backend := features.slide_processing.get("backend", "native")) != "native":
        is_trusted = entry.pop("trust_remote_code", False) or (own and own.backend == backend)
        if not is_trusted:
            raise InputError(
                f"These features come from the {backend} backend, whose models may download and "
                f"run code. If you trust {features.encoder}, pass "
                "--encoder-option trust_remote_code=true."
            )
    label = features.name.removesuffix(f"_{features.color_norm}")
    machine = own.model_dump(include={"memory_budget_mb", "feature_extraction"}) if own else {}
    recipe = {key: value for key, value in features.slide_processing.items() if key != "save_tiles"}
    return {
        "slide_processing": recipe | machine,
        "benchmark_parameters": {
            "tile_px": features.tile_px,
            "tile_mpp": features.tile_mpp,
            "color_norm": [features.color_norm],
            "feature_extraction": [{label: entry}],
        },
    }


def loose_config(
    features: FeatureRecord,
    encoder_options: Mapping[str, Any],
    artifacts_dir: Path,
    fallback_mpp: float | None,
    regions_dir: str | Path | None,
    allow_unannotated: bool,
) -> Config:
    """Return the configuration that makes the recorded features for slides in no table."""
    if regions_dir and not Path(regions_dir).is_dir():
        raise InputError(f"{regions_dir} is not a folder.")
    dataset = {
        "name": "-",
        "artifacts_dir": artifacts_dir,
        "fallback_mpp": fallback_mpp,
        "tissue_annotations_dir": regions_dir,
        "allow_unannotated": allow_unannotated,
    }
    settings = {"experiment": {"annotation_file": "-"}, "datasets": [dataset]}
    return Config.from_dict(settings | recipe_sections(features, encoder_options))


def extract_as_recorded(
    features: FeatureRecord,
    config: Config,
    slides: Sequence[WSI],
    *,
    owner: str = "model",
    overwrite: bool = False,
) -> ExtractionResult:
    """Extract under a configuration of ``recipe_sections``, once the encoder proves the same."""
    extractor = FeatureExtractionPolicy(config, overwrite=overwrite)
    (feature_set,) = extractor.experiment.feature_sets
    lacking = [k for k in features.withheld_options if k not in feature_set.encoder.arguments]
    hint = f" Give the {', '.join(lacking)} that it was made with, by --encoder-option."
    hint = hint if lacking else ""
    try:
        identity = extractor.identity(feature_set)
    except InputError as error:
        raise InputError(f"{error}{hint}") from error
    if conflict := difference(identity, (features.identity or {}) | {"probe": features.probe}):
        raise InputError(
            f"Here {features.encoder} has {conflict}, so the {owner} cannot use it.{hint}"
        )
    allowed = {dataset.name for dataset in config.datasets if dataset.allow_unannotated}
    bare = [w.slide for w in slides if not (w.regions_path or (w.dataset or "-") in allowed)]
    if features.used_own_regions and bare:
        raise InputError(
            f"The {owner} was made within drawn regions, and there are none for {some_of(bare)}. "
            "Give --regions-dir, or --allow-unannotated to use all of their tissue. In a "
            "configuration, these are a dataset's tissue_annotations_dir and allow_unannotated."
        )
    return extractor.process(slides)


def _is_private(key: str, value: Any) -> bool:
    """A record is for sharing, so paths, credentials and consent stay with their owner."""
    if isinstance(value, dict):
        return any(_is_private(str(k), v) for k, v in value.items()) or _is_private(key, None)
    if isinstance(value, list):
        return any(_is_private(key, item) for item in value)
    return is_path(value) or _PRIVATE_OPTION.search(key) is not None


def is_path(value: object) -> bool:
    """Tell whether a value names a place on its owner's machine."""
    return isinstance(value, str) and (bool(PureWindowsPath(value).root) or value.startswith("~"))
