"""Every slide's overview on one page, the doubtful ones first."""

from collections import Counter
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from statistics import median
from typing import Any

from PIL import Image

from pathforge.core.io.h5 import open_artifact, read_overview
from pathforge.reports.pages import data_url, write_page

_SIDE_PX = 400
_UNUSUAL_RATIO = 5
_ORDER = "failed", "empty", "damaged", "unusual", "fine"


def write_contact_sheet(path: Path, rows: Sequence[tuple[Mapping[str, Any], Path]]) -> None:
    """Write the page from the rows of ``slides.csv``, each with its artifact."""
    sheets: dict[str, dict[Path, Mapping[str, Any]]] = {}
    for row, artifact in rows:
        slides = sheets.setdefault(row["tiling_id"], {})
        if artifact not in slides or row["status"] == "failed":
            slides[artifact] = row
    sections = []
    for tiling_id, slides in sheets.items():
        usual = median([row["tiles"] for row in slides.values() if row["tiles"]] or [0])
        cards = [
            {
                **row,
                "flag": _flag(row, usual),
                "picture": None if row["error"] else overview_url(artifact, tiling_id),
            }
            for artifact, row in slides.items()
        ]
        cards.sort(key=lambda card: _ORDER.index(card["flag"]))
        counts = Counter(card["flag"] for card in cards)
        sections.append({"tiling_id": tiling_id, "cards": cards, "counts": counts, "usual": usual})
    write_page(path, "contact_sheet.html", sections=sections, ratio=_UNUSUAL_RATIO)


def overview_url(artifact: Path, tiling_id: str) -> str | None:
    """Return a slide's overview, reduced and embedded, if it has one."""
    with open_artifact(artifact) as handle:
        jpeg = read_overview(handle, tiling_id)
    if jpeg is None:
        return None
    image, reduced = Image.open(BytesIO(jpeg)), BytesIO()
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    image.convert("RGB").save(reduced, "jpeg", quality=65)
    return data_url(reduced.getvalue(), "image/jpeg")


def _flag(row: Mapping[str, Any], usual_tiles: float) -> str:
    if row["status"] in ("failed", "empty"):
        return str(row["status"])
    if row["unreadable_tiles"]:
        return "damaged"
    is_usual = 1 / _UNUSUAL_RATIO <= row["tiles"] / usual_tiles <= _UNUSUAL_RATIO
    return "fine" if is_usual else "unusual"
