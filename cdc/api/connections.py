"""Actions on connections."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec.structs import replace
from pydantic import Field, JsonValue

from cdc.api.actions import Result, action
from cdc.api.call import Call
from cdc.api.source_address import SourceAddress
from cdc.hub.records import ConnectionRecord, Reading
from cdc.hub.registry import Registry
from cdc.hub.status import connection_status
from cdc.model.params import Params, any_case
from cdc.model.source import MAX_COPIES_AT_ONCE, SourceInfo
from cdc.model.streams import ConnectionName, Name
from cdc.model.times import iso_instant


class OneConnection(Params):
    streaming_connection_name: ConnectionName
    """The connection's name."""


class ReadingParams(Params):
    max_seconds_before_connecting_to_next_server: Annotated[int, Field(ge=1, le=86_400)] | None = None
    """How long a server may be away before the next of `sourceServers` is tried. At first 15."""
    stream_parallelism: Annotated[int, Field(ge=1, le=MAX_COPIES_AT_ONCE)] | None = None
    """How many streams copy their existing rows at once. At first 1."""
    copy_rows_per_second: Annotated[int, Field(ge=0, le=1 << 31)] | None = None
    """The most that all copies together read. At first 0, which is no limit."""

    def over(self, earlier: Reading) -> Reading:
        given = {
            "failover_after": self.max_seconds_before_connecting_to_next_server,
            "stream_parallelism": self.stream_parallelism,
            "copy_rate": self.copy_rows_per_second,
        }
        return replace(earlier, **{name: value for name, value in given.items() if value is not None})


class CreateConnection(ReadingParams, SourceAddress, OneConnection):
    capture_method: Annotated[Literal["log", "trigger"], any_case("log", "trigger")] | None = None
    """By default `log` where the database has one."""
    publication_name: Name | None = None
    """PostgreSQL: a publication to use as it is."""
    slot_name: Name | None = None
    """PostgreSQL: a pgoutput slot to take over. The first call that creates streams gets its backlog."""
    metadata: dict[str, JsonValue] = {}  # noqa: RUF012
    """Any JSON object, kept for you."""


class AlterConnection(ReadingParams, SourceAddress, OneConnection):
    new_streaming_connection_name: ConnectionName | None = None
    """Only for a connection without streams."""
    metadata: dict[str, JsonValue] | None = None
    """Replaces the earlier object."""


class ConnectionFilters(Params):
    streaming_connection_name_filter: str = ""
    """The beginning of the name, in any letter case. So are the other text filters."""
    source_server_name_filter: str = ""
    """Events give the connection's name as `serverName`, so this is the same filter."""
    source_hostname_filter: str = ""
    """The source's host."""
    source_port_filter: int | None = None
    """Its port."""
    source_username_filter: str = ""
    """The account at the source."""


@action("createStreamingConnection", audited=True)
async def create_connection(call: Call, params: CreateConnection) -> Result:
    """Connects to a database, and has the hub run an agent for it. Answers with the connection.

    An agent that you start yourself needs no such call: it registers its own connection.
    """
    name = params.streaming_connection_name
    options = {"publication": params.publication_name, "slot": params.slot_name}
    reading = params.over(Reading(options={key: value for key, value in options.items() if value}))
    record = await call.hub.connections.create(
        name, params.urls(), params.capture_method, reading, params.metadata, call.warnings
    )
    return describe_connection(call.hub.registry, record)


@action("alterStreamingConnection", audited=True)
async def alter_connection(call: Call, params: AlterConnection) -> Result:
    """Changes what is given, at once, and answers with the connection.

    A new source is tried first. If its log does not continue the old one's, the streams fail until they are resynced.
    """
    connections, name = call.hub.connections, params.streaming_connection_name
    reading = params.over(call.hub.registry.connection(name).reading)
    urls = None
    if params.names_a_source:
        urls = params.urls(() if params.stands_alone else await connections.source_urls(name))
    record = await connections.alter(
        name,
        new_name=params.new_streaming_connection_name,
        urls=urls,
        reading=reading,
        metadata=params.metadata,
        warnings=call.warnings,
    )
    return describe_connection(call.hub.registry, record)


