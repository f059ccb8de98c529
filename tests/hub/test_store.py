"""The store's format and its group commit."""

import asyncio
import sqlite3
from contextlib import closing
from itertools import chain

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace

import cdc.cli.hub  # noqa: F401 - it reaches every module that declares a table
from cdc.model.errors import Refused
from cdc.model.messages import Message
from cdc.store import catalogue
from cdc.store.database import Store
from cdc.store.extents import read_extent
from cdc.store.sqlite import backend as sqlite_backend
from cdc.store.tables import current_name, read_messages
from tests.support import stores


def with_store(path, work):
    async def run():
        store = Store(stores.location_of(path.parent))
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())


@stores.only_on_sqlite("long keys have other indexes on PostgreSQL")
def test_migrations_create_the_catalogue_that_the_code_uses(tmp_path):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": catalogue.VERSION_TABLE})
        return compare_metadata(context, catalogue.metadata)

    assert with_store(tmp_path / "hub.db", lambda store: store.read(differences)) == []


@stores.only_on_sqlite("it reads pragmas")
def test_commits_are_synced(tmp_path):
    def settings(transaction):
        return [
            transaction.connection.exec_driver_sql(f"PRAGMA {name}").scalar()
            for name in ("journal_mode", "synchronous")
        ]

    assert with_store(tmp_path / "hub.db", lambda store: store.write(settings)) == ["wal", 2]


@stores.only_on_sqlite("it compares the file")
def test_store_from_a_newer_version_is_refused_untouched(tmp_path):
    path = tmp_path / "hub.db"
    with_store(path, lambda store: asyncio.sleep(0))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE _cdc_version SET version_num = '9999'")
    before = path.read_bytes()
    with pytest.raises(Refused, match="newer cdc-hub"):
        Store(path)
    assert path.read_bytes() == before


def test_write_that_fails_undoes_itself_and_nothing_else_in_its_group(tmp_path):
    async def work(store):
        table = await store.write(lambda transaction: transaction.create_table("t"))

        def append(payload):
            def write(transaction):
                last_id = transaction.append_json(table.id, [payload])
                if payload == b"2":
                    raise Refused("no")
                return last_id

            return store.write(write)

        outcomes = await asyncio.gather(*map(append, (b"1", b"2", b"3")), return_exceptions=True)
        return list(map(str, outcomes)), [(row.id, row.payload) for row in await store.read_messages(table, 0, 9)]

    assert with_store(tmp_path / "hub.db", work) == (["1", "no", "2"], [(1, b"1"), (2, b"3")])


@pytest.mark.parametrize("rows", [1, 3, 17, 256, 257])
def test_appended_messages_come_back_as_they_were(tmp_path, rows):
    forms = [Message(b"", "-1", 0, 0, "-1", "-1", "text"), Message(b"\xff\0", payload_type="binary")]

    async def append_and_read(store):
        table = await store.write(lambda transaction: transaction.create_table("readings"))
        messages = [replace(forms[number % 2], table_id=table.id) for number in range(rows)]
        await store.write(lambda transaction: transaction.append(messages))
        return messages, await store.read_messages(table, -1, 1000)

    appended, read = with_store(tmp_path / "hub.db", append_and_read)
    assert read == appended


def test_arrivals_go_on_after_the_newest_table_is_dropped(tmp_path):
    async def append(store, name):
        table = await store.write(lambda transaction: transaction.create_table(name))
        await store.write(lambda transaction: transaction.append_json(table.id, [b"1", b"2"]))
        return table

    async def append_and_drop(store):
        table = await append(store, "second")
        await store.write(lambda transaction: transaction.drop_table(table.id))

    with_store(tmp_path / "hub.db", lambda store: append(store, "first"))
    with_store(tmp_path / "hub.db", append_and_drop)
    assert with_store(tmp_path / "hub.db", lambda store: append(store, "third")).last_arrival == 6


