"""Files, directories and keys that do not fit."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import tracemalloc
from contextlib import closing

import click
import pytest
from sqlalchemy import insert

from cdc.agent.spool import Spool
from cdc.cli.hub import store_location
from cdc.contracts.historian import settings as historian
from cdc.contracts.kafka import settings as kafka
from cdc.contracts.records import Records
from cdc.hub.backup import archive
from cdc.hub.backup.archive import FileEntry, Manifest, writing_archive
from cdc.hub.core import open_hub
from cdc.hub.sealing import seal
from cdc.hub.store_copy import open_target
from cdc.model.errors import Refused
from cdc.store import catalogue
from cdc.store.database import Store
from cdc.store.migrate import is_current, migrate
from cdc.store.sqlite.engine import open_engine
from tests.support import stores
from tests.support.commands import cdc
from tests.support.product import COMMAND

OTHER_KEY = "A" * 43 + "="
NEWER = "UPDATE _cdc_version SET version_num = '9999'"


def write(location, work):
    async def run():
        store = Store(location)
        try:
            return await store.write(work)
        finally:
            await store.close()

    return asyncio.run(run())


def start(directory, location=None, **options):
    async def run():
        async with open_hub(directory, "password", location, **options):
            pass

    asyncio.run(run())


def files(directory):
    """Without SQLite's index of its log, which is shared memory."""
    return {each: each.read_bytes() for each in directory.rglob("*") if each.is_file() and "-shm" not in each.name}


def refusal(*arguments):
    done = cdc(*arguments)
    assert done.exit_code == 1, done.output
    return done.output


