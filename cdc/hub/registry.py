"""The connections and streams: in the catalogue, and in every hub's memory as of the last commit."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Row, delete, insert, select, update

from cdc.hub.cluster.core import Cluster
from cdc.hub.presence import Meter, Presence
from cdc.hub.records import (
    Advanced,
    ConnectionDeleted,
    ConnectionRecord,
    HeadMoved,
    StreamForgotten,
    StreamRecord,
    StreamSaved,
    WatermarksMoved,
)
from cdc.hub.topics import Topics
from cdc.model.errors import ErrorCode, Refused, suggestion
from cdc.model.protocol import Head
from cdc.model.streams import StreamDefinition
from cdc.model.times import now_ms
from cdc.store import catalogue, retained
from cdc.store.database import Store
from cdc.store.transaction import Transaction
from cdc.store.views import create_view, view_name

_connections, _streams, _heads = catalogue.connections, catalogue.streams, catalogue.heads

_HEADS = select(_heads, catalogue.tables.c.last_id).join(catalogue.tables, _heads.c.table_id == catalogue.tables.c.id)

_NAMING_ADVICE = (
    "Choose another {parameter} ({flag}), in which {{connection}}, {{schema}} and {{table}} are filled in: "
    'for example "{{connection}}{separator}{{table}}".'
)

_Stored = tuple[list[ConnectionRecord], list[StreamRecord], dict[int, Row[Any]]]


class Registry:
    """The methods that take a transaction run on the store's writer, while their caller holds `lock`."""

    def __init__(self, store: Store, topics: Topics, cluster: Cluster) -> None:
        self.store = store
        self._topics = topics
        self.lock = cluster.lock("registry")
        self.connections: dict[str, ConnectionRecord] = {}
        self.streams: dict[str, StreamRecord] = {}
        """By identity."""
        self.identities: dict[int, str] = {}
        """Of the streams, by the ids of their tables."""
        self.listeners: list[Callable[[str, int], None]] = []
        """Told of a connection that has news, with the table's id if one of its streams has come or gone, or else 0."""
        self.deleted_streams: dict[str, StreamRecord] = {}
        self.heads: dict[str, Head] = {}
        self.watermarks: dict[str, str] = {}
        self.event_meters: defaultdict[str, Meter] = defaultdict(Meter)
        self.first_revision = time.time_ns()
        """Of any connection's orders."""
        self.presences: defaultdict[str, Presence] = defaultdict(lambda: Presence(self.first_revision))
        self.input_status: Callable[[str], tuple[str, str]] = lambda name: ("paused", "")
        """The state of an input, and its message."""

    async def load(self) -> None:
        await self.store.load(_read, self._install)

    def connection(self, name: str) -> ConnectionRecord:
        if name not in self.connections:
            raise Refused(f'There is no connection "{name}".{suggestion(name, self.connections)}', ErrorCode.NOT_FOUND)
        return self.connections[name]

    def check_unfed(self, connection: str, doing: str, remedy: str) -> None:
        """Refuses what only an agent could do."""
        if (record := self.connections.get(connection)) and record.input:
            raise Refused(
                f'The connection "{connection}" is fed by the input "{record.input}", so {doing}. {remedy}',
                ErrorCode.FORBIDDEN,
            )

    def streams_of(self, connection: str) -> list[StreamRecord]:
        return [stream for stream in self.streams.values() if stream.connection == connection]

    def find_streams(self, ids: list[int]) -> list[StreamRecord]:
        by_id = {stream.id: stream for stream in self.streams.values()}
        for unknown in set(ids) - by_id.keys():
            raise Refused(f"There is no stream with the id {unknown}.", ErrorCode.NOT_FOUND)
        return [by_id[stream_id] for stream_id in dict.fromkeys(ids)]

    def save_connection(
        self, transaction: Transaction, record: ConnectionRecord, sealed_url: bytes | None = None
    ) -> None:
        values = {"record": _encode(record), **({"sealed_url": sealed_url} if sealed_url else {})}
        if record.name in self.connections:
            transaction.connection.execute(update(_connections).where(_connections.c.name == record.name), values)
        else:
            transaction.connection.execute(insert(_connections), values | {"name": record.name})
        for stream in self.streams_of(record.name):
            self._set_accepting(transaction, stream, record)
        transaction.tell(record)

    def delete_connection(self, transaction: Transaction, name: str) -> None:
        transaction.connection.execute(delete(_connections).where(_connections.c.name == name))
        transaction.tell(ConnectionDeleted(self.connections[name]))

    def delete_fed(self, transaction: Transaction, input_name: str, *, keep_tables: bool) -> None:
        """Deletes an input's connections and streams without a trace, so that another input can make them again."""
        names = {name for name, record in self.connections.items() if record.input == input_name}
        known = [each for each in (*self.streams.values(), *self.deleted_streams.values()) if each.connection in names]
        for stream in known:
            if not stream.deleted:
                self.delete_stream(transaction, stream, keep_table=keep_tables)
            transaction.connection.execute(delete(_streams).where(_streams.c.identity == stream.identity))
            transaction.tell(StreamForgotten(stream.identity))
        for name in names:
            self.delete_connection(transaction, name)

    def add_streams(
        self, transaction: Transaction, connection: ConnectionRecord, definitions: dict[str, StreamDefinition]
    ) -> None:
        """Creates a stream for each identity, with its table, view and topic."""
        taken_topics = {stream.topic for stream in self.streams.values()}
        # The table of a deleted stream gives its topic up, and one that takes messages does not.
        tables = self.store.tables
        taken_topics |= {topic for topic, each in self._topics.bound.items() if not tables[each.table_id].view_name}
        taken_names = transaction.taken_names()
        for identity, definition in definitions.items():
            name, topic = definition.local_table(connection.name), definition.local_topic(connection.name)
            try:
                table = transaction.create_table(name, view_name(name), taken=taken_names)
            except Refused as clash:
                advice = _NAMING_ADVICE.format(parameter="localTableName", flag="--local-table", separator="_")
                raise Refused(f"{clash} {advice} The topic may need the same.", clash.code) from None
            if topic in taken_topics:
                advice = _NAMING_ADVICE.format(parameter="topic", flag="--topic", separator="/")
                raise Refused(
                    f'Another stream has the topic "{topic}", or a table that takes messages. {advice}',
                    ErrorCode.NAME_TAKEN,
                )
            taken_topics.add(topic)
            create_view(transaction, table)
            self._topics.bind(transaction, topic, table)
            retained.forget(transaction, [topic])
            new_row = insert(_streams).values(identity=identity, record="").returning(_streams.c.id)
            stream_id = transaction.connection.execute(new_row).scalar_one()
            empty = {"accepting": True, "tag": 0, "epoch": 0, "shape_count": 0, "watermark": "", "highest_point": 0}
            transaction.connection.execute(insert(_heads).values(stream_id=stream_id, table_id=table.id, **empty))
            now = now_ms()
            stream = StreamRecord(
                stream_id, identity, connection.name, definition.stored(), table.id, name, topic, now, now
            )
            self.save_stream(transaction, stream)

    def save_stream(self, transaction: Transaction, stream: StreamRecord, *, concerns_agent: bool = True) -> None:
        transaction.connection.execute(update(_streams).where(_streams.c.id == stream.id), {"record": _encode(stream)})
        self._set_accepting(transaction, stream, self.connections[stream.connection])
        transaction.tell(StreamSaved(stream, concerns_agent))

    def amend_stream(
        self, transaction: Transaction, stream: StreamRecord, change: Callable[[StreamRecord], StreamRecord]
    ) -> None:
        """It needs no lock, as it changes the record that the catalogue has."""
        if change(stream) != stream:
            text = transaction.connection.execute(
                select(_streams.c.record).where(_streams.c.id == stream.id)
            ).scalar_one()
            self.save_stream(transaction, change(msgspec.json.decode(text, type=StreamRecord)), concerns_agent=False)

    def delete_stream(self, transaction: Transaction, stream: StreamRecord, *, keep_table: bool) -> None:
        transaction.connection.execute(delete(_heads).where(_heads.c.stream_id == stream.id))
        if not keep_table:
            transaction.drop_table(stream.table_id)
        self.bury(transaction, stream)

    def bury(self, transaction: Transaction, stream: StreamRecord) -> None:
        """Records that an identity is deleted. An id of 0 stands for one that never was a stream of this hub."""
        deleted = replace(stream, deleted=True, report=None)
        transaction.connection.execute(delete(_streams).where(_streams.c.identity == stream.identity))
        values = {"identity": stream.identity, "record": _encode(deleted), **({"id": stream.id} if stream.id else {})}
        transaction.connection.execute(insert(_streams), values)
        transaction.tell(StreamSaved(deleted))

    def _install(self, stored: _Stored) -> None:
        connections, streams, heads = stored
        for record in connections:
            self._remember(record)
        for stream in streams:
            (self.deleted_streams if stream.deleted else self.streams)[stream.identity] = stream
            if row := heads.get(stream.id):
                self.identities[stream.table_id] = stream.identity
                self.heads[stream.identity] = Head(row.last_id, row.tag, row.epoch, row.shape_count, row.highest_point)
                self.watermarks[stream.identity] = row.watermark
        hear = self.store.hear
        hear(ConnectionRecord, self._connection_saved)
        hear(ConnectionDeleted, self._connection_deleted)
        hear(StreamSaved, self._stream_saved)
        hear(StreamForgotten, lambda news: self.deleted_streams.pop(news.identity))
        hear(HeadMoved, self._head_moved)
        hear(WatermarksMoved, self._watermarks_moved)
        hear(Advanced, self._advanced)

    def _connection_saved(self, record: ConnectionRecord) -> None:
        self._remember(record)
        self.presences[record.name].revise_orders()

    def _connection_deleted(self, news: ConnectionDeleted) -> None:
        name = news.record.name
        if self.connections.pop(name).input:
            del self.presences[name]
        else:
            self.presences[name].dismiss()

    def _stream_saved(self, news: StreamSaved) -> None:
        stream = news.stream
        is_new = stream.identity not in self.streams
        if stream.deleted:
            self.deleted_streams[stream.identity] = stream
            for known in (self.streams, self.heads, self.watermarks, self.event_meters):
                known.pop(stream.identity, None)
            if stream.id:
                del self.identities[stream.table_id]
        else:
            self.streams[stream.identity], self.identities[stream.table_id] = stream, stream.identity
            self.heads.setdefault(stream.identity, Head())
        if news.concerns_agent:
            self.presences[stream.connection].revise_orders()
        if stream.id:
            self._announce(stream.connection, stream.table_id if is_new or stream.deleted else 0)

    def _head_moved(self, news: HeadMoved) -> None:
        self.heads[news.identity], self.watermarks[news.identity] = news.head, news.watermark
        self.event_meters[news.identity].add(news.events)
        self.presences[self.streams[news.identity].connection].applied_bytes.add(news.size)

    def _watermarks_moved(self, news: WatermarksMoved) -> None:
        for identity in news.identities:
            head = self.heads[identity]
            self.heads[identity] = replace(head, highest_point=max(head.highest_point, news.point))
            self.watermarks[identity] = news.watermark

    def _advanced(self, news: Advanced) -> None:
        if news.connection in self.connections:
            self.presences[news.connection].trouble = ""
            self._announce(news.connection)

    def _announce(self, connection: str, table_id: int = 0) -> None:
        for listener in self.listeners:
            listener(connection, table_id)

    def _remember(self, record: ConnectionRecord) -> None:
        self.connections[record.name] = record
        if record.input:
            self.presences[record.name].is_fed = lambda: self.input_status(record.input)[0] == "running"

    @staticmethod
    def _set_accepting(transaction: Transaction, stream: StreamRecord, connection: ConnectionRecord) -> None:
        accepting = not stream.paused and not connection.paused
        transaction.connection.execute(update(_heads).where(_heads.c.stream_id == stream.id), {"accepting": accepting})


def _read(connection: Connection) -> _Stored:
    connections = connection.scalars(select(_connections.c.record)).all()
    streams = connection.scalars(select(_streams.c.record).order_by(_streams.c.id)).all()
    return (
        [msgspec.json.decode(text, type=ConnectionRecord) for text in connections],
        [msgspec.json.decode(text, type=StreamRecord) for text in streams],
        {row.stream_id: row for row in connection.execute(_HEADS)},
    )


def _encode(record: ConnectionRecord | StreamRecord) -> str:
    return msgspec.json.encode(record).decode()
