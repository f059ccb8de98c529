"""Runs the scenarios and prints their figures."""

import os
import platform
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import click
import psutil

from bench import (
    broker_run,
    console,
    debezium,
    flows,
    historian,
    latency,
    many,
    modbus,
    mysql_replication,
    pulling,
    replicas,
    shops,
    to_kafka,
    transforms,
)
from bench.contestant import Contestant, Copier
from bench.drain import Drain, copy_round, drain_round
from bench.postgres_store import OnPostgresStore
from bench.processes import BenchError
from bench.product import Product
from bench.race import OURS, Race, compare, peak, rate
from bench.recvlogical import RecvLogical
from bench.sources import SOURCES, Source
from bench.workload import Workload

DECODER = "mysql-replication"
CONTESTANTS: dict[str, dict[str, type[Contestant]]] = {
    "postgresql": {OURS: Product, "debezium": debezium.DebeziumOnPostgres, "pg_recvlogical": RecvLogical},
    "mysql": {OURS: Product, "debezium": debezium.DebeziumOnMysql, DECODER: mysql_replication.MysqlReplication},
    "mariadb": {OURS: Product, "debezium": debezium.DebeziumOnMariadb, DECODER: mysql_replication.MysqlReplication},
}
SHAPES = {
    "single": Workload.single_rows,
    "wide": Workload.wide_rows,
    "values": Workload.large_values,
    "tables": Workload.many_tables,
}
"""What the standard workload hides."""
POSTGRES_ONLY = ("latency", "pull", "growth", "replica", "store", "shops", "kafka")
SCENARIOS = ("standard", *SHAPES, "large", "copy", "many", *POSTGRES_ONLY)
LATENCY_SECONDS = 15
# Not the system's temporary directory, which may be in memory, where a sync costs nothing.
WORK = Path(__file__).resolve().parents[1] / "build" / "bench"


