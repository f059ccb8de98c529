"""The time from a commit to its arrival in mosquitto_sub at QoS 1, under a steady load.

A row holds the time of its insert, so the commit's own sync is included.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec
import psutil

from bench.processes import BenchError, Process
from bench.product import Product
from bench.workload import create_table, select_row, statements
from tests.support.postgres import Database, PostgresServer
from tests.support.programs import find_program, postgres_program

WRITERS = 4
OLD_ROWS = 1_000_000
"""In the table that is pulled, and as many in the one that is purged."""


@dataclass(frozen=True)
class Load:
    rate: int
    transaction_rows: int
    is_disturbed: bool = False
    protocol: str = "mqttv311"
    """With `mqttv5`, mosquitto_sub lets only 20 messages be in flight."""

    def describe(self) -> str:
        disturbance = ", while a client pulls one table and retention purges another" if self.is_disturbed else ""
        return f"{self.rate:,} changes/s, {self.transaction_rows} to a transaction, by {self.protocol}{disturbance}"


LOADS = (
    Load(1000, 1),
    Load(5000, 1),
    Load(5000, 5),
    Load(5000, 1, True),
    Load(5000, 5, True),
    Load(5000, 5, protocol="mqttv5"),
    Load(5000, 5, True, "mqttv5"),
)


@dataclass(frozen=True)
class Latency:
    rate: float
    """The changes a second that were really written."""
    p50_ms: float
    p99_ms: float
    max_ms: float
    idle_percent: float
    """Of the cores. Where little is left, the figures are more the machine's than the product's."""
    disturbance: str


@contextmanager
def rounds(server: PostgresServer, load: Load, scale: float, directory: Path) -> Iterator[Callable[[float], Latency]]:
    """Gives a function that measures for so many seconds."""
    database = server.create_database()
    database.execute(f"{create_table()}; CREATE SEQUENCE order_ids")
    with Product(database, directory) as product:
        old_rows = max(1, round(OLD_ROWS * scale))
        if load.is_disturbed:
            database.execute(create_table("archive"))
            database.execute(statements()["insert"].format(table="archive", low=1, high=old_rows))
            server.admin("CHECKPOINT")
        product.prepare()
        if load.is_disturbed:
            _copy_archive(product, "pulled", old_rows)

        def measure(seconds: float) -> Latency:
            with _disturbed(product, old_rows) if load.is_disturbed else nullcontext(lambda: lambda: "") as disturb:
                return _measure(product, database, load, seconds, disturb)

        yield measure
    database.drop()


def _measure(
    product: Product, database: Database, load: Load, seconds: float, disturb: Callable[[], Callable[[], str]]
) -> Latency:
    transactions = max(1, round(seconds * load.rate / load.transaction_rows / WRITERS))
    changes = WRITERS * transactions * load.transaction_rows
    subscriber = product.launch(
        f"mosquitto_sub-{time.monotonic_ns()}",
        *(find_program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(product.mqtt_port)),
        *("-V", load.protocol, "-q", "1", "-t", "orders", "-F", "%U %p"),
    )

    def hears_a_probe() -> bool:
        database.execute(_next_rows(1))
        return bool(_arrivals(subscriber))

    product.wait_for(hears_a_probe, "the subscription")
    [(last_probe,)] = database.execute("SELECT max(id) FROM orders")
    os.sync()  # Otherwise the syncs would wait for what the set-up wrote.
    describe_disturbance = disturb()
    psutil.cpu_times_percent()
    _write(database, load, transactions, product.directory)
    idle = psutil.cpu_times_percent().idle
    disturbance = describe_disturbance()
    product.wait_for(lambda: len(_arrivals(subscriber, last_probe)) >= changes, f"all {changes} messages")
    product.end(subscriber)

    arrivals = _arrivals(subscriber, last_probe)
    if sorted(arrival.id for arrival in arrivals) != list(range(last_probe + 1, last_probe + 1 + changes)):
        raise BenchError(f"mosquitto_sub did not get each of the {changes} changes once.")
    written = [arrival.written for arrival in arrivals]
    delays = [(arrival.received - arrival.written) * 1000 for arrival in arrivals]
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    rate = changes / (max(written) - min(written))
    return Latency(rate, percentiles[49], percentiles[98], max(delays), idle, disturbance)


@contextmanager
def _disturbed(product: Product, old_rows: int) -> Iterator[Callable[[], Callable[[], str]]]:
    """Gives what starts both disturbances, which in turn gives what says how far they have come."""
    stream_id = _copy_archive(product, "purged", old_rows)
    puller = product.launch(
        f"puller-{stream_id}",
        *(sys.executable, "-m", "bench.pulling", product.hub.url, "pulled"),
        CDC_PASSWORD=product.hub.password,
    )

    def pulled() -> int:
        return int(["0", *puller.log_file.read_text().split()][-1])

    def start() -> Callable[[], str]:
        product.wait_for(pulled, "the first page")
        product.call("alterIntegrationTable", tableName="purged", retentionMaxBytes=1 << 20)
        earlier = pulled()

        def describe() -> str:
            [table] = product.call("describeIntegrationTables", tables=[{"tableName": "purged"}])["data"]
            return f"  with {pulled() - earlier:,} rows pulled and {table['lastPurgedId']:,} of {old_rows:,} purged"

        return describe

    yield start
    product.end(puller)
    product.call("deleteDataChangeStreams", ids=[stream_id])


def _copy_archive(product: Product, name: str, rows: int) -> object:
    definition = {"sourceTableName": "archive", "localTableName": name, "topic": name, "includeExistingRecords": True}
    [stream] = product.call("createAndStartDataChangeStreams", streamingConnectionName="bench", streams=[definition])[
        "dataChangeStreams"
    ]

    def is_copied() -> bool:
        time.sleep(0.2)
        return product.call("describeDataChangeStreams", ids=[stream["id"]])["dataChangeStreamStatus"] == "running"

    product.wait_for(is_copied, "the old rows to be copied", 60 + rows / 1000)
    return stream["id"]


def _next_rows(count: int) -> str:
    numbers = f"(SELECT nextval('order_ids') AS n FROM generate_series(1, {count})) AS numbers"
    return f"INSERT INTO orders {select_row()} FROM {numbers}"


def _write(database: Database, load: Load, transactions: int, directory: Path) -> None:
    script = directory / "insert.sql"
    script.write_text(_next_rows(load.transaction_rows))
    command = [
        *(postgres_program("pgbench"), "--no-vacuum", "--protocol=prepared", f"--file={script}", "--random-seed=1"),
        *(f"--rate={load.rate / load.transaction_rows}", f"--client={WRITERS}", f"--transactions={transactions}"),
        *("--host=127.0.0.1", f"--port={database.server.port}", f"--username={database.user}", database.name),
    ]
    pgbench = Process("pgbench", command, directory, {"PGPASSWORD": database.password})
    try:
        pgbench.wait()
        pgbench.has_succeeded()
    finally:
        pgbench.stop()


@dataclass(frozen=True)
class _Arrival:
    id: int
    written: float
    received: float


def _arrivals(subscriber: Process, after_id: int = 0) -> list[_Arrival]:
    arrivals = []
    *whole_lines, _ = subscriber.log_file.read_text().split("\n")
    for line in whole_lines:
        received, _, payload = line.partition(" ")
        row = {field["fieldName"]: field["afterValue"] for field in msgspec.json.decode(payload)["fields"]}
        arrivals.append(_Arrival(row["id"], datetime.fromisoformat(row["created_at"]).timestamp(), float(received)))
    return [arrival for arrival in arrivals if arrival.id > after_id]
