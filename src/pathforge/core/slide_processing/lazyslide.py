"""LazySlide reads and encodes the planned tiles, with any model of its zoo."""

import warnings
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import lazyslide
import numpy as np
import wsidata
from lazyslide_models import MODEL_REGISTRY, TimmModel

from pathforge.config import ColorNorm, EncoderChoice, SlideProcessingConfig
from pathforge.core.encoder_base import weights_digest
from pathforge.core.io.h5 import FeatureSpool
from pathforge.core.io.h5.values import Json
from pathforge.core.io.slides import Pixels
from pathforge.core.io.slides.opening import entry_file
from pathforge.core.slide_processing.base import EncoderLoader, SlideProcessorBase
from pathforge.core.slide_processing.geometry import Geometry
from pathforge.core.slide_processing.jobs import BagResult, SlideJob, SlideResult
from pathforge.core.slide_processing.source import TileSource, open_job, picture_bag, plan_bag
from pathforge.core.slide_processing.stains import normalise_stain
from pathforge.utils.errors import InputError, cause_of
from pathforge.utils.machine import cuda_device_count
from pathforge.utils.progress import Advance


@dataclass(frozen=True)
class _Transform:
    """A class, because LazySlide's loader workers pickle it."""

    color_norm: ColorNorm | None
    own: Any

    def __call__(self, tile: Pixels) -> Any:
        tile = normalise_stain(tile, self.color_norm) if self.color_norm else tile
        return self.own(tile) if self.own else tile


class LazySlideProcessor(SlideProcessorBase):
    """Tissue and tiles are PathForge's, so that both backends' features share their rows."""

    def __init__(self, settings: SlideProcessingConfig, load_encoder: EncoderLoader) -> None:
        super().__init__(settings, load_encoder)
        self._models: dict[EncoderChoice, tuple[Any, Json]] = {}
        self._device = "cuda" if cuda_device_count() else "cpu"
        self._amp = settings.feature_extraction.amp and self._device == "cuda"

    def describe_encoder(self, choice: EncoderChoice) -> tuple[Json, Json]:
        if choice not in self._models:
            self._models[choice] = _load(choice.model)
        precision = "float16" if self._amp else "float32"
        return self._models[choice][1], {"device": self._device, "precision": precision}

    def run(self, jobs: Sequence[SlideJob], advance: Advance) -> Generator[SlideResult, None, None]:
        for job in jobs:
            result = SlideResult.start(job)
            with result.failing(), open_job(job, self.settings) as source:
                result.record = source.record
                for bag in result.bags:
                    with bag.failing():
                        self._process(source, result, bag)
            advance(1)
            yield result

    def _process(self, source: TileSource, result: SlideResult, bag: BagResult) -> None:
        with self.stopwatch.timing("planning"):
            geometry, admission, _ = plan_bag(source, result, bag, self.views(bag.job))
            picture_bag(source, result, bag, geometry)
        with self.stopwatch.timing("LazySlide"):
            self._encode(result.job, bag, geometry, admission.policy.max_inflight_tiles)

    def _encode(self, job: SlideJob, bag: BagResult, geometry: Geometry, batch_size: int) -> None:
        for feature_set in bag.job.feature_sets:
            dim = self._models[feature_set.encoder][1]["dim"]
            bag.features[feature_set] = FeatureSpool(job.artifact_path, dim)
        if not len(bag.coords):
            return
        tiling = bag.job.tiling
        spec = wsidata.TileSpec(
            *(tiling.tile_px,) * 2,
            *(tiling.stride_px,) * 2,
            mpp=tiling.tile_mpp,
            ops_level=geometry.level.index,
            ops_downsample=geometry.read_px / tiling.tile_px,
            base_downsample=geometry.footprint_px / tiling.tile_px,
        )
        wsi = wsidata.open_wsi(entry_file(job.slide_path), store=None)
        try:
            wsidata.io.add_tiles(
                wsi, "tiles", bag.coords[:, :2], spec, np.zeros(len(bag.coords), int)
            )
            for feature_set, spool in bag.features.items():
                model = self._models[feature_set.encoder][0]
                features = lazyslide.tl.feature_extraction(
                    wsi,
                    model,
                    model_name="features",
                    transform=_Transform(feature_set.color_norm, model.get_transform()),
                    device=self._device,
                    amp=self._amp,
                    batch_size=batch_size,
                    num_workers=self.settings.feature_extraction.num_workers,
                    pbar=False,
                    return_features=True,
                )
                spool.append(features)
        finally:
            wsi.close()


def _load(name: str) -> tuple[Any, Json]:
    try:
        with warnings.catch_warnings(action="ignore"):
            model = MODEL_REGISTRY[name]() if name in MODEL_REGISTRY else TimmModel(name)
            probe = _Transform(None, model.get_transform())(np.zeros((256, 256, 3), np.uint8))
            dim = model.encode_image(probe[None]).shape[1]
    except Exception as error:  # The zoo's loaders raise whatever their authors' packages do.
        raise InputError(
            f"LazySlide cannot load the tile encoder {name}: {cause_of(error)}"
        ) from error
    network = getattr(model, "model", None)
    return model, {
        "weights_digest": weights_digest(network.state_dict() if network is not None else {}),
        # The zoo has changed its transforms between releases.
        "preprocessing": f"{name} of lazyslide-models {version('lazyslide-models')}",
        "dim": dim,
    }
