"""Tables as people save them, ``init`` and ``check``."""

import re
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from support import pathforge, read_csv, tissue, write_csv

from pathforge import Config, Experiment
from pathforge.core.io.tables import read_table, write_table
from pathforge.utils.errors import InputError
from pathforge.utils.optional import install_hint

IDS = ["007", "1e5", "NA", "a.b", "Müller"]
CLEAN = "slide,patient,fallback_mpp\n" + "".join(f"{name},p{name},0.25\n" for name in IDS)
UUID = "0a1b2c3d-1111-2222-3333-444455556666"


@pytest.fixture
def cohort(project):
    for name in IDS:
        (project.slides / f"{name}.svs").touch()

    def load(text, encoding="utf-8", **settings):
        project.table.write_bytes(text.encode(encoding))
        return Experiment(project.configure(**settings)).load_annotations()

    return load


def described(cohort):
    return [(wsi.slide, wsi.path and wsi.path.name, wsi.fallback_mpp) for wsi in cohort.slides]


EXPECTED = [(name, f"{name}.svs", 0.25) for name in IDS]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n"), "cp1252"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace("0.25", "0,25"), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("Cohort, March\n\n" + CLEAN.replace("\n", "\n,,\n\n"), "utf-8"),
        ("Slide,,\n" + CLEAN, "utf-8"),
        (
            CLEAN.replace(",", " ,\N{NO-BREAK SPACE}")
            .replace("slide", " SLIDE")
            .replace("_mpp", " MPP"),
            "utf-8",
        ),
        (CLEAN.replace(",p", ".SVS,p").replace("slide.SVS", "slide"), "utf-8"),
        (CLEAN + CLEAN, "utf-8"),
        (CLEAN.replace("slide", "\N{FULLWIDTH LATIN SMALL LETTER S}lide"), "utf-8"),
        (CLEAN.replace("p007", '"p007\nsee ""notes"""'), "utf-8"),
        (CLEAN.replace("ü", "u\N{COMBINING DIAERESIS}"), "utf-8"),
    ],
)
def test_saved_forms_give_the_clean_result(cohort, text, encoding):
    assert described(cohort(text, encoding)) == EXPECTED


def test_a_cell_merged_down_a_column_belongs_to_each_row(tmp_path):
    book = openpyxl.Workbook()
    rows = [[], [None, "Title"], [None, "slide", "patient", "grade"]]
    for row in [*rows, [None, "a", "p1", "high"], [None, "b"], [None, "c", "p2"]]:
        book.active.append(row)
    for cells in ("B2:D2", "C4:C5", "D4:D5", "H4:H90"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", "slide", "")
    assert table.column("patient") == ["p1", "p1", "p2"]
    assert table.column("grade") == ["high", "high", ""]


def test_workbooks(project, cohort):
    (project.slides / "12.svs").touch()
    book = openpyxl.Workbook()
    for row in (
        ["Cohort"],
        [],
        [None, "Slide", "fallback_mpp"],
        *([None, n, 0.25] for n in [*IDS, 12]),
    ):
        book.active.append(row)
    book.create_sheet("Notes").append(["Nothing here"])
    project.table = project.folder / "table.xlsx"
    book.save(project.table)
    assert described(Experiment(project.configure()).load_annotations()) == [
        *EXPECTED,
        ("12", "12.svs", 0.25),
    ]
    book.create_sheet("More").append(["slide"])
    book.save(project.table)
    with pytest.raises(InputError, match="annotation_sheet"):
        Experiment(project.configure()).load_annotations()
    assert (
        len(Experiment(project.configure({"annotation_sheet": "sheet"})).load_annotations().slides)
        == 6
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("slide\n", "no rows"),
        (CLEAN.replace("slide", "slide_id"), "Did you mean 'slide_id'"),
        (CLEAN.replace("0.25", "0,25"), "line 2: 4 cells under 3"),
        (CLEAN.replace("p1e5", '"p1e5'), "line 3: a quote is left open"),
        (CLEAN.replace("0.25", "20x", 1), "line 2: fallback_mpp should be"),
        (CLEAN + "007.svs,other,0.5\n", "line 7: the slide '007' is on line 2 too"),
        (CLEAN + ",nobody,\n", "line 7: the slide is blank"),
        (CLEAN + "../..,nobody,\n", "line 7: the slide is blank"),
        ("slide,slide\n007,NA\n", "2 different columns"),
        ("slide,dataset\n007,main\nNA,mian\n", "Correct it to 'main'"),
        ("slide,dataset\n007,other\n", "no row of dataset 'main'"),
    ],
)
def test_ambiguous_tables_name_the_cause(cohort, text, message):
    with pytest.raises(InputError, match=message):
        cohort(text)


