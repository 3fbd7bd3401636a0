"""Choose a reader for a path, and identify the slide's content."""

import logging
import struct
from pathlib import Path

from openslide import OpenSlide, OpenSlideError

from pathforge.core.io.slides.base import Slide
from pathforge.core.io.slides.dicom import series_files
from pathforge.core.io.slides.image import IMAGE_TYPES, ImageSlide
from pathforge.core.io.slides.openslide import OpenSlideSlide
from pathforge.core.io.slides.tiff import TiffSlide
from pathforge.utils.cache import content_digest
from pathforge.utils.errors import SlideError, cause_of

# Longer suffixes come before their own endings.
SLIDE_SUFFIXES = (
    *(".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".svs", ".ndpi", ".mrxs"),
    *(".scn", ".bif", ".dcm", ".vms", ".vmu", ".svslide", ".czi", ".png", ".jpeg", ".jpg"),
)
_PLAIN_TIFF_VENDORS = "aperio", "generic-tiff", None

# tifffile logs each oddity of a header; those that matter become a slide's error here.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def open_slide(path: str | Path) -> Slide:
    """Open a slide file or DICOM folder, or raise a :class:`SlideError` that names the cause."""
    try:
        return _open(Path(path))
    except OSError as error:
        raise SlideError(f"The file cannot be read: {error.strerror or error}.") from error
    except (OpenSlideError, ValueError, LookupError, SyntaxError, struct.error) as error:
        raise SlideError(f"The file is damaged or unsupported ({cause_of(error)}).") from error


def slide_digest(path: Path) -> str:
    """Return the digest of every file that makes up a slide."""
    suffix = path.suffix.lower()
    if _is_dicom(path):
        return content_digest(series_files(path))
    if suffix == ".mrxs":
        return content_digest([path, *filter(Path.is_file, path.with_suffix("").glob("*"))])
    if suffix in (".vms", ".vmu"):  # An index that lists its image files.
        index = path.read_bytes()
        listed = (file for file in path.parent.iterdir() if b"=" + file.name.encode() in index)
        return content_digest([path, *listed])
    return content_digest([path])


def entry_file(path: Path) -> Path:
    """Return the file by which a reader opens a slide."""
    return series_files(path)[0] if _is_dicom(path) else path


def _is_dicom(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".dcm"


def _open(path: Path) -> Slide:
    if _is_dicom(path):
        return OpenSlideSlide(entry_file(path))
    with path.open("rb") as file:
        magic = file.read(3)
    vendor = OpenSlide.detect_format(path)
    if vendor not in _PLAIN_TIFF_VENDORS:
        return OpenSlideSlide(path)
    if path.suffix.lower() == ".mrxs":  # The file itself is only a preview JPEG.
        raise SlideError(f"The folder {path.stem}, with Slidedat.ini, must be beside the file.")
    if magic in IMAGE_TYPES:
        return ImageSlide(path, IMAGE_TYPES[magic])
    if magic[:2] not in (b"II", b"MM"):
        raise SlideError("The file is empty, damaged, or in no slide format that PathForge reads.")
    slide = TiffSlide(path)
    if vendor == "aperio" and (slide.is_raw_ycbcr or slide.has_gaps):
        return OpenSlideSlide(path)
    if slide.is_raw_ycbcr:
        raise SlideError("The file stores YCbCr without JPEG compression. Save it as RGB.")
    return slide
