"""Features in from other tools, and out to them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TypeVar

import numpy as np

from pathforge.config import Config, EncoderChoice
from pathforge.core.datasets import WSI
from pathforge.core.datasets.lookup import FileIndex, without_suffix
from pathforge.core.experiments import Experiment
from pathforge.core.io.foreign import FEATURE_SUFFIXES, read_foreign
from pathforge.core.io.h5 import (
    Inventory,
    open_artifact,
    read_coords,
    read_features,
    read_inventory,
)
from pathforge.core.io.slides import SLIDE_SUFFIXES, open_slide, resolve_mpp
from pathforge.core.slide_processing.importing import place, store_imported
from pathforge.core.slide_processing.jobs import FeatureSet, Tiling
from pathforge.core.slide_processing.tile_images import save_tile_images
from pathforge.utils.digests import canonical_json
from pathforge.utils.errors import InputError, PathForgeError, SlideError, cause_of, some_of
from pathforge.utils.files import ensure_writable, folder_name, replacing
from pathforge.utils.optional import require
from pathforge.utils.progress import progress

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class TransferResult:
    """How many items went through, and the slide and cause of each that did not."""

    done: int = 0
    failures: list[str] = field(default_factory=list)


def import_features(
    experiment: Experiment | Config | str | Path,
    source: str | Path,
    *,
    name: str | None = None,
    dataset: str | None = None,
    patches: str | Path | None = None,
    overwrite: bool = False,
) -> TransferResult:
    """Store the file in ``source`` that is named after each slide of the table."""
    experiment, source = Experiment.of(experiment), Path(source)
    grid, cohort = experiment.cfg.benchmark_parameters, experiment.load_annotations()
    for folder in filter(None, (source, patches)):
        if not Path(folder).is_dir():
            raise InputError(f"{folder} is not a folder.")
    if name is None and (
        "feature_extraction" not in grid.model_fields_set or len(experiment.feature_sets) > 1
    ):
        raise InputError("Say what to call the features, with --name.")
    stored_name = (
        EncoderChoice.model_validate(name).stored_as(None)
        if name
        else experiment.feature_sets[0].name
    )
    files = FileIndex(source, FEATURE_SUFFIXES)
    beside = source.resolve().parent / "patches"
    geometries = FileIndex(Path(patches or beside), ("_patches.h5", ".h5"))
    is_stated = {"tile_px", "tile_mpp"} <= grid.model_fields_set

    def import_one(wsi: WSI, _: None) -> None:
        names = [wsi.slide, *([without_suffix(wsi.path.name, SLIDE_SUFFIXES)] if wsi.path else [])]
        path, geometry = (next(filter(None, map(i.find, names)), None) for i in (files, geometries))
        if path is None:
            raise SlideError(files.explain_absence(wsi.slide))
        found, mpp, size = read_foreign(path, geometry), wsi.fallback_mpp, None
        if wsi.path and found.corners is not None:
            with open_slide(wsi.path) as slide:
                size = slide.width, slide.height
                mpp = resolve_mpp(slide, wsi.fallback_mpp or found.nominal_mpp).mpp
        tiling, coords = place(found, mpp, experiment.tilings, is_stated=is_stated)
        if size and (coords[:, :2] >= size).any():
            raise SlideError(f"{path.name} has tiles outside the slide. Is it another slide's?")
        store_imported(wsi.artifact_path, tiling, coords, stored_name, found, overwrite=overwrite)

    slides = cohort.dataset(dataset).samples if dataset else cohort.slides
    for folder in {wsi.artifact_path.parent for wsi in slides}:
        ensure_writable(folder)
    return _for_each("Importing", slides, [None], import_one)


def export_anndata(
    experiment: Experiment | Config | str | Path, output: str | Path
) -> TransferResult:
    """Write ``{output}/{dataset}/{tiling}/{features}/{slide}.h5ad`` for each stored feature set."""
    require("anndata", "Exporting AnnData")
    import anndata

    experiment = Experiment.of(experiment)

    def export_one(wsi: WSI, pair: tuple[Tiling, FeatureSet]) -> None:
        tiling, name = pair[0], pair[1].name
        held = _holding(wsi, tiling, name)
        with open_artifact(wsi.artifact_path) as handle:
            coords, features = (
                read_coords(handle, tiling.id),
                read_features(handle, tiling.id, name),
            )
        data = anndata.AnnData(features)
        data.uns["slide"], data.uns["tiling_id"] = wsi.slide, tiling.id
        data.uns["recipe"] = canonical_json(held.tilings[tiling.id].features[name].recipe)
        if len(coords) == len(features) and (coords[:, 4] >= 0).all():
            for column, values in zip(
                ("x", "y", "read_w", "read_h", "level"), coords.T, strict=True
            ):
                data.obs[column] = values
            data.obsm["spatial"] = coords[:, :2].astype(np.float64)
        folder = Path(output) / folder_name(wsi.dataset) / tiling.id / name
        with replacing(folder / f"{wsi.slide}.h5ad") as draft:
            data.write_h5ad(draft)

    slides = experiment.load_annotations().slides
    ensure_writable(Path(output))
    pairs = list(product(experiment.tilings, experiment.feature_sets))
    return _for_each("Exporting", slides, pairs, export_one)


def export_tiles(
    experiment: Experiment | Config | str | Path, output: str | Path
) -> TransferResult:
    """Write ``{output}/{dataset}/{tiling}/{slide}/{x}_{y}.png`` for each stored tile."""
    experiment = Experiment.of(experiment)

    def export_one(wsi: WSI, tiling: Tiling) -> None:
        _holding(wsi, tiling)
        if wsi.path is None:
            raise SlideError(wsi.absence)
        folder = Path(output) / folder_name(wsi.dataset) / tiling.id / wsi.slide
        settings = experiment.cfg.slide_processing
        save_tile_images(wsi.path, wsi.artifact_path, wsi.fallback_mpp, tiling, settings, folder)

    slides = experiment.load_annotations().slides
    ensure_writable(Path(output))
    return _for_each("Exporting", slides, experiment.tilings, export_one)


def _holding(wsi: WSI, tiling: Tiling, name: str | None = None) -> Inventory:
    held = read_inventory(wsi.artifact_path)
    if tiling.id not in held.tilings:
        raise SlideError(f"It has no tiles {tiling.id}. Run `pathforge features run` first.")
    if name and name not in (features := held.tilings[tiling.id].features):
        raise SlideError(f"It has no features {name}, only: {some_of(list(features))}.")
    return held


def _for_each(
    title: str, slides: Sequence[WSI], items: Sequence[T], transfer: Callable[[WSI, T], None]
) -> TransferResult:
    result = TransferResult()
    with progress(title, len(slides) * len(items)) as advance:
        for wsi, item in product(slides, items):
            try:
                transfer(wsi, item)
                result.done += 1
            except (PathForgeError, OSError) as error:
                logger.debug("%s failed", wsi.slide, exc_info=True)
                result.failures.append(f"{wsi.slide}: {cause_of(error)}")
            advance(1)
    return result
