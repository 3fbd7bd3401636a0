"""Where a study is kept: a journal file in the project, or the user's database."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage, RetryHeartbeatStaleTrialCallback
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from sqlalchemy.exc import SQLAlchemyError

from pathforge.config.optimization import OptimizationConfig
from pathforge.utils.errors import InputError, cause_of
from pathforge.utils.files import writing_in
from pathforge.utils.locks import locked
from pathforge.utils.optional import require

MOST_DEATHS = 4


class _AlreadyLocked(JournalFileOpenLock):
    """Optuna's locks outlast a killed writer, and turn a Ctrl-C into another error."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Journal(JournalFileBackend):
    """Writes under PathForge's lock, after removing any half line that a killed writer left."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), _AlreadyLocked(str(path)))
        self._path = path

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        folder = self._path.parent
        with locked(folder / ".journal.lock"), writing_in(folder), self._path.open("rb+") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            if file.read(1) not in (b"", b"\n"):
                file.truncate(self._path.read_bytes().rfind(b"\n") + 1)
            super().append_logs(logs)


def open_database(settings: OptimizationConfig) -> RDBStorage | None:
    """Connect to the database, if the settings name one."""
    if settings.storage is None:
        return None
    scheme, _, rest = settings.storage.get_secret_value().partition("://")
    if scheme in ("postgres", "postgresql", "postgresql+psycopg"):
        require("psycopg", "A study in PostgreSQL")
        scheme = "postgresql+psycopg"
    try:
        return RDBStorage(
            f"{scheme}://{rest}",
            {"pool_pre_ping": True},  # A trial can outlast an idle connection.
            heartbeat_interval=settings.heartbeat_s,
            grace_period=settings.stale_after_s,
            heartbeat_stale_trial_callback=RetryHeartbeatStaleTrialCallback(MOST_DEATHS - 1),
        )
    except ImportError as error:
        raise InputError(
            f"optimization.storage needs a driver: {error.__cause__ or error}"
        ) from None
    except ValueError:  # It would quote the part of the URL that it took for a port.
        raise InputError("optimization.storage is not a valid URL.") from None


def database_error(error: BaseException) -> InputError:
    """Keep the driver's own words, which never hold the password."""
    while error.__cause__:
        error = error.__cause__
    return InputError(f"The database of optimization.storage failed. {cause_of(error)}")


@contextmanager
def beating(storage: RDBStorage, trial_id: int, interval_s: int) -> Iterator[None]:
    """Tell the database that a trial lives, for as long as the block runs."""
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(interval_s):
            with suppress(SQLAlchemyError, StorageInternalError):  # The next one may get through.
                storage.record_heartbeat(trial_id)

    storage.record_heartbeat(trial_id)
    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
