"""Input past a stated limit is refused at once, under caps on memory and processor time."""

import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import pytest
import tifffile
import xlsxwriter
from support import tissue, write_tiff

from pathforge.utils import limits

PATHFORGE = Path(sys.executable).with_name("pathforge")
CAPS = 'ulimit -v 2000000; ulimit -t 20; exec "$@"'
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def refusal(project, command="check"):
    words = [PATHFORGE, *command.split(), "--config", project.config]
    done = subprocess.run(["sh", "-c", CAPS, "sh", *words], capture_output=True, text=True)
    assert done.returncode in (1, 2) and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    project.add_slide("a", tissue(0, 512))
    project.configure(plugins=["support"])
    return project


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BOMB, "aliases written out"),
        ("a: &a [*a]", "aliases written out"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 5000}]", "aliases written out"),
        ("a: " + "[" * 100_000, "levels of nesting"),
        ("#" * 300_000, "250,000 bytes"),
        (f"benchmark_parameters: {{seeds: {[*range(5000)]}}}", "1000 values at most"),
        (f"benchmark_parameters: {{epochs: &n {[*range(1, 900)]}, z_dim: *n}}", "10,000 comb"),
        ("benchmark_parameters: {tile_px: 100000}", "less than or equal to 4096"),
        ("mil: {z_dim: 1000000}", "less than or equal to 16384"),
    ],
    ids=range(9),
)
def test_configurations(project, text, words):
    project.config.write_text(text)
    assert words in refusal(project)


def test_aliases_within_the_limit_work(project):
    project.config.write_text(
        "experiment: {annotation_file: table.csv}\nplugins: [support]\n"
        "benchmark_parameters: {feature_extraction: colours}\n"
        "datasets: [{<<: &folders {slides_dir: slides, artifacts_dir: artifacts}, name: a}]"
    )
    assert subprocess.run([PATHFORGE, "check", "-c", project.config]).returncode == 0


def test_tables(project):
    sparse(project.table, 50 << 30)
    assert "100,000,000 bytes" in refusal(project)
    project.table.write_text("slide\n" * 2_000_000)
    assert "1,100,000 rows" in refusal(project)
    project.table.write_text("slide" + ",x" * 10_000 + "\na" * 10_000)
    assert "20,000,000 cells" in refusal(project)


def test_workbooks(project):
    path = project.folder / "table.xlsx"
    project.configure({"annotation_file": path.name}, plugins=["support"])
    for column, words in ((16_383, "limit exceeded"), (20, "20,000,000 cells")):
        with xlsxwriter.Workbook(path) as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_column(0, 0, ["slide", "a"])
            sheet.write(1_048_575, column, "stray")
        assert words in refusal(project)
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/padding.xml", "w") as part,
    ):
        part.writelines([bytes(1 << 20)] * 500)
    assert "bytes when unpacked" in refusal(project)


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ((2_000_000_000, 512), "pixels a side"),
        ((900_000, 900_000), "200,000,000,000 pixels"),
        ((400_000, 400_000), "too few tiles"),
    ],
)
def test_slide_headers(project, size, words):
    path = write_tiff(project.slides / "a.tiff", tissue(0, 512))
    with tifffile.TiffFile(path) as tiff:
        tags = [tiff.pages[0].tags[name] for name in ("ImageWidth", "ImageLength")]
    with path.open("rb+") as file:
        for tag, value in zip(tags, size, strict=True):
            file.seek(tag.offset + 2)
            file.write(struct.pack("<HII", 4, 1, value))
    assert words in refusal(project, "features run")


def test_tiles_regions_and_imports(project):
    write_tiff(project.slides / "a.tiff", tissue(0, 512).repeat(5, 0).repeat(5, 1))
    project.configure(plugins=["support"], slide_processing={"stride_px": 1})
    assert "5,000,000 tiles" in refusal(project, "features run")
    sparse(project.folder / "a.geojson", 50 << 30)
    project.configure(plugins=["support"], dataset={"tissue_annotations_dir": "."})
    assert "200,000,000 bytes" in refusal(project)
    (project.folder / "a.geojson").write_text("[" * 100_000)
    assert "not valid GeoJSON" in refusal(project)
    with h5py.File(project.slides / "a.h5", "w") as file:
        file.create_dataset("features", (10**9, 1024), "f4", chunks=True)
    assert "5,000,000 tiles" in refusal(project, f"features import --source {project.slides}")


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs/safety.md").read_text(encoding="utf-8")
    stated = [value.most for value in vars(limits).values() if isinstance(value, limits.Limit)]
    assert [most for most in stated if f" {most:,} " not in manual] == []
