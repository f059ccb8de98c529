"""Fills an empty data directory, and an empty store, from a backup: whole or not at all."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from sqlalchemy import Connection

from cdc.hub.backup.archive import FILE_PATHS, ArchiveReader, FileEntry, Manifest, reading_archive
from cdc.hub.backup.taking import STORE_FILE
from cdc.hub.start_checks import UNFINISHED_FILE
from cdc.model.errors import ErrorCode, Refused
from cdc.store.migrate import check_revision
from cdc.support.crash_points import crash_point
from cdc.support.data_dir import create_private, own_data_dir, sync_directory, write_private_file

_OF_A_VOLUME = "lost+found"


def restore_backup(
    path: Path, data_dir: Path, location: Path | str, create_derived: Callable[[Connection], object]
) -> Manifest:
    """`location` is where the store goes. `create_derived` makes the tables that `_cdc_derived_tables` names."""
    _check_empty(data_dir)
    if isinstance(location, Path):
        for taken in filter(Path.exists, (location, location.with_name(f"{location.name}-wal"))):
            raise Refused(f"{taken} exists, and a restore replaces nothing. Move it away.", ErrorCode.IN_USE)
    with reading_archive(path) as archive, ExitStack() as stack:
        manifest = archive.manifest
        _check_fit(manifest, location)
        tables = None
        if isinstance(location, str):
            from cdc.hub.backup.postgres import loading_tables

            tables = stack.enter_context(loading_tables(location, manifest.revision, create_derived))
        made = [each for each in (data_dir, *data_dir.parents) if not each.exists()]
        stack.enter_context(own_data_dir(data_dir))
        # A hub may have come and gone while the file was being checked.
        _check_empty(data_dir, "lock")
        with ExitStack() as on_failure:
            on_failure.callback(_clear, data_dir, made)
            write_private_file(data_dir / UNFINISHED_FILE, b"")
            for entry, content in archive.entries():
                if isinstance(entry, FileEntry):
                    _write(_place(archive, entry, data_dir, location), content, on_failure)
                elif tables:
                    tables.load(entry, content)
                else:
                    raise archive.damaged(f'the table "{entry.name}" does not belong in it')
                crash_point("after-restored-entry")
            for directory in (*filter(Path.is_dir, data_dir.glob("agents/**/")), data_dir, data_dir.parent):
                sync_directory(directory)
            if tables:
                tables.commit()
            on_failure.pop_all()
        (data_dir / UNFINISHED_FILE).unlink()
        sync_directory(data_dir)
    return manifest


def _check_empty(data_dir: Path, *own: str) -> None:
    names = sorted({each.name for each in data_dir.iterdir()} - {_OF_A_VOLUME, *own}) if data_dir.exists() else []
    if names:
        raise Refused(
            f'{data_dir} is not empty: it has "{names[0]}". A restore replaces nothing, so give a new directory.',
            ErrorCode.IN_USE,
        )


def _check_fit(manifest: Manifest, location: Path | str) -> None:
    try:
        check_revision(manifest.revision)
    except Refused:
        raise Refused(f"The backup is from the newer cdc-hub {manifest.version}. Upgrade to restore it.") from None
    if manifest.store == "postgresql" and isinstance(location, Path):
        raise Refused("The backup is of a PostgreSQL store. Give an empty database or schema with --store.")
    if manifest.store == "sqlite" and isinstance(location, str):
        raise Refused("The backup is of a SQLite store. Restore it without --store. `cdc store copy` can then move it.")


def _place(archive: ArchiveReader, entry: FileEntry, data_dir: Path, location: Path | str) -> Path:
    if not FILE_PATHS.fullmatch(entry.path):
        raise archive.damaged(f"the file {entry.path!r} does not belong in it")
    for parent in reversed(Path(entry.path).parents):
        (data_dir / parent).mkdir(mode=0o700, exist_ok=True)
    return location if entry.path == STORE_FILE and isinstance(location, Path) else data_dir / entry.path


def _write(path: Path, content: Iterator[bytes], on_failure: ExitStack) -> None:
    with create_private(path) as file:
        # The store can be outside the directory.
        on_failure.callback(path.unlink)
        file.writelines(content)
    sync_directory(path.parent)


def _clear(data_dir: Path, made: list[Path]) -> None:
    shutil.rmtree(data_dir / "agents", ignore_errors=True)
    with suppress(OSError):
        for name in (f"{UNFINISHED_FILE}.new", UNFINISHED_FILE, "lock"):
            (data_dir / name).unlink(missing_ok=True)
        for directory in made:
            directory.rmdir()
