"""The most that PathForge takes. Each is far above real use, and is checked before the work."""

from dataclasses import dataclass

from pathforge.utils.errors import InputError


@dataclass(frozen=True)
class Limit:
    """A count of ``unit``, and what to do about having more."""

    most: int
    unit: str
    remedy: str = "Is it the right file?"

    def check(self, count: float, owner: str, error: type[Exception] = InputError) -> None:
        """Refuse a count above the limit."""
        if count > self.most:
            raise error(f"{owner} is over the limit of {self.most:,} {self.unit}. {self.remedy}")


_TRIM = "Keep only the rows and columns in use, or save the sheet as CSV."

CONFIG_BYTES = Limit(250_000, "bytes")
CONFIG_VALUES = Limit(20_000, "values, with its aliases written out")
CONFIG_DEPTH = Limit(20, "levels of nesting")
GRID_RUNS = Limit(10_000, "combinations", "Search so many with optimization.search_space.")
TABLE_BYTES = Limit(100_000_000, "bytes", _TRIM)
WORKBOOK_BYTES = Limit(500_000_000, "bytes when unpacked", _TRIM)
TABLE_ROWS = Limit(1_100_000, "rows", _TRIM)
TABLE_CELLS = Limit(20_000_000, "cells, blank ones included", _TRIM)
REGIONS_BYTES = Limit(200_000_000, "bytes", "Export the annotations without the detections.")
SLIDE_SIDE_PX = Limit(1_000_000, "pixels a side", "Is its header damaged?")
SLIDE_AREA_PX = Limit(200_000_000_000, "pixels", "Is its header damaged?")
SLIDE_TILES = Limit(5_000_000, "tiles, glass included", "Use larger tiles or less overlap.")
