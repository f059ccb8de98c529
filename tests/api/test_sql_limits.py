import json
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from cdc.model.errors import ErrorCode
from cdc.store.queries import pool
from cdc.store.queries.jobs import quote
from tests.api.served import ENDLESS, read_reply
from tests.support.stores import ON_POSTGRES, only_on_sqlite
from tests.support.user_sql import busy_workers, either, running_queries, zeros
from tests.support.waiting import wait_until

ONE_SLOW_CALL = either(
    "SELECT instr(printf('%.*c', 4000000, 'a'), printf('%.*c', 2000000, 'a') || 'b')",
    "SELECT factorial(32000), factorial(32001), factorial(32002), factorial(32003)",
)
SERVER_MEMORY = "in PostgreSQL, the memory is the server's"
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.mark.parametrize("sql", [ENDLESS, ONE_SLOW_CALL])
@pytest.mark.parametrize("cursor", [False, True])
def test_query_is_stopped_at_the_time_limit(hub, api, monkeypatch, sql, cursor):
    monkeypatch.setattr(pool, "TIME_LIMIT_SECONDS", 0.4)
    code, message = api.error("getRecordsUsingSQL", sql=sql, returnCursor=cursor)
    assert code == ErrorCode.LIMIT_EXCEEDED
    assert "time limit" in message
    assert hub.busy_workers() == []
    assert list(hub.scratch.iterdir()) == []


def test_endless_queries_disturb_nobody_and_stop_with_their_clients(hub, api):
    with ExitStack() as links:
        for _ in range(5):
            links.enter_context(api.begin("getRecordsUsingSQL", sql=ENDLESS))
        wait_until(lambda: len(hub.busy_workers()) == 5)
        hub.add_table("meanwhile", [b"1"])
        other = hub.sign_in()
        assert other.rows("SELECT source_payload FROM meanwhile") == [[1]]
        assert len(other("getMessagesFromMqTopic", tableName="meanwhile")["messages"]) == 1
        assert len(hub.busy_workers()) == 5
    wait_until(lambda: not hub.busy_workers(), timeout=20)


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        either(("SELECT zeroblob(900000000)", "larger than 256 MiB"), ("SELECT repeat('ab', 900000000)", "too large")),
        pytest.param(
            COUNTING + "SELECT group_concat(hex(zeroblob(50000)) || i) FROM (SELECT i FROM n LIMIT 3000)",
            "256 MiB",
            marks=only_on_sqlite(SERVER_MEMORY),
        ),
        pytest.param(
            "SELECT " + ", ".join(f"zeroblob({200_000_000 + extra})" for extra in range(50)),
            "memory",
            marks=only_on_sqlite(SERVER_MEMORY),
        ),
        (COUNTING + f"SELECT i, {zeros(100_000)} FROM n", "returnCursor"),
    ],
    ids=["one value", "aggregate", "many values", "many rows"],
)
def test_greedy_query_is_refused(api, sql, cause):
    code, message = api.error("getRecordsUsingSQL", sql=sql)
    assert code == ErrorCode.LIMIT_EXCEEDED
    assert cause in message
    assert api.rows("SELECT count(*) FROM orders") == [[50]]


@pytest.mark.slow
def test_payload_of_100_mb_can_be_read(own_hub):
    payload = b'{"total": 1, "status": "' + b"x" * 100_000_000 + b'"}'
    own_hub.append(own_hub.add_orders("big", 1), [payload])
    api = own_hub.sign_in()
    assert payload in api.raw("getRecordsUsingSQL", {"sql": "SELECT * FROM big ORDER BY id"})
    assert payload in api.raw("getMessagesFromMqTopic", {"tableName": "big"})
    assert api.rows("SELECT after_total, length(after_status) FROM big_changes WHERE id = 2") == [[1, 100_000_000]]
    cursor = api("getRecordsUsingSQL", sql="SELECT * FROM big", returnCursor=True)
    assert payload in api.raw("getRecordsFromCursor", {"cursorId": cursor["cursorId"]})


def test_hundred_thousand_events_come_whole(own_hub):
    own_hub.add_table("many", [json.dumps("x" * 898).encode()] * 100_000)
    result = own_hub.sign_in()("getRecordsUsingSQL", sql="SELECT * FROM many")
    assert [row["id"] for row in result["data"]] == list(range(1, 100_001))


def test_lost_worker_fails_only_its_own_query(hub, api):
    with api.begin("getRecordsUsingSQL", sql=ENDLESS) as link:
        [worker] = wait_until(hub.busy_workers)
        worker.kill()
        assert read_reply(link)[1]["errorCode"] == ErrorCode.UNAVAILABLE
    assert api.rows("SELECT 1") == [[1]]


def test_worker_ends_when_its_hub_is_killed(hub, tmp_path):
    script = f"""
import asyncio
from pathlib import PosixPath
from cdc.store.queries import jobs, pool
queries = pool.QueryPool({hub.store!r}, {tmp_path / "scratch"!r}, {hub.hub.store.schema!r})
asyncio.run(queries.run(jobs.Save(jobs.Statement({ENDLESS!r}, [], [], ["admin"], None), str(queries.scratch_file()))))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        try:
            [worker] = wait_until(lambda: busy_workers(psutil.Process(parent.pid), hub.store))
        finally:
            parent.kill()

    def has_ended():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)
    if ON_POSTGRES:
        wait_until(lambda: not running_queries(hub.store))


def test_large_result_leaves_no_file_and_is_not_mixed_with_the_next(hub, api):
    hub.add_table("bulky", [b'"%06d%b"' % (number, b"x" * 1000) for number in range(3000)])
    for count in (3000, 1, 2000):
        rows = api.rows(f"SELECT source_payload FROM bulky ORDER BY id LIMIT {count}")
        assert rows == [[f"{number:06d}{'x' * 1000}"] for number in range(count)]
        assert list(hub.scratch.iterdir()) == []


@pytest.mark.parametrize("name", ['a"b', "a\\b", "a\tb", "é 1", "class", "field1", "__init__"])
def test_any_name_can_be_a_records_key(api, name):
    sql = f"SELECT 1 AS {quote(name)}, 2 AS other"
    assert api("getRecordsUsingSQL", {"dataFormat": "objects"}, sql=sql)["data"] == [{name: 1, "other": 2}]


def test_result_whose_file_has_gone_is_an_error(hub, api, monkeypatch):
    read_frame = pool.jobs.read_frame

    def read_and_tidy(pipe):
        frame = read_frame(pipe)
        for file in hub.scratch.iterdir():
            file.unlink()
        return frame

    monkeypatch.setattr(pool.jobs, "read_frame", read_and_tidy)
    code, message = api.error("getRecordsUsingSQL", sql=f"SELECT {zeros(600_000)}")
    assert (code, message) == (ErrorCode.UNAVAILABLE, "The query cannot be run: No such file or directory.")
