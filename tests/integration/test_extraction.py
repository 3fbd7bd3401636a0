"""``features run``, from slides on disk to artifacts."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from types import SimpleNamespace

import h5py
import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image
from support import (
    EOSIN,
    GLASS,
    TILING,
    ColourEncoder,
    damage_tiles,
    gradient,
    pathforge,
    read_csv,
    tissue,
    write_tiff,
)

from pathforge import FeatureExtractionPolicy
from pathforge.core.io.h5 import FileHandleH5, read_inventory, read_overview, read_tissue
from pathforge.core.io.slides.tiff import TiffSlide
from pathforge.core.slide_processing.geojson import read_regions

EVERYTHING = {"min_tissue_percent": 0}


@pytest.fixture
def decodes(monkeypatch):
    """The level-0 blocks that are decoded."""
    seen, read_block = [], TiffSlide.read_block

    def counting(self, level, row, column):
        seen.extend([(row, column)] if level == 0 else [])
        return read_block(self, level, row, column)

    monkeypatch.setattr(TiffSlide, "read_block", counting)
    return seen


def test_the_artifact_meets_the_contract(project):
    project.add_slide("a")
    result = project.run()
    assert (result.exit_code, "1 done" in result.stdout) == (0, True)
    with h5py.File(project.artifacts / "a.h5") as file:
        datasets = []
        file.visititems(
            lambda _, node: datasets.append(node) if isinstance(node, h5py.Dataset) else None
        )
        assert {dataset.attrs["status"] for dataset in datasets} == {"complete"}
        coords, features = file[f"bags/{TILING}/coords"], file[f"bags/{TILING}/features/colours"]
        assert (coords.dtype, coords.shape, features.dtype, features.shape) == (
            "int32",
            (12, 5),
            "float32",
            (12, 12),
        )
        assert (features.chunks, features.compression) == (None, None)
        spec = json.loads(file[f"bags/{TILING}/tiling_spec"][()])
        assert (
            spec.items()
            >= {"tile_px": 256, "tile_mpp": 0.5, "stride_px": 256, "coord_space": "level0"}.items()
        )
        recipe = json.loads(features.attrs["recipe"])
        assert recipe["slide_digest"] == json.loads(file.attrs["slide"])["digest"]
        assert recipe["tiling"]["segmentation_method"] == "default"
        assert file.attrs["pathforge_format_version"] == 1
        ((outline,),) = json.loads(file["annotations/tissue"][()])
        assert outline[0] == outline[-1]
        picture = Image.open(BytesIO(bytes(file[f"bags/{TILING}/tiles_overview"][()])))
        assert picture.width * spec["tiles_overview_downscale_x"] == pytest.approx(1024)


@pytest.mark.parametrize(
    ("mpp", "tile_mpp", "level", "read_px"),
    [(0.504, 0.5, 0, 254), (0.23, 0.5, 0, 557), (0.2527, 1.0, 1, 253), (0.25, 1.5, 1, 384)],
)
def test_tiles_have_the_requested_size_and_place(project, mpp, tile_mpp, level, read_px):
    width, height = 3203, 2405
    write_tiff(project.slides / "a.tif", gradient(width, height), mpp, scales=(1, 4))
    project.rows.append({"slide": "a"})
    project.run(grid={"tile_mpp": [tile_mpp]}, slide_processing=EVERYTHING)
    coords, features = project.stored("a", tiling=f"256px_{tile_mpp:g}mpp")
    assert (coords[:, 2:] == (read_px, read_px, level)).all()
    side = 256 * tile_mpp / mpp
    inside = (coords[:, :2] + side <= (width, height)).all(1)
    assert inside.sum() >= 2
    # Red tells the x of each quarter's centre, and green its y.
    for quarter, share in ((0, 0.25), (3, 0.75)):
        expected = (coords[inside, :2] + share * side) / (width, height) * 255
        assert np.abs(features[inside, 3 * quarter : 3 * quarter + 2] - expected).max() < 0.8
    assert (features[-1, 9:] > 200).all()  # Beyond the slide is white.


@pytest.mark.parametrize("spacing", [{"overlap_px": 8}, {"stride_px": 24}])
def test_partitions_join_into_one_overlapping_grid(project, spacing, decodes):
    write_tiff(project.slides / "a.tif", gradient(2800, 900), scales=(1, 4))
    project.rows.append({"slide": "a"})
    project.run(grid={"tile_px": [32]}, slide_processing=EVERYTHING | spacing)
    coords, _ = project.stored("a", tiling="32px_0.5mpp")
    grid = [(x, y) for x in range(0, 2800 - 8, 24) for y in range(0, 900 - 8, 24)]
    assert sorted(map(tuple, coords[:, :2].tolist())) == grid
    assert len(decodes) == len(set(decodes)) == 22 * 8


def test_a_tile_is_decoded_once_for_all_encoders_and_never_again(project, decodes):
    project.add_slide("a", tissue(side_px=2816))
    grid = {
        "feature_extraction": ["colours", {"twice": {"model": "colours", "gain": 2}}],
        "color_norm": [None],
    }
    project.run(grid=grid)
    assert len(decodes) == len(set(decodes)) > 50
    assert np.allclose(project.stored("a", "twice")[1], 2 * project.stored("a")[1])
    decodes.clear()
    before = (project.artifacts / "a.h5").stat().st_mtime_ns
    assert "2 reused" in project.run(grid=grid).stdout
    assert (decodes, (project.artifacts / "a.h5").stat().st_mtime_ns) == ([], before)


def test_a_new_encoder_keeps_the_stored_tiles_and_features(project):
    project.add_slide("a")
    project.run()
    coords, features = project.stored("a")
    project.run(grid={"feature_extraction": [{"org/new": {"model": "colours", "gain": 3}}]})
    assert np.array_equal(project.stored("a")[1], features)
    assert np.array_equal(project.stored("a", "org--new")[0], coords)


def test_batch_size_workers_and_budget_do_not_change_features(project):
    project.add_slide("a", tissue(side_px=2048))
    project.run()
    expected = project.stored("a")
    for settings, largest in (
        ({"feature_extraction": {"batch_size": 5, "num_workers": 3}}, 5),
        ({"memory_budget_mb": 8, "feature_extraction": {"num_workers": 1}}, 6),
    ):
        shutil.rmtree(project.artifacts)
        ColourEncoder.batches.clear()
        assert project.run(slide_processing=settings).exit_code == 0
        assert 1 < max(ColourEncoder.batches) <= largest
        assert all(map(np.array_equal, project.stored("a"), expected))


def test_a_budget_that_cannot_be_met_gives_the_figure_needed(project):
    project.add_slide("a")
    refused = project.run(slide_processing={"memory_budget_mb": 1})
    assert (refused.exit_code, list(project.artifacts.glob("*.h5"))) == (2, [])
    needed = int(refused.stderr.split("at least ")[1].strip(". \n"))
    assert project.run(slide_processing={"memory_budget_mb": needed - 1}).exit_code == 2
    assert project.run(slide_processing={"memory_budget_mb": needed}).exit_code == 0


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"slide_processing": {"segmentation_method": "otsu"}}, "segmentation_method"),
        ({"slide_processing": {"min_tissue_percent": 90}}, "min_tissue_percent 10, not 90"),
        ({"slide_processing": {"overlap_px": 64}}, "stride_px 256, not 192"),
        ({"slide_processing": {"apply_icc_profile": True}}, "apply_icc_profile"),
        ({"dataset": {"fallback_mpp": 0.25}}, "fallback_mpp"),
        ({"grid": {"feature_extraction": [{"colours": {"gain": 2}}]}}, "other encoder weights"),
    ],
)
def test_conflicting_settings_are_refused_until_overwritten(project, change, named):
    write_tiff(project.slides / "a.tif", tissue(), mpp=None)
    project.rows.append({"slide": "a"})
    base = {"dataset": {"fallback_mpp": 0.5}}
    project.run(**base)
    before = (project.artifacts / "a.h5").read_bytes()
    refused = project.run(**base | change)
    assert (refused.exit_code, named in refused.stderr) == (2, True)
    assert (project.artifacts / "a.h5").read_bytes() == before
    assert "1 done" in project.run("features run --overwrite", **base | change).stdout
    assert "1 reused" in project.run(**base | change).stdout


def test_a_changed_slide_is_extracted_again_even_under_its_old_date(project):
    path = write_tiff(project.slides / "a.tif", tissue(0), compression=None)
    project.rows.append({"slide": "a"})
    project.run()
    before, status = project.stored("a")[1], path.stat()
    write_tiff(path, tissue(1), compression=None)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert "1 done" in project.run().stdout
    assert not np.array_equal(project.stored("a")[1], before)


def test_a_slide_that_changes_while_it_is_read_is_not_stored(project, monkeypatch):
    path, read_block = project.add_slide("a"), TiffSlide.read_block

    def appending(self, *block):
        with path.open("ab") as file:
            file.write(b"\0")
        return read_block(self, *block)

    monkeypatch.setattr(TiffSlide, "read_block", appending)
    assert "changed while" in project.run().stderr
    assert not (project.artifacts / "a.h5").exists()


def test_bad_slides_never_stop_the_others(project):
    (project.slides / "corrupt.svs").write_bytes(b"II*\0" + bytes(range(200)))
    write_tiff(project.slides / "unscaled.tif", tissue(), mpp=None)
    write_tiff(project.slides / "coarse.tif", tissue(), mpp=2.0)
    project.rows += [{"slide": name} for name in ("corrupt", "missing", "unscaled", "coarse")]
    project.add_slide("blank", np.full((600, 600, 3), GLASS, np.uint8))
    project.add_slide("<b>good")
    assert project.run(experiment={"report": True}).exit_code == 1
    rows = project.outcomes()
    assert [row["status"] for row in rows.values()] == ["failed"] * 4 + ["empty", "done"]
    causes = "damaged", "No file", "fallback_mpp", "too coarse"
    assert all(cause in row["error"] for cause, row in zip(causes, rows.values(), strict=False))
    assert (rows["blank"]["tiles"], project.stored("blank")[1].shape) == ("0", (0, 12))
    page = (project.results / "overviews.html").read_text()
    assert "4 failed, 1 empty" in page
    assert (page.count("<img"), "&lt;b&gt;good" in page, "<b>good" in page) == (2, True, False)


def test_damaged_tiles_are_dropped_and_counted_up_to_a_limit(project):
    image = tissue(side_px=2048)
    project.add_slide("sound", image)
    damage_tiles(project.add_slide("scratched", image), {8 * 4 + 4})
    damage_tiles(project.add_slide("ruined", image), set(range(24, 40)))
    damage_tiles(project.add_slide("coarse level", tissue(side_px=3072)), {4}, level=1)
    project.run()
    rows = project.outcomes()
    assert int(rows["scratched"]["tiles"]) == int(rows["sound"]["tiles"]) - 1
    assert rows["scratched"]["unreadable_tiles"] == "1"
    coords, features = project.stored("sound")
    assert np.array_equal(project.stored("scratched")[1], features[(coords[:, :2] != 1024).any(1)])
    assert "cannot be decoded" in rows["ruined"]["error"]
    assert [1536, 1536] in project.stored("coarse level")[0][:, :2].tolist()


def test_non_finite_features_fail_only_their_encoder(project):
    project.add_slide("a")
    result = project.run(
        grid={"feature_extraction": ["colours", {"wild": {"model": "colours", "gain": 1e38}}]}
    )
    assert (result.exit_code, "NaN or infinite" in result.stderr) == (1, True)
    assert list(read_inventory(project.artifacts / "a.h5").tilings[TILING].features) == ["colours"]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_plain_images_extract_with_a_fallback(project, suffix):
    Image.fromarray(tissue()).save(project.slides / f"a.{suffix}", dpi=(300, 300))
    project.rows.append({"slide": "a", "fallback_mpp": "0,5"})
    project.run()
    assert [project.outcomes()["a"][key] for key in ("status", "tiles", "mpp")] == [
        "done",
        "12",
        "0.5",
    ]


def test_label_and_macro_images_reach_no_output(project):
    magenta, options = np.full((256, 256, 3), (255, 0, 255), np.uint8), {"metadata": None}
    with tifffile.TiffWriter(project.slides / "a.svs") as writer:
        writer.write(
            tissue(), tile=(256, 256), description="Aperio\nx|MPP = 0.5|Patient = Doe", **options
        )
        writer.write(magenta, description="Aperio\nthumbnail", **options)
        writer.write(magenta, subfiletype=1, description="Aperio\nlabel 256x256", **options)
        writer.write(magenta, subfiletype=9, description="Aperio\nmacro 256x256", **options)
    project.rows.append({"slide": "a"})
    assert project.run(grid={"tile_mpp": [2.0]}).exit_code == 0
    with FileHandleH5(project.artifacts / "a.h5", "r") as handle:
        picture = np.asarray(Image.open(BytesIO(read_overview(handle, "256px_2mpp"))))
    assert not (np.abs(picture.astype(int) - (255, 0, 255)).max(2) < 40).any()
    assert project.stored("a", tiling="256px_2mpp")[0].tolist() == [[0, 0, 1024, 1024, 0]]
    assert b"Doe" not in (project.artifacts / "a.h5").read_bytes()


def test_no_tile_touches_pen_and_its_neighbours_stay(project):
    image = np.tile(tissue()[256:768, 256:768], (5, 7, 1))
    image[:, :1024] = GLASS
    image[:, 700:1100] = (20, 110, 70)
    project.add_slide("a", image)
    project.run()
    columns = set(project.stored("a")[0][:, 0].tolist())
    assert (min(columns) in (1280, 1536), max(columns)) == (True, 3328)
    project.run(
        "features run --overwrite", slide_processing={"segmentation_method": "conservative"}
    )
    assert project.stored("a")[0][:, 0].min() == 512


def test_an_island_and_a_specimen_far_smaller_than_a_tile_survive(project):
    image = np.full((4096, 4096, 3), GLASS, np.uint8)
    image[1100:1400, 1100:1400] = tissue()[300:600, 300:600]
    project.add_slide("a", image)
    project.run(grid={"tile_mpp": [0.5, 2.0]})
    assert len(project.stored("a")[0]) >= 3
    assert project.stored("a", tiling="256px_2mpp")[0][:, :2].tolist() == [[1024, 1024]]


def square(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


def feature(rings, name="Tumor"):
    geometry = {"type": "Polygon", "coordinates": rings}
    return {
        "type": "Feature",
        "geometry": geometry,
        "properties": {"classification": {"name": name}},
    }


def test_regions_from_qupath(project):
    project.add_slide("marked", np.full((1024, 1280, 3), EOSIN, np.uint8))
    project.add_slide("unmarked")
    holed = feature([square(0, 0, 768), square(256, 256, 256)])
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [900, 900]}}
    features = [
        holed,
        feature([square(1024, 0, 256)]),
        feature([square(600, 600, 20)], "Ignore*"),
        point,
    ]
    regions = project.folder / "marked.tiff.geojson"
    regions.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    settings = {"dataset": {"tissue_annotations_dir": "."}}
    refused = project.run(**settings)
    assert (refused.exit_code, "no GeoJSON for unmarked" in refused.stderr) == (2, True)
    settings["dataset"]["allow_unannotated"] = True
    assert project.run(**settings).exit_code == 0
    cells = {(x // 256, y // 256) for x, y in project.stored("marked")[0][:, :2].tolist()}
    assert cells == {(x, y) for x in range(3) for y in range(3)} - {(1, 1), (2, 2)} | {(4, 0)}
    with FileHandleH5(project.artifacts / "marked.h5", "r") as handle:
        assert [ring.tolist() for ring in read_tissue(handle)[0]] == holed["geometry"][
            "coordinates"
        ]
    regions.write_text(json.dumps([holed]))
    assert "other regions" in project.run(**settings).stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not valid GeoJSON"),
        ("[]", "no polygon"),
        (json.dumps(feature([square(9000, 0, 9)])), "outside"),
    ],
)
def test_unusable_regions_fail_their_slide(project, content, cause):
    project.add_slide("a")
    (project.folder / "a.geojson").write_text(content)
    assert cause in project.run(dataset={"tissue_annotations_dir": "."}).stderr


def test_stored_features_need_no_slide_files(project):
    project.add_slide("a")
    project.run()
    shutil.rmtree(project.slides)
    assert "1 reused" in project.run().stdout


def test_damaged_and_newer_artifacts_are_left_alone(project):
    for name in "ab":
        project.add_slide(name)
    project.run()
    with h5py.File(project.artifacts / "b.h5", "a") as file:
        file.attrs["pathforge_format_version"] = 99
    (project.artifacts / "a.h5").write_bytes((project.artifacts / "a.h5").read_bytes()[:3000])
    before = [path.read_bytes() for path in sorted(project.artifacts.glob("*.h5"))]
    result = project.run("features run --overwrite")
    assert ("is damaged" in result.stderr, "Upgrade PathForge" in result.stderr) == (True, True)
    assert [path.read_bytes() for path in sorted(project.artifacts.glob("*.h5"))] == before


def test_a_killed_writer_loses_nothing_and_blocks_nobody(project):
    project.add_slide("a")
    project.run()
    path = project.artifacts / "a.h5"
    before = path.read_bytes()
    code = f"""
