"""Locks that hold between processes, also on a file system that has no ``flock``."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from pathforge.utils.files import writing_in

logger = logging.getLogger(__name__)

# The answers of NFS without its lock service, Lustre without flock, SMB, and Cray's DVS.
_REFUSALS = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524
_QUIET_WAIT_S = 30


@contextmanager
def locked(path: Path, *, waits: bool = True) -> Iterator[None]:
    """Hold the lock of this name. Unless it ``waits``, a taken one raises ``filelock.Timeout``.

    Without ``flock`` the lock is a file that names its holder, and is cleared once that is dead.
    """
    with writing_in(path.parent):
        try:
            lock = _acquired(FileLock(path, fallback_to_soft=False), waits)
        except OSError as error:
            if error.errno not in _REFUSALS:
                raise
            lock = _acquired(SoftFileLock(f"{path}.holder"), waits)
    try:
        yield
    finally:
        lock.release()


def _acquired(lock: BaseFileLock, waits: bool) -> BaseFileLock:
    try:
        lock.acquire(_QUIET_WAIT_S if waits else 0)
    except Timeout:
        if not waits:
            raise
        # Only a process of the holder's own machine can tell that it is dead.
        remedy = " If no run is alive, delete that file." * isinstance(lock, SoftFileLock)
        logger.warning("Waiting for another run, which holds %s.%s", lock.lock_file, remedy)
        lock.acquire()
    return lock