@action("pauseStreamingConnection", audited=True)
async def pause_connection(call: Call, params: OneConnection) -> Result:
    """Pauses all its streams, and answers with the connection. Capture goes on into the spool."""
    record = await call.hub.connections.set_paused(params.streaming_connection_name, True)
    return describe_connection(call.hub.registry, record)


@action("resumeStreamingConnection", audited=True)
async def resume_connection(call: Call, params: OneConnection) -> Result:
    """Undoes the pause of a connection, but not those of single streams. Answers with the connection."""
    record = await call.hub.connections.set_paused(params.streaming_connection_name, False)
    return describe_connection(call.hub.registry, record)


@action("deleteStreamingConnection", audited=True)
async def delete_connection(call: Call, params: OneConnection) -> Result:
    """Deletes a connection that has no streams, and answers with it as it was. Its agent ends."""
    registry, name = call.hub.registry, params.streaming_connection_name
    described = describe_connection(registry, registry.connection(name))
    await call.hub.connections.delete(name, call.warnings)
    return described


@action("listStreamingConnections")
async def list_connections(call: Call, params: ConnectionFilters) -> Result:
    """Answers `{streamingConnections: [connection]}` with those that pass every filter."""
    registry = call.hub.registry
    await ask_after_inputs(call, registry.connections)
    return {
        "streamingConnections": [
            describe_connection(registry, record)
            for name, record in sorted(registry.connections.items())
            if begins_with(name, params.streaming_connection_name_filter)
            and begins_with(name, params.source_server_name_filter)
            and begins_with(record.source.host, params.source_hostname_filter)
            and begins_with(record.source.username, params.source_username_filter)
            and params.source_port_filter in (None, record.source.port)
        ]
    }


async def ask_after_inputs(call: Call, connections: Iterable[str]) -> None:
    """A connection that an input feeds has that one's status, and another hub may run it."""
    await call.hub.inputs.refresh({call.hub.registry.connections[name].input for name in connections} - {""})


def begins_with(text: str, beginning: str) -> bool:
    return text.casefold().startswith(beginning.casefold())


def describe_server(record: ConnectionRecord, source: SourceInfo | None = None) -> Result:
    source = source or record.source
    return {
        "sourceServerName": record.name,
        "sourceHostname": source.host,
        "sourcePort": source.port,
        "sourceUsername": source.username,
    }


def describe_connection(registry: Registry, record: ConnectionRecord) -> Result:
    presence = registry.presences[record.name]
    state, message = connection_status(registry, record)
    # What an absent agent last said is no longer true.
    report = presence.report if presence.online else None
    return {
        "streamingConnectionName": record.name,
        "status": state,
        "statusMessage": message,
        "sourceType": record.source.source_type,
        "sourceDatabaseName": record.source.database,
        "captureMethod": record.source.capture_method,
        **describe_server(record),
        "sourceServers": [describe_server(record, server) for server in (record.source, *record.other_servers)],
        "currentServer": report.server if report else None,
        **(_describe_reading(record.reading) if record.agent_dir else {}),
        "runByHub": bool(record.agent_dir),
        **({"inputName": record.input} if record.input else {}),
        "paused": record.paused,
        "metadata": record.metadata,
        "lastSeenTimestamp": zoneless(presence.last_seen_ms),
        "estimatedBacklogSeconds": round(report.lag_seconds, 1) if report else None,
        "incomingBytesPerSecond": presence.incoming_bytes.rate(),
        "appliedBytesPerSecond": presence.applied_bytes.rate(),
        "retainedLogBytes": report.retained_bytes if report else None,
        "spoolBytes": report.spool_bytes if report else None,
    }


def _describe_reading(reading: Reading) -> Result:
    return {
        "maxSecondsBeforeConnectingToNextServer": reading.failover_after,
        "streamParallelism": reading.stream_parallelism,
        "copyRowsPerSecond": reading.copy_rate,
        **{f"{option}Name": value for option, value in reading.options.items()},
    }


def zoneless(time_ms: int | None) -> str | None:
    """FairCom's form of a time in UTC."""
    return iso_instant(time_ms).removesuffix("Z") if time_ms else None
