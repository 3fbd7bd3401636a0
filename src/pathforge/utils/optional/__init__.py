"""Availability of optional packages, and how to install them."""

import json
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from pathforge.utils.errors import InputError

MIL_LAB = "MIL-Lab"
_DISTRIBUTION = "pathforge-wsi"
_EXTRAS = {"distributed": "cluster", "dask_jobqueue": "cluster", "psycopg": "postgres"}


def is_installed(package: str) -> bool:
    """Tell whether a top-level package could be imported, without importing it."""
    if package != MIL_LAB:
        return find_spec(package) is not None
    # It installs itself as "src", a name that many a working directory also answers to.
    folders = (spec.submodule_search_locations or ()) if (spec := find_spec("src")) else ()
    return any((Path(folder) / "models" / "mil_template.py").is_file() for folder in folders)


def install_hint(package: str) -> str:
    """Say how to get a package. Each one on PyPI has an extra, mostly of its own name."""
    if package == MIL_LAB:
        return "install it from https://github.com/mahmoodlab/MIL-Lab"
    words = "-m", "pip", "install", *_requirement(_EXTRAS.get(package, package))
    return f"run: {shlex.join([sys.executable, *words])}"


def require(package: str, purpose: str) -> None:
    """Refuse ``purpose`` unless ``package`` is installed."""
    if not is_installed(package):
        raise InputError(f"{purpose} needs the {package} package; {install_hint(package)}")


def _requirement(extra: str) -> list[str]:
    """PathForge is not on PyPI, so name the folder, wheel or commit that this copy came from."""
    from importlib.metadata import distributions
    from urllib.request import url2pathname

    records = (found.read_text("direct_url.json") for found in distributions(name=_DISTRIBUTION))
    origin = json.loads(next(filter(None, records), "{}"))
    url, name = origin.get("url", ""), f"{_DISTRIBUTION}[{extra}]"
    if source := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # Older pips demand a host.
        return [f"{name} @ {source['vcs']}+{url}@{source['commit_id']}"]
    if not url.startswith("file:"):
        return [f"{name} @ {url}" if url else name]
    editable = ["--editable"] * origin.get("dir_info", {}).get("editable", False)
    return [*editable, f"{url2pathname(urlsplit(url).path)}[{extra}]"]
