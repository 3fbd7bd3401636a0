"""Seeded properties of the table reader, the geometry, the splits and the artifact."""

import csv
import json
import tempfile
import unicodedata
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pathforge.config import SplitsConfig
from pathforge.core.datasets.samples import Sample
from pathforge.core.datasets.splits import make_folds
from pathforge.core.io import h5
from pathforge.core.io.h5.mapping import MappedFeatures
from pathforge.core.io.slides.base import exact_levels
from pathforge.core.io.tables import read_table, write_table, write_workbook
from pathforge.core.slide_processing.geometry import choose_geometry, stored_geometry
from pathforge.core.slide_processing.jobs import Tiling
from pathforge.core.slide_processing.regions import Regions, Shapes
from pathforge.core.slide_processing.tiling import plan_partitions
from pathforge.planner import TilePolicy
from pathforge.utils.errors import InputError, SlideError

CELLS = st.one_of(
    st.sampled_from(["007", "1e5", "NA", "1,5", "a;b", 'a "b"', "x\ty", "a|b", "two\nlines", "µ"]),
    st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), max_size=8),
).map(lambda text: unicodedata.normalize("NFC", text).strip())
ROWS = st.lists(st.tuples(CELLS.filter(bool), CELLS, CELLS), min_size=1, max_size=8)
HEADER = "slide", "patient", "note"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("properties")
    return lambda name: Path(tempfile.mkdtemp(dir=folder), name)


def rows_of(path):
    return list(zip(*map(read_table(path, "slide", "").column, HEADER), strict=True))


@given(
    rows=ROWS,
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_saved_table_gives_back_its_cells(scratch, rows, delimiter, encoding, ending, quoting):
    with (path := scratch("t.csv")).open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting)
        writer.writerows([HEADER, *rows])
    assert rows_of(path) == rows


@given(rows=ROWS)
def test_written_tables_hold_their_text_and_no_formula(scratch, rows):
    write_workbook(workbook := scratch("t.xlsx"), [HEADER, *rows])
    assert rows_of(workbook) == rows
    write_table(path := scratch("t.csv"), HEADER, (dict(zip(HEADER, r, strict=True)) for r in rows))
    for written, cell in zip(np.ravel(rows_of(path)), np.ravel(rows), strict=True):
        assert written in (cell, f"'{cell}")
        assert not written.startswith(("=", "@"))


@given(content=st.binary(max_size=60), suffix=st.sampled_from([".csv", ".xlsx", ".xls", ".ods"]))
def test_any_bytes_are_a_table_or_a_clear_error(scratch, content, suffix):
    (path := scratch(f"t{suffix}")).write_bytes(b"slide,a\n" + content)
    with suppress(InputError):
        table = read_table(path, "slide", "")
        assert all(len(cells) == len(table.header) for _, cells in table.lines)


