"""Keeps a SQLite store usable on a full disk, where even deleting needs room in the write-ahead log.

Rules:

- A reserve file holds that room. It is let go only for one piece of work and taken back at once, since whatever has
  filled the disk would fill that too. So it is let go whole only if a part will not do, and a short log keeps its room.
- While the disk is full no row is appended, and other writes can add only a few pages to the store.
- The log is moved into the store only if it fits. An attempt that fails would use the last room up.
- After the disk was full, the store gives its free pages back to it.
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from cdc.support.logs import log

MAX_RESERVE_BYTES = 128 << 20
SLACK_BYTES = 256 << 10
"""For the small files that a hub writes when it starts."""
_MIB = 1 << 20
_SURVEY_SECONDS = 0.05
_TIGHT_BYTES = 128 << 20
"""With less to spare, every transaction looks at the disk."""
_SHRINK_PAGES = 512
_SHRINK_SECONDS = 10
"""After a shortage. Retention deletes in stretches, and the first few may already have ended it."""
_CHECKPOINT_PAGES = 1000
_ANY_PAGE_COUNT = (1 << 32) - 2
_INCREMENTAL = 2


class Reserve:
    """Nothing here fails: a reserve that cannot be had is only smaller."""

    def __init__(self, store: Path) -> None:
        self._file = store.with_name(f"{store.name}-reserve")

    def size(self) -> int:
        return _size_of(self._file)

    def free(self) -> int:
        """Of its disk."""
        return shutil.disk_usage(self._file.parent).free

    def release(self, keeping: int = 0) -> int:
        """Returns what it held."""
        if held := self.size():
            with suppress(OSError):
                os.truncate(self._file, keeping)
        return held

    def release_if_needed(self) -> None:
        """Even opening a store writes to the disk."""
        if self.size() and self.free() < MAX_RESERVE_BYTES:
            self.release()

    def grow(self, wanted: int, leaving: int) -> None:
        held = self.size()
        if (more := min(wanted - held, self.free() - leaving)) <= 0:
            return
        with suppress(OSError), self._file.open("ab") as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), held, more)
            else:
                file.writelines(bytes(min(_MIB, more - done)) for done in range(0, more, _MIB))


class Room:
    """Used on the writer's thread, between transactions."""

    def __init__(self, path: Path, writer: sqlite3.Connection, empty_log: Callable[[], bool]) -> None:
        self._path, self._writer, self._empty_log = path, writer, empty_log
        self._reserve = Reserve(path)
        self._page_bytes = self._pragma("page_size")
        self._most = min(MAX_RESERVE_BYTES, shutil.disk_usage(path.parent).total // 4)
        self._is_lent = False
        self._is_shrinking = False
        self._shrink_until = 0.0
        self._survey_at = 0.0
        self.shortage = ""
        """Why no rows are taken, with the remedy."""
        self._survey()

    def check(self) -> None:
        """Before each transaction."""
        if not self.shortage and time.monotonic() >= self._survey_at:
            self._survey()

    def note_failure(self, *, says_full: bool) -> None:
        self._survey(has_failed=says_full)

    @contextmanager
    def lending(self, *, whole: bool) -> Iterator[None]:
        lent = self._reserve.release(0 if whole else max(self._reserve.size() - _MIB, 0))
        self._is_lent = True
        try:
            self._checkpoint()
            yield
        finally:
            self._is_lent = False
            self._checkpoint()
            self._reserve.grow(lent, leaving=0)

    def tend(self) -> bool:
        """Returns whether there is more to do at once."""
        has_shrunk = self._is_shrinking and self._shrink()
        self._survey()
        return has_shrunk

    def move_log(self) -> None:
        """Into the store, as far as readers allow. A fault shows at a later commit."""
        with suppress(sqlite3.Error, OSError):
            if not self.shortage and self._log_fits():
                self._pragma("wal_checkpoint(PASSIVE)")

    def _shrink(self) -> bool:
        if not self._pragma("freelist_count") or self._pragma("auto_vacuum") != _INCREMENTAL:
            self._is_shrinking = bool(self.shortage) or time.monotonic() < self._shrink_until
            return False
        with self.lending(whole=not self._log_fits()), suppress(sqlite3.OperationalError):
            if not self._log_fits():
                # In one step, which writes the least, to the length that the file has.
                pages = self._growth() // self._page_bytes
            elif self._checkpoint():
                # A page that moves changes others too.
                pages = min(_SHRINK_PAGES, self._reserve.free() // self._page_bytes // 4)
            else:
                # Behind a reader the log would only grow.
                pages = 0
            if pages:
                self._writer.executescript(f"PRAGMA incremental_vacuum({pages})")
                return True
        return False

    def _survey(self, *, has_failed: bool = False) -> None:
        if self._is_lent:
            return
        pages = self._pragma("page_count")
        # No deletion writes more than the store has.
        wanted = min(self._most, (pages * self._page_bytes // _MIB + 2) * _MIB)
        if self._reserve.size() > wanted:
            # The store has shrunk. The surplus would pass for room, and hide that the disk is full.
            self._reserve.release(wanted)
        # Intake does not resume only to stop again.
        needed = wanted + SLACK_BYTES + (wanted // 2 if self.shortage or has_failed else 0)
        if 0 <= (available := self._available()) < needed:
            # The log's own room comes back once it has moved.
            with nullcontext() if available >= self._reserve.size() else self.lending(whole=True):
                self._checkpoint()
        self._reserve.grow(wanted, leaving=SLACK_BYTES + self._growth())
        missing = needed - self._available()
        self._survey_at = time.monotonic() + (_SURVEY_SECONDS if -missing > _TIGHT_BYTES else 0)
        if (missing > 0) != bool(self.shortage):
            self._switch(pages + wanted // 8 // self._page_bytes if missing > 0 else None)
        self.shortage = (
            f"The hub's disk is full, so it takes no new rows. Free {missing // _MIB + 1} MiB there, delete a stream,"
            " a table, a topic or records, or shorten a retention."
            if missing > 0
            else ""
        )

    def _switch(self, page_limit: int | None) -> None:
        self._pragma(f"max_page_count = {page_limit or _ANY_PAGE_COUNT}")
        self._pragma(f"wal_autocheckpoint = {0 if page_limit else _CHECKPOINT_PAGES}")
        if page_limit:
            self._is_shrinking = True
            log.error("the disk is full, so the hub takes no new rows", store=str(self._path))
        else:
            self._shrink_until = time.monotonic() + _SHRINK_SECONDS
            log.info("the disk has room again", store=str(self._path))

    def _available(self) -> int:
        return self._reserve.free() + self._reserve.size() - self._growth()

    def _growth(self) -> int:
        """What the store's file will gain from the log."""
        return max(self._pragma("page_count") * self._page_bytes - _size_of(self._path), 0)

    def _log_fits(self) -> bool:
        return self._growth() <= self._reserve.free()

    def _checkpoint(self) -> bool:
        with suppress(sqlite3.OperationalError):
            if not self._log_fits():
                return False
            if _size_of(self._path.with_name(f"{self._path.name}-wal")) > _MIB:
                return self._empty_log()
            [(is_busy, frames, moved)] = self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            return not is_busy and frames == moved
        return False

    def _pragma(self, text: str) -> int:
        return int(self._writer.execute(f"PRAGMA {text}").fetchall()[0][0])


def _size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0
