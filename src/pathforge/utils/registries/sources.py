"""The files that make up a user's own code, so that editing any of them is noticed."""

import ast
import sys
from functools import cache
from pathlib import Path


@cache
def source_files(module_name: str) -> list[Path]:
    """Return a module's whole package, or else its file and the neighbours that it imports."""
    top = sys.modules.get(module_name.partition(".")[0])
    if folders := getattr(top, "__path__", None):
        return [file for folder in folders for file in Path(folder).rglob("*.py")]
    name = getattr(sys.modules.get(module_name), "__file__", None) or ""
    files = [Path(name)] if name.endswith(".py") else []
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for imported in getattr(node, "module", None), *(a.name for a in node.names):
                    neighbour = file.with_name(f"{imported}.py")
                    files += [neighbour] * (neighbour.is_file() and neighbour not in files)
    return files
