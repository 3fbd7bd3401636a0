"""Any torch module as an encoder, on a GPU if there is one."""

import logging

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pathforge.core.encoder_base import EncoderBase, EncoderRecipe, Preprocessing, weights_digest
from pathforge.utils.errors import InputError
from pathforge.utils.machine import cpu_has_bfloat16
from pathforge.utils.registries.encoder_cards import Interpolation

logger = logging.getLogger(__name__)

_LEAST_COSINE = 0.99


class _FromPixels(nn.Module):
    """Takes uint8 (N, H, W, 3), a quarter of the bytes, and normalises on the device."""

    mean: Tensor
    std: Tensor

    def __init__(self, module: nn.Module, steps: Preprocessing) -> None:
        super().__init__()
        self.module = module
        self.register_buffer("mean", 255 * torch.tensor(steps.mean).view(1, 3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(steps.std).view(1, 3, 1, 1))

    def forward(self, tiles: Tensor) -> Tensor:
        features: Tensor = self.module((tiles.permute(0, 3, 1, 2).float() - self.mean) / self.std)
        return features


class TorchEncoder(EncoderBase):
    """Runs a module that maps normalised (N, 3, H, W) images to (N, D), in evaluation mode."""

    def __init__(
        self,
        module: nn.Module,
        preprocessing: Preprocessing | None = None,
        *,
        pooling: str = "pooled",
        half_precision: str = "float16",
    ) -> None:
        steps = preprocessing or Preprocessing()
        digest = weights_digest(module.state_dict())
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.network = _FromPixels(module, steps).float().eval().to(self.device)
        if self.device == "cpu":
            self._half = "bfloat16" if cpu_has_bfloat16() else None
        else:
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
            self._half = half_precision if has_bfloat16 else "float16"
        self._half_batches = 0
        self._most_tiles: int | None = None
        probe = self._forward(np.zeros((2, steps.input_px, steps.input_px, 3), np.uint8), None)
        if probe.ndim != 2:
            raise InputError(f"An encoder should give one vector a tile, not {probe.shape[1:]}.")
        self.recipe = EncoderRecipe(
            weights_digest=digest, preprocessing=steps, pooling=pooling, dim=probe.shape[1]
        )

    def encode(self, tiles: NDArray[np.uint8], *, amp: bool = False) -> NDArray[np.float32]:
        if not (amp and self._half):
            return self._in_parts(tiles, None)
        features = self._in_parts(tiles, self._half)
        self._half_batches += 1
        # The 1st, 2nd, 4th, 8th… batches are checked, which soon costs nothing.
        if self._half_batches.bit_count() > 1 and np.isfinite(features).all():
            return features
        exact = self._in_parts(tiles, None)
        cosines = torch.cosine_similarity(torch.from_numpy(features), torch.from_numpy(exact))
        if cosines.min() >= _LEAST_COSINE:
            return features
        message = "In %s a tile's features have a cosine of %.3f to the true ones. Using float32."
        logger.warning(message, self._half, cosines.min())
        self._half = None
        return exact

    @staticmethod
    def resize(tile: NDArray[np.uint8], side_px: int, method: Interpolation) -> NDArray[np.uint8]:
        """Pillow's result to within rounding, three times as fast, which a GPU's feed needs."""
        image = torch.tensor(tile).permute(2, 0, 1)[None]
        resized: Tensor = nn.functional.interpolate(image, side_px, mode=method, antialias=True)
        return resized[0].permute(1, 2, 0).numpy()

    def precision(self, amp: bool) -> str:
        return (self._half if amp else None) or "float32"

    def _in_parts(self, tiles: NDArray[np.uint8], half: str | None) -> NDArray[np.float32]:
        """Halve the batch, for good, whenever the device runs out of memory."""
        while True:
            size = min(self._most_tiles or len(tiles), len(tiles))
            try:
                starts = range(0, len(tiles), size)
                return np.concatenate([self._forward(tiles[i : i + size], half) for i in starts])
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self._most_tiles = size // 2

    def _forward(self, tiles: NDArray[np.uint8], half: str | None) -> NDArray[np.float32]:
        dtype = getattr(torch, half) if half else None
        with torch.no_grad(), torch.autocast(self.device, dtype, enabled=bool(half)):
            features: Tensor = self.network(torch.from_numpy(tiles).to(self.device))
        return features.float().cpu().numpy()
