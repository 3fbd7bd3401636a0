"""SISH's code map of the crop around each tile, and the integer key that it gives."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathforge.core.io.h5 import Coords
from pathforge.core.io.h5.values import Json
from pathforge.core.io.slides import Pixels
from pathforge.core.slide_processing.geometry import MPP_TOLERANCE, Geometry
from pathforge.core.slide_processing.source import TileSource
from pathforge.slide_retrieval.descriptors.base import DescriptorBase
from pathforge.utils.cache import content_digest
from pathforge.utils.errors import InputError, SlideError

if TYPE_CHECKING:
    from pathforge.slide_retrieval.descriptors.vqvae import Weights

_CROP_PX, _CROP_MPP, _MAP_SIDE = 1024, 0.5, 64
_KEY_FACTORS = 1, 10**6, 10**11
_FILE_NAMES = (
    ("model_9.pt", "sish_vqvae_checkpoint.pt", "sish_vqvae_checkpoint.pth"),
    ("codebook_semantic.pt", "sish_codebook.pt"),
)


class SISHLatent(DescriptorBase):
    """The VQ-VAE's raw codes. Its weights are found now, and loaded when they are first needed."""

    name, dim, input_px = "sish_vqvae_latent", _MAP_SIDE**2, _CROP_PX
    contract: ClassVar[Json] = {
        "crop_px": _CROP_PX,
        "crop_mpp": _CROP_MPP,
        "crop_alignment": "source_tile_center",
    }

    def __init__(self, weights_dir: Path | None) -> None:
        if weights_dir is None:
            raise InputError(
                "The search sish needs its authors' model_9.pt and codebook_semantic.pt. "
                "Set slide_retrieval.weights_dir to their folder."
            )
        self._files = [_find(weights_dir, names) for names in _FILE_NAMES]
        self.digest = content_digest(self._files)

    @cached_property
    def weights(self) -> "Weights":
        """The encoder, and the order of its codes."""
        from pathforge.slide_retrieval.descriptors.vqvae import load_vqvae

        return load_vqvae(*self._files, self.digest)

    def windows(
        self, source: TileSource, geometry: Geometry, coords: Coords
    ) -> tuple[Geometry, Coords]:
        if source.mpp > _CROP_MPP * MPP_TOLERANCE:
            raise SlideError(f"The scan has {source.mpp:.4g} µm/px, and SISH needs {_CROP_MPP}.")
        side_px, crops = round(_CROP_PX * _CROP_MPP / source.mpp), coords.copy()
        crops[:, :2] += (geometry.footprint_px - side_px) // 2
        return Geometry(source.slide.levels[0], side_px, side_px), crops

    def prepare(self, window: Pixels) -> Pixels:
        size = _CROP_PX, _CROP_PX
        return np.asarray(Image.fromarray(window).resize(size, Image.Resampling.BILINEAR))

    def describe(self, images: Sequence[Pixels]) -> NDArray[np.floating]:
        return np.array([self.weights.encoder.codes(image).ravel() for image in images], np.float32)

    def keys(self, latents: NDArray[np.float32]) -> NDArray[np.int64]:
        """Pool each relabelled map three times, and join the three sums into one number."""
        maps = self.weights.semantic_order[latents.astype(np.int64)]
        keys, side = np.zeros(len(maps), np.int64), _MAP_SIDE
        for factor in _KEY_FACTORS:
            side //= 2
            maps = maps.reshape(-1, side, 2, side, 2).sum((2, 4)) // 4
            keys += factor * maps.sum((1, 2))
        return keys


def _find(folder: Path, names: Sequence[str]) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"slide_retrieval.weights_dir, {folder}, has no {' or '.join(names)}.")
