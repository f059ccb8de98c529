"""Troubles that take a gigabyte or minutes, on a hub in this process whose thresholds are lowered."""

import threading
import time

import pytest

from cdc.agent import capture, run
from cdc.agent.board import Board
from cdc.agent.hub_link import HubAddress
from cdc.agent.mask_key import MaskKey
from cdc.agent.privacy import Privacy
from cdc.health import monitor, sources, stalls
from cdc.model.source import SourceSettings
from cdc.support.connectors import find_source
from connectors.sqlite.reader import SqliteReader
from tests.api import served
from tests.monitoring.watching import await_calm, await_trouble, status, traffic
from tests.rest.receiver import hang
from tests.rest.sending import HubOutput
from tests.support.product import PASSWORD, Agent, Hub
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(served, "PASSWORD", PASSWORD)
    with served.ServedHub(tmp_path / "hub") as running:
        hub = Hub(tmp_path / "hub")
        hub.url = hub._http.base_url = running.url
        yield hub


def test_an_output_whose_receiver_hangs_falls_behind(receiver, hub, monkeypatch):
    monkeypatch.setattr(monitor, "BEHIND_SECONDS", 0.5)
    receiver.usual = hang
    HubOutput(hub, "slow", "rest", {"url": receiver.url}).insert(1)
    assert await_trouble(hub, "fallenBehind", "slow")["kind"] == "output"


def test_a_long_transaction_makes_the_source_retain_log(pg, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MUCH_LOG_BYTES", 5 << 20)
    pg.create_table("t", "id integer PRIMARY KEY, v text")
    agent = Agent(tmp_path / "agent", hub, pg.url, "shop").start()
    try:
        hub.create("t")
        with pg.connect() as connection, connection.transaction():
            connection.execute("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 10000) AS n")
            assert "MiB" in await_trouble(hub, "logRetained", "shop")["cause"]
    finally:
        agent.kill()


def test_a_lock_stalls_a_start_and_then_a_copy(pg, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(stalls, "STALLED_SECONDS", 0.5)
    pg.create_table("t", "id integer PRIMARY KEY")
    agent = Agent(tmp_path / "agent", hub, pg.url, "shop")
    try:
        with pg.connect() as connection, connection.transaction():
            connection.execute("LOCK t IN SHARE UPDATE EXCLUSIVE MODE")
            agent.start("--table", "t")
            wait_until(lambda: "Waiting for a lock" in await_trouble(hub, "stalled", "t")["cause"])
        await_calm(hub)
        with pg.connect() as connection, connection.transaction():
            connection.execute("LOCK t")
            hub.call("resyncDataChangeStreams", ids=[hub.stream("t").id], mode="backfill")
            assert "Waiting for open transactions" in await_trouble(hub, "stalled", "shop")["cause"]
        await_calm(hub)
    finally:
        agent.kill()


@pytest.fixture
def board(lite, hub, tmp_path, monkeypatch):
    """Of an agent in this process."""
    monkeypatch.setattr(run, "collect_rarely", lambda: None)
    lite.create_table("t", "id integer PRIMARY KEY")
    source, directory, board = find_source(SourceSettings(lite.url, "shop"), None), tmp_path / "agent", Board()
    privacy = Privacy(source.address(), MaskKey(None, directory))
    settings = run.AgentSettings("shop", [source], directory, 1 << 30, HubAddress(hub.url, "admin", PASSWORD), privacy)
    thread = threading.Thread(target=run.run_agent, args=(settings, board))
    thread.start()
    try:
        wait_until(hub.connection, "the agent")
        yield board
    finally:
        board.stop()
        thread.join()


def test_a_capture_that_hangs_is_neither_healthy_nor_idle_and_a_slow_start_is_no_hang(lite, hub, board, monkeypatch):
    monkeypatch.setattr(capture, "STEP_SECONDS", 0.5)
    goes_on, read, watch, while_starting = threading.Event(), SqliteReader.read, SqliteReader.watch, []

    def slow_watch(*arguments):
        time.sleep(0.6)
        while_starting.append(board.capture_trouble())
        return watch(*arguments)

    monkeypatch.setattr(SqliteReader, "watch", slow_watch)
    stream = hub.create("t")
    assert set(while_starting) == {""}

    monkeypatch.setattr(SqliteReader, "read", lambda *arguments: goes_on.wait() and read(*arguments))
    try:
        assert "while reading the source" in await_trouble(hub, "captureHung", "shop")["cause"]
        assert [each["code"] for each in status(hub)["troubles"]] == ["captureHung"]
        link = traffic(hub)[f"stream:{stream.id}"]
        assert (link["state"], link["lagSeconds"] >= 0.5) == ("retrying", True)
        assert "stuck" in stream.describe()["statusMessage"]
        lite.execute("INSERT INTO t VALUES (1)")
    finally:
        goes_on.set()
    stream.events(1)
    await_calm(hub)
