"""Where a statement's rows go in a worker: into a record set, or into the file of a cursor."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias

from cdc.model.errors import Unavailable
from cdc.store.queries.jobs import Done, Field, Layout
from cdc.store.queries.records import RecordWriter

Send: TypeAlias = Callable[[memoryview], None]

DISK_RESERVE_BYTES = 512 << 20
_IN_MEMORY_BYTES = 512 << 10


class Spill:
    """Takes a result's JSON. A small one stays in memory, so that it can be had on a full disk."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = bytearray()
        self._file: IO[bytes] | None = None

    def add(self, content: memoryview) -> None:
        if self._file is None and len(self._content) + len(content) <= _IN_MEMORY_BYTES:
            self._content += content
            return
        try:
            self._file = self._file or self._path.open("wb")
            self._file.writelines([self._content, content])
            self._file.flush()
            self._content.clear()
        except OSError as error:
            raise Unavailable(f"The query cannot be run: {error.strerror}.") from None

    def finish(self) -> bytearray:
        """What is in memory: all of the result, or nothing."""
        if self._file:
            with suppress(OSError):  # `add` has told of it.
                self._file.close()
        return self._content


def write(fields: list[Field], rows: Iterator[Sequence[Any]], layout: Layout, limit: int | None, send: Send) -> Done:
    writer = RecordWriter(fields, layout, send)
    writer.add_all(islice(rows, limit))
    return Done(writer.finish(), writer.count, more=next(rows, None) is not None)


def save(fields: list[Field], rows: Iterator[Sequence[Any]], path: str) -> Done:
    with closing(sqlite3.connect(path)) as saved:
        # The file is of no use after a crash, so it needs no journal and no sync.
        saved.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            f"CREATE TABLE result ({', '.join(f'c{place}' for place in range(len(fields)))})"
        )
        watch_disk(saved, every=1_000)
        count = saved.executemany(f"INSERT INTO result VALUES ({', '.join('?' * len(fields))})", rows).rowcount
        saved.commit()
    return Done(fields, count)


def watch_disk(connection: sqlite3.Connection, *, every: int) -> None:
    """Interrupts a job whose sorting or saving would take the last free space. `every` counts SQLite's steps."""

    def free() -> int:
        return shutil.disk_usage(os.environ["SQLITE_TMPDIR"]).free

    floor = min(DISK_RESERVE_BYTES, free() // 2)
    connection.set_progress_handler(lambda: free() < floor, every)