import os
from pathforge.core.io.h5 import FileHandleH5
with FileHandleH5({str(path)!r}) as handle:
    del handle.h5["bags"]
    handle.h5.flush()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert path.read_bytes() == before
    assert project.run(grid={"feature_extraction": [{"new": {"model": "colours"}}]}).exit_code == 0
    assert not list(project.artifacts.glob(".pathforge/*.new"))


def test_array_jobs_that_meet_on_a_slide_keep_both_results(project):
    path, policies = project.add_slide("a"), []
    for name in ("first", "second"):
        config = project.configure(grid={"feature_extraction": [{name: {"model": "colours"}}]})
        policies.append(FeatureExtractionPolicy(config))
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda policy: policy.process_slide("main", path), policies))
    assert [result.failures for result in results] == [[], []]
    assert np.array_equal(project.stored("a", "first")[1], project.stored("a", "second")[1])
    result = pathforge(f"features slide --config {config} --dataset main --input {path}")
    assert ("1 reused" in result.stdout, project.results.exists()) == (True, False)


def test_files_and_threads_are_released(project):
    for number in range(12):
        project.add_slide(f"s{number}", tissue(side_px=256))
    counts = psutil.Process().num_fds(), threading.active_count()
    assert "12 done" in project.run().stdout
    assert psutil.Process().num_fds() <= counts[0]
    assert threading.active_count() <= counts[1]


