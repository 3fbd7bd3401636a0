"""The cohort: the table's rows, matched to datasets and files."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from pathforge.config import Config, DatasetConfig
from pathforge.config.retrieval import RETRIEVAL_ROLES, RETRIEVAL_TASK
from pathforge.core.datasets.cells import is_missing, number
from pathforge.core.datasets.lookup import FileIndex, without_suffix, without_uuid
from pathforge.core.datasets.wsi import WSI, WSIDataset
from pathforge.core.io.slides import SLIDE_SUFFIXES
from pathforge.core.io.tables import Table, folded, read_table
from pathforge.utils.errors import InputError, Problems, some_of

SLIDE_ID_COL = "slide"
_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True)
class Cohort:
    """The table and the slides of each dataset in use. ``unused_rows`` counts the other rows."""

    table: Table
    datasets: list[WSIDataset]
    unused_rows: Counter[str]

    @property
    def slides(self) -> list[WSI]:
        """Every slide, dataset by dataset."""
        return [wsi for dataset in self.datasets for wsi in dataset.samples]

    def dataset(self, name: str) -> WSIDataset:
        """Return the dataset of a name given on the command line."""
        for dataset in self.datasets:
            if folded(dataset.name) == folded(name):
                return dataset
        names = ", ".join(dataset.name for dataset in self.datasets)
        raise InputError(f"The configuration uses no dataset {name!r}, only {names}.")

    def where(self, wsi: WSI) -> str:
        """Locate a slide's row for a message."""
        return f"{self.table.name}, line {self.table.lines[wsi.row][0]} ({wsi.slide})"


def load_cohort(config: Config, problems: Problems) -> Cohort:
    """Read the table. Faults of single rows go to ``problems``, and those rows are left out."""
    experiment = config.experiment
    table = read_table(
        experiment.annotation_file,
        experiment.slide_column,
        "set experiment.slide_column",
        experiment.annotation_sheet,
    )
    datasets = [WSIDataset(d, []) for d in config.datasets if d.used_for != "ignore"]
    cohort = Cohort(table, datasets, Counter())
    for dataset in datasets:
        if dataset.used_for in RETRIEVAL_ROLES and experiment.task not in (None, RETRIEVAL_TASK):
            problems.add(
                f"Dataset {dataset.name} has used_for: {dataset.used_for}, which is for "
                f"{RETRIEVAL_TASK}. Use training, validation or testing for {experiment.task}."
            )
        for key in ("slides_dir", "tissue_annotations_dir"):
            folder = getattr(dataset.config, key)
            # Without its slides, a dataset can still live on its stored features.
            excused = key == "slides_dir" and dataset.config.artifacts_dir.is_dir()
            if folder and not folder.is_dir() and not excused:
                problems.add(f"The {key} of dataset {dataset.name}, {folder}, is not a folder.")

    rows = _RowReader(config, table)
    for row, dataset in _assign_rows(config, cohort, problems).items():
        with problems.collecting(f"{table.name}, line {table.lines[row][0]}: "):
            if wsi := rows.read(row, dataset.config):
                dataset.samples.append(wsi)
    for dataset in datasets:
        lacking = [wsi.slide for wsi in dataset.samples if wsi.regions_path is None]
        folder = dataset.config.tissue_annotations_dir
        if lacking and folder and folder.is_dir() and not dataset.config.allow_unannotated:
            problems.add(
                f"{folder} has no GeoJSON for {some_of(lacking)}. If only some slides have drawn "
                "regions, a model can learn which. Add the files, or set allow_unannotated: true "
                f"for dataset {dataset.name} to detect the tissue of these."
            )
    return cohort


