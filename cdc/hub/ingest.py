"""Stores what agents push and inputs read: each event once and in order, unparsed unless its table has steps."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from operator import attrgetter
from typing import NamedTuple

import zstandard
from msgspec.structs import replace
from sqlalchemy import update

from cdc.hub.cluster.core import Cluster
from cdc.hub.records import Advanced, HeadMoved, StreamRecord, WatermarksMoved
from cdc.hub.registry import Registry
from cdc.hub.transforms.derivation import Derivation
from cdc.hub.transforms.engine import Transforms
from cdc.model.errors import ErrorCode, Refused, Unavailable
from cdc.model.log_input import Run
from cdc.model.messages import Message
from cdc.model.protocol import MAX_EVENT_BYTES, Batch, Head, Part, Push, Receipt, ShapeRecord
from cdc.store import catalogue
from cdc.store.dialect import listed
from cdc.store.extents import Extent, forget_size, save_extent
from cdc.store.transaction import Transaction
from cdc.store.views import add_shapes
from cdc.support.crash_points import crash_point
from cdc.support.logs import log

MAX_PUSH_BYTES = MAX_EVENT_BYTES + (64 << 20)
STEPS_SECONDS = 2.0
"""How long the answer to a push waits for steps."""
PIECE_BYTES = 1 << 20

_READ_HEAD = (
    "SELECT last_id, tag, epoch, shape_count, highest_point, watermark, accepting"
    f" FROM {catalogue.heads.name} JOIN {catalogue.tables.name} ON id = table_id WHERE stream_id = ?"
)
_MOVE_HEAD = (
    f"UPDATE {catalogue.heads.name} SET tag = ?, epoch = ?, shape_count = ?, highest_point = ?, watermark = ?"
    " WHERE stream_id = ?"
)
_place = attrgetter("sequence", "tag", "shape_count")

# Only the store's writer uses it.
_decompressor = zstandard.ZstdDecompressor()


class Outdated(Exception):
    """Another reader has stored something since this one looked."""


class StoredHead(NamedTuple):
    head: Head
    watermark: str
    is_accepting: bool


class Ingester:
    def __init__(self, registry: Registry, transforms: Transforms, cluster: Cluster) -> None:
        self._registry = registry
        self._cluster = cluster
        self._transforms = transforms
        self._transforming: dict[str, asyncio.Task[None]] = {}
        """By the stream's identity. A slow step outlasts its push, so that the agent's other streams go on."""

    async def take(self, push: Push) -> Receipt:
        registry, name = self._registry, push.hello.connection
        # An agent would take a head that lags behind another hub's receipt for a restored store.
        if any(part.after is None or part.after != registry.heads.get(part.identity) for part in push.parts):
            # Only a write shows whether this hub has been dismissed, and so hears of no more commits.
            await (registry.store.catch_up() if self._cluster.is_sure else registry.store.write(lambda _: None))
        own = [
            (stream, part)
            for part in push.parts
            if (stream := registry.streams.get(part.identity)) and stream.connection == name
        ]
        news = [
            (stream, part)
            for stream, part in own
            if part.after
            and (part.batches or part.shapes or part.watermark > registry.watermarks.get(part.identity, ""))
        ]
        if sum(batch.raw_bytes for _, part in news for batch in part.batches) > MAX_PUSH_BYTES:
            raise Refused(f"A push may hold {MAX_PUSH_BYTES:,} bytes of events.", ErrorCode.LIMIT_EXCEEDED)
        plain, started = [], []
        for stream, part in news:
            if not part.batches or stream.table_id not in self._transforms.active:
                plain.append((stream, part))
            elif stream.identity not in self._transforming:
                started.append(self._start(stream, part))
        if plain:
            with _noting_trouble(registry, name):
                await _store_plain(registry, self._transforms, name, plain)
        for task in (await asyncio.wait(started, timeout=STEPS_SECONDS))[0] if started else ():
            task.result()
        return Receipt({part.identity: head for _, part in own if (head := registry.heads.get(part.identity))})

    async def close(self) -> None:
        for task in self._transforming.values():
            task.cancel()
        await asyncio.gather(*self._transforming.values(), return_exceptions=True)

    def _start(self, stream: StreamRecord, part: Part) -> asyncio.Task[None]:
        def forget(task: asyncio.Task[None]) -> None:
            del self._transforming[stream.identity]
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, Unavailable):
                log.error("a stream's events were not stored", table=stream.local_table, cause=repr(error))

        self._transforming[stream.identity] = task = asyncio.create_task(self._store_with_steps(stream, part))
        task.add_done_callback(forget)
        return task

    async def _store_with_steps(self, stream: StreamRecord, part: Part) -> None:
        registry = self._registry
        for piece in _pieces(part):
            # The agent repeats a slow push, and may reach another hub with it.
            await self._transforms.await_other_hubs(stream.table_id)
            head = registry.heads.get(stream.identity)
            if not (head and piece.after) or (head.sequence, head.tag) != (piece.after.sequence, piece.after.tag):
                return
            decompressor = zstandard.ZstdDecompressor()
            events = [event for batch in piece.batches for event in _unpack(batch, decompressor)]
            messages = [Message(event, table_id=stream.table_id) for event in events]
            with _noting_trouble(registry, stream.connection):
                await self._transforms.write(messages, partial(_store_derived, registry, stream, piece, messages))


def _pieces(part: Part) -> Iterator[Part]:
    """Each is a commit, and says what the agent would have said had it sent no more."""
    after, batches, size = part.after, list[Batch](), 0
    for batch in part.batches[:-1]:
        batches.append(batch)
        if (size := size + batch.raw_bytes) >= PIECE_BYTES:
            shapes = [each for each in part.shapes if each.first_sequence <= batch.last + 1]
            yield Part(part.identity, after, batches, shapes, batch.watermark)
            after, batches, size = Head(batch.last, batch.tag), [], 0
    yield Part(part.identity, after, [*batches, part.batches[-1]], part.shapes, part.watermark)


@contextmanager
def _noting_trouble(registry: Registry, name: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as fault:
        registry.presences[name].trouble = f"{fault} The events wait in the agent's spool."
        raise
    crash_point("after-hub-commit")


def _store_derived(
    registry: Registry,
    stream: StreamRecord,
    part: Part,
    messages: list[Message],
    transaction: Transaction,
    derivation: Derivation,
) -> None:
    def append() -> None:
        with derivation.applied(transaction):
            transaction.append(messages)

    _store_part(registry, transaction, stream, part, append)
    transaction.tell(Advanced(stream.connection))
    crash_point("before-hub-commit")


def _append_plain(transaction: Transaction, stream: StreamRecord, part: Part) -> None:
    events: list[bytes] = []
    for batch in part.batches:
        events += _unpack(batch, _decompressor)
    if events:
        transaction.append_json(stream.table_id, events)


async def _store_plain(
    registry: Registry, transforms: Transforms, name: str, news: list[tuple[StreamRecord, Part]]
) -> None:
    # A head never goes back while the hub runs, so memory can judge these. One statement then moves hundreds.
    quiet: defaultdict[str, list[StreamRecord]] = defaultdict(list)
    for stream, part in news:
        if not part.batches and not part.shapes and part.after == registry.heads.get(part.identity):
            quiet[part.watermark].append(stream)

    def store(transaction: Transaction) -> None:
        for stream, part in news:
            if part.batches and stream.table_id in transforms.active:
                # It has just got steps. The receipt makes the agent send these again.
                continue
            if part.batches or part.shapes:
                _store_part(registry, transaction, stream, part, partial(_append_plain, transaction, stream, part))
        for watermark, streams in quiet.items():
            move_watermarks(registry, transaction, streams, watermark)
        transaction.tell(Advanced(name))
        crash_point("before-hub-commit")

    await registry.store.write(store)


def _store_part(
    registry: Registry, transaction: Transaction, stream: StreamRecord, part: Part, append: Callable[[], None]
) -> None:
    # Judged by the catalogue and not by memory: a pause or another push may be just ahead in the same commit.
    stored, after = _read_head(transaction, stream), part.after
    assert after
    if not (stored and stored.is_accepting) or (stored.head.sequence, stored.head.tag) != (after.sequence, after.tag):
        return
    head = stored.head
    for batch in part.batches:
        if (batch.first, batch.previous_tag) != (head.sequence + 1, head.tag) or batch.epoch < head.epoch:
            raise Refused(
                f"The batch at event {batch.first} does not follow event {head.sequence}.", ErrorCode.BAD_REQUEST
            )
        head = Head(batch.last, batch.tag, batch.epoch, head.shape_count, max(head.highest_point, batch.highest_point))
    append()
    size = sum(batch.raw_bytes for batch in part.batches)
    watermark = max(stored.watermark, part.watermark)
    _move_head(registry, transaction, stream, head, part.shapes, watermark, head.sequence - after.sequence, size)


def close_run(registry: Registry, transaction: Transaction, stream: StreamRecord, run: Run) -> None:
    """For events that the transaction has just appended. Raises `Outdated` if they did not get their own ids."""
    old, watermark, _ = _expect(transaction, stream, replace(run.after, sequence=run.head.sequence))
    head = replace(run.head, shape_count=old.shape_count, highest_point=max(old.highest_point, run.head.highest_point))
    watermark = max(watermark, run.watermark)
    _move_head(registry, transaction, stream, head, run.shapes, watermark, len(run.events), sum(map(len, run.events)))
    transaction.tell(Advanced(stream.connection))


def skip_events(registry: Registry, transaction: Transaction, stream: StreamRecord, after: Head, count: int) -> Head:
    """Leaves the ids of events that will never come unused, as if retention had deleted them."""
    stored, tables = _expect(transaction, stream, after), catalogue.tables
    head = replace(after, sequence=after.sequence + count, tag=0)
    transaction.connection.execute(update(tables).where(tables.c.id == stream.table_id), {"last_id": head.sequence})
    if after.sequence:
        forget_size(transaction, stream.table_id, leaves_gaps=True)
    else:
        save_extent(transaction, stream.table_id, Extent(head.sequence, head.sequence))
    transaction.rewritten.add(stream.table_id)
    _move_head(registry, transaction, stream, head, [], stored.watermark, 0, 0)
    return head


def _expect(transaction: Transaction, stream: StreamRecord, head: Head) -> StoredHead:
    stored = _read_head(transaction, stream)
    if stored is None or _place(stored.head) != _place(head):
        raise Outdated
    return stored


def _read_head(transaction: Transaction, stream: StreamRecord) -> StoredHead | None:
    for *head, watermark, accepting in transaction.dialect.run(transaction.connection, _READ_HEAD, (stream.id,)):
        return StoredHead(Head(*head), watermark, bool(accepting))
    return None


def _move_head(
    registry: Registry,
    transaction: Transaction,
    stream: StreamRecord,
    head: Head,
    given_shapes: list[ShapeRecord],
    watermark: str,
    events: int,
    size: int,
) -> None:
    if shapes := [shape for shape in given_shapes if shape.number > head.shape_count]:
        add_shapes(transaction, registry.store.tables[stream.table_id], shapes)
    head = Head(
        head.sequence,
        head.tag,
        head.epoch,
        max((shape.number for shape in shapes), default=head.shape_count),
        max(head.highest_point, _point(watermark)),
    )
    values = head.tag, head.epoch, head.shape_count, head.highest_point, watermark, stream.id
    transaction.dialect.run(transaction.connection, _MOVE_HEAD, values)
    transaction.tell(HeadMoved(stream.identity, head, watermark, events, size))


def move_watermarks(registry: Registry, transaction: Transaction, streams: list[StreamRecord], watermark: str) -> None:
    dialect, point = transaction.dialect, _point(watermark)
    identities = {stream.id: stream.identity for stream in streams}
    statement = (
        f"UPDATE {catalogue.heads.name} SET watermark = ?, highest_point = {dialect.greatest}(highest_point, ?)"
        f" WHERE stream_id {dialect.in_ids} AND watermark < ? RETURNING stream_id"
    )
    if moved := dialect.run(transaction.connection, statement, (watermark, point, listed([*identities]), watermark)):
        transaction.tell(WatermarksMoved([identities[stream_id] for (stream_id,) in moved], watermark, point))


def _point(watermark: str) -> int:
    return int(watermark.partition("-")[0] or "0", 16)


def _unpack(batch: Batch, decompressor: zstandard.ZstdDecompressor) -> list[bytes]:
    try:
        if zstandard.frame_content_size(batch.events) == batch.raw_bytes:
            # Twice as fast as `split`, which looks at each byte.
            events = list(map(bytes.rstrip, BytesIO(decompressor.decompress(batch.events))))
            if len(events) == batch.count:
                return events
    except zstandard.ZstdError:
        pass
    raise Refused(f"The batch at event {batch.first} is damaged.", ErrorCode.BAD_REQUEST)
