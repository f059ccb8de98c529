"""A worker process: `python -m cdc.store.queries.worker STORE HEAP_BYTES FILE`. It takes one job at a time.

STORE is a SQLite file, or for PostgreSQL only a label: a password belongs on no command line. FILE takes
large results.
"""

import os
import queue
import resource
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec

from cdc.model.errors import CdcError, ErrorCode
from cdc.store.queries import guard, jobs, outputs
from cdc.store.queries.edits import gather
from cdc.store.queries.jobs import MAX_RESULT_BYTES, MAX_SCRATCH_BYTES, Done, Failed, Job, Outcome, Save, Scan, Server
from cdc.store.queries.outputs import Send
from cdc.store.queries.scans import FileRows, scan

_NO_ROOM = (
    f"The hub's disk is full, or the query needs more temporary disk space than it may take:"
    f" {MAX_SCRATCH_BYTES >> 30} GiB,"
    f" with {outputs.DISK_RESERVE_BYTES >> 20} MiB left free. Narrow it, or page with WHERE id > ? ORDER BY id."
)


def main(store: str, heap_bytes: int, file: Path) -> None:
    os.nice(5)
    _lower_limit(resource.RLIMIT_FSIZE, MAX_SCRATCH_BYTES)
    if sys.platform == "linux":
        with suppress(OSError):  # It then never interrupts another process on waking.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        # SQLite's limit does not cover the copies that encoding makes.
        _lower_limit(resource.RLIMIT_DATA, 2 * heap_bytes + (128 << 20))
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"PRAGMA hard_heap_limit = {heap_bytes}")
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=[inbox], daemon=True).start()
    run = _open(msgspec.msgpack.decode(inbox.get(), type=Server | None) or Path(store))
    while True:
        rows = outputs.Spill(file)
        outcome = _attempt(run, msgspec.msgpack.decode(inbox.get(), type=Job), rows.add)
        jobs.write_frames(sys.stdout.buffer, rows.finish(), msgspec.msgpack.encode(outcome))


def _lower_limit(kind: int, wanted: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if soft == resource.RLIM_INFINITY or wanted < soft:
        resource.setrlimit(kind, (wanted, hard))


def _receive(inbox: queue.SimpleQueue[bytes]) -> None:
    """Keeps reading during a job, so that even an endless one ends with the hub."""
    try:
        with os.fdopen(sys.stdin.fileno(), "rb") as pipe:
            while True:
                inbox.put(jobs.read_frame(pipe))
    finally:
        os._exit(0)


def _attempt(run: Callable[[Job, Send], Done], job: Job, send: Send) -> Outcome:
    try:
        if isinstance(job, Scan) and isinstance(job.source, jobs.SavedResult):
            return _run_on_file(Path(job.source.path), job, send)
        return run(job, send)
    except CdcError as error:
        return Failed(str(error), error.code)
    except MemoryError:
        return jobs.OutOfMemory()
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0)
        if code == sqlite3.SQLITE_TOOBIG:
            return Failed(f"A value or row is larger than {MAX_RESULT_BYTES >> 20} MiB.", ErrorCode.LIMIT_EXCEEDED)
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_INTERRUPT):
            return Failed(_NO_ROOM, ErrorCode.LIMIT_EXCEEDED)
        return Failed(f"SQL error: {str(error).rstrip('.')}.", ErrorCode.BAD_SQL)


def _open(store: Path | Server) -> Callable[[Job, Send], Done]:
    if isinstance(store, Path):
        return partial(_run_on_file, store)
    from cdc.store.queries.postgres.runner import Runner

    return Runner(store).run


def _run_on_file(path: Path, job: Job, send: Send) -> Done:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_RESULT_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.execute("BEGIN")
        if isinstance(job, Scan):
            return scan(FileRows(connection, job.source), job, send)
        outputs.watch_disk(connection, every=20_000)
        if isinstance(job, jobs.Gather):
            return gather(connection, job, send)
        fields, rows = guard.select(connection, job.statement)
        with closing(rows):
            if isinstance(job, Save):
                return outputs.save(fields, rows, job.path)
            return outputs.write(fields, islice(rows, job.skip, None), job.layout, job.limit, send)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
