"""A cached ONNX graph on the CPU. Nothing here imports torch."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pathforge.core.encoder_base import EncoderBase, EncoderRecipe, Preprocessing
from pathforge.utils.machine import usable_cores

logger = logging.getLogger(__name__)

GRAPH_NAME, RECIPE_NAME, INPUT_NAME = "graph.onnx", "recipe.json", "tiles"


class OnnxEncoder(EncoderBase):
    """Each core encodes one tile at a time, which keeps activations in its own cache."""

    def __init__(self, folder: Path, recipe: EncoderRecipe) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # In case it was imported before PathForge.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            folder / GRAPH_NAME, options, providers=["CPUExecutionProvider"]
        )
        self._pool = ThreadPoolExecutor(usable_cores(), "pathforge-encode")
        self.recipe = recipe

    @classmethod
    def cached(cls, folder: Path) -> "OnnxEncoder | None":
        """Open an earlier export, if a sound one is there."""
        try:
            fields = json.loads((folder / RECIPE_NAME).read_bytes())
            fields["preprocessing"] = Preprocessing(**fields["preprocessing"])
            return cls(folder, EncoderRecipe(**fields))
        except Exception:  # ONNX Runtime's errors share no base class.
            logger.debug("No usable graph in %s", folder, exc_info=True)
            return None

    def encode(self, tiles: NDArray[np.uint8], *, amp: bool = False) -> NDArray[np.float32]:
        return np.concatenate(list(self._pool.map(self._encode_one, tiles)))

    def _encode_one(self, tile: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.asarray(self._session.run(None, {INPUT_NAME: tile[None]})[0])
