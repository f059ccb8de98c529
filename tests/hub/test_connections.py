"""The actions on connections, and the agents that the hub runs itself."""

import json

import psutil
import pytest

from cdc.hub import connections
from cdc.model.errors import Unavailable
from tests.api.served import ServedHub
from tests.support import stores
from tests.support.link import Link
from tests.support.product import ApiError
from tests.support.waiting import wait_until


def act(hub, verb, name="shop", **params):
    return hub.call(f"{verb}StreamingConnection", streamingConnectionName=name, **params)


def children(hub):
    found = []
    for child in psutil.Process(hub.process.pid).children():
        try:
            found += [child] if "agent" in child.cmdline() else []
        except psutil.NoSuchProcess:
            continue
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_hub_runs_a_connection_through_crashes_and_removes_it(source, hub):
    source.create_table("t", "id integer PRIMARY KEY")
    created = act(hub, "create", sourceUrl=source.url, metadata={"site": 7})
    assert (created["status"], created["runByHub"], created["metadata"]) == ("online", True, {"site": 7})
    stream = hub.create("t")

    children(hub)[0].kill()
    source.execute("INSERT INTO t VALUES (1)")
    stream.events(1)
    (child,) = children(hub)
    hub.kill()
    wait_until(lambda: has_ended(child), "the child to end with its parent")
    source.execute("INSERT INTO t VALUES (2)")
    hub.start()
    assert [after["id"] for _, _, after in stream.changes(2)] == [1, 2]

    with pytest.raises(ApiError, match="while it has streams"):
        act(hub, "delete")
    stream.act("delete")
    act(hub, "delete")
    assert (hub.connection(), children(hub), source.leftovers(), hub.warnings) == (None, [], [], [])
    assert list((hub.data_dir / "agents").iterdir()) == []


def test_password_is_in_no_reply_log_command_line_or_file(pg, hub):
    password = "p@ss:w/rd%20#?"
    pg.create_table("t", "id integer PRIMARY KEY")
    pg.database.admin(f"ALTER ROLE {pg.name} PASSWORD %s", [password])
    parts = {
        "sourceHostname": "127.0.0.1",
        "sourcePort": pg.port,
        "sourceUsername": pg.name,
        "sourcePassword": password,
    }
    created = act(hub, "create", sourceType="PostgreSQL", sourceDatabaseName=pg.name, sourceServers=[parts])
    assert created["sourceServers"][0]["sourcePort"] == pg.port
    stream = hub.create("t")

    places = [json.dumps([created, stream.describe(), hub.connection()]), " ".join(children(hub)[0].cmdline())]
    hub.stop()
    places += [hub.log, *(path.read_text("latin-1") for path in hub.data_dir.rglob("*") if path.is_file())]
    assert [place for place in places if "p@ss" in place or "p%40ss" in place] == []


def test_connection_that_does_not_work_is_not_created(pg, lite, hub):
    with Link(pg.port) as dead:
        dead.cut()
        for params, message in [
            ({"sourceUrl": pg.url, "sourcePassword": "wrong"}, "password authentication failed"),
            ({"sourceUrl": pg.url_through(dead.port)}, "cannot be reached"),
            ({"sourceUrl": pg.url, "tls": {"enabled": True}}, "SSL"),
            ({"sourceUrl": pg.url, "sourceServers": [{"sourcePort": pg.port}], "tls": {"enabled": True}}, "SSL"),
            ({"sourceUrl": pg.url, "sourceServers": [{}] * 17}, "at most 16"),
            ({"sourceUrl": pg.url.replace("@", "%ff@")}, "URL cannot be read"),
            ({"sourceUrl": f"{lite.url}%00"}, "URL"),
            ({"sourceUrl": f"{pg.url}?sslmode=require"}, "SSL"),
            ({"sourceUrl": f"{lite.url}.missing"}, "shop.db.missing"),
            ({"sourceUrl": lite.url, "captureMethod": "log"}, "Use trigger"),
            (
                {"sourceUrl": f"sqlite:///{hub.data_dir}/hub.db"},
                "No such file" if stores.ON_POSTGRES else "its own files",
            ),
            ({"sourceHostname": "127.0.0.1"}, "Give sourceUrl"),
        ]:
            with pytest.raises(ApiError, match=message):
                act(hub, "create", **params)
    assert (hub.connection(), children(hub)) == (None, [])


