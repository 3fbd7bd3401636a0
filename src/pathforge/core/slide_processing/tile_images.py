"""Stored tiles as PNG files."""

import hashlib
from io import BytesIO
from pathlib import Path

from PIL import Image

from pathforge.config import SlideProcessingConfig
from pathforge.core.io.h5 import open_artifact, read_coords, read_inventory
from pathforge.core.io.slides import Pixels
from pathforge.core.slide_processing.geometry import stored_geometry
from pathforge.core.slide_processing.jobs import Tiling
from pathforge.core.slide_processing.resampling import tile_of
from pathforge.core.slide_processing.source import open_source
from pathforge.utils.digests import digest_of
from pathforge.utils.errors import SlideError
from pathforge.utils.files import replacing_folder

_MARK = ".tiles"


def save_tile_images(
    slide_path: Path,
    artifact_path: Path,
    fallback_mpp: float | None,
    tiling: Tiling,
    settings: SlideProcessingConfig,
    folder: Path,
) -> None:
    """Fill ``folder`` with ``{x}_{y}.png`` for each stored tile, unless it is up to date."""
    record = read_inventory(artifact_path).slide
    with open_artifact(artifact_path) as handle:
        coords = read_coords(handle, tiling.id)
    mark = digest_of(
        [record, hashlib.sha256(coords.tobytes()).hexdigest(), settings.apply_icc_profile]
    )
    if (folder / _MARK).is_file():
        if (folder / _MARK).read_text() == mark:
            return
    elif folder.exists():
        raise SlideError(f"{folder} was not written by PathForge, so it is left as it is.")

    def as_png(window: Pixels) -> bytes:
        buffer = BytesIO()
        Image.fromarray(tile_of(window, tiling.tile_px)).save(buffer, "png", compress_level=1)
        return buffer.getvalue()

    with (
        replacing_folder(folder) as draft,
        open_source(slide_path, settings, fallback_mpp, expected=record) as source,
    ):
        geometry = stored_geometry(source.slide, source.mpp, tiling, coords)
        for batch, pngs in source.read_stored(geometry, coords, tiling.tile_px, as_png):
            for (x, y), png in zip(coords[batch, :2], pngs, strict=True):
                if png is None:
                    raise SlideError(f"The tile at {x}, {y} cannot be decoded.")
                (draft / f"{x}_{y}.png").write_bytes(png)
        (draft / _MARK).write_text(mark)
