"""`describeStatus`, `/metrics` and `cdc status` on one hub."""

import json

import pytest

from tests.monitoring.watching import await_calm, await_traffic, await_trouble, insert, metric, scrape, status, traffic
from tests.rest.receiver import answer
from tests.rest.sending import HubOutput
from tests.support.inputs import create_input
from tests.support.product import Hub
from tests.support.sources import numbers
from tests.support.waiting import free_port, wait_until


def test_a_stream_is_followed_through_a_pause_a_full_spool_a_failure_and_the_end_of_its_agent(lite, agent_for, hub):
    lite.create_table("t", "id integer PRIMARY KEY, v text")
    lite.create_table("gone", "id integer PRIMARY KEY")
    agent = agent_for(lite).start("--spool-limit", "256KiB")
    stream, doomed = hub.create("t"), hub.create("gone")
    key = f"stream:{stream.id}"
    lite.execute("INSERT INTO t VALUES (1, 'a')")
    link = await_traffic(hub, key, state="running", records=1, lagRecords=0)
    assert (link["from"], link["to"]) == ("connection:shop", "table:t")

    stream.act("pause")
    lite.execute("INSERT INTO t VALUES (2, 'b'), (3, 'c')")
    await_traffic(hub, key, state="paused", records=1, lagRecords=2)
    assert status(hub)["troubles"] == []
    assert metric(hub, "cdc_stream_backlog_events", table="t") == 2
    assert metric(hub, "cdc_spool_limit_bytes", connection="shop") == 256 << 10

    lite.execute(f"INSERT INTO t SELECT n + 3, {lite.noise} FROM {numbers(12_000)}")
    assert "--spool-limit" in await_trouble(hub, "spoolFull", "shop")["remedy"]
    stream.act("start")
    await_traffic(hub, key, records=12_003)
    wait_until(lambda: metric(hub, "cdc_source_lag_seconds", connection="shop") == 0, "an idle agent to show no lag")
    await_calm(hub)

    lite.execute("DROP TABLE gone")
    failure = await_trouble(hub, "streamFailed", "gone")
    assert (failure["streamId"], failure["cause"]) == (doomed.id, doomed.describe()["statusMessage"])

    agent.kill()
    await_trouble(hub, "agentOffline", "shop")
    await_traffic(hub, key, state="offline", lagRecords=None, lagSeconds=None)
    assert metric(hub, "cdc_source_lag_seconds", connection="shop") is None
    assert metric(hub, "cdc_troubles", severity="critical") == 2
    shown = hub.cdc("status")
    assert shown.returncode == 1
    assert shown.stdout.startswith('CRITICAL The stream "gone" has failed\n  Cause: ')
    assert 'The agent of "shop" is offline' in shown.stdout
    assert "Remedy: Start `cdc agent`" in shown.stdout

    hub.call("deleteDataChangeStreams", ids=[stream.id, doomed.id])
    hub.call("deleteStreamingConnection", streamingConnectionName="shop")
    calm = hub.cdc("status", "--json")
    assert (calm.returncode, json.loads(calm.stdout)["status"]) == (0, "ok")


def test_an_unreachable_hub_is_trouble_too(tmp_path):
    shown = Hub(tmp_path).cdc("status")
    assert (shown.returncode, "cannot be reached" in shown.stderr) == (1, True)


def test_an_output_is_trouble_while_it_retries_or_has_stopped(hub, receiver):
    output = HubOutput(hub, "hook", "rest", {"url": receiver.url})
    receiver.usual = answer(503)
    output.insert(1, 2)
    assert "503" in await_trouble(hub, "outputRetrying", "hook")["cause"]
    assert await_traffic(hub, "table:hook>output:hook", state="retrying", lagRecords=2)["lagSeconds"] > 0

    receiver.usual = answer(400)
    assert "Record 1" in await_trouble(hub, "outputFailed", "hook")["cause"]
    assert metric(hub, "cdc_trouble", code="outputFailed", severity="critical", kind="output", name="hook") == 1

    receiver.usual = answer(200)
    output.act("start")
    await_traffic(hub, "output:hook", state="running", lagRecords=0, lagSeconds=0, records=2)
    assert (status(hub)["troubles"], metric(hub, "cdc_output_delivered_total", output="hook")) == ([], 2)
    output.act("delete")


def test_a_paused_output_is_no_trouble_until_it_holds_back_retention(hub, receiver):
    output = HubOutput(hub, "held", "rest", {"url": receiver.url})
    output.act("pause")
    output.insert("x" * 1000, "y" * 1000)
    await_traffic(hub, "output:held", state="paused", lagRecords=2)
    assert status(hub)["troubles"] == []
    assert traffic(hub)["table:held"]["figures"] == {"rows": 2, "bytes": 2 * (64 + 1000), "heldBack": 0}

    hub.call("alterIntegrationTable", tableName="held", retentionMaxBytes=1500)
    trouble = await_trouble(hub, "retentionHeldBack", "held")
    assert (trouble["kind"], trouble["subject"]) == ("output", 'The output "held" holds back retention')
    assert metric(hub, "cdc_table_retention_held_back", table="held") == 1

    output.act("delete")
    await_calm(hub)
    assert metric(hub, "cdc_table_rows", table="held") == 1