def test_events_keep_their_bytes_and_numbers_however_many_come_at_once(tmp_path):
    sizes = [1, 7, 8, 9, 63, 64, 65, 73, 128, 300]
    runs = [[f'{{"é": "{size} {at}"}}'.encode() for at in range(size)] for size in sizes]
    runs.append([*runs[-1], b'"%b"' % (b"x" * 5000)])

    async def work(store):
        other, table = [await store.write(lambda each, name=name: each.create_table(name)) for name in "ab"]
        await store.write(lambda transaction: transaction.append_json(other.id, [b"1", b"2"]))
        for run in runs:
            await store.write(lambda transaction, run=run: transaction.append_json(table.id, run))
        return await store.read(lambda connection: read_messages(connection, table, 0, 10_000, 1 << 30))

    stored = [(each.id, each.arrival, each.payload) for each in with_store(tmp_path / "hub.db", work)]
    assert stored == [(number, number + 2, payload) for number, payload in enumerate(chain(*runs), 1)]


@stores.only_on_sqlite("it looks at the files")
def test_appending_opens_no_temporary_file(tmp_path):
    def append(transaction, table):
        before = psutil.Process().num_fds()
        for _ in range(5):
            transaction.append_json(table.id, [b"1" * 900] * 200)
            transaction.append([Message(b"1" * 900, f"t/{n}", table_id=table.id) for n in range(200)])
        return psutil.Process().num_fds() - before

    async def work(store):
        table = await store.write(lambda transaction: transaction.create_table("t"))
        return await store.write(lambda transaction: append(transaction, table))

    assert with_store(tmp_path / "hub.db", work) <= 0


@stores.only_on_sqlite("it looks at the files")
def test_log_moves_between_commits_before_it_is_long(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_backend, "LULL_SECONDS", 0)

    async def work(store):
        table = await store.write(lambda transaction: transaction.create_table("t"))
        await store.empty_log()
        for _ in range(150):
            await store.write(lambda transaction: transaction.append_json(table.id, [b"1" * 900] * 20))
            await asyncio.sleep(0)
        return (tmp_path / "hub.db-wal").stat().st_size

    assert with_store(tmp_path / "hub.db", work) < 4 << 20


@pytest.mark.parametrize("first_read", [current_name, read_extent])
def test_a_readers_snapshot_begins_with_its_first_statement(tmp_path, first_read):
    async def work(store):
        table = await store.write(lambda transaction: transaction.create_table("t"))
        await store.write(lambda transaction: transaction.append_json(table.id, [b"1"]))
        with store.reading() as connection:
            first_read(connection, table.id)
            await store.write(lambda transaction: transaction.append_json(table.id, [b"2"]))
            return [each.payload for each in read_messages(connection, table, 0, 10, 1 << 20)]

    assert with_store(tmp_path / "hub.db", work) == [b"1"]


@stores.only_on_sqlite("on PostgreSQL, a table's readers keep it from being dropped")
def test_a_reader_gets_no_rows_of_a_table_that_has_taken_the_name(tmp_path):
    def replace_table(transaction, table):
        transaction.drop_table(table.id)
        transaction.append_json(transaction.create_table("t").id, [b'"of another"'])

    async def work(store):
        table = await store.write(lambda transaction: transaction.create_table("t"))
        await store.write(lambda transaction: transaction.append_json(table.id, [b'"own"']))
        with store.reading() as connection:
            name = current_name(connection, table.id)
            await store.write(lambda transaction: replace_table(transaction, table))
            return connection.exec_driver_sql(f"SELECT source_payload FROM {name}").scalars().all()

    assert with_store(tmp_path / "hub.db", work) == ['"own"']


@stores.only_on_sqlite("its statements do not undo themselves")
def test_insert_that_fails_halfway_leaves_no_row_and_spares_its_group(tmp_path):
    def clash(transaction, table):
        insert = "INSERT INTO t (id, arrival, create_ts) VALUES (40, 0, '')"
        transaction.connection.exec_driver_sql(insert)
        transaction.append_json(table.id, [b"0"] * 64)

    async def work(store):
        table = await store.write(lambda transaction: transaction.create_table("t"))
        outcomes = await asyncio.gather(
            store.write(lambda transaction: transaction.append_json(table.id, [b"1"])),
            store.write(lambda transaction: clash(transaction, table)),
            store.write(lambda transaction: transaction.append([Message(b"2", "-1", table_id=table.id)])),
            return_exceptions=True,
        )
        assert isinstance(outcomes[1], sqlite3.IntegrityError)
        return [(each.id, each.payload, each.topic) for each in await store.read_messages(table, 0, 100)]

    assert with_store(tmp_path / "hub.db", work) == [(1, b"1", None), (2, b"2", "-1")]
