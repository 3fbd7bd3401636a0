"""A pretrained encoder on the fastest runtime here: torch on a GPU, else a cached ONNX graph."""

import logging
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pathforge.core.encoder_base import EncoderBase
from pathforge.encoders.request import ModelRequest
from pathforge.encoders.runtimes.onnx import OnnxEncoder
from pathforge.utils.cache import cache_dir
from pathforge.utils.errors import cause_of
from pathforge.utils.machine import cpu_has_bfloat16, cuda_device_count

if TYPE_CHECKING:
    from pathforge.encoders.runtimes.torch import TorchEncoder

logger = logging.getLogger(__name__)


class PretrainedEncoder(EncoderBase):
    """A catalogue name, timm name or hub id. The options are those of its configuration entry."""

    def __init__(self, model: str, **options: Any) -> None:
        self._request = ModelRequest(model, **options)
        self._runtime = self._fastest_runtime()
        self.recipe, self.device = self._runtime.recipe, self._runtime.device
        self.resize = self._runtime.resize  # type: ignore[method-assign]

    def encode(self, tiles: NDArray[np.uint8], *, amp: bool = False) -> NDArray[np.float32]:
        return self._runtime_for(amp).encode(tiles, amp=amp)

    def precision(self, amp: bool) -> str:
        return self._runtime_for(amp).precision(amp)

    def _runtime_for(self, amp: bool) -> EncoderBase:
        """Only torch has bfloat16 on a CPU. Once that fails its check, the graph is faster."""
        tries_half = amp and cpu_has_bfloat16() and self._in_torch.precision(amp) != "float32"
        return self._in_torch if tries_half else self._runtime

    @cached_property
    def _in_torch(self) -> "TorchEncoder":
        from pathforge.encoders.runtimes.torch import TorchEncoder

        logger.info("Loading %s", self._request.model)
        backbone, card = self._request.load(), self._request.card
        return TorchEncoder(
            backbone,
            backbone.preprocessing,
            pooling=backbone.pooling,
            half_precision=card.half_precision if card else "float16",
        )

    def _fastest_runtime(self) -> EncoderBase:
        if cuda_device_count():
            if self._in_torch.device != "cpu":
                return self._in_torch
            logger.warning("There is a GPU, but this build of torch cannot use it.")
        folder = cache_dir("graphs") / self._request.digest()
        if cached := OnnxEncoder.cached(folder):
            return cached
        from pathforge.encoders.runtimes.export import export_graph

        source = self._in_torch
        logger.info("Exporting %s for the CPU; later runs reuse the graph", self._request.model)
        try:
            exported = export_graph(source, folder)
        except Exception as error:  # Exporters fail in many ways, and torch does as well.
            logger.warning("Running on torch, as the export failed: %.200s", cause_of(error))
            return source
        del self._in_torch
        return exported
