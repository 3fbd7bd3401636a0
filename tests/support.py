"""Slides, cohorts and commands for the tests."""

import csv
import re
import shlex
from pathlib import Path

import cv2
import numpy as np
import tifffile
import yaml
from typer.testing import CliRunner

from pathforge.cli.app import app
from pathforge.core.datasets.synthetic import draw_tissue, write_slide
from pathforge.core.encoder_base import EncoderBase, EncoderRecipe, Preprocessing
from pathforge.core.io.h5 import (
    FeatureSpool,
    FileHandleH5,
    read_coords,
    read_features,
    write_features,
    write_tiling,
)
from pathforge.utils.registries import FEATURE_EXTRACTORS

ROOT = Path(__file__).parents[1]
TILING = "256px_0.5mpp"
GLASS, EOSIN = (243, 242, 244), (215, 130, 185)


@FEATURE_EXTRACTORS.register("colours")
class ColourEncoder(EncoderBase):
    """A user's encoder: the mean colour of each quarter of the tile."""

    batches = []  # noqa: RUF012
    probe = None  # Or it would count among the batches.

    def __init__(self, gain=1.0, api_token=None, notes=None):
        self.gain = gain
        steps = Preprocessing(input_px=32, interpolation="bilinear")
        self.recipe = EncoderRecipe(
            weights_digest=str(gain), preprocessing=steps, pooling="", dim=12
        )

    def encode(self, tiles, *, amp=False):
        self.batches.append(len(tiles))
        means = tiles.reshape(-1, 2, 16, 2, 16, 3).mean((2, 4), dtype=np.float32)
        return means.reshape(-1, 12) * self.gain


def pathforge(command):
    """Run a command line in this process. Anything but an exit is raised."""
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    """Return the examples on a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def tissue(seed=0, side_px=1024):
    return draw_tissue(np.random.default_rng(seed), side_px, has_lesion=bool(seed % 2))


def gradient(width, height):
    """An image whose red gives x and whose green gives y."""
    rows, columns = np.mgrid[:height, :width]
    planes = columns * 255 / width, rows * 255 / height, np.full(rows.shape, 128)
    return np.stack(planes, axis=-1).round().astype(np.uint8)


def write_tiff(path, image, mpp=0.5, scales=(1,), **options):
    """Write a lossless tiled pyramid, unless the options say otherwise."""
    options = {"tile": (128, 128), "compression": "zlib", "photometric": "rgb"} | options
    if mpp:
        options = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"} | options
    with tifffile.TiffWriter(path) as writer:
        for scale in scales:
            height, width = image.shape[0] // scale, image.shape[1] // scale
            whole = image[: height * scale, : width * scale]
            level = (
                cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)
                if scale > 1
                else image
            )
            writer.write(level, subfiletype=int(scale > 1), metadata=None, **options)
    return Path(path)


def damage_tiles(path, indices, level=0):
    """Cut some JPEG tiles short by shrinking their byte counts."""
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tag = tiff.pages[level].tags["TileByteCounts"]
        tag.overwrite([n * 2 // 3 if i in indices else n for i, n in enumerate(tag.value)])


class Project:
    """A folder with a table and a configuration."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.slides, self.artifacts = self.folder / "slides", self.folder / "artifacts"
        self.results = self.folder / "experiments" / "project"
        self.config, self.table = self.folder / "config.yaml", self.folder / "table.csv"
        self.slides.mkdir(parents=True, exist_ok=True)
        self.rows, self.datasets = [], {"main": "training"}

    def add_slide(self, name, image=None, **cells):
        path = self.slides / f"{name}.tiff"
        path.parent.mkdir(exist_ok=True)
        write_slide(path, tissue(len(self.rows)) if image is None else image, 0.5)
        self.rows.append({"slide": path.stem, **cells})
        return path

    def add_bag(self, name, features, **cells):
        """Store features with no slide and no recipe."""
        path = self.artifacts / f"{name}.h5"
        with FileHandleH5(path, "w") as handle:
            coords = np.tile(np.int32([0, 0, 256, 256, 0]), (len(features), 1))
            write_tiling(
                handle, TILING, coords, {"tile_px": 256, "tile_mpp": 0.5, "stride_px": 256}
            )
            spool = FeatureSpool(path, features.shape[1])
            spool.append(features)
            write_features(handle, TILING, "colours", spool, None)
        self.rows.append({"slide": name, **cells})

    def configure(self, experiment=(), grid=(), dataset=(), **sections):
        if self.rows:
            write_csv(self.table, self.rows)
        folders = {"slides_dir": "slides", "artifacts_dir": "artifacts"} | dict(dataset)
        settings = {
            "experiment": {"annotation_file": self.table.name} | dict(experiment),
            "datasets": [
                {"name": n, "used_for": use} | folders for n, use in self.datasets.items()
            ],
            "benchmark_parameters": {"feature_extraction": ["colours"]} | dict(grid),
        }
        self.config.write_text(yaml.safe_dump(settings | sections))
        return self.config

    def run(self, command="features run", **settings):
        return pathforge(f"{command} --config {self.configure(**settings)}")

    def outcomes(self):
        return {row["slide"]: row for row in read_csv(self.results / "slides.csv")}

    def stored(self, slide, name="colours", tiling=TILING):
        with FileHandleH5(self.artifacts / f"{slide}.h5", "r") as handle:
            return read_coords(handle, tiling), read_features(handle, tiling, name)


def add_cohort(project, patients=30, dataset="main", seed=0, signal=3.0, slides_each=1, dim=8):
    """Bags in which a share of the tiles is shifted. The share sets every label."""
    rng = np.random.default_rng(seed)
    for number in range(patients):
        share = rng.uniform(0.2, 0.6) if number % 2 else 0.0
        death, censoring = rng.exponential(60 * np.exp(-7 * share)), rng.uniform(30, 150)
        for section in range(slides_each):
            features = rng.normal(size=(rng.integers(12, 24), dim))
            features[: round(share * len(features)), :3] += signal
            project.add_bag(
                f"{dataset}-{number:02d}-{section}",
                features,
                dataset=dataset,
                patient=f"{dataset}-{number:02d}",
                category="tumour" if share else "benign",
                share=round(share, 4),
                time=round(min(death, censoring) + 0.01, 2),
                event=int(death <= censoring),
            )


def add_marked_slides(project):
    """Slides of nine tiles. In every other one a single tile is darker, which sets the labels."""
    project.datasets, rng = {"train": "training", "test": "testing"}, np.random.default_rng(0)
    for dataset, count in (("train", 16), ("test", 6)):
        for number in range(count):
            image, is_marked = (
                tissue(len(project.rows) * 2, 2048)[640:1408, 640:1408].copy(),
                number % 2,
            )
            x, y = (256 * rng.integers(0, 3, 2)).tolist()
            if is_marked:
                image[y : y + 256, x : x + 256] = image[y : y + 256, x : x + 256] * (0.7, 0.5, 0.8)
            project.add_slide(
                f"{dataset}-{number:02d}",
                image,
                dataset=dataset,
                patient=f"patient-{dataset}-{number}",
                category="marked" if is_marked else "clear",
                time=round(rng.uniform(1, 10) if is_marked else rng.uniform(20, 30), 1),
                event=is_marked,
                x=x,
                y=y,
            )
