"""Outputs, flows and contracts."""

import asyncio
from collections.abc import Iterable
from functools import partial

from cdc.contracts import errors, namespace
from cdc.contracts.core import Contracts
from cdc.contracts.cursors import Cursor
from cdc.contracts.historian import settings as historian
from cdc.contracts.kafka.settings import FROM_KAFKA, TO_KAFKA
from cdc.flows.runtime.manager import Flows
from cdc.flows.runtime.reading import Sources
from cdc.flows.runtime.records import FlowRecord, FlowStatus
from cdc.health.measures import Measures, total_lag
from cdc.health.picture import Part, Picture, State, make_link, make_part, table_key
from cdc.hub.core import Hub
from cdc.hub.outputs.status import output_status
from cdc.store.lag import Lag

_FLOW_STATES: dict[str, State] = {
    "stopped": "paused",
    "starting": "starting",
    "running": "running",
    "waiting": "retrying",
    "failed": "failed",
}
_CONTRACT_CHORES = {
    historian.RETENTION_NAME: "The historian cannot delete old values",
    errors.NAME: "Old contract errors cannot be deleted",
    namespace.NAME: "The namespace cannot get a table of its own",
}
"""By their workers. They are no parts, as no records pass through them."""


async def add_outputs(picture: Picture, hub: Hub, measures: Measures) -> None:
    outputs = [
        (each, hub.outputs.report(each), output_status(hub.outputs, each)) for each in hub.outputs.by_name.values()
    ]
    lags = await measures.lags_after_ids({(table.id, at) for *_, status in outputs for table, at in status.tables})
    for managed, report, status in outputs:
        name = managed.record.name
        is_retrying = status.state == "running" and report.last_error and report.last_error[1] in report.notes
        state: State = "retrying" if is_retrying else "paused" if managed.record.paused else status.state
        part = make_part("output", name, state, status.message, managed.record.service)
        own = [lags.get((table.id, cursor), Lag(0, 0.0)) for table, cursor in status.tables]
        part.records = sum(cursor for _, cursor in status.tables)
        part.lag_records, part.lag_seconds = total_lag(own)
        part.figures = {"delivered": report.counts.get("delivered", 0), "expired": report.counts.get("expired", 0)}
        part.figures["skipped"] = len(managed.record.skips)
        picture.consumers.append(part)
        for (table, cursor), lag in zip(status.tables, own, strict=True):
            link = make_link(table_key(table.name), part.id, state)
            link.records, (link.lag_records, link.lag_seconds) = cursor, lag
            picture.links.append(link)
        picture.connect(part, _names(hub, [managed.record.target_id]), is_source=True)
        complain = partial(picture.complain, kind="output", name=name, cause=status.message)
        if state == "failed":
            remedy = "Remove the cause and start the output. Its records wait in the hub."
            complain("outputFailed", subject=f'The output "{name}" has stopped', remedy=remedy)
        elif state == "retrying":
            remedy = "Check the receiver, the network and the output's settings. Its records wait in the hub."
            complain("outputRetrying", subject=f'The output "{name}" cannot deliver', remedy=remedy)


async def add_flows(picture: Picture, hub: Hub, measures: Measures) -> dict[str, FlowStatus]:
    flows = Flows.of(hub)
    statuses = await flows.statuses(list(flows.records)) if flows.records else {}
    for name, status in statuses.items():
        if not (record := flows.records.get(name)):
            continue
        part = _flow(record, status)
        picture.consumers.append(part)
        if record.run:
            picture.connect(part, _names(hub, _flow_tables(hub, measures, record)))
            written = [record.run.table_ids.get(node.id, 0) for node in record.outline.having("writes")]
            for table in _names(hub, written):
                picture.links.append(make_link(part.id, table_key(table), part.state))
        complain = partial(picture.complain, kind="flow", name=name, cause=status.message)
        if part.state == "failed":
            remedy = "Its log names the node. Mend the script or the cause, and start the flow if it has stopped."
            complain("flowFailed", subject=f'The flow "{name}" has failed', remedy=remedy)
        elif part.state == "retrying":
            remedy = "Check the system that the node talks to. The flow then goes on by itself."
            complain("flowRetrying", subject=f'The flow "{name}" waits', remedy=remedy)
    return statuses


async def add_contracts(picture: Picture, hub: Hub, measures: Measures) -> None:
    contracts = Contracts.of(hub)
    kafka, progress = contracts.kafka, contracts.historian.progress
    wanted: list[tuple[str, bool, Cursor | None, int, int]] = []
    if contracts.namespace.is_open:
        is_on = contracts.historian.settings.enabled
        wanted.append((historian.NAME, is_on, contracts.historian.cursor, progress.values, progress.errors))
    for name, cursor in contracts.custom.cursors.items():
        counts = contracts.custom.counts(name)
        wanted.append((name, True, cursor, counts.valid, counts.invalid))
    for name in (TO_KAFKA, FROM_KAFKA) if kafka.settings.sealed_link else ():
        crossed, own = kafka.counts(name), kafka.cursor if name == TO_KAFKA else None
        wanted.append((name, kafka.settings.runs(name), own, crossed.bridged_messages, crossed.invalid_messages))

    troubles = await asyncio.gather(*(contracts.workers.trouble(name) for name, *_ in wanted))
    tables = _names(hub, contracts.namespace.sources(hub.store.last_arrival)) if wanted else []
    for (name, is_on, place, records, invalid), trouble in zip(wanted, troubles, strict=True):
        state: State = (
            "paused" if not is_on else "starting" if trouble is None else "retrying" if trouble else "running"
        )
        part = make_part("contract", name, state, trouble or "")
        part.records, part.figures = records, {"invalid": invalid}
        (picture.consumers if place else picture.sources).append(part)
        if place and is_on:
            places = [(table_id, place.position) for table_id in contracts.namespace.sources(place.position)]
            part.lag_records, part.lag_seconds = total_lag((await measures.lags_after_arrivals(places)).values())
        picture.connect(part, tables, is_source=place is None)
        if state == "retrying":
            subject = "The historian waits" if name == historian.NAME else f'The contract "{name}" waits'
            remedy = "Check the database or the Kafka cluster that it uses. It then goes on by itself."
            picture.complain("contractRetrying", "contract", name, subject, part.message, remedy)
    causes = await asyncio.gather(*map(contracts.workers.trouble, _CONTRACT_CHORES))
    for (name, subject), cause in zip(_CONTRACT_CHORES.items(), causes, strict=True):
        if cause:
            remedy = "Remove the cause. It then goes on by itself."
            picture.complain("contractRetrying", "contract", name, subject, cause, remedy)


def _flow(record: FlowRecord, status: FlowStatus) -> Part:
    part = make_part("flow", record.name, _FLOW_STATES[status.state], status.message)
    firsts = [status.counters.get(node.id) for node in record.outline.nodes if not node.inputs]
    part.records = sum(counts.emitted for counts in firsts if counts)
    part.lag_records, part.lag_seconds = status.lag_rows, status.lag_seconds
    part.figures = {"failed": sum(counts.failed for counts in status.counters.values())}
    return part


def _flow_tables(hub: Hub, measures: Measures, record: FlowRecord) -> set[int]:
    sources = Sources(hub, record)
    return {table_id for table_id, _ in sources.readers}.union(*map(measures.tables_of, sources.filters))


def _names(hub: Hub, table_ids: Iterable[int]) -> list[str]:
    return sorted({hub.store.tables[each].name for each in table_ids if each in hub.store.tables})
