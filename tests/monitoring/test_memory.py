"""What a process that runs for long gives back by itself. Each test has its own, as the settings are the process's."""

import platform
import subprocess
import sys

import pytest

START = """
import gc, threading, time, weakref, psutil
from cdc.support import garbage

garbage.SWEEP_SECONDS, garbage.REST_FACTOR = 0.01, 0
garbage.share_one_heap()
garbage.collect_rarely()
resident = lambda: psutil.Process().memory_info().rss >> 20
"""
OLD_CYCLE = """
class Reader: ...

reader, freed = Reader(), threading.Event()
reader.itself = reader
weakref.finalize(reader, freed.set)
gc.collect()  # It has lived long enough to be in the oldest generation.
del reader
assert freed.wait(20)
"""
HOLES = """
blocks = [b"x" * 50_000 for _ in range(1000)]
full, deadline = resident(), time.monotonic() + 20
blocks = blocks[19::20]
while resident() > full - 30:
    assert time.monotonic() < deadline, (full, resident())
    time.sleep(0.01)
"""
TURNS = """
def fill():
    cache = [b"x" * 50_000 for _ in range(200)]
    del cache
    turn.release()
    threading.Event().wait()

bytes(16 << 20)  # As after a password's hash, glibc now keeps up to twice as much free at the end of each heap.
before, turn = resident(), threading.Semaphore(0)
for _ in range(6):
    threading.Thread(target=fill, daemon=True).start()
    turn.acquire()
assert resident() - before < 25
"""
on_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators decide for themselves.")


def run(script):
    done = subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_old_cycle_is_freed_although_no_new_objects_are_made():
    run(OLD_CYCLE)


@on_glibc
def test_free_pages_between_live_blocks_go_back_to_the_system():
    run(HOLES)


@on_glibc
def test_threads_that_fill_a_cache_in_turn_use_the_same_memory(monkeypatch):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    run(TURNS)
