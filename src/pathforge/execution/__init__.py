"""One map over work items: in this process, in several, or on Dask."""

from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from pathforge.config import Config
from pathforge.config.execution import Stage
from pathforge.execution.work import Failure, attempt
from pathforge.utils.machine import cuda_device_count, usable_cores
from pathforge.utils.optional import require
from pathforge.utils.registries.registry import Entry

__all__ = ["Failure", "attempt", "check_backend", "map_items", "processes_for"]

T = TypeVar("T")
R = TypeVar("R")

# Each takes about a gigabyte.
_MOST_PROCESSES, _MOST_PROCESSES_ON_A_GPU = 16, 4


def check_backend(config: Config) -> None:
    """Refuse a backend whose packages are missing."""
    backend = config.execution.backend
    for package in {"dask": ["distributed"], "slurm": ["dask_jobqueue"]}.get(backend, ()):
        require(package, f"execution.backend: {backend}")


def processes_for(config: Config, code: Iterable[Entry]) -> int:
    """Count the local processes that may work at once. Other ones lack a notebook's own code."""
    for entry in code:
        homes = {entry.source_file, getattr(entry.target, "__module__", None)}
        if not isinstance(entry.target, str) and homes.isdisjoint(config.plugins):
            return 1
    most = _MOST_PROCESSES_ON_A_GPU if cuda_device_count() else _MOST_PROCESSES
    return config.execution.max_workers or min(usable_cores(), most)


def map_items(
    config: Config, stage: Stage, task: Callable[[T], R], items: Sequence[T], processes: int = 1
) -> Generator[tuple[T, R | Failure], None, None]:
    """Yield each item with ``task(item)``, as they finish. What ``attempt`` raises stops them.

    A worker receives ``task`` once, so what it caches serves all of that worker's items. An item
    may run twice. Items and results should be small: arrays belong in files. ``processes`` is
    how many the ``local`` backend uses.
    """
    if not config.execution.is_distributed and (workers := min(processes, len(items))) > 1:
        from pathforge.execution.processes import map_on_processes

        yield from map_on_processes(task, items, config.plugins, workers)
    elif not config.execution.is_distributed:
        yield from ((item, attempt(task, item)) for item in items)
    elif items:
        check_backend(config)
        from pathforge.execution.clusters import connect
        from pathforge.execution.dask import map_on_dask

        project = Path(config.experiment.project_root, config.experiment.project_name)
        folder = config.execution.work_dir or project / "work"
        with connect(config.execution, stage, len(items), folder) as (client, check_workers):
            yield from map_on_dask(client, task, items, config.plugins, check_workers)
