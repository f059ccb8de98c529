"""The retained messages that a new subscription is owed, read a batch at a time."""

from collections import deque
from contextlib import closing
from functools import partial
from itertools import islice

from msgspec.structs import replace
from sqlalchemy import Connection

from cdc.model.messages import Message
from cdc.mqtt.delivery.cursors import Sources
from cdc.mqtt.delivery.subscriptions import Options, Pending, Reader, target_of
from cdc.store.messages import BATCH_BYTES, BATCH_ROWS, size_of
from cdc.store.retained import filters_with_retained, read_retained

READ_AHEAD = 8
"""So many of a session's new filters get their first retained messages as of the moment of subscribing."""


class RetainedFeed:
    def __init__(
        self, sources: Sources, reader: Reader, topic_filter: str, options: Options, until: int, after_topic: str = ""
    ) -> None:
        self.pending: deque[Pending] = deque()
        self.until = until
        """Later messages reach the subscription through its cursor."""
        self._sources = sources
        self._reader = reader
        self._filter = topic_filter
        self._options = replace(options, retain_as_published=True)
        self._batch_topics = [after_topic]
        """That before the batch, and those in it."""
        self._read_to: str | None = after_topic
        """None at the end."""

    @property
    def has_more(self) -> bool:
        return bool(self.pending) or self._read_to is not None

    @property
    def position(self) -> str:
        """The topic up to which all have been taken."""
        return self._batch_topics[-len(self.pending) - 1] if self.pending or not self._read_to else self._read_to

    def put_back(self) -> None:
        if self.pending:
            self._read_to = self.position
            self._batch_topics = [self._read_to]
            self.pending.clear()

    def end(self) -> None:
        """For when the store is known to have no more."""
        self._read_to = None

    async def fill(self) -> None:
        hub, after_topic = self._sources.hub, self._read_to or ""
        rows, is_all = await hub.store.read(lambda connection: _read(connection, self._filter, after_topic))
        addressed = [
            (row, target)
            for row in rows
            if row.arrival <= self.until
            and (target := target_of(hub, self._reader, row, row.topic or "", [self._options]))
        ]
        pending, used = await self._sources.reads.with_fields(addressed)
        if self.pending or self._read_to != after_topic:
            # `subscribeToMq` and the client's connection have both read this batch.
            return
        if used < len(addressed):
            self._read_to = addressed[used - 1][1].topic
        else:
            self._read_to = None if is_all else rows[-1].topic
        self.pending += pending
        self._batch_topics = [after_topic, *(target.topic for _, target in pending)]


class RetainedFeeds(dict[str, RetainedFeed]):
    """One session's, by filter, in the order of their `until`."""

    __slots__ = ("_reader", "_sources")

    def __init__(self, sources: Sources, reader: Reader) -> None:
        self._sources, self._reader = sources, reader

    def add(self, topic_filter: str, options: Options, until: int, after_topic: str = "") -> None:
        self.pop(topic_filter, None)
        self[topic_filter] = RetainedFeed(self._sources, self._reader, topic_filter, options, until, after_topic)

    def places(self) -> dict[str, tuple[int, str]]:
        """From which `add` can go on."""
        return {key: (feed.until, feed.position) for key, feed in self.items() if feed.has_more}

    def next_for(self, only: str | None) -> tuple[str, RetainedFeed] | None:
        if only is None:
            return next(iter(self.items()), None)
        return (only, self[only]) if only in self else None

    async def read_ahead(self, topic_filters: list[str]) -> None:
        """One read settles all that have no retained message."""
        feeds = {each: self[each] for each in topic_filters if each in self}
        if len(feeds) > 1:
            store = self._sources.hub.store
            for each in feeds.keys() - await store.read(partial(filters_with_retained, topic_filters=list(feeds))):
                feeds[each].end()
                self.drop_if_spent(each, feeds.pop(each))
        for topic_filter, feed in feeds.items():
            if feed in islice(self.values(), READ_AHEAD):
                await self.fill(topic_filter, feed)

    async def fill(self, topic_filter: str, feed: RetainedFeed) -> None:
        if not feed.pending:
            await feed.fill()
        self.drop_if_spent(topic_filter, feed)

    def drop_if_spent(self, topic_filter: str, feed: RetainedFeed) -> None:
        if not feed.has_more and self.get(topic_filter) is feed:
            del self[topic_filter]


def _read(connection: Connection, topic_filter: str, after_topic: str) -> tuple[list[Message], bool]:
    rows, room = [], BATCH_BYTES
    with closing(read_retained(connection, topic_filter, after_topic)) as found:
        for row in found:
            rows.append(row)
            if (room := room - size_of(row)) <= 0 or len(rows) == BATCH_ROWS:
                return rows, False
    return rows, True