@given(
    size=st.tuples(st.integers(300, 12_000), st.integers(300, 12_000)),
    scales=st.sets(st.sampled_from([2, 4, 8, 16])),
    mpp=st.floats(0.2, 1.1),
    tile_px=st.sampled_from([224, 256, 512]),
    tile_mpp=st.sampled_from([0.5, 1, 2]),
    overlap=st.sampled_from([0, 0.25]),
)
def test_tiles_have_their_size_in_microns_and_cover_the_tissue(
    size, scales, mpp, tile_px, tile_mpp, overlap
):
    sizes = [(size[0] // scale, size[1] // scale) for scale in (1, *sorted(scales))]
    slide = SimpleNamespace(
        width=size[0], height=size[1], level_sizes=sizes, levels=exact_levels(sizes)
    )
    tiling = Tiling(tile_px, tile_mpp, int(tile_px * (1 - overlap)))
    if mpp > 1.11 * tile_mpp:
        with pytest.raises(SlideError, match="too coarse"):
            choose_geometry(slide, mpp, tiling)
    assume(mpp < 1.09 * tile_mpp)
    geometry = choose_geometry(slide, mpp, tiling)
    side, scale = geometry.read_px, geometry.level.scale_numerator
    assert abs(side * scale * mpp - tile_px * tile_mpp) <= 0.501 * scale * mpp
    assert side * 1.11 >= tile_px
    policy = TilePolicy(
        width=side,
        height=side,
        overlap_x=side - geometry.step_px,
        overlap_y=side - geometry.step_px,
        working_bytes_per_pixel=1,
        max_inflight_tiles=64,
        budget_bytes=2**40,
        min_tissue_percent=10,
    )
    ring = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * 50_000.0
    parts = plan_partitions("0" * 64, geometry, policy, Regions(Shapes([[ring]]), Shapes()))
    coords = np.concatenate([batch for part in parts for batch in part.batches()])
    columns, rows = (np.unique(coords[:, axis]) for axis in (0, 1))
    assert len(np.unique(coords, axis=0)) == len(coords) == len(columns) * len(rows)
    for corners, length in zip((columns, rows), sizes[geometry.level.index], strict=True):
        assert np.array_equal(corners, np.arange(len(corners)) * geometry.step_px * scale)
        assert corners[-1] < length * scale <= corners[-1] + side * scale
    assert stored_geometry(slide, mpp, tiling, coords).footprint_px == geometry.footprint_px


@given(
    slides=st.lists(st.tuples(st.integers(0, 25), st.integers(0, 2)), min_size=8, max_size=60),
    folds=st.integers(2, 5),
    sites=st.sampled_from([0, 5, 9]),
    seed=st.integers(0, 2**32 - 1),
)
def test_no_patient_or_site_is_on_two_sides_and_each_is_scored_once(slides, folds, sites, seed):
    samples = [
        Sample(
            name=str(number),
            dataset="",
            role="training",
            patient=str(patient),
            slides=(),
            target=(label,),
            site=f"site {patient % sites}" if sites else None,
        )
        for number, (patient, label) in enumerate(slides)
    ]
    patients, labels = np.transpose(slides)
    groups = patients % sites if sites else patients
    assume(len(set(groups)) >= folds)
    made = make_folds(samples, labels, SplitsConfig(folds=folds), seed, holds_out=True)
    assert len(made) == folds
    assert sorted(np.concatenate([fold.held for fold in made])) == list(range(len(slides)))
    for fold in made:
        assert sorted([*fold.fit, *fold.stop, *fold.held]) == list(range(len(slides)))
        assert set(groups[fold.held]).isdisjoint(groups[fold.seen])
        assert set(patients[fold.fit]).isdisjoint(patients[fold.stop])


@given(
    data=st.data(),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 9)),
    name=st.text(st.characters(categories=["L", "N"], include_characters=" -_"), min_size=1),
    recipe=st.dictionaries(st.text(), st.none() | st.text() | st.floats(-1e30, 1e30), max_size=3),
)
def test_an_artifact_gives_back_what_was_stored(scratch, data, shape, name, recipe):
    finite = st.floats(width=32, allow_nan=False, allow_infinity=False)
    features = data.draw(arrays(np.float32, shape, elements=finite))
    coords, path = data.draw(arrays(np.int32, (shape[0], 5))), scratch("a.h5")
    with h5.FileHandleH5(path, "w") as handle:
        h5.write_tiling(handle, "t", coords, {"tile_px": 1}, recipe)
    for stored_as in (name, f"{name}2"):
        with h5.FileHandleH5(path) as handle, closing(h5.FeatureSpool(path, shape[1])) as spool:
            for part in np.array_split(features, 3):
                spool.append(part)
            h5.write_features(handle, "t", stored_as, spool, recipe)
    with h5.FileHandleH5(path, "r") as handle:
        assert np.array_equal(h5.read_coords(handle, "t"), coords)
        assert h5.read_features(handle, "t", name).tobytes() == features.tobytes()
    mapped = MappedFeatures.locate(path, "t", name)
    assert mapped.array().tobytes() == features.tobytes()
    assert json.dumps(mapped.stored.recipe) == json.dumps(recipe, sort_keys=True)
