"""Tiles of 256 px at 0.5 µm/px that one core reads in a second, beside OpenSlide and fastslide.

All read the same windows and resample them with the same function.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

TILE_PX = 256
RESAMPLING = Path(__file__).parents[1] / "src/pathforge/core/slide_processing/resampling.py"
tile_of = partial(runpy.run_path(str(RESAMPLING))["tile_of"], tile_px=TILE_PX)


def openslide_tiles(path, coords):
    import openslide

    slide = openslide.OpenSlide(path)
    for x, y, side, _, level in coords.tolist():
        yield tile_of(np.asarray(slide.read_region((x, y), level, (side, side)).convert("RGB")))


def fastslide_tiles(path, coords, cache_bytes=None):
    import fastslide

    slide = fastslide.FastSlide.from_file_path(path, cache=cache_bytes)
    for x, y, side, _, level in coords.tolist():
        corner = slide.convert_level0_to_level_native(x, y, level)
        yield tile_of(slide.read_region(corner, level, (side, side)).numpy()[..., :3])


@contextmanager
def opened(path):
    from pathforge.config import SlideProcessingConfig
    from pathforge.core.slide_processing.geometry import choose_geometry
    from pathforge.core.slide_processing.jobs import Tiling
    from pathforge.core.slide_processing.source import open_source
    from pathforge.core.slide_processing.views import USUAL_VIEW

    with open_source(Path(path), SlideProcessingConfig()) as source:
        geometry = choose_geometry(source.slide, source.mpp, Tiling(TILE_PX, 0.5, TILE_PX))
        yield source, geometry, source.admit(geometry, TILE_PX, [USUAL_VIEW])


def our_tiles(path, coords, least_px=None):
    with opened(path) as (source, geometry, admission):
        reader = source.reader(geometry, admission, coords, least_px)
        for batch in admission.batches(len(coords)):
            yield from reader.read(batch, tile_of)


READERS = {
    "PathForge": our_tiles,
    "PathForge at half size": partial(our_tiles, least_px=TILE_PX),
    "fastslide": fastslide_tiles,
    "fastslide with a cache": partial(fastslide_tiles, cache_bytes=128 << 20),
    "OpenSlide": openslide_tiles,
}


def time_one(name, path, coords_path):
    """Print the rate with the slide opened afresh, and the tiles' mean as a check on the work."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    read, coords = partial(READERS[name], path), np.load(coords_path)
    mean = np.mean([tile.mean() for tile in read(coords[:: len(coords) // 8])])
    start_s, tiles = time.perf_counter(), 0
    while time.perf_counter() - start_s < 0.5:
        tiles += sum(1 for _ in read(coords))
    print(tiles / (time.perf_counter() - start_s), mean)


def tissue_coords(path):
    """The tiles that extraction plans, without those that overhang the slide."""
    with opened(path) as (source, geometry, admission):
        parts = source.partitions(geometry, admission)
        coords = np.concatenate([batch for part in parts for batch in part.batches()])
    size = source.slide.width, source.slide.height
    return coords[(coords[:, :2] + geometry.footprint_px <= size).all(1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with both peers")
    args = parser.parse_args()
    for path in args.slides:
        rates, means = {name: [] for name in READERS}, []
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, coords := tissue_coords(path))
            for name in [*READERS] * args.rounds:
                python = sys.executable if "PathForge" in name else args.peer_python
                command = [python, __file__, "--one", name, path, file.name]
                done = subprocess.run(command, capture_output=True, text=True)
                rate, mean = map(float, done.stdout.split() or ("nan", "nan"))
                rates[name].append(rate)
                means.append(mean)
        assert np.nanmax(means) - np.nanmin(means) < 1, f"The readers disagree: {means}"
        print(f"{path.name}: {len(coords)} windows of {coords[0, 2]} px")
        for name, found in rates.items():
            ratios = (median(np.divide(rates[ours], found)) for ours in list(READERS)[:2])
            print(
                f"  {name}: {median(found):.0f} tiles/s; "
                + "PathForge is {:.2f} times that, and {:.2f} at half size".format(*ratios),
                flush=True,
            )


if __name__ == "__main__":
    time_one(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main()
