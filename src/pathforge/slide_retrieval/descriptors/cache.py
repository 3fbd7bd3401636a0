"""A slide's descriptors, read from its retrieval artifact or else computed and stored there."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pathforge.config import SlideProcessingConfig
from pathforge.core.datasets import WSI
from pathforge.core.io.h5 import (
    Coords,
    Inventory,
    open_artifact,
    read_coords,
    read_inventory,
)
from pathforge.core.io.slide_retrieval.descriptors import (
    descriptor_exists,
    read_descriptor,
    write_descriptor,
)
from pathforge.core.slide_processing.geometry import stored_geometry
from pathforge.core.slide_processing.jobs import Tiling
from pathforge.core.slide_processing.source import open_source
from pathforge.slide_retrieval.descriptors.base import DescriptorBase
from pathforge.slide_retrieval.representation_strategies.storage import sample_artifact_path
from pathforge.utils.digests import digest_of
from pathforge.utils.errors import SlideError


@dataclass(frozen=True)
class TiledSlide:
    """A slide with one of its stored tilings."""

    wsi: WSI
    tiling: Tiling
    settings: SlideProcessingConfig
    held: Inventory
    coords: Coords

    @classmethod
    def read(cls, wsi: WSI, tiling: Tiling, settings: SlideProcessingConfig) -> "TiledSlide":
        """Read the tiling from the slide's artifact."""
        with open_artifact(wsi.artifact_path) as handle:
            coords = read_coords(handle, tiling.id)
        return cls(wsi, tiling, settings, read_inventory(wsi.artifact_path), coords)

    @cached_property
    def coords_digest(self) -> str:
        """Identifies the tiles' places and their order."""
        return hashlib.sha256(self.coords.tobytes()).hexdigest()

    def source_of(self, descriptor: DescriptorBase) -> str:
        """Return a digest of all that a descriptor's rows depend on."""
        pixels = self.held.slide, self.settings.apply_icc_profile
        return digest_of([self.coords_digest, pixels, descriptor.digest])

    def described(self, descriptor: DescriptorBase) -> NDArray[np.float32]:
        """Return the (N, D) descriptor, computing it unless a current one is stored."""
        path = sample_artifact_path(self.wsi.artifact_path.parent, "slide", self.wsi.slide)
        address, source = (self.tiling.id, descriptor.name), self.source_of(descriptor)
        # Another program records no source. Its descriptors are trusted only with its own tiles.
        trusted = [source] if self.held.tilings[self.tiling.id].recipe else [source, None]
        if path.exists():
            with open_artifact(path) as handle:
                for digest in trusted:
                    if descriptor_exists(
                        handle,
                        *address,
                        expected_rows=len(self.coords),
                        expected_dim=descriptor.dim,
                        expected_attrs=descriptor.contract | {"source": digest},
                    ):
                        return read_descriptor(handle, *address)
        rows = self._computed(descriptor)
        with open_artifact(path, "a") as handle:
            write_descriptor(handle, *address, rows, attrs=descriptor.contract | {"source": source})
        return rows

    def _computed(self, descriptor: DescriptorBase) -> NDArray[np.float32]:
        wsi, rows = self.wsi, np.empty((len(self.coords), descriptor.dim), np.float32)
        if wsi.path is None:
            raise SlideError(f"{descriptor.name} needs the slide's pixels. {wsi.absence}")
        expected = self.held.slide
        with open_source(wsi.path, self.settings, wsi.fallback_mpp, expected=expected) as source:
            tiles = stored_geometry(source.slide, source.mpp, self.tiling, self.coords)
            geometry, corners = descriptor.windows(source, tiles, self.coords)
            batches = source.read_stored(geometry, corners, descriptor.input_px, descriptor.prepare)
            for batch, windows in batches:
                images = [window for window in windows if window is not None]
                if len(images) < len(batch):
                    raise SlideError(f"Some pixels that {descriptor.name} needs are damaged.")
                rows[batch] = descriptor.describe(images)
        return rows
