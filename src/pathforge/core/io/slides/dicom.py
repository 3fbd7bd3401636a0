"""DICOM series: any one of its files, or its folder, stands for the whole slide."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pathforge.core.io.slides.base import not_brightfield
from pathforge.utils.cache import file_stamp
from pathforge.utils.errors import SlideError


@dataclass(frozen=True)
class _Header:
    series: str
    is_scan: bool
    focal_planes: int
    is_monochrome: bool


def series_files(path: Path) -> list[Path]:
    """Return the files of the series that a file belongs to, or that a folder holds."""
    folder = path if path.is_dir() else path.parent
    headers = {
        file: header
        for file in sorted(folder.iterdir())
        if file.is_file() and (header := _header(file, file_stamp(file.stat())))
    }
    series = {header.series for file, header in headers.items() if path in (folder, file)}
    if len(series) != 1:
        raise SlideError(
            f"Found {len(series)} DICOM slides there, not one. "
            "Give each slide its own folder, or name one of its files."
        )
    headers = {file: header for file, header in headers.items() if header.series in series}
    for header in headers.values():
        if header.is_scan and header.is_monochrome:
            raise not_brightfield("a monochrome DICOM image, such as a fluorescence one")
        if header.is_scan and header.focal_planes > 1:
            raise not_brightfield(f"a z-stack of {header.focal_planes} focal planes")
    return list(headers)


@lru_cache(maxsize=4096)
def _header(path: Path, stamp: tuple[int, ...]) -> _Header | None:
    import pydicom  # Slow to import, and most cohorts never need it.

    try:
        tags = pydicom.dcmread(path, stop_before_pixels=True)
    except pydicom.errors.InvalidDicomError:
        return None
    if "TotalPixelMatrixColumns" not in tags:
        return None
    return _Header(
        series=str(tags.get("SeriesInstanceUID")),
        is_scan="VOLUME" in tags.get("ImageType", ()),
        focal_planes=int(tags.get("TotalPixelMatrixFocalPlanes") or 1),
        is_monochrome=str(tags.get("PhotometricInterpretation")).startswith("MONOCHROME"),
    )