def migrate_to(location, revision):
    if isinstance(location, str):
        with open_target(location) as connection:
            migrate(connection, revision)
        return
    location.parent.mkdir()
    engine = open_engine(location, writer=True, connections=1)
    with engine.begin() as connection:
        migrate(connection, revision)
    engine.dispose()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A stopped hub with something encrypted, and its backup."""
    directory = tmp_path_factory.mktemp("original") / "hub"
    directory.mkdir()
    row = {"name": "t", "changed_ms": 0, "index_base": 0, "sealed": seal(directory, "secret")}
    write(directory / "hub.db", lambda each: each.connection.execute(insert(catalogue.flow_templates), row))
    assert cdc("backup", directory.parent / "hub.backup", "--data-dir", directory).exit_code == 0
    return directory


@pytest.fixture
def backup(original):
    return original.parent / "hub.backup"


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def test_backup_and_what_it_restores_are_private(original, backup, tmp_path):
    (tmp_path / "lost+found").mkdir(0o700)
    assert cdc("restore", backup, "--data-dir", tmp_path).exit_code == 0
    assert sorted(each.name for each in backup.parent.iterdir()) == ["hub", "hub.backup"]
    assert {each.stat().st_mode & 0o777 for each in (backup, tmp_path / "hub.db", tmp_path / "secret-key")} == {0o600}
    assert (tmp_path / "secret-key").read_bytes() == (original / "secret-key").read_bytes()


def test_cut_damaged_foreign_and_newer_files_leave_nothing(backup, tmp_path):
    whole = backup.read_bytes()
    places = [17, 18, len(whole) // 2, len(whole) - 33, len(whole) - 1]
    cases = [(whole[:place], "cut short or damaged") for place in places]
    cases += [(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :], "damaged") for place in places]
    cases += [(whole + b"\0", "damaged"), (b"", "not a backup"), (b"SQLite format 3\0" * 9, "not a backup")]
    cases += [(whole.replace(b"backup 1", b"backup 2", 1), "newer cdc-hub")]
    for content, cause in cases:
        (tmp_path / "file").write_bytes(content)
        assert cause in refusal("restore", tmp_path / "file", "--data-dir", tmp_path / "new" / "hub")
        assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("revision", "path", "cause"), [("9999", "hub.db", "newer cdc-hub 9.0"), ("0001", "../beside", "does not belong")]
)
def test_whole_file_with_the_wrong_content_leaves_nothing(tmp_path, revision, path, cause):
    with writing_archive(tmp_path / "file") as (writer, _):
        writer.begin(Manifest("2026-01-05T09:30:00.000Z", "9.0", "sqlite", revision))
        writer.add(FileEntry("agents/0a/spool/cache.db"), [b"first"])
        writer.add(FileEntry(path), [b"second"])
    assert cause in refusal("restore", tmp_path / "file", "--data-dir", tmp_path / "new" / "hub")
    assert [each.name for each in tmp_path.iterdir()] == ["file"]


def test_nothing_but_a_backup_is_ever_replaced(directory, backup, tmp_path):
    before = files(directory)
    assert "is not empty" in refusal("restore", backup, "--data-dir", directory)
    store = f"--store=sqlite:///{directory}/hub.db"
    assert "replaces nothing" in refusal("restore", backup, "--data-dir", tmp_path / "new", store)
    assert "is no backup" in refusal("backup", directory / "hub.db", "--data-dir", directory)
    assert files(directory) == before


def test_the_url_of_a_store_is_read_like_that_of_a_source(directory, backup, tmp_path):
    restore = "restore", backup, "--data-dir", tmp_path / "new"
    assert "replaces nothing" in refusal(*restore, f"--store=sqlite:///{directory}/hub%2Edb")
    with pytest.raises(click.BadParameter, match="takes no options"):
        store_location("sqlite:///hub.db?mode=ro", "--store")


def test_failed_backup_keeps_the_earlier_one(directory, backup, tmp_path, monkeypatch):
    def fail(*_):
        raise Refused("No space left on device")

    earlier = shutil.copy(backup, tmp_path / "hub.backup")
    monkeypatch.setattr(archive.ArchiveWriter, "finish", fail)
    assert "No space" in refusal("backup", earlier, "--data-dir", directory)
    assert earlier.read_bytes() == backup.read_bytes()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["copy", "hub.backup"]


def test_backup_does_not_take_the_file_that_a_move_to_postgresql_has_left(directory, tmp_path):
    (directory / "last-run").touch()
    assert "Give the --store" in refusal("backup", tmp_path / "file", "--data-dir", directory)


def test_a_stranger_among_the_agents_directories_does_not_spoil_a_backup(directory, tmp_path):
    for name in ("0a1b", "0a1b.old"):
        (directory / "agents" / name).mkdir(parents=True)
        (directory / "agents" / name / "mask-key").write_text("a key")
    assert cdc("backup", tmp_path / "file", "--data-dir", directory).exit_code == 0
    restored = cdc("restore", tmp_path / "file", "--data-dir", tmp_path / "restored")
    assert restored.exit_code == 0, restored.output
    assert [each.name for each in (tmp_path / "restored" / "agents").glob("0a1b*")] == ["0a1b"]


def test_memory_does_not_grow_with_the_store(directory, tmp_path):
    with closing(sqlite3.connect(directory / "hub.db")) as store:
        store.executescript("CREATE TABLE large AS SELECT randomblob(30000000)")
    tracemalloc.start()
    try:
        assert cdc("backup", tmp_path / "file", "--data-dir", directory).exit_code == 0
        assert cdc("restore", tmp_path / "file", "--data-dir", tmp_path / "new").exit_code == 0
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    assert stores.read(tmp_path / "new" / "hub.db", "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.slow
def test_hub_does_not_start_on_a_restore_that_was_killed(backup, tmp_path):
    crashing = os.environ | {"CDC_CRASH_AT": "after-restored-entry"}
    assert subprocess.run([*COMMAND, "restore", backup, "--data-dir", tmp_path], env=crashing).returncode == 137
    with pytest.raises(Refused, match="did not finish"):
        start(tmp_path)


def test_hub_with_the_wrong_key_or_none_says_so(directory, tmp_path, monkeypatch):
    (directory / "secret-key").rename(tmp_path / "secret-key")
    with pytest.raises(Refused, match=r"another secret key: .*secret-key is missing"):
        start(directory)
    assert not (directory / "secret-key").exists()
    assert "lacks the key" in cdc("backup", tmp_path / "file", "--data-dir", directory).stderr
    monkeypatch.setenv("CDC_SECRET_KEY", OTHER_KEY)
    with pytest.raises(Refused, match="another secret key: not with CDC_SECRET_KEY"):
        start(directory)
    start(directory, accepts_new_key=True)
    monkeypatch.setenv("CDC_SECRET_KEY", (tmp_path / "secret-key").read_text())
    start(directory)


@pytest.mark.parametrize(("kind", "field"), [(historian.Settings, "sealed_url"), (kafka.Settings, "sealed_link")])
def test_key_is_checked_against_the_secrets_of_contracts_too(tmp_path, monkeypatch, kind, field):
    settings = kind(**{field: seal(tmp_path, "secret")})
    write(tmp_path / "hub.db", lambda each: Records(None).save(each, "settings", settings))
    assert cdc("backup", tmp_path / "file", "--data-dir", tmp_path).stderr == ""
    monkeypatch.setenv("CDC_SECRET_KEY", OTHER_KEY)
    assert "lacks the key" in cdc("backup", tmp_path / "file", "--data-dir", tmp_path).stderr
    with pytest.raises(Refused, match="another secret key"):
        start(tmp_path)


@pytest.mark.parametrize("has_crashed", [False, True])
def test_newer_store_and_spool_are_refused_untouched(directory, tmp_path, has_crashed):
    spool = Spool(directory / "spool", "shop")
    spool.commit({"label": {"format": 2, "connection": ["unlike", "ours"]}})
    with closing(sqlite3.connect(directory / "hub.db")) as store:
        store.executescript(NEWER)
        crashed = shutil.copytree(directory, tmp_path / "crashed")
    spool.close()
    directory = crashed if has_crashed else directory
    (directory / "hub.db-reserve").unlink()
    (directory / "lock").touch()
    before = files(directory)
    assert (directory / "hub.db-wal" in before) == has_crashed
    with pytest.raises(Refused, match="newer cdc-hub"):
        start(directory)
    with pytest.raises(Refused, match="newer cdc-hub"):
        Spool(directory / "spool", "shop")
    assert files(directory) == before


def test_newer_postgresql_store_is_refused_untouched(postgres, tmp_path):
    def rows():
        return {name: stores.read(url, f"SELECT xmin::text, ctid::text FROM {name}") for name in stores.relations(url)}

    url = stores.new_schema(postgres)
    write(url, lambda transaction: transaction.connection.exec_driver_sql(NEWER))
    before = rows()
    with pytest.raises(Refused, match="newer cdc-hub"):
        start(tmp_path, url)
    assert "newer cdc-hub" in refusal("backup", tmp_path / "file", "--data-dir", tmp_path, "--store", url)
    assert rows() == before


@pytest.mark.slow
def test_crash_between_migrations_undoes_all_and_the_next_start_makes_them(new_store, hub):
    migrate_to(hub.store, "0013")
    before = hub.relations()
    with pytest.raises(AssertionError):
        hub.start(CDC_CRASH_AT="after-migration:2")
    assert hub.wait() == 137
    assert (hub.relations(), hub.sql("SELECT * FROM _cdc_version")) == (before, [("0013",)])
    hub.start().stop()
    assert write(hub.store, lambda transaction: is_current(transaction.connection))


@pytest.mark.slow
def test_backup_of_an_older_format_is_restored_and_migrated(new_store, hub, tmp_path):
    migrate_to(hub.store, "0013")
    with stores.writing(hub.store) as execute:
        execute("INSERT INTO _cdc_stopped_services VALUES ('modbus')")
    hub.data_dir.mkdir(exist_ok=True)
    hub.back_up(tmp_path / "file")
    hub.restore(tmp_path / "file", new_store())
    assert hub.start().sql("SELECT * FROM _cdc_stopped_services") == [("modbus",)]
    assert "_cdc_flow_templates" in hub.relations()
