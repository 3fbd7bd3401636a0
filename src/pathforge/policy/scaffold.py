"""A first configuration, from a folder of slides and a table."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pathforge.core.datasets.cells import is_missing, number
from pathforge.core.datasets.lookup import FileIndex
from pathforge.core.io.slides import SLIDE_SUFFIXES
from pathforge.core.io.tables import Table, folded, is_workbook, read_grids, read_table
from pathforge.utils.errors import InputError
from pathforge.utils.files import write_text

_PATIENT = (
    *("patient", "patient_id", "patientid", "bcr_patient_barcode", "subject", "subject_id"),
    *("submitter_id", "participant", "case_id", "case"),
)
_LABEL = "category", "label", "class", "target", "diagnosis", "subtype"
_TIME = "time", "survival_time", "os_months", "os.time", "os_time"
_EVENT = "event", "survival_event", "os_status", "os", "status"
_NOT_A_LABEL = re.compile(r"dataset|split|fold|site|cent(er|re)|fallback_mpp|wsi_path|^case$")
_MOST_NUMBERED_CLASSES, _MOST_DATASETS = 10, 6


@dataclass(frozen=True)
class Scaffold:
    """The file that was written, and the guesses in it for the user to confirm."""

    path: Path
    notes: list[str]


def write_starter_config(
    slides_dir: str | Path,
    table_path: str | Path,
    output: str | Path = "config.yaml",
    *,
    label_column: str | None = None,
    sheet: str | None = None,
) -> Scaffold:
    """Write a short, commented configuration. An existing file is never replaced."""
    slides_dir, table_path, output = Path(slides_dir), Path(table_path), Path(output)
    if output.exists():
        raise InputError(f"{output} exists. Remove it, or choose another name with --output.")
    if not slides_dir.is_dir():
        raise InputError(f"{slides_dir} is not a folder.")
    slide_column, sheet = _slide_column(table_path, sheet, FileIndex(slides_dir, SLIDE_SUFFIXES))
    table = read_table(table_path, slide_column, "name the column of slides", sheet)
    patient = _named(table, _PATIENT)
    split = _named(table, ("dataset",)) or _split_column(table, {slide_column, label_column})
    task = _task(table, label_column, {slide_column, patient, split})
    columns = {"slide_column": slide_column} | ({"dataset_column": split} if split else {})
    notes = [f"{key}: {value}" for key, value in (columns | task).items()]
    notes.append(
        f"patient_column: {patient}"
        if patient
        else "No patient column was found. Before a benchmark, set patient_column in the file."
    )
    if not task:
        notes.append("No label column was found, so this configuration only extracts features.")

    def nearby(path: Path) -> str:
        """Relative where the two are neighbours, so that the project can be moved as a whole."""
        home, path = output.resolve().parent, path.resolve()
        is_near = path.is_relative_to(home.parent)
        return _quoted(Path(os.path.relpath(path, home) if is_near else path).as_posix())

    lines = [
        "# Relative paths start at this file. Check it with: pathforge check --config THIS_FILE",
        "experiment:",
        f"  project_name: {_quoted(table_path.stem.strip('.') or 'project')}",
        "  project_root: experiments  # Results go to project_root/project_name.",
        f"  annotation_file: {nearby(table_path)}",
        *([f"  annotation_sheet: {_quoted(sheet)}"] if sheet else []),
        *(f"  {key}: {_quoted(value)}" for key, value in columns.items()),
        "  # A patient's slides stay in one fold. null declares each slide its own patient.",
        f"  patient_column: {_quoted(patient)}" if patient else "  # patient_column: null",
        *(f"  {key}: {_quoted(value)}" for key, value in task.items()),
        "  report: true  # A contact sheet of all slides, overviews.html.",
        "",
        "datasets:",
        *_dataset_lines(table.column(split) if split else [], nearby(slides_dir), notes),
        "",
        "benchmark_parameters:  # Every combination of these lists is run.",
        "  tile_px: [256]",
        "  tile_mpp: [0.5]  # Microns per pixel; 0.5 is about 20x.",
        "  feature_extraction: [resnet18]  # Quick. For better ones: pathforge list encoders",
        *(["  mil: [ABMIL, MeanMIL]  # More: pathforge list models"] if task else []),
    ]
    write_text(output, "\n".join(lines) + "\n")
    return Scaffold(output, notes)


def _slide_column(path: Path, sheet: str | None, files: FileIndex) -> tuple[str, str | None]:
    """Find the column that names the most files, and its heading."""
    candidates = []
    for label, grid in read_grids(path, sheet).items():
        for place in range(max((len(cells) for _, cells in grid), default=0)):
            rows = [cells for _, cells in grid if place < len(cells) and cells[place]]
            found = [i for i, cells in enumerate(rows) if cells[place] in files]
            if found and found[0]:
                header = max(rows[: found[0]], key=lambda cells: sum(map(bool, cells)))
                merit = (
                    len({rows[i][place] for i in found}),
                    "slide" in header[place].casefold(),
                    len(header),
                )
                candidates.append((merit, header[place], label))
    if not candidates:
        raise InputError(
            f"No column of {path.name} has a heading and then names of slides in {files.folder}."
        )
    _, title, label = max(candidates, key=lambda candidate: candidate[0])
    rivals = list(dict.fromkeys(other for _, _, other in candidates))
    if is_workbook(path) and len(rivals) > 1:
        raise InputError(
            f"The sheets {', '.join(rivals)} all list slides. Choose one with --sheet."
        )
    return title, label if is_workbook(path) else None


def _named(table: Table, names: tuple[str, ...]) -> str | None:
    return next((title for name in names for title in table.header if folded(title) == name), None)


def _task(table: Table, label: str | None, taken: set[str | None]) -> dict[str, str]:
    def values(title: str) -> set[str]:
        return {
            text
            for text in table.column(title, "choose one with --label-column")
            if not is_missing(text)
        }

    label = label or _named(table, _LABEL)
    time, event = _named(table, _TIME), _named(table, _EVENT)
    if not label and time and event:
        return {"task": "survival", "survival_time_column": time, "survival_event_column": event}
    others = [
        t for t in table.header if t and t not in taken and not _NOT_A_LABEL.search(folded(t))
    ]
    label = label or min(
        (t for t in others if len(values(t)) > 1), key=lambda t: len(values(t)), default=None
    )
    if label is None:
        return {}
    numbers = [number(text) for text in values(label)]
    if None not in numbers and (
        len(numbers) > _MOST_NUMBERED_CLASSES or any(n and n % 1 for n in numbers)
    ):
        return {"task": "regression", "label_column": label}
    return {"task": "classification", "label_column": label}


def _split_column(table: Table, taken: set[str | None]) -> str | None:
    """Find a column that sets slides aside, under any heading. They must not be trained on."""
    found = []
    for title, *cells in zip(table.header, *(cells for _, cells in table.lines), strict=True):
        values = set(cells) if title and title not in taken else set()
        uses = {_use_of(value) for value in values}
        trains = any(value.casefold().startswith("train") for value in values)
        found += [title] * (trains and len(uses) > 1 and len(values) <= _MOST_DATASETS)
    if len(found) > 1:
        raise InputError(
            f"The columns {', '.join(found)} each split the slides. Name one of them dataset."
        )
    return next(iter(found), None)


def _use_of(name: str) -> str:
    if re.search("test|extern|hold", name, re.IGNORECASE):
        return "testing"
    return "validation" if re.search(r"(?i)(^|[^a-z])(val|dev|tun)", name) else "training"


def _dataset_lines(cells: list[str], slides_dir: str, notes: list[str]) -> Iterator[str]:
    names = {folded(name): name for name in cells if name}
    for name in names.values() or ["slides"]:
        use = _use_of(name) if len(names) > 1 else "training"
        notes.append(f"dataset {name}: {use}")
        yield f"  - name: {_quoted(name)}"
        yield f"    slides_dir: {slides_dir}"
        yield "    artifacts_dir: artifacts  # One .h5 file of tiles and features for each slide."
        yield f"    used_for: {use}  # training, validation, testing or ignore"


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z][\w./-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)