def test_a_table_has_the_same_size_here_as_in_the_list_of_tables(hub):
    def sizes():
        (listed,) = hub.call("listTables", tableNames=["sized"], estimateSizes=True)["data"]
        figures = traffic(hub)["table:sized"]["figures"]
        assert (figures["rows"], figures["bytes"]) == (listed["totalRecordCount"], listed["estimatedBytes"])
        return figures["rows"], figures["bytes"]

    hub.call("createIntegrationTable", tableName="sized")
    assert sizes() == (0, 0)
    insert(hub, "sized", *["x" * 1000] * 100, *["y" * 100] * 100)
    assert sizes() == (200, 200 * (64 + 550))
    insert(hub, "sized", "z" * 500)
    assert sizes()[0] == 201
    hub.call("deleteRecords", tableName="sized", ids=list(range(2, 201)))
    assert sizes() == (2, 2 * 64 + 1500)
    hub.call("deleteIntegrationTables", tableNames=["sized"])


def test_a_session_that_confirms_nothing_is_named_to_admins_and_not_in_the_metrics(hub):
    hub.call("configureTopic", topic="slow", tableName="slow", retentionMaxBytes=1500)
    hub.subscriber("slow", client_id="private-name")
    hub.connect().publish_all([("slow", b"x" * 1000)] * 3)
    assert await_trouble(hub, "retentionHeldBack", "private-name")["kind"] == "session"
    await_traffic(hub, "table:slow>session:private-name", lagRecords=3)
    await_traffic(hub, "publishers:>table:slow", records=3)
    assert metric(hub, "cdc_session_backlog_records") == 3
    assert "private-name" not in scrape(hub)
    hub.close_clients()
    await_calm(hub)


def test_a_crowd_of_sessions_is_one_part_and_only_a_straggler_is_named(hub):
    hub.call("configureTopic", topic="news", tableName="news")
    delivered = metric(hub, "cdc_messages_delivered_total")
    crowd = [hub.subscriber("news", qos=0) for _ in range(20)]
    hub.subscriber("news", client_id="straggler")
    hub.connect().publish("news", b"1")
    for each in crowd:
        each.receive(1)
    await_traffic(hub, "session:straggler", lagRecords=1)
    found = traffic(hub)
    assert [key for key in found if key.startswith("session")] == ["session:straggler", "sessions:"]
    assert found["sessions:"]["figures"] == {"sessions": 20, "absent": 0}
    assert "table:news>sessions:" in found
    hub.close_clients()
    wait_until(lambda: metric(hub, "cdc_sessions", status="connected") == 0)
    assert metric(hub, "cdc_messages_delivered_total") == delivered + 21


def test_a_dead_device_and_a_dead_broker_are_trouble_until_they_are_paused(hub):
    tags = [{"propertyPath": "rpm", "modbusDataAddress": 0, "modbusDataAccess": "holdingregister"}]
    settings = {"modbusServer": "127.0.0.1", "modbusServerPort": free_port(), "propertyMapList": tags}
    device = create_input(hub, "oven", "modbus", settings)
    broker = {"brokerConnectionName": "cloud"}
    hub.call("configureBrokerConnection", **broker, brokerHostname="127.0.0.1", brokerPort=free_port())
    hub.call("configureTopic", topic="up", tableName="up", forwardToExternalBrokers=[broker])
    insert(hub, "up", 1, 2)
    await_trouble(hub, "inputRetrying", "oven")
    await_trouble(hub, "bridgeRetrying", "cloud")
    await_traffic(hub, "input:oven>table:oven", state="retrying")
    await_traffic(hub, "table:up>bridge:cloud", state="retrying", lagRecords=2)

    hub.call("alterInput", inputName="oven", enabled=False)
    hub.call("configureBrokerConnection", **broker, command="disconnect")
    await_calm(hub)
    await_traffic(hub, "bridge:cloud", state="paused", lagRecords=2)
    device.delete()


def test_a_stopped_flow_shows_its_lag_and_its_history_has_the_rate(hub):
    for name in ("raw", "cooked"):
        hub.call("createIntegrationTable", tableName=name)
    hub.call("createFlow", flowName="cook", dfs="|table_read('raw') |table_write('cooked')")
    hub.call("startFlow", flowName="cook")
    await_traffic(hub, "flow:cook>table:cooked", state="running")
    hub.call("stopFlow", flowName="cook")
    key = "table:raw>flow:cook"

    def history():
        insert(hub, "raw", {"v": 1})
        series = status(hub, includeMap=False, historyOf=["table:raw", key, "unknown"])["history"]["series"]
        return series if series["table:raw"]["rate"][-1] else None

    series = wait_until(history)
    assert series.keys() == {"table:raw", key}
    assert series[key]["lagRecords"][-1] > 0
    await_traffic(hub, key, state="paused", lagRecords=len(hub.stored("raw")))
    assert traffic(hub)["table:raw"]["rate"] > 0
    hub.call("deleteFlow", flowName="cook")


@pytest.mark.slow
def test_ten_thousand_topics_add_no_series(hub):
    publisher = hub.connect()
    publisher.publish("many/first", b"1")
    before = scrape(hub).count("\n")
    publisher.publish_all([(f"many/{number}", b"1") for number in range(10_000)])
    await_traffic(hub, "publishers:>table:mqtt_msg", records=10_001)
    assert scrape(hub).count("\n") == before
