"""Watching a hub does not hold it up."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from cdc.api import metrics
from cdc.health import measures
from cdc.health.monitor import Monitor
from cdc.mqtt.delivery.session import Session
from cdc.mqtt.delivery.subscriptions import Options
from tests.api.served import ServedHub

pytestmark = pytest.mark.slow


@pytest.fixture
def served(tmp_path):
    with ServedHub(tmp_path / "hub") as served:
        yield served


def test_other_work_goes_on_while_a_crowd_is_counted(served, monkeypatch):
    looks, place = [0], Session.confirmed_to.fget

    def counted(session):
        looks[-1] += 1
        return place(session)

    async def survey():
        for number in range(2_000):
            session, _ = served.mq.claim(f"c{number}", "mqtt", None, clean_start=True, expiry_seconds=0)
            await session.subscribe(f"a/{number}", Options(retain_handling=2))
        monkeypatch.setattr(Session, "confirmed_to", property(counted))
        task = asyncio.create_task(Monitor.of(served.hub).survey())
        while not task.done():
            looks.append(0)
            await asyncio.sleep(0)
        return task.result()

    assert served.run(survey()).own.messaging.crowd.part.figures["sessions"] == 2_000
    assert sum(looks) >= 2_000
    assert max(looks) <= 200


def test_a_flood_of_scrapes_shares_a_few_pages(served, monkeypatch):
    made, make = [], metrics.generate_latest
    monkeypatch.setattr(metrics, "generate_latest", lambda collector: made.append(1) or make(collector))
    monkeypatch.setattr(metrics, "REST_FACTOR", 1e6)
    with ThreadPoolExecutor(20) as pool:
        pages = list(pool.map(lambda _: served.http.get("/metrics").text, range(20)))
    assert all("cdc_troubles" in page for page in pages)
    assert len(made) <= 4


def test_tables_that_keep_growing_take_turns_to_be_sized(served, monkeypatch):
    monkeypatch.setattr(measures, "RESIZED_TABLES", 2)
    tables, own = [served.add_table(name) for name in "abcd"], measures.Measures(served.hub)

    def rows_after_growth():
        for table in tables:
            served.append(table, [b"{}"])
        sizes = served.run(own.table_sizes())
        return sorted(sizes[table.id].rows for table in tables)

    assert [rows_after_growth() for _ in range(3)] == [[1, 1, 1, 1], [1, 1, 2, 2], [2, 2, 3, 3]]