@dataclass(frozen=True)
class Run:
    """The scenarios on one source. Each is a method of its name, or one of `SHAPES`."""

    source: Source
    chosen: tuple[str, ...]
    rounds: int | None
    scale: float
    keep: bool

    def scenario(self, name: str) -> None:
        if name in SHAPES:
            self._race(name, SHAPES[name](self.scale), self._entrants(Copier), 3, {"debezium": "above 1"})
        else:
            getattr(self, name)()

    def standard(self) -> None:
        targets = {"debezium": "at least 3" if self._on_postgres else "at least 2", DECODER: "at least 3"}
        self._race("standard", Workload.standard(self.scale), self._entrants(Contestant), 3, targets)

    def large(self) -> None:
        entrants = self._entrants(Contestant) if self.chosen else {OURS: Product}
        self._race("large", Workload.one_transaction(self.scale), entrants, 1, {})

    def copy(self) -> None:
        workload = Workload.existing_rows(self.scale)
        self._race("copy", workload, self._entrants(Copier), 1, {"debezium": "at least 2"}, copy_round)

    def growth(self) -> None:
        """Ten times the changes, the rows of a table, and the streams with as many changes in each."""
        for title, run_round, workload in (
            ("changes", drain_round, lambda times: Workload.standard(self.scale * times)),
            ("existing rows", copy_round, lambda times: Workload.existing_rows(self.scale * times)),
            ("streams", drain_round, lambda times: Workload.many_tables(self.scale * times / 2, 100 * times)),
        ):
            small, large = (
                self._race(f"growth of {title}", workload(times), {OURS: Product}, 1, {}, run_round)[OURS]
                for times in (1, 10)
            )
            click.echo(
                f"  ten times the {title} take {10 * rate(small) / rate(large):.1f} times as long,"
                f" in {peak(large) / peak(small):.2f} times the memory"
            )

    def pull(self) -> None:
        workload = Workload.standard(2 * self.scale)
        self._title(f"pull: {workload.changes.total():,} events through the API")
        with self._directory() as directory:
            pulling.run(self.source, workload, self.rounds or 3, directory / OURS)

    def many(self) -> None:
        tables, seconds = max(1, round(many.TABLES * self.scale)), many.SECONDS * self.scale
        self._title(f"many: one agent over {tables} tables, {seconds:g} s idle and {seconds:g} s busy")
        for number in range(self.rounds or 1):
            with self._directory() as directory:
                result = many.run_round(self.source, tables, seconds, directory / OURS)
            click.echo(f"  round {number + 1}  all streams run {result.start_seconds:.1f} s after the agent's launch")
            click.echo(f"           idle{_describe_use(result.idle)}")
            click.echo(
                f"           busy{_describe_use(result.busy)}  at {result.rate:.0f} changes/s,"
                f" all stored {result.lag_seconds:.2f} s after the last"
            )

    def latency(self) -> None:
        seconds = LATENCY_SECONDS * self.scale
        for load in latency.LOADS:
            self._title(f"latency: commit to mosquitto_sub for {seconds:g} s, {load.describe()}")
            results = []
            with (
                self._directory() as directory,
                latency.rounds(self.source.server, load, self.scale, directory / OURS) as measure,
            ):
                for number in range(self.rounds or 3):
                    results.append(result := measure(seconds))
                    click.echo(
                        f"  round {number + 1}  p50 {result.p50_ms:.1f} ms  p99 {result.p99_ms:.1f} ms"
                        f"  max {result.max_ms:.1f} ms  at {result.rate:,.0f} changes/s"
                        f"  {result.idle_percent:.0f}% idle{result.disturbance}"
                    )
            p50, p99 = median(result.p50_ms for result in results), median(result.p99_ms for result in results)
            click.echo(f"  median   p50 {p50:.1f} ms  p99 {p99:.1f} ms (target: under 25)")

    def replica(self) -> None:
        entrants = {OURS: replicas.OurReplica, "subscription": replicas.Subscription}
        title = "replica in another PostgreSQL"
        self._race(title, Workload.standard(self.scale), entrants, 3, {"subscription": "at least 0.33"})

    def store(self) -> None:
        entrants = {OURS: OnPostgresStore, "debezium": debezium.DebeziumOnPostgres}
        chosen = {name: each for name, each in entrants.items() if name in (self.chosen or entrants)}
        self._race("store in another PostgreSQL", Workload.standard(self.scale), chosen, 3, {"debezium": "at least 1"})

    def shops(self) -> None:
        count, seconds = max(1, round(shops.SHOPS * self.scale)), shops.SECONDS * self.scale
        self._title(f"shops: {count} connections into one table, {seconds:g} s idle and {seconds:g} s busy")
        with self._directory() as directory:
            result = shops.run_round(self.source, count, seconds, directory / OURS)
        click.echo(f"  idle{_describe_use(result.idle)}")
        click.echo(
            f"  busy{_describe_use(result.busy)}  at {result.rate:.0f} changes/s,"
            f" all in the target {result.lag_seconds:.2f} s after the last"
        )

    def kafka(self) -> None:
        to_kafka.run(self.source, self.rounds or 3, self.scale, self._directory)

    @property
    def _on_postgres(self) -> bool:
        return self.source.name == "postgresql"

    def _title(self, text: str) -> None:
        click.echo(f"\n{self.source.name} {self.source.version()}, {text}")

    def _entrants(self, kind: type[Contestant]) -> dict[str, type[Contestant]]:
        known = CONTESTANTS[self.source.name]
        return {name: each for name, each in known.items() if issubclass(each, kind) and name in (self.chosen or known)}

    def _race(
        self,
        title: str,
        workload: Workload,
        entrants: dict[str, type[Contestant]],
        usual_rounds: int,
        targets: dict[str, str],
        run_round: Callable[..., Iterator[tuple[str, Drain]]] = drain_round,
    ) -> dict[str, list[Drain]]:
        self._title(f"{title}: {workload.describe()}")
        if not entrants:
            click.echo("  None of the chosen contestants takes part.")
        results = Race(self.source, run_round, workload, self._directory).run(entrants, self.rounds or usual_rounds)
        for peer in results:
            compare(results, OURS, peer, targets.get(peer, ""))
        return results

    def _directory(self) -> AbstractContextManager[Path]:
        return _work_directory(self.keep)


