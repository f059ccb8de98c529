"""Connections with their streams, and inputs."""

from collections import defaultdict
from functools import partial

from cdc.health.picture import Link, Part, Picture, State, in_units, make_part, table_key
from cdc.hub.core import Hub
from cdc.hub.inputs.reports import Managed
from cdc.hub.presence import Presence
from cdc.hub.records import ConnectionRecord, StreamRecord
from cdc.hub.status import StreamStatus, connection_status, stream_status

MUCH_LOG_BYTES = 1 << 30
NAMED_STREAMS = 3
"""More that fail for one cause are one trouble of their connection."""

_STREAM_STATES: dict[str, State] = {
    "scheduled": "starting",
    "initializing": "starting",
    "jumpstarting": "copying",
    "running": "running",
    "paused": "paused",
    "failed": "failed",
}
_AFTER_FAILURE = "Remove the cause and start {it} again. If changes are missing at the source, resync {it}."


def add_connections(picture: Picture, hub: Hub) -> None:
    registry = hub.registry
    by_connection = defaultdict[str, list[tuple[StreamRecord, StreamStatus]]](list)
    for stream in registry.streams.values():
        by_connection[stream.connection].append((stream, stream_status(registry, stream)))
    for name, connection in registry.connections.items():
        streams = by_connection[name]
        part = _connection(hub, connection, [status for _, status in streams])
        picture.sources.append(part)
        picture.links += [_stream_link(part, *each) for each in streams]
        _complain_of_failures(picture, name, streams)
        # The input that feeds one speaks for it.
        if not connection.input:
            _complain_of_agent(picture, part, connection, registry.presences[name])


def add_inputs(picture: Picture, hub: Hub) -> None:
    for name, managed in hub.inputs.by_name.items():
        part = _input(hub, managed)
        picture.sources.append(part)
        if table := hub.store.tables.get(managed.record.table_id):
            picture.connect(part, [table.name], is_source=True)
        complain = partial(picture.complain, kind="input", name=name, cause=part.message)
        if part.state == "failed":
            remedy = "Remove the cause, or alter the input's settings, and start it again."
            complain("inputFailed", subject=f'The input "{name}" has failed', remedy=remedy)
        elif part.state == "retrying":
            remedy = "Check the device or server, the network and the input's settings. It then goes on by itself."
            complain("inputRetrying", subject=f'The input "{name}" cannot read', remedy=remedy)
        elif part.state == "running" and part.figures.get("unreadTags"):
            remedy = "Correct the addresses of these tags, or take them out of the input."
            complain("tagsUnread", subject=f'The input "{name}" cannot read some tags', remedy=remedy)


def _connection(hub: Hub, connection: ConnectionRecord, statuses: list[StreamStatus]) -> Part:
    presence, (standing, message) = hub.registry.presences[connection.name], connection_status(hub.registry, connection)
    state: State = "running" if standing == "online" else "paused" if standing == "paused" else "offline"
    report = presence.report if presence.online else None
    if state == "running" and statuses and all(each.state == "failed" for each in statuses):
        state = "failed"
    elif state == "running" and (presence.trouble or (report and report.trouble)):
        state = "retrying"
    part = make_part("connection", connection.name, state, message, connection.source.source_type)
    part.records = sum(each.stored for each in statuses)
    part.figures = {"streams": len(statuses), "online": int(presence.online)}
    if report:
        part.lag_records, part.lag_seconds = sum(each.backlog for each in statuses), report.lag_seconds
        part.figures["spoolBytes"] = report.spool_bytes
        if report.spool_limit:
            part.figures["spoolLimitBytes"] = report.spool_limit
        if report.retained_bytes is not None:
            part.figures["retainedLogBytes"] = report.retained_bytes
    return part


