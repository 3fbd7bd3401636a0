"""The slide artifact: one HDF5 file for each slide."""

from pathforge.core.io.h5.base import FileHandleH5, open_artifact
from pathforge.core.io.h5.features import FeatureSpool, read_features, write_features
from pathforge.core.io.h5.heatmaps import Heatmap, read_heatmaps, write_heatmaps
from pathforge.core.io.h5.inventory import Inventory, StoredFeatures, StoredTiling, read_inventory
from pathforge.core.io.h5.tiles import Coords, read_coords, read_overview, write_tiling
from pathforge.core.io.h5.tissue import Polygon, read_tissue, write_tissue

__all__ = [
    "Coords",
    "FeatureSpool",
    "FileHandleH5",
    "Heatmap",
    "Inventory",
    "Polygon",
    "StoredFeatures",
    "StoredTiling",
    "open_artifact",
    "read_coords",
    "read_features",
    "read_heatmaps",
    "read_inventory",
    "read_overview",
    "read_tissue",
    "write_features",
    "write_heatmaps",
    "write_tiling",
    "write_tissue",
]
