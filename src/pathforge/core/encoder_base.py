"""The contract of a tile encoder: pixels in, features out."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathforge.utils.registries.encoder_cards import Interpolation


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Resize to ``resize_px`` (by default ``input_px``), crop the centre, then normalise."""

    input_px: int = 224
    resize_px: int | None = None
    interpolation: Interpolation = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        # Equal recipes must compare equal, however they were spelled.
        object.__setattr__(self, "resize_px", self.resize_px or self.input_px)
        object.__setattr__(self, "mean", tuple(map(float, self.mean)))
        object.__setattr__(self, "std", tuple(map(float, self.std)))


@dataclass(frozen=True, kw_only=True)
class EncoderRecipe:
    """All that decides an encoder's output."""

    weights_digest: str
    preprocessing: Preprocessing
    pooling: str
    dim: int


class EncoderBase(ABC):
    """Turns resized and cropped tiles into features. It does its own normalisation."""

    recipe: EncoderRecipe
    device = "cpu"

    @abstractmethod
    def encode(self, tiles: NDArray[np.uint8], *, amp: bool = False) -> NDArray[np.float32]:
        """Map (N, input_px, input_px, 3) RGB to (N, dim), in half precision where ``amp`` helps."""

    @staticmethod
    def resize(tile: NDArray[np.uint8], side_px: int, method: Interpolation) -> NDArray[np.uint8]:
        """Resize a tile as Pillow does, on a reading thread."""
        resample = Image.Resampling[method.upper()]
        return np.asarray(Image.fromarray(tile).resize((side_px, side_px), resample))

    @cached_property
    def probe(self) -> list[float]:
        """A few numbers that follow the features of one fixed tile, and so reveal changed code."""
        side_px, dim = self.recipe.preprocessing.input_px, self.recipe.dim
        tile = 128 + 120 * np.sin(np.arange(3 * side_px**2) ** 1.5 / 1000).reshape(1, -1, 3)
        features = self.encode((tile * (1, 0.6, 0.8)).astype(np.uint8).reshape(1, side_px, -1, 3))
        mixing = np.sin(np.outer(np.arange(1, dim + 1) ** 2, np.arange(1, 17)))
        return list(np.nan_to_num(features.reshape(dim) @ mixing).tolist())

    def precision(self, amp: bool) -> str:
        """Name the arithmetic that :meth:`encode` uses."""
        return "float32"


def weights_digest(state: Mapping[str, Any]) -> str:
    """Hash a torch state dictionary's values, so that the file's format does not matter."""
    digest = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        if not name.endswith("num_batches_tracked"):
            digest.update(f"{name}{tuple(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().float().contiguous().numpy())
    return digest.hexdigest()
