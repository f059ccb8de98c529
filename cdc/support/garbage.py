"""Python's search for cycles and the C library's heap, in processes that move many rows and run for long."""

import ctypes
import gc
import os
import sys
import threading
import time

SWEEP_SECONDS = 20.0
REST_FACTOR = 1000
"""A search holds up every thread, so the rest after a sweep is at least this many times as long as the sweep."""

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_glibc = _libc if hasattr(_libc, "gnu_get_libc_version") else None


def share_one_heap() -> None:
    """Before any thread starts. glibc would give each a heap, which creeps up to the most that it has ever held.

    Caches are filled by one thread after another, so that every heap comes to have room for them.
    """
    if _glibc and "MALLOC_ARENA_MAX" not in os.environ:
        _glibc.mallopt(_M_ARENA_MAX, 1)


def collect_rarely() -> None:
    """Rows are short-lived and have no cycles, and searching them for some took up to a fifth of the time."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    threading.Thread(target=_keep_sweeping, name="sweeper", daemon=True).start()


def _keep_sweeping() -> None:
    """By the clock, since a count of objects would leave the remains of each broken connection lying for days."""
    took = 0.0
    while True:
        time.sleep(max(SWEEP_SECONDS, REST_FACTOR * took))
        began = time.thread_time()
        gc.collect()
        if _glibc:
            _glibc.malloc_trim(ctypes.c_size_t(0))  # Unasked, it keeps the free pages between live blocks.
        took = time.thread_time() - began
