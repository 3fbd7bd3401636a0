"""The encoder of SISH's VQ-VAE, filled from the user's files without running any code in them."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pathforge.core.io.slides import Pixels
from pathforge.core.io.tensors import load_tensors
from pathforge.utils.errors import InputError, cause_of

# The order of the codes may be saved as NumPy's integers, under either version's names.
_SCALAR = np.int64(0).__reduce__()[0]
_NUMPY_INTEGERS: list[Any] = [_SCALAR, (_SCALAR, "numpy.core.multiarray.scalar"), np.dtype]
_NUMPY_INTEGERS += [np.dtypes.Int32DType, np.dtypes.Int64DType]


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            *(nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)),
            *(nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 1)),
        )

    def forward(self, input: Tensor) -> Tensor:
        change: Tensor = super().forward(input)  # type: ignore[no-untyped-call]
        return input + change


class Encoder(nn.Module):
    """Four halvings and two residual blocks, then the nearest of the (codes, width) vectors."""

    vectors: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors.float())
        width = vectors.shape[1]
        layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 2, 1)]
        for _ in range(3):
            layers += [nn.ReLU(), nn.BatchNorm2d(width), nn.Conv2d(width, width, 4, 2, 1)]
        self.layers = nn.Sequential(*layers, _Residual(width), _Residual(width))

    @torch.inference_mode()
    def codes(self, image: Pixels) -> NDArray[np.int64]:
        """Return the code at each position of one image."""
        pixels = torch.tensor(image, device=self.vectors.device).permute(2, 0, 1)
        latent = self.layers(pixels[None] / 127.5 - 1)[0].permute(1, 2, 0)
        distances = self.vectors.square().sum(1) - 2 * latent @ self.vectors.T
        return np.asarray(distances.argmin(2).cpu().numpy(), np.int64)


@dataclass(frozen=True)
class Weights:
    """``semantic_order`` renumbers the codes so that similar ones are near each other."""

    encoder: Encoder
    semantic_order: NDArray[np.int64]


@lru_cache(1)
def load_vqvae(checkpoint: Path, codebook: Path, digest: str) -> Weights:
    """Load both files. ``digest`` is of their content, so that changed ones are loaded again."""
    try:
        with torch.serialization.safe_globals(_NUMPY_INTEGERS):
            encoder, order = _encoder(load_tensors(checkpoint)["model"]), load_tensors(codebook)
        semantic_order = np.array([int(order[code]) for code in range(len(encoder.vectors))])
    except (RuntimeError, EOFError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{checkpoint} and {codebook.name} are not SISH's weights ({cause_of(error)[:300]})."
        ) from error
    return Weights(
        encoder.eval().to("cuda" if torch.cuda.is_available() else "cpu"), semantic_order
    )


def _encoder(state: dict[str, Tensor]) -> Encoder:
    def under(prefix: str) -> list[tuple[str, Tensor]]:
        return [(k, v) for k, v in state.items() if k.removeprefix("module.").startswith(prefix)]

    ((_, vectors),) = under("codebook.")
    encoder = Encoder(vectors)
    # Tensors pair up by order and kind, so what the authors called their layers does not matter.
    own = {}
    for name, (key, tensor) in zip(encoder.layers.state_dict(), under("encoder."), strict=True):
        if name.split(".")[-1] != key.split(".")[-1]:
            raise ValueError(f"{key} is out of place")
        own[name] = tensor
    encoder.layers.load_state_dict(own)
    return encoder
