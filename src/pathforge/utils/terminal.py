"""Results as text, the same in a terminal and in a notebook."""

import sys
from collections.abc import Mapping, Sequence


class Printable:
    """A result that a notebook shows as the command prints it, and not field by field."""

    def __repr__(self) -> str:
        return str(self)


def text_table(rows: Sequence[Mapping[str, object]]) -> str:
    """Lay out rows under their keys. Outside a terminal, lines are never wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    columns = dict.fromkeys(key for row in rows for key in row)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(_shown(row.get(column)) for column in columns))
    console = Console(
        width=None if sys.stdout.isatty() else 1000,
        color_system=None,
        force_jupyter=False,
        markup=False,
        emoji=False,
        highlight=False,
    )
    with console.capture() as text:
        console.print(table)
    return "\n".join(line.rstrip() for line in text.get().splitlines())


def _shown(cell: object) -> str:
    return "" if cell is None else f"{cell:#.4g}" if isinstance(cell, float) else str(cell)
