"""A task on its way to a worker, and one work item's outcome."""

import logging
import pickle
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from multiprocessing import parent_process
from typing import Any, TypeVar

from pathforge.utils.errors import DiskFullError, InputError, cause_of
from pathforge.utils.progress import stderr_console
from pathforge.utils.registries import populate_dynamic_registries

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Failure:
    """Why an item has no result."""

    cause: str
    killed_workers: bool = False


def attempt(task: Callable[[T], R], item: T) -> R | Failure:
    """Run one item. Bad input and a full disk would meet every item, so they alone are raised."""
    try:
        return task(item)
    except (InputError, DiskFullError):
        raise
    except Exception as error:  # The task may run anyone's model or encoder.
        logger.debug("A work item failed", exc_info=True)
        return Failure(cause_of(error))


class PackedTask:
    """A task as bytes, which a worker unpacks once."""

    def __init__(self, task: object, plugins: Sequence[str]) -> None:
        import cloudpickle

        self.name = f"pathforge-{uuid.uuid4().hex}"
        self._pickled, self._plugins = cloudpickle.dumps(task), plugins

    def run(self, item: object) -> object:
        """Do as :func:`attempt`."""
        return attempt(self._task, item)

    @cached_property
    def _task(self) -> Any:
        stderr_console().quiet = parent_process() is not None  # Its bars would cross the run's.
        populate_dynamic_registries(self._plugins)  # First, as they define classes in the task.
        try:
            return pickle.loads(self._pickled)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"A worker lacks code that this run uses ({cause_of(error)}). Give it the same "
                "environment, and list your own code under plugins."
            ) from None
