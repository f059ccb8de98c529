"""How the store's SQLite file is opened."""

import sqlite3
from pathlib import Path

from sqlalchemy import Connection, Engine, QueuePool, create_engine, event

# Without the second, a store could never give room back to a full disk.
_NEW_FILE_PRAGMAS = ("page_size = 16384", "auto_vacuum = INCREMENTAL")
_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    # On macOS a plain fsync leaves the data in the drive's cache.
    "fullfsync = ON",
    "foreign_keys = ON",
    # Debian's default overwrites freed pages, which makes dropping a large table as slow as writing it.
    "secure_delete = FAST",
    f"journal_size_limit = {64 << 20}",
)


def open_engine(path: Path, *, writer: bool, connections: int) -> Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        first = _NEW_FILE_PRAGMAS if writer and not path.stat().st_size else ()
        for pragma in (*first, *_WRITER_PRAGMAS) if writer else ("query_only = ON",):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    engine = create_engine(
        "sqlite://", creator=connect, poolclass=QueuePool, pool_size=connections, hide_parameters=True
    )

    # Left to itself, the driver begins no transaction for reads or DDL.
    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        driver_of(connection).execute("BEGIN IMMEDIATE" if writer else "BEGIN")

    return engine


def driver_of(connection: Connection) -> sqlite3.Connection:
    """Its errors are not wrapped in SQLAlchemy's."""
    driver = connection.connection.dbapi_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver
