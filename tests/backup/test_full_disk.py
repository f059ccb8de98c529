"""A hub on a small file system of its own, which really fills up."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import pytest

from cdc.model.errors import Unavailable
from cdc.store.database import Store
from cdc.store.sqlite import room
from tests.support import stores
from tests.support.product import PASSWORD, Agent, ApiError, Hub
from tests.support.waiting import wait_until

MIB = 1 << 20
IN_NAMESPACE = "CDC_TEST_IN_NAMESPACE"


def succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


class SmallDisk:
    def __init__(self, path, hub):
        self.path, self.hub = path, hub

    def fill(self):
        """As another program would, to the last byte."""
        with self._holding_reserve(), suppress(OSError), (self.path / "filler").open("ab", buffering=0) as filler:
            while filler.write(bytes(MIB)):
                pass

    def crash(self):
        with self._holding_reserve():
            self.hub.kill()

    @contextmanager
    def _holding_reserve(self):
        """The hub lets it go for moments, also in the background. What fills the disk just then takes it for good."""

        def freeze():
            attempt = ExitStack()
            attempt.enter_context(self.hub.frozen())
            wait_until(is_frozen, "the hub to stand still")
            return attempt if (self.hub.data_dir / "hub.db-reserve").stat().st_size else attempt.close()

        def is_frozen():
            with suppress(psutil.NoSuchProcess):
                threads = psutil.Process(self.hub.process.pid).threads()
                return all(psutil.Process(each.id).status() == psutil.STATUS_STOPPED for each in threads)

        with wait_until(freeze, "the reserve") if self.hub.running else ExitStack():
            yield

    def free(self):
        return shutil.disk_usage(self.path).free

    def insert(self, table, rows=10):
        records = [{"source_payload": {"noise": os.urandom(25_000).hex()}} for _ in range(rows)]
        try:
            self.hub.call("insertRecords", tableName=table, dataFormat="objects", sourceData=records)
        except ApiError as error:
            assert "disk is full" in str(error)
            return False
        return True

    def count(self, table):
        return self.hub.call("getRecordsUsingSQL", sql=f"SELECT count(*) AS n FROM {table}")["data"][0]["n"]


@pytest.fixture
def on_small_disk(tmp_path, request):
    """Runs a scenario. Whoever may not mount runs the test again, as root of a namespace."""
    path = tmp_path / "disk"
    path.mkdir()

    def run(scenario, size="40m"):
        if not succeeds("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", str(path)):
            if IN_NAMESPACE in os.environ or not succeeds("unshare", "-rm", "true"):
                pytest.skip("no file system can be mounted here")
            again = [sys.executable, "-m", "pytest", "-m", "", f"--basetemp={tmp_path / 'again'}", request.node.nodeid]
            subprocess.run(["unshare", "-rm", *again], env=os.environ | {IN_NAMESPACE: "1"}, check=True)
            return
        hub = Hub(tmp_path / "hub", path / "hub" / "hub.db")
        hub.data_dir = path / "hub"
        try:
            scenario(SmallDisk(path, hub), hub)
        finally:
            hub.kill()
            print(hub.log)
            subprocess.run(["umount", "--lazy", path], check=True)
        assert "Traceback" not in hub.log

    return run


def test_full_hub_answers_starts_and_deletes_and_then_takes_all_that_waited(on_small_disk, lite, tmp_path):
    def scenario(disk, hub):
        hub.start()
        lite.create_table("t", "id integer PRIMARY KEY, v text")
        agent = Agent(tmp_path / "agent", hub, lite.url, "shop")
        try:
            agent.start("--table", "t")
            stream = hub.stream("t")
            stream.await_status("running")
            hub.call("createIntegrationTable", tableName="big")
            hub.call("createIntegrationTable", tableName="small")
            assert disk.insert("small")
            taken = 0
            while disk.insert("big") or disk.insert("big"):
                taken += 10
            assert taken * 50_000 > 15 * MIB
            disk.fill()
            lite.execute("INSERT INTO t VALUES (1, 'waits'), (2, 'too')")
            stream.await_status("running", "disk is full")

            for end in (disk.crash, hub.stop):
                end()
                disk.fill()
                hub.start()
                disk.fill()
                assert httpx.get(f"{hub.url}/metrics", trust_env=False).status_code == 200
                assert len(hub.streams()) == 1
                assert "diskFull" in str(hub.call("describeStatus"))
                # What the console asks before it deletes.
                assert hub.call("describeTables", tableNames=["big"], estimateSizes=True)["data"]
                assert hub.call("describeIntegrationTables", tables=[{"tableName": "big"}])["data"]
                assert disk.count("big") == taken
                assert not disk.insert("small")
            with pytest.raises(ApiError):
                hub.call("createSession", username="admin", password=PASSWORD + "!")

            disk.fill()
            hub.call("deleteIntegrationTables", tableNames=["big"])
            stream.await_replay(lite.rows("SELECT * FROM t"))
            wait_until(lambda: disk.free() > 20 * MIB, "the room to come back")
            assert disk.insert("small")
            assert disk.count("small") == 20
            assert hub.sql("PRAGMA integrity_check") == [("ok",)]
        finally:
            agent.kill()

    on_small_disk(scenario)


def test_store_that_has_shrunk_can_delete_when_the_disk_fills_again(on_small_disk):
    async def fill_and_drop(disk):
        store = Store(disk.path / "hub.db")
        try:
            (disk.path / "hub.db-reserve").write_bytes(bytes(10 * MIB))  # As when the store was larger.
            table = await store.write(lambda transaction: transaction.create_table("t"))
            await store.write(lambda transaction: transaction.append_json(table.id, [b"1"]))
            disk.fill()
            await store.write(lambda transaction: transaction.drop_table(table.id))
            assert table.id not in store.tables
        finally:
            await store.close()

    on_small_disk(lambda disk, _: asyncio.run(fill_and_drop(disk)))


def test_deletion_just_after_the_one_that_made_room_gives_its_room_back_too(on_small_disk):
    async def fill_and_drop(disk):
        store = Store(disk.path / "hub.db")
        try:
            tables = await store.write(lambda each: [each.create_table(name) for name in ("first", "second")])
            for table in tables:
                await store.write(lambda each, own=table: each.append_json(own.id, [b"1" * 1000] * 6000))
            await store.empty_log()
            disk.fill()
            await store._writer.on_thread(store._backend.tend)
            assert store.disk_full
            for table in tables:
                await store.write(lambda each, own=table: each.drop_table(own.id))
                while await store._writer.on_thread(store._backend.tend):
                    pass
                await store._writer.on_thread(store._backend.tend)
                assert not store.disk_full
            assert store.path.stat().st_size < 3 * MIB
        finally:
            await store.close()

    on_small_disk(lambda disk, _: asyncio.run(fill_and_drop(disk)))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["records", "retention", "topic", "stream"])
def test_each_way_of_deleting_gives_room_back_while_something_else_takes_all_it_can(on_small_disk, lite, way):
    def scenario(disk, hub):
        hub.start().call("createIntegrationTable", tableName="small")
        if way == "stream":
            lite.create_table("big", "id integer PRIMARY KEY, v text")
            hub.call("createStreamingConnection", streamingConnectionName="shop", sourceUrl=lite.url)
            stream = hub.create("big")
            for row in range(40):
                lite.execute(f"INSERT INTO big VALUES ({row}, hex(zeroblob(250000)))")
                wait_until(lambda: stream.count() > row, "the event")  # noqa: B023
        else:
            if way == "topic":
                hub.call("configureTopic", topic="big", tableName="big")
            else:
                hub.call("createIntegrationTable", tableName="big")
            assert all(disk.insert("big") for _ in range(40))
        wait_until(lambda: disk.fill() or not disk.insert("small", 1), "the hub to be full")
        disk.fill()

        if way == "stream":
            stream.act("delete")
        elif way == "topic":
            hub.call("deleteTopic", topic="big", preserve="nothing")
        elif way == "retention":
            hub.call("alterIntegrationTable", tableName="big", retentionPolicy="autoPurge", retentionMaxBytes=MIB)
        else:
            for first in range(1, 400, 100):
                hub.call("deleteRecords", tableName="big", ids=list(range(first, first + 100)))
        wait_until(lambda: disk.insert("small", 1), "intake to resume")
        wait_until(lambda: disk.free() > 12 * MIB, lambda: f"the room to come back: {disk.free()}")

    on_small_disk(scenario)


@pytest.mark.slow
def test_table_of_a_hundred_times_the_reserve_can_be_dropped(on_small_disk, monkeypatch):
    async def fill_and_drop(disk):
        store = Store(disk.path / "hub.db")
        try:
            async with store.watching():
                big, kept = await store.write(lambda each: [each.create_table(name) for name in ("big", "kept")])

                def append(transaction):
                    transaction.append_json(big.id, [b"1" * 1000] * 500)
                    transaction.append_json(kept.id, [b"2" * 1000] * 20)

                while not store.disk_full:
                    with suppress(Unavailable):
                        await store.write(append)
                assert store.tables[big.id].last_id * 1000 > 100 * room.MAX_RESERVE_BYTES
                disk.fill()
                await store.write(lambda transaction: transaction.drop_table(big.id))
                await asyncio.to_thread(wait_until, lambda: disk.free() > 220 * MIB and not store.disk_full)
                last_id = await store.write(lambda transaction: transaction.append_json(kept.id, [b"3"]))
            assert stores.read(store.path, "SELECT count(*) FROM kept") == [(last_id,)]
            assert stores.read(store.path, "PRAGMA integrity_check") == [("ok",)]
        finally:
            await store.close()

    monkeypatch.setattr(room, "MAX_RESERVE_BYTES", 2 * MIB)
    on_small_disk(lambda disk, _: asyncio.run(fill_and_drop(disk)), "256m")
