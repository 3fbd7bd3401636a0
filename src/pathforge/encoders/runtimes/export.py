"""Export an encoder to ONNX, and keep the graph only if it agrees with torch."""

import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from pathforge.encoders.runtimes.onnx import GRAPH_NAME, INPUT_NAME, RECIPE_NAME, OnnxEncoder
from pathforge.encoders.runtimes.torch import TorchEncoder
from pathforge.utils.digests import canonical_json
from pathforge.utils.files import write_text
from pathforge.utils.locks import locked

_MOST_RELATIVE_ERROR = 1e-3


def export_graph(source: TorchEncoder, folder: Path) -> OnnxEncoder:
    """Write the graph, then its recipe, whose presence marks the export as finished."""
    with locked(folder / "export.lock"):
        if exported := OnnxEncoder.cached(folder):  # Another process was quicker.
            return exported
        (folder / RECIPE_NAME).unlink(missing_ok=True)
        side_px = source.recipe.preprocessing.input_px
        rng = np.random.default_rng(0)
        tiles = rng.integers(0, 256, (3, side_px, side_px, 3), np.uint8)
        tiles[1] = tiles[1] // 4 + np.array([180, 110, 160], np.uint8)  # About the colour of eosin.
        for name in ("torch.onnx", "onnxscript", "onnx_ir"):
            logging.getLogger(name).setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                source.network,
                (torch.from_numpy(tiles[:1]),),
                folder / GRAPH_NAME,
                input_names=[INPUT_NAME],
                dynamo=True,
                external_data=True,
                verbose=False,
            )
        exported = OnnxEncoder(folder, source.recipe)
        expected = source.encode(tiles)
        error = np.linalg.norm(exported.encode(tiles) - expected, axis=1)
        if not (error <= _MOST_RELATIVE_ERROR * np.linalg.norm(expected, axis=1)).all():
            raise ArithmeticError("the graph's features differ from torch's")
        write_text(folder / RECIPE_NAME, canonical_json(asdict(source.recipe)))
    return exported
