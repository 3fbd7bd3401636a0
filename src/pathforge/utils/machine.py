"""What this process may use, found without importing torch."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any


def usable_cores() -> int:
    """Count the cores granted to this process. As for ``nproc``, OMP_NUM_THREADS may lower it."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def thread_limits(threads: int) -> dict[str, str]:
    """Return the environment that holds a new process's numerical libraries to some threads."""
    return {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold the BLAS and OpenMP libraries that are loaded to one thread."""
    with _thread_pools(len(sys.modules)).limit(limits=1):
        yield


@lru_cache(1)
def _thread_pools(_modules_loaded: int) -> Any:
    """The search is slow, and only an import can bring another library."""
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController()


@cache
def cpu_has_bfloat16() -> bool:
    """Tell whether Linux lists the instructions, without which bfloat16 is slower than float32."""
    with suppress(OSError):
        return "bf16" in Path("/proc/cpuinfo").read_text()
    return False


@cache
def cuda_device_count() -> int:
    """Ask the NVIDIA driver how many devices it shows this process."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