def test_saved_tiles_are_the_slides_pixels(project):
    write_tiff(project.slides / "a.tif", image := tissue())
    project.rows.append({"slide": "a"})
    project.run()
    assert not (project.artifacts / "tiles").exists()
    project.run(slide_processing={"save_tiles": True})
    pathforge(
        f"features export --config {project.config} --format tiles --output {project.folder}/out"
    )
    for folder in (
        project.artifacts / "tiles" / TILING / "a",
        project.folder / "out/main" / TILING / "a",
    ):
        assert len(list(folder.glob("*.png"))) == 12
        assert np.array_equal(Image.open(folder / "256_512.png"), image[512:768, 256:512])


def test_the_audit_is_the_plan_that_was_read(project):
    path = project.add_slide("Jane Doe")
    project.run(grid={"feature_extraction": ["resnet18"]})
    text = pathforge(f"plan '{path}'").stdout
    audit = json.loads(text)
    with h5py.File(project.artifacts / "Jane Doe.h5") as file:
        assert json.loads(file[f"bags/{TILING}/plan_digests"][()]) == [
            p["digest"] for p in audit["partitions"]
        ]
    assert (audit["selected_count"], "Jane" in text) == (12, False)
    assert pathforge(f"plan '{path}' --memory-budget-mb 1").exit_code == 2