def test_altered_connection_goes_on_where_it_was(pg, hub):
    pg.create_table("t", "id integer PRIMARY KEY")
    act(hub, "create", "first", sourceUrl=pg.url.replace("postgresql:", "postgres+psycopg:"))
    act(hub, "alter", "first", newStreamingConnectionName="shop")
    assert hub.connection("first") is None
    stream = hub.create("t")
    with pytest.raises(ApiError, match="cannot be renamed"):
        act(hub, "alter", newStreamingConnectionName="third")

    pg.database.admin(f"ALTER ROLE {pg.name} PASSWORD 'rotated'")
    with pytest.raises(ApiError, match="authentication failed"):
        act(hub, "alter", sourcePassword="mistyped")
    with Link(pg.port) as link:
        assert act(hub, "alter", sourcePassword="rotated", sourcePort=link.port)["sourcePort"] == link.port
        pg.execute("INSERT INTO t VALUES (1)")
        assert stream.events(1)[0]["serverName"] == "shop"


def test_renaming_that_breaks_off_loses_no_setting(lite, tmp_path, monkeypatch):
    def break_off(*_):
        raise Unavailable("The store has gone away.")

    def kept():
        listed = api("listStreamingConnections")["streamingConnections"]
        urls = [served.run(served.hub.connections.source_urls(each["streamingConnectionName"])) for each in listed]
        return [(each["streamingConnectionName"], each["metadata"]) for each in listed], urls

    monkeypatch.setattr(connections, "AGENT_START_SECONDS", 0)
    monkeypatch.setattr(connections.Connections, "_runnable", lambda self: [])
    with ServedHub(tmp_path / "served") as served:
        api, names = served.sign_in(), {"streamingConnectionName": "first", "newStreamingConnectionName": "shop"}
        api("createStreamingConnection", streamingConnectionName="first", sourceUrl=lite.url, metadata={"site": 7})
        with monkeypatch.context() as patch:
            patch.setattr(served.hub.registry, "save_connection", break_off)
            assert "gone away" in api.error("alterStreamingConnection", **names)[1]
        assert kept() == ([("first", {"site": 7})], [[lite.url]])
        api("alterStreamingConnection", **names)
        assert kept() == ([("shop", {"site": 7})], [[lite.url]])


def test_paused_connection_pauses_its_streams_and_keeps_their_own_pauses(lite, agent_for, hub):
    lite.create_table("t", "id integer PRIMARY KEY")
    agent_for(lite).start()
    stream, resting = hub.create("t"), hub.create("t", localTableName="resting", topic="resting")
    resting.act("pause")
    assert act(hub, "pause")["status"] == "paused"
    stream.await_status("paused", "Its connection is paused")
    lite.execute("INSERT INTO t VALUES (1)")
    wait_until(lambda: stream.describe()["metrics"]["backlogEvents"] == 1)
    assert stream.count() == 0

    act(hub, "resume")
    stream.events(1)
    assert (resting.describe()["dataChangeStreamStatus"], resting.count()) == ("paused", 0)


def test_agents_own_connection_is_listed_and_deleting_it_ends_the_agent(pg, lite, agent_for, hub):
    agent = agent_for(pg, "Plant").start()
    act(hub, "create", "office", sourceType="sqlite", sourceDatabaseName=str(lite.path))
    for filters, expected in [
        ({}, ["Plant", "office"]),
        ({"streamingConnectionNameFilter": "pl", "sourceServerNameFilter": "P"}, ["Plant"]),
        ({"sourceHostnameFilter": "127.", "sourcePortFilter": pg.port, "sourceUsernameFilter": "test"}, ["Plant"]),
        ({"sourcePortFilter": 1}, []),
    ]:
        listed = hub.call("listStreamingConnections", **filters)["streamingConnections"]
        assert [each["streamingConnectionName"] for each in listed] == expected
    with pytest.raises(ApiError, match="already is a connection"):
        act(hub, "create", "Plant", sourceUrl=lite.url)
    with pytest.raises(ApiError, match="command line"):
        act(hub, "alter", "Plant", sourcePort=1)
    intruder = agent_for(lite, "office")
    assert intruder.spawn().wait() == 1
    assert "runs the connection" in intruder.log

    act(hub, "delete", "Plant")
    assert agent.wait() == 0
    assert hub.connection("Plant") is None


def test_deleting_an_offline_agents_connection_warns_and_the_agent_cleans_up_later(pg, agent_for, hub):
    pg.create_table("t", "id integer PRIMARY KEY")
    agent = agent_for(pg).start()
    stream = hub.create("t")
    agent.stop()
    wait_until(lambda: hub.connection()["status"] == "offline")
    stream.act("delete")
    act(hub, "delete")
    assert "cdc cleanup" in hub.warnings[0]
    agent.start()
    wait_until(lambda: pg.leftovers() == [])