def _stream_link(connection: Part, stream: StreamRecord, status: StreamStatus) -> Link:
    state = _STREAM_STATES[status.state]
    if state not in ("failed", "paused") and connection.state in ("offline", "retrying"):
        state = connection.state
    return Link(
        id=f"stream:{stream.id}",
        source=connection.id,
        target=table_key(stream.local_table),
        stream_id=stream.id,
        state=state,
        records=status.stored,
        lag_records=None if connection.lag_records is None else status.backlog,
        # The agent times only what it is sending, and for all streams together.
        lag_seconds=None if state in ("failed", "paused") else connection.lag_seconds,
    )


def _complain_of_failures(picture: Picture, name: str, streams: list[tuple[StreamRecord, StreamStatus]]) -> None:
    by_cause = defaultdict[str, list[StreamRecord]](list)
    for stream, status in streams:
        if status.state == "failed":
            by_cause[status.message].append(stream)
    for cause, failed in by_cause.items():
        if len(failed) > NAMED_STREAMS:
            subject = f'{len(failed):,} streams of the connection "{name}" have failed'
            picture.complain("streamFailed", "connection", name, subject, cause, _AFTER_FAILURE.format(it="them"))
            continue
        for stream in failed:
            subject, remedy = f'The stream "{stream.local_table}" has failed', _AFTER_FAILURE.format(it="it")
            picture.complain("streamFailed", "stream", stream.local_table, subject, cause, remedy, stream.id)


def _complain_of_agent(picture: Picture, part: Part, connection: ConnectionRecord, presence: Presence) -> None:
    name, report = connection.name, presence.report
    complain = partial(picture.complain, kind="connection", name=name)
    if not presence.online:
        start = "The hub runs this agent, and its log says why it ended."
        if not connection.agent_dir:
            start = "Start `cdc agent` on its host, and check that it can reach the hub."
        remedy = f"{start} While no agent runs, the source keeps every change for it."
        complain("agentOffline", subject=f'The agent of "{name}" is offline', cause=part.message, remedy=remedy)
        return
    if report is None:
        return
    if report.is_hung:
        remedy = (
            "Look for its session at the source, and at the disk of its spool. A restart of the agent loses nothing."
        )
        complain("captureHung", subject=f'Capture from "{name}" hangs', cause=report.trouble, remedy=remedy)
    elif 0 < report.spool_limit <= report.spool_bytes:
        cause = report.trouble or f"It has reached its limit of {in_units(report.spool_limit)}."
        remedy = "Start or delete the connection's paused and failed streams, or raise the agent's --spool-limit."
        complain("spoolFull", subject=f'The spool of "{name}" is full', cause=cause, remedy=remedy)
    elif part.state != "failed" and (cause := presence.trouble or report.trouble):
        remedy = "Check the source with `cdc doctor`. The agent keeps trying, and goes on where it stopped."
        complain("captureRetrying", subject=f'Capture from "{name}" is held up', cause=cause, remedy=remedy)
    if (report.retained_bytes or 0) >= MUCH_LOG_BYTES:
        cause = f"It keeps {in_units(report.retained_bytes or 0)} for the agent, which can fill its disk."
        remedy = "End any long transaction at the source, and mend this connection's other troubles."
        complain("logRetained", subject=f'The source of "{name}" retains much log', cause=cause, remedy=remedy)
    if cause := " ".join([*presence.rejected.values(), *report.notices]):
        remedy = "Mend the tables that it names, or leave them out of those that the agent declares."
        complain("agentNotice", subject=f'The agent of "{name}" leaves tables out', cause=cause, remedy=remedy)


def _input(hub: Hub, managed: Managed) -> Part:
    name, status = managed.record.name, hub.inputs.status(managed)
    part = make_part("input", name, status.state, status.message, managed.record.service)
    # A zero in place of a silent hub's counter would pass for a reset.
    if report := managed.own_report() if name in hub.inputs.posts.here else managed.told:
        part.records, part.lag_records = report.stored_rows, report.backlog
        part.figures = {"missedPolls": report.missed_polls, "gaps": report.gaps, "unreadTags": len(report.tag_faults)}
    return part
