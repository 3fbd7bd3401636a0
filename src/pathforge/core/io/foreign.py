"""Feature files of TRIDENT, CLAM and STAMP, and plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pathforge.core.io.tensors import load_tensors
from pathforge.utils.errors import PathForgeError, SlideError, cause_of
from pathforge.utils.limits import SLIDE_TILES

FEATURE_SUFFIXES = ".h5", ".hdf5", ".pt", ".pth", ".npy", ".npz"
_MPP_AT_1X = 10.0
# STAMP's earliest files step by 224 for tiles of 256 µm.
_EARLY_STAMP_STEP, _EARLY_STAMP_UM = 224, 256.0


@dataclass(frozen=True, kw_only=True)
class ForeignFeatures:
    """Features with as much geometry as their file states.

    ``corners`` and ``footprint`` are in level-0 pixels, or in microns if ``in_microns``.
    """

    source: str
    features: NDArray[np.floating]
    corners: NDArray[np.float64] | None = None
    in_microns: bool = False
    footprint: float | None = None
    tile_px: int | None = None
    overlap_px: int = 0
    nominal_mpp: float | None = None


def read_foreign(path: Path, patches: Path | None = None) -> ForeignFeatures:
    """Read one slide's file. CLAM keeps its geometry apart, in the ``patches`` file."""
    try:
        arrays, attributes = _read_arrays(path)
        if "feats" in arrays and path.suffix.lower() in (".h5", ".hdf5"):
            found = _stamp(arrays, attributes)
        else:
            found = _plain(arrays)
            if "patch_size_level0" in attributes:
                found = _trident(found, attributes)
            elif patches:
                found = _with_patches(found, *_read_arrays(patches))
    except PathForgeError:
        raise
    except Exception as error:  # Each format's parser has errors of its own.
        raise SlideError(f"{path.name} cannot be read as features ({cause_of(error)}).") from error
    if found.corners is not None and found.corners.shape != (len(found.features), 2):
        raise SlideError(
            f"{path.name} has {len(found.features)} rows of features "
            f"for coordinates of shape {found.corners.shape}."
        )
    return found


def _read_arrays(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return {"features": np.load(path)}, {}
    if suffix == ".npz":
        with np.load(path) as archive:
            return dict(archive), {}
    if suffix in (".pt", ".pth"):
        held = load_tensors(path)
        items = held.items() if isinstance(held, dict) else [("features", held)]
        return {k: v.detach().float().numpy() for k, v in items if hasattr(v, "detach")}, {}
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        stored = {name: file[name] for name in ("features", "feats", "coords") if name in file}
        for dataset in stored.values():  # Compressed, it may be far larger than its file.
            SLIDE_TILES.check(max(dataset.shape, default=0), path.name, SlideError)
        arrays = {name: dataset[()] for name, dataset in stored.items()}
        return arrays, {**file.attrs, **(file["coords"].attrs if "coords" in file else {})}


def _plain(arrays: Mapping[str, NDArray[Any]]) -> ForeignFeatures:
    names = [name for name in ("features", "feats", "arr_0") if name in arrays]
    if not names:
        raise ValueError("it has no array named features")
    features = arrays[names[0]]
    if features.ndim == 3 and len(features) == 1:
        features = features[0]
    if features.ndim == 1 and features.size:  # One vector for the slide belongs to no tile.
        return ForeignFeatures(source="array", features=features[None])
    if features.ndim != 2 or not features.shape[1] or features.dtype.kind not in "fiu":
        raise ValueError(f"expected numbers of shape (tiles, width), not {features.shape}")
    SLIDE_TILES.check(len(features), "It", ValueError)
    corners = np.asarray(arrays["coords"], np.float64) if "coords" in arrays else None
    if corners is not None and not corners.size:
        corners = corners.reshape(0, 2)
    return ForeignFeatures(source="array", features=features, corners=corners)


def _trident(found: ForeignFeatures, attributes: Mapping[str, Any]) -> ForeignFeatures:
    return replace(
        found,
        source="trident",
        footprint=float(attributes["patch_size_level0"]),
        tile_px=int(attributes["patch_size"]),
        overlap_px=int(attributes.get("overlap", 0)),
        nominal_mpp=_MPP_AT_1X / float(attributes["level0_magnification"]),
    )


def _with_patches(
    found: ForeignFeatures, arrays: Mapping[str, NDArray[Any]], attributes: Mapping[str, Any]
) -> ForeignFeatures:
    corners = np.asarray(arrays["coords"], np.float64)
    if found.corners is not None and not np.array_equal(found.corners, corners):
        raise ValueError("its coordinates are not those of its patches file")
    found = replace(found, corners=corners)
    if "patch_size_level0" in attributes:
        return _trident(found, attributes)
    tile_px = int(attributes["patch_size"])
    footprint = tile_px * float(np.mean(attributes["downsample"]))
    return replace(found, source="clam", footprint=footprint, tile_px=tile_px)


def _stamp(arrays: Mapping[str, NDArray[Any]], attributes: Mapping[str, Any]) -> ForeignFeatures:
    found = replace(_plain(arrays), source="stamp")
    if found.corners is None:
        return found
    if width_um := attributes.get("tile_size_um", attributes.get("tile_size")):
        tile_px = int(attributes["tile_size_px"]) if "tile_size_px" in attributes else None
        return replace(found, in_microns=True, footprint=float(width_um), tile_px=tile_px)
    if (found.corners % _EARLY_STAMP_STEP).any():
        raise ValueError("it states no unit for its coordinates")
    corners = found.corners * _EARLY_STAMP_UM / _EARLY_STAMP_STEP
    return replace(
        found,
        corners=corners,
        in_microns=True,
        footprint=_EARLY_STAMP_UM,
        tile_px=_EARLY_STAMP_STEP,
    )
