"""Pulls a stream's table through the JSON API, page by page.

As a program it does so again and again, and prints how many events it has after each page: URL TABLE.
"""

import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click
from msgspec import Raw, Struct

from bench.processes import BenchError
from bench.product import Product
from bench.sources import Source
from bench.workload import Workload
from cdc.client.connection import Connection

PAGE_SIZES = (5_000, 20_000)


class Record(Struct, gc=False):
    id: int
    source_payload: Raw


class Page(Struct):
    data: list[Record]


def by_sql(hub: Connection, table: str, page_rows: int) -> Iterator[list[Record]]:
    sql, last = f"SELECT id, source_payload FROM {table} WHERE id > ? ORDER BY id LIMIT {page_rows}", 0
    while records := hub.ask(Page, "getRecordsUsingSQL", {"sql": sql, "sqlParams": [last]}).data:
        last = records[-1].id
        yield records


def by_cursor(hub: Connection, table: str, page_rows: int) -> Iterator[list[Record]]:
    """With all of the table's columns."""
    cursor = hub.call("getRecordsByTable", tableName=table, returnCursor=True)
    while records := hub.ask(Page, "getRecordsFromCursor", cursor | {"fetchRecords": page_rows}).data:
        yield records
    hub.call("closeCursor", **cursor)


WAYS = {"SQL": by_sql, "a cursor": by_cursor}


def run(source: Source, workload: Workload, rounds: int, directory: Path) -> None:
    database = source.create_orders(workload)
    with Product(database, directory) as product:
        product.prepare()
        product.stop()
        backlog = source.write(workload, database)
        product.start(backlog)
        events = backlog.changes.total()
        product.wait_for(lambda: product.has_finished(backlog), "the table to fill", 60 + events / 1000)
        product.stop()
        with closing(product.open_store()) as store:
            [(payload_bytes,)] = store.execute("SELECT sum(length(CAST(source_payload AS BLOB))) FROM orders")
        stored, spooled = (_size(directory / name) / events for name in ("hub", "agent"))
        size = payload_bytes / events
        click.echo(f"  an event of {size:.0f} bytes takes {stored:.0f} in the hub, and {spooled:.0f} in the spool")
        # A fresh hub, so that its peak is that of the pulling.
        product.start_hub()
        hub = Connection(product.hub.url, password=product.hub.password)
        for number in range(rounds):
            for (name, pull), page_rows in itertools.product(WAYS.items(), PAGE_SIZES):
                rate, peaks = _time(product, pull(hub, "orders", page_rows), events)
                memory = " and ".join(f"{peak / 1e6:.0f}" for peak in peaks)
                click.echo(
                    f"  round {number + 1}  by {name:<9}in pages of {page_rows:<8,}{rate:>9,.0f} events/s"
                    f" (target: 200,000)  hub and workers: {memory} MB after a tenth and at the end"
                )
    database.drop()


def _time(product: Product, pages: Iterator[list[Record]], events: int) -> tuple[float, tuple[int, int]]:
    [hub] = product.processes
    started, count, early_peak = time.monotonic(), 0, 0
    for records in pages:
        if (records[0].id, records[-1].id) != (count + 1, count + len(records)):
            raise BenchError(f"The page after event {count} does not follow it.")
        count += len(records)
        if not early_peak and count >= events / 10:
            early_peak = hub.peak_bytes()
    if count != events:
        raise BenchError(f"{count} of {events} events were pulled.")
    return events / (time.monotonic() - started), (early_peak, hub.peak_bytes())


def _size(directory: Path) -> int:
    """Of the databases alone: a hub's reserve for a full disk does not grow with them."""
    return sum(path.stat().st_size for path in directory.rglob("*.db"))


def _pull_for_ever(url: str, table: str) -> None:
    hub, count = Connection(url), 0
    while True:
        for records in by_sql(hub, table, PAGE_SIZES[0]):
            count += len(records)
            print(count, flush=True)


if __name__ == "__main__":
    _pull_for_ever(*sys.argv[1:])