def single_slide(config: Config, dataset_name: str, path: Path) -> WSI:
    """Describe one file: by its row of the table if it has one, or else by its own name."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    problems = Problems()
    dataset = load_cohort(config, problems).dataset(dataset_name)
    problems.raise_any()
    name, real = without_suffix(path.resolve().name, SLIDE_SUFFIXES), path.resolve()
    for wsi in dataset.samples:
        # Any file of a DICOM folder stands for the folder.
        if wsi.path and wsi.path.resolve() in (real, real.parent):
            return wsi
    for wsi in dataset.samples:
        if wsi.slide in (name, without_uuid(name)):  # A copy on local scratch.
            return replace(wsi, path=path, absence="")
    return loose_slide(dataset.config, name, path)


def loose_slide(dataset: DatasetConfig, name: str, path: Path) -> WSI:
    """Describe a file that no table lists."""
    return WSI(
        dataset=dataset.name,
        slide=name,
        row=-1,
        artifact_path=dataset.artifacts_dir / f"{name}.h5",
        path=path,
        fallback_mpp=dataset.fallback_mpp,
        regions_path=_find_regions(FileIndex, name, path, dataset),
    )


def _find_regions(
    index_of: Callable[..., FileIndex], name: str, path: Path | None, dataset: DatasetConfig
) -> Path | None:
    if dataset.tissue_annotations_dir is None:
        return None
    index = index_of(dataset.tissue_annotations_dir, (".geojson", ".json"))
    # QuPath names an export after the image's file, with or without its extension.
    names = [name, path.name, without_suffix(path.name, SLIDE_SUFFIXES)] if path else [name]
    return next(filter(None, map(index.find, names)), None)


def _assign_rows(config: Config, cohort: Cohort, problems: Problems) -> dict[int, WSIDataset]:
    table, by_name = cohort.table, {folded(dataset.name): dataset for dataset in cohort.datasets}
    if not table.lines:
        raise InputError(f"{table.name} has a header but no rows.")
    column = config.experiment.dataset_column
    if len(config.datasets) == 1 and column == "dataset" and not table.has(column):
        return dict.fromkeys(range(len(table.lines)), cohort.datasets[0])
    names = table.column(column, "experiment.dataset_column says which dataset a slide is in")
    configured = {folded(dataset.name) for dataset in config.datasets}
    for row, name in enumerate(names):
        if not name:
            problems.add(f"{table.name}, line {table.lines[row][0]}: the dataset is blank.")
        elif folded(name) not in by_name:
            cohort.unused_rows[name] += 1
    for name, count in cohort.unused_rows.items():
        near = get_close_matches(folded(name), by_name, n=1, cutoff=0.75)
        # A typing slip is rare, while "test2" beside "test1" is another dataset.
        is_slip = near and folded(name).rstrip("0123456789") != near[0].rstrip("0123456789")
        if is_slip and folded(name) not in configured:
            problems.add(
                f"{table.name} puts {count} slide(s) in {name!r}. Correct it to "
                f"{by_name[near[0]].name!r}, or list it under datasets with used_for: ignore."
            )
    for key in by_name.keys() - set(map(folded, names)):
        present = some_of(sorted(set(filter(None, names))))
        problems.add(f"{table.name} has no row of dataset {by_name[key].name!r}, only {present}.")
    return {row: by_name[folded(n)] for row, n in enumerate(names) if folded(n) in by_name}


class _RowReader:
    def __init__(self, config: Config, table: Table) -> None:
        self._table, self._folder = table, config.experiment.annotation_file.parent
        self._ids = table.column(config.experiment.slide_column)
        self._paths, self._mpps = table.column("wsi_path"), table.column("fallback_mpp")
        self._index = cache(FileIndex)
        self._rows_by_claim: dict[object, int] = {}

    def read(self, row: int, dataset: DatasetConfig) -> WSI | None:
        """Return a row's slide, or None if the row only repeats an earlier one."""
        typed = self._ids[row].replace("\\", "/")
        name = without_suffix(typed.rsplit("/")[-1], SLIDE_SUFFIXES)
        if not name.strip("."):
            raise InputError("the slide is blank.")
        if not name.isprintable() or len(name.encode()) > _LONGEST_NAME_BYTES:
            raise InputError(f"the slide {name[:40]!r} cannot be a file's name.")
        path, absence = self._locate(row, typed, dataset)
        claims = [
            (dataset.artifacts_dir, name.casefold()),
            (dataset.name, path.resolve() if path else name),
        ]
        for claim in claims:
            if (first := self._rows_by_claim.setdefault(claim, row)) != row:
                (line, cells), (_, own_cells) = self._table.lines[first], self._table.lines[row]
                if cells == own_cells:
                    return None
                raise InputError(
                    f"the slide {name!r} is on line {line} too. List each slide once; "
                    "different slides with one name need different artifacts_dir folders."
                )
        return WSI(
            dataset=dataset.name,
            slide=name,
            row=row,
            artifact_path=dataset.artifacts_dir / f"{name}.h5",
            path=path,
            absence=absence,
            fallback_mpp=self._fallback_mpp(row) or dataset.fallback_mpp,
            regions_path=_find_regions(self._index, name, path, dataset),
        )

    def _locate(self, row: int, typed: str, dataset: DatasetConfig) -> tuple[Path | None, str]:
        given = "" if is_missing(self._paths[row]) else self._paths[row].replace("\\", "/")
        if given or Path(typed).is_absolute():
            for folder in filter(None, (self._folder, dataset.slides_dir)):
                if (path := folder / Path(given or typed).expanduser()).exists():
                    return path, ""
            return None, f"Its file, {given or typed}, does not exist."
        if dataset.slides_dir is None:
            return None, f"Dataset {dataset.name} has no slides_dir."
        index = self._index(dataset.slides_dir, SLIDE_SUFFIXES)
        found = index.find(typed)
        return found, "" if found else index.explain_absence(typed)

    def _fallback_mpp(self, row: int) -> float | None:
        if is_missing(text := self._mpps[row]):
            return None
        if (mpp := number(text)) is None or mpp <= 0:
            raise InputError(
                f"fallback_mpp should be microns per pixel, such as 0.5, not {text!r}."
            )
        return mpp