@contextmanager
def _work_directory(keep: bool) -> Iterator[Path]:
    WORK.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(dir=WORK))
    try:
        yield directory
    finally:
        if keep:
            click.echo(f"  kept {directory}")
        else:
            shutil.rmtree(directory)


def _describe_use(use: many.Use) -> str:
    return "".join(
        f"  {name}: {use.resident_bytes[name] / 1e6:,.0f} MB, {share:.1%} of a core"
        for name, share in use.cpu_share.items()
    )


@click.command()
@click.option("--source", "sources", multiple=True, type=click.Choice(list(SOURCES)), help="Repeatable. Default: all.")
@click.option(
    "--scenario",
    "scenarios",
    multiple=True,
    type=click.Choice(
        [*SCENARIOS, "broker", *broker_run.SCENARIOS, "modbus", "transforms", "historian", "flows", "console"]
    ),
    help="Repeatable. Broker means publish and crowd. Default: all, or with --source those that read one.",
)
@click.option(
    "--contestant",
    "contestants",
    multiple=True,
    type=click.Choice(sorted(set().union(*CONTESTANTS.values(), broker_run.BROKERS))),
    help=f"Repeatable. Default: all that apply, and {OURS} for large. Many and latency measure {OURS} alone.",
)
@click.option(
    "--rounds",
    type=click.IntRange(min=1),
    help="Default: 1 for large, copy, growth, many and shops, else 3.",
)
@click.option(
    "--scale",
    type=click.FloatRange(min=0, min_open=True),
    default=1.0,
    help="Multiplies every count of rows, tables, messages, clients and seconds.",
)
@click.option("--keep", is_flag=True, help="Keep the logs and data directories, under build/bench/.")
def main(
    sources: tuple[str, ...],
    scenarios: tuple[str, ...],
    contestants: tuple[str, ...],
    rounds: int | None,
    scale: float,
    keep: bool,
) -> None:
    """Measures capture and the MQTT broker beside their peers, and inputs and transforms. It needs Linux."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    started = time.monotonic()
    click.echo(
        f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB,"
        f" load {os.getloadavg()[0]:.1f}; Python {platform.python_version()},"
        f" Debezium {debezium.VERSION} ({debezium.MARIADB_VERSION} on MariaDB),"
        f" mysql-replication {mysql_replication.VERSION}"
    )
    others = "broker", "modbus", "transforms", "historian", "flows", "console"
    chosen = scenarios or (SCENARIOS if sources else (*SCENARIOS, *others))
    on_sources = [scenario for scenario in dict.fromkeys(chosen) if scenario in SCENARIOS]
    for name in dict.fromkeys(sources or SOURCES) if on_sources else ():
        source = SOURCES[name]()
        with source.server:
            run = Run(source, contestants, rounds, scale, keep)
            for scenario in on_sources:
                if name == "postgresql" or scenario not in POSTGRES_ONLY:
                    run.scenario(scenario)
    brokers = broker_run.BrokerRun(contestants, rounds or 3, scale, lambda: _work_directory(keep))
    for scenario in broker_run.SCENARIOS:
        if scenario in chosen or "broker" in chosen:
            getattr(brokers, scenario)()
    if "modbus" in chosen:
        with _work_directory(keep) as directory:
            modbus.run(modbus.SECONDS * scale, scale, directory)
    if "transforms" in chosen:
        transforms.run(rounds or 3, scale, lambda: _work_directory(keep))
    if "historian" in chosen:
        historian.run(rounds or 3, scale, lambda: _work_directory(keep))
    if "flows" in chosen:
        flows.run(rounds or 3, scale, lambda: _work_directory(keep))
    if "console" in chosen:
        with _work_directory(keep) as directory:
            console.run(rounds or 3, scale, directory)
    click.echo(f"\nThe run took {(time.monotonic() - started) / 60:.1f} minutes.")


if __name__ == "__main__":
    try:
        main(prog_name="python -m bench")
    except BenchError as error:
        sys.exit(str(error))