def test_every_real_slide_extracts_or_is_refused_for_a_true_reason(project, data):
    project.rows += [{"slide": path.name} for path in sorted((data / "slides").iterdir())]
    project.run(dataset={"slides_dir": str(data / "slides"), "fallback_mpp": 0.5})
    rows = {row["slide"]: row for row in read_csv(project.results / "slides.csv")}
    assert "too coarse" in rows.pop("camelyon_dicom_jpeg")["error"]
    assert {row["status"] for row in rows.values()} == {"done"}
    assert [rows[name]["mpp"] for name in ("CMU-1-Small-Region", "OS-1-detail")] == [
        "0.499",
        "0.2271",
    ]
    project.rows = [{"slide": "camelyon_dicom_jpeg"}]
    coarse = {"tile_px": [64], "tile_mpp": [32]}
    assert "1 done" in project.run(dataset={"slides_dir": str(data / "slides")}, grid=coarse).stdout


@pytest.mark.parametrize("name", ["dlup_qupath05", "histoqc_holed", "luna_object_classification"])
def test_real_geojson_files_are_read(data, name):
    canvas = SimpleNamespace(width=200_000, height=200_000, bounds_origin=(0, 0))
    regions = read_regions(data / "annotations" / f"{name}.geojson", canvas)
    rings = [len(polygon) for polygon in regions.tissue.polygons]
    assert (len(rings), max(rings) > 1) == (3 if name.startswith("dlup") else 1, "holed" in name)
