"""Work for one of many streams, bridges or flows does not go through all the others again."""

import pytest

from cdc.flows.runtime.oversight import Oversight
from cdc.flows.runtime.reading import Sources
from cdc.hub.inputs.converting import InputWriter
from cdc.hub.inputs.feeding import Feeder
from cdc.hub.inputs.records import InputRecord
from cdc.hub.needs import NOBODY
from cdc.model.errors import Halt
from cdc.model.log_input import Haul, Origin, Run
from cdc.model.protocol import Head
from cdc.model.retention import RetentionParams
from cdc.model.source import SourceInfo
from tests.api.served import ServedHub
from tests.support.waiting import free_port


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with ServedHub(tmp_path_factory.mktemp("crowds")) as served:
        yield served


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(1) or original(*given, **named))
    return calls


def test_new_streams_of_a_haul_share_a_commit_and_one_that_cannot_be_made_is_named(served, monkeypatch):
    def haul(*tables):
        source = SourceInfo("postgresql", "log", "shop", "public")
        origins = [Origin(table, "shop", source, {"sourceTableName": table}) for table in tables]
        return Haul(runs=[Run(each.identity, Head(), Head(), each) for each in origins])

    async def make_feeder():
        settings = {"bootstrapServers": f"127.0.0.1:{free_port()}", "format": "raw", "topic": "t"}
        record = InputRecord("in", "kafka", enabled=False)
        managed = await hub.inputs.create(record, "taken", settings, RetentionParams(), [])
        writer = InputWriter(hub.appender, hub.publisher)
        return Feeder(hub.registry, hub.tables, writer, managed.record, hub.inputs.identity_of, None)

    hub = served.hub
    feeder, commits = served.run(make_feeder()), counted(monkeypatch, hub.registry, "add_streams")
    served.run(feeder.store(haul("a", "b", "c")))
    assert (list(hub.registry.streams), len(commits)) == (["a", "b", "c"], 1)
    with pytest.raises(Halt, match='stream of "taken" cannot be made'):
        served.run(feeder.store(haul("a", "d", "taken", "e")))
    assert list(hub.registry.streams) == ["a", "b", "c", "d"]


def test_bridges_to_one_broker_share_the_set_of_their_names_but_not_their_peers(served):
    api, address = served.sign_in(), {"brokerHostname": "127.0.0.1", "brokerPort": free_port(), "command": "disconnect"}
    for name, peers in (("a", []), ("b", ["twin"]), ("c", [])):
        api("configureBrokerConnection", brokerConnectionName=name, peerClientIds=peers, **address)
    bridges = sorted(served.bridges.crew.running_here(), key=lambda each: each.record.name)
    first, second, third = (each.forwarding.not_from for each in bridges)
    assert first is third
    assert first == {each.record.session_name for each in bridges}
    assert second == first | {"twin"}


def test_retention_works_out_the_tables_only_of_flows_that_could_be_furthest_behind(served, monkeypatch):
    async def need_of(table):
        (flows,) = (each for each in served.hub.retention.followers if isinstance(each, Oversight))
        return (flows.needed_from(table.id) or NOBODY)[1]

    api, old, new = served.sign_in(), served.add_table("old", [b"{}"]), served.add_table("new")
    for name in ("z", "y", "x"):
        api("createFlow", flowName=name, dfs="|table_read('new') |debug()", start=True)
        api("stopFlow", flowName=name)
        served.append(new, [b"{}"])
    looks = counted(monkeypatch, Sources, "unread")
    assert (served.run(need_of(old)), len(looks)) == ("", 0)
    assert (served.run(need_of(new)), len(looks)) == ('flow "z"', 1)
