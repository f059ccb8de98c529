"""A file that only this process writes."""

import sqlite3
import time
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

from sqlalchemy import update
from sqlalchemy.exc import DatabaseError

from cdc.model.errors import Refused, Unavailable
from cdc.store import catalogue
from cdc.store.backend import READERS, Backend, NoRoom
from cdc.store.migrate import check_revision, migrate
from cdc.store.sqlite.engine import driver_of, open_engine
from cdc.store.sqlite.room import Reserve, Room
from cdc.store.tables import read_last_arrival, read_tables
from cdc.support.sqlite_files import open_untouched

LULL_COMMITS = 12
LULL_SECONDS = 0.1
"""After so many and so long, the log moves into the file. Left to SQLite, that holds one commit up for 25 ms."""

_MOVE_ARRIVALS = update(catalogue.arrivals)


class SqliteBackend(Backend):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        Reserve(path).release_if_needed()
        _refuse_newer(path)
        self.readers = open_engine(path, writer=False, connections=READERS)
        self._engine = open_engine(path, writer=True, connections=1)
        try:
            # Kept open, as a trip to the pool would cost a small commit a tenth of its time.
            self.connection = self._engine.connect()
            with self.connection.begin():
                migrate(self.connection)
                self.first_tables = read_tables(self.connection)
                self._last_arrival = self.first_arrival = read_last_arrival(self.connection)
        except (DatabaseError, sqlite3.DatabaseError) as error:
            raise Refused(f"The store {path} cannot be opened: {_unwrapped(error)}") from None
        self._room: Room = Room(path, driver_of(self.connection), self.empty_log)
        self._commits_since_lull = 0
        self._lull_at = 0.0

    @property
    def disk_full(self) -> str:
        return self._room.shortage

    @property
    def wants_lull(self) -> bool:
        return self._commits_since_lull >= LULL_COMMITS and time.monotonic() >= self._lull_at + LULL_SECONDS

    def use_lull(self) -> None:
        self._room.move_log()
        self._commits_since_lull, self._lull_at = 0, time.monotonic()

    def begin(self) -> int:
        self._room.check()
        self.connection.begin()
        return self._last_arrival

    def commit(self, last_arrival: int, *, is_shown: bool) -> None:
        # Mostly a table's head shows the counter, which saves each commit a page.
        if not is_shown:
            self.connection.execute(_MOVE_ARRIVALS, {"last": last_arrival})
        self.connection.commit()
        self._last_arrival = last_arrival
        self._commits_since_lull += 1

    def undo(self, error: Exception) -> Exception:
        # A failed COMMIT can leave the transaction open.
        self.connection.rollback()
        self.connection.connection.rollback()
        code = getattr(_unwrapped(error), "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY):
            with suppress(sqlite3.Error, OSError):
                self._room.note_failure(says_full=code == sqlite3.SQLITE_FULL)
            cause = f"The hub's store cannot be written: {_unwrapped(error)}."
            return NoRoom(f"{cause} {self.disk_full}") if self.disk_full else Unavailable(cause)
        return error

    def using_reserve(self, *, whole: bool) -> AbstractContextManager[None]:
        return self._room.lending(whole=whole)

    def tend(self) -> bool:
        return self._room.tend()

    def empty_log(self) -> bool:
        """Moves the write-ahead log into the file and cuts it off, unless a reader needs it. Writers hardly wait."""
        with closing(sqlite3.connect(self.path, timeout=0.05)) as connection:
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA checkpoint_fullfsync = ON")
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def close(self) -> None:
        self.readers.dispose()
        self.connection.close()
        self._engine.dispose()


def _refuse_newer(path: Path) -> None:
    # Whatever else is wrong with the file, opening it in earnest will tell.
    with suppress(sqlite3.Error), closing(open_untouched(path)) as file:
        for (revision,) in file.execute(f"SELECT version_num FROM {catalogue.VERSION_TABLE}").fetchall():
            check_revision(revision)


def _unwrapped(error: Exception) -> BaseException | None:
    return error.orig if isinstance(error, DatabaseError) else error
