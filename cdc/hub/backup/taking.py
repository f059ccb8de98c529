"""Copies a hub, which may be running, and changes nothing of it.

The store's snapshot is taken before those of the spools. A spool keeps what the hub has acknowledged, so a later one
continues the store's streams, where an earlier one would be stale.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from cdc.hub.accounts import PASSWORD_FILE
from cdc.hub.backup.archive import FILE_PATHS, LEFT_OUT, ArchiveWriter, FileEntry, Manifest, writing_archive
from cdc.hub.sealing import KEY_FILE, KEY_VARIABLE, existing_key, fits_store
from cdc.model.errors import ErrorCode, Refused
from cdc.model.times import iso_instant, now_ms
from cdc.store.dialect import dialect_of
from cdc.store.migrate import check_revision, read_revision

STORE_FILE = "hub.db"
_STEP_PAGES = 1024


def take_backup(path: Path, data_dir: Path, location: Path | str, warnings: list[str]) -> Manifest:
    """`location` is that of the store: a SQLite file, or a PostgreSQL URL."""
    if not data_dir.is_dir():
        raise Refused(f"There is no directory {data_dir}. Give the hub's --data-dir.", ErrorCode.NOT_FOUND)
    with writing_archive(path) as (archive, scratch), ExitStack() as snapshot:
        store = snapshot.enter_context(_store_snapshot(location))
        if (revision := read_revision(store)) is None:
            raise Refused("No hub has used this store yet.", ErrorCode.NOT_FOUND)
        check_revision(revision)
        manifest = Manifest(iso_instant(now_ms()), version("cdc-hub"), dialect_of(store).name, revision)
        archive.begin(manifest)
        _add_agents(archive, data_dir, scratch)
        key = existing_key(data_dir)
        if not fits_store(key, store):
            warnings.append(
                "The backup lacks the key that decrypts the stored settings. Keep that key, or give it in "
                f"{KEY_VARIABLE} as the hub has it."
            )
        elif key:
            archive.add(FileEntry(KEY_FILE), [key])
        _add_if_there(archive, data_dir, data_dir / PASSWORD_FILE)
        if isinstance(location, Path):
            file = store.connection.dbapi_connection
            assert isinstance(file, sqlite3.Connection)
            _copy_database(file, location, scratch / STORE_FILE)
            # The hub's write-ahead log grows for as long as the snapshot lasts.
            snapshot.close()
            _leave_out(scratch / STORE_FILE)
            archive.add_file(STORE_FILE, scratch / STORE_FILE)
        else:
            from cdc.hub.backup.postgres import add_tables

            add_tables(archive, store)
    return manifest


def _add_agents(archive: ArchiveWriter, data_dir: Path, scratch: Path) -> None:
    with ExitStack() as all_snapshots:
        # All at once, as an agent that is short of room soon drops the batches that follow the store's snapshot.
        snapshots = {
            path: all_snapshots.enter_context(closing(_open_snapshot(path)))
            for path in _of_agents(data_dir, "spool/cache.db")
        }
        for path, snapshot in snapshots.items():
            _copy_database(snapshot, path, copy := scratch / path.name)
            snapshot.close()
            archive.add_file(path.relative_to(data_dir).as_posix(), copy)
            copy.unlink()
    # After the spools, which may need a key that was made a moment ago.
    for path in _of_agents(data_dir, "mask-key"):
        _add_if_there(archive, data_dir, path)


def _of_agents(data_dir: Path, name: str) -> list[Path]:
    """Without directories that the hub has not made, such as an operator's copy."""
    found = data_dir.glob(f"agents/*/{name}")
    return sorted(path for path in found if FILE_PATHS.fullmatch(path.relative_to(data_dir).as_posix()))


def _add_if_there(archive: ArchiveWriter, data_dir: Path, path: Path) -> None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return
    archive.add(FileEntry(path.relative_to(data_dir).as_posix()), [content])


@contextmanager
def _store_snapshot(location: Path | str) -> Iterator[Connection]:
    if isinstance(location, str):
        from cdc.hub.backup.postgres import snapshot

        with snapshot(location) as connection:
            yield connection
        return
    if not location.is_file():
        raise Refused(f"There is no store {location}. Give the hub's --data-dir and --store.", ErrorCode.NOT_FOUND)
    try:
        with create_engine("sqlite://", creator=lambda: _open_snapshot(location), poolclass=NullPool).connect() as file:
            # Connecting ends with a rollback.
            file.exec_driver_sql("BEGIN")
            yield file
    except DBAPIError as error:
        raise Refused(f"{location} cannot be read: {error.orig}.") from None


def _open_snapshot(path: Path) -> sqlite3.Connection:
    with _explained(path), ExitStack() as on_failure:
        file = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, timeout=30, isolation_level=None)
        on_failure.callback(file.close)
        file.executescript("BEGIN; SELECT count(*) FROM sqlite_master")
        on_failure.pop_all()
    return file


def _copy_database(snapshot: sqlite3.Connection, original: Path, copy: Path) -> None:
    with _explained(original, f"copied to {copy.parent.parent}"), closing(sqlite3.connect(copy)) as target:
        target.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        # In steps with a callback, so that a signal is heard. The open transaction keeps it from starting over.
        snapshot.backup(target, pages=_STEP_PAGES, progress=lambda *_: None)


def _leave_out(copy: Path) -> None:
    with _explained(copy, "written"), closing(sqlite3.connect(copy, isolation_level=None)) as file:
        for (name,) in file.execute("SELECT name FROM sqlite_master").fetchall():
            if name in LEFT_OUT:
                file.execute(f"DELETE FROM {name}")


@contextmanager
def _explained(path: Path, action: str = "read") -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise Refused(f"{path} cannot be {action}: {error}.") from None