def test_slides_in_sub_folders_and_names_that_collide(project, cohort):
    for path in (
        f"{UUID}/TCGA-A1-01Z-DX1.{UUID.upper()}.svs",
        "x/twin.svs",
        "y/twin.ndpi",
        "NA.png",
    ):
        (project.slides / path).parent.mkdir(exist_ok=True)
        (project.slides / path).touch()
    found = cohort("slide\nTCGA-A1-01Z-DX1\nx\\twin.svs\nNA\n7\n../../escape\n").slides
    assert [wsi.path and wsi.path.parent.name for wsi in found] == [UUID, "x", "slides", None, None]
    assert (found[2].path.suffix, "dropped the zeros" in found[3].absence) == (".svs", True)
    assert {wsi.artifact_path.parent for wsi in found} == {project.artifacts}
    with pytest.raises(InputError, match=r"any of x/twin\.svs, y/twin\.ndpi"):
        cohort("slide\ntwin\n")
    with pytest.raises(InputError, match="on line 2 too"):
        cohort("slide\nx/twin\ny/twin\n")
    assert cohort("slide,wsi_path\nsecond,slides/y/twin.ndpi\n").slides[0].path.suffix == ".ndpi"


def test_outputs_are_never_formulas(tmp_path):
    cells = ["=cmd()", "@SUM(1)", "-1+2", "-1.5", -2.5, "plain"]
    write_table(tmp_path / "out.csv", ["a"], ({"a": cell} for cell in cells))
    assert [row["a"] for row in read_csv(tmp_path / "out.csv")] == [
        "'=cmd()",
        "'@SUM(1)",
        "'-1+2",
        "-1.5",
        "-2.5",
        "plain",
    ]


def test_init_writes_a_configuration_that_passes_check(project):
    for number in range(14):
        cells = {
            "Patient ID": number,
            "Age": 40 + number,
            "MSI: status": ["MSS", "MSI"][number % 2],
        }
        project.add_slide(f"s{number}", **cells, dataset="train" if number < 12 else "external")
    write_csv(project.table, [{"File": f"{row.pop('slide')}.tiff"} | row for row in project.rows])
    command = f"init {project.slides} {project.table} --output {project.config}"
    assert pathforge(command).exit_code == 0
    config = Config.from_yaml(project.config)
    settings = config.experiment
    assert (settings.slide_column, settings.patient_column, settings.label_column) == (
        "File",
        "Patient ID",
        "MSI: status",
    )
    assert [dataset.used_for for dataset in config.datasets] == ["training", "testing"]
    assert "No problems found" in pathforge(f"check --config {project.config}").stdout
    assert "exists" in pathforge(command).stderr


def test_init_does_not_assume_that_slides_are_patients(project):
    for number in range(2):
        project.add_slide(f"s{number}", label=number)
    write_csv(project.table, project.rows)
    made = pathforge(f"init {project.slides} {project.table} --output {project.config}")
    assert "No patient column" in made.stdout
    assert "patient_column" in pathforge(f"check --config {project.config}").stdout


def test_check_reports_configuration_table_and_headers_at_once(project):
    project.datasets = {"train": "training", "test": "testing"}
    project.add_slide("a", dataset="train", patient="same", category="x")
    project.add_slide("b", dataset="test", patient="same", category="y")
    project.add_slide("c", dataset="train", patient="", category="y").write_text("not a slide")
    project.rows.append({"slide": "gone", "dataset": "train", "patient": "d", "category": "y"})
    grid = {"feature_extraction": ["resnet_18"], "loss": ["MSELoss"]}
    result = project.run(
        "check", experiment={"task": "classification"}, grid=grid, mil={"epoch": 1}
    )
    assert result.exit_code == 2
    for part in (
        "Did you mean 'epochs'",
        "MSELoss is for regression",
        "line 4 (c): the patient is blank",
        "Patient same is in both",
        "Did you mean 'resnet18'",
        "line 5 (gone): No file",
        "line 4 (c): The file is empty, damaged",
    ):
        assert part in result.stdout
    assert not project.artifacts.exists()


def test_mistakes_show_a_traceback_only_when_debugging(tmp_path):
    quiet, loud = (
        pathforge(f"features run --config {tmp_path}/no.yaml {flag}")
        for flag in ("", "--log-level DEBUG")
    )
    assert (quiet.exit_code, quiet.stdout, "Traceback" in quiet.stderr) == (2, "", False)
    assert "Traceback" in loud.stderr


def test_list_shows_what_is_usable():
    assert "CC BY-NC-ND 4.0; gated" in pathforge("list encoders").stdout
    assert "ABMIL" in pathforge("list models").stdout
    assert "Did you mean 'losses'" in pathforge("list loss").stderr


def test_real_tables(data):
    lung = read_table(data / "tables/slideflow_lung_labels.csv", "slide", "")
    outcomes = read_table(
        data / "tables/tcga_cdr_outcome.xlsx", "bcr_patient_barcode", "", "TCGA-CDR"
    )
    assert (len(lung.lines), len(outcomes.lines)) == (941, 11160)
    assert set(outcomes.column("OS")) <= {"0", "1", "", "#N/A"}


@pytest.mark.parametrize("name", ["features", "benchmark", "infer"])
def test_flat_scripts_are_the_run_commands(name):
    script = Path(sys.executable).with_name(f"pathforge-{name}")
    shown = subprocess.run([script, "--help"], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"--[\w-]+", shown) == re.findall(
        r"--[\w-]+", pathforge(f"{name} run --help").stdout
    )


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        ('{"url": "file:///a%20b", "dir_info": {"editable": true}}', "--editable '/a b[cluster]'"),
        ('{"url": "file:///a/b.whl", "archive_info": {}}', "'/a/b.whl[cluster]'"),
        (
            '{"url": "file:///a", "vcs_info": {"vcs": "git", "commit_id": "1f"}}',
            "'pathforge-wsi[cluster] @ git+file://localhost/a@1f'",
        ),
    ],
)
def test_an_install_hint_names_where_this_copy_came_from(
    tmp_path, monkeypatch, origin, requirement
):
    (record := tmp_path / "pathforge_wsi-0.dist-info").mkdir()
    (record / "direct_url.json").write_text(origin)
    monkeypatch.syspath_prepend(tmp_path)
    assert install_hint("distributed").endswith(f" -m pip install {requirement}")


def test_init_keeps_the_tables_own_test_slides_out_of_training(project):
    for number in range(4):
        cells = {"Patient ID": number, "Set": "Train" if number else "Test", "Grade": number % 3}
        project.add_slide(f"s{number}", tissue(0, 256), **cells)
    write_csv(project.table, project.rows)
    init = f"init {project.slides} {project.table} --output {project.folder}"
    assert "label_column: Grade" in pathforge(f"{init}/a.yaml").stdout
    datasets = Experiment(project.folder / "a.yaml").load_annotations().datasets
    assert [(d.used_for, len(d)) for d in datasets] == [("testing", 1), ("training", 3)]
    write_csv(project.table, [row | {"Other": row["Set"].lower()} for row in project.rows])
    assert "Set, Other each split the slides" in pathforge(f"{init}/b.yaml").stderr
