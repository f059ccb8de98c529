"""Stores a log input's haul: its rows, its streams' events and its bookmarks, in one commit."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from operator import itemgetter

from msgspec.structs import replace

from cdc.hub.ingest import Outdated, close_run, move_watermarks, skip_events
from cdc.hub.inputs.converting import Converted, Converter, InputWriter
from cdc.hub.inputs.records import InputRecord, Progress, read_progress, save_progress, share_bookmarks
from cdc.hub.records import ConnectionRecord, StreamRecord
from cdc.hub.registry import Registry
from cdc.hub.tables import Tables
from cdc.model.errors import Halt, Refused, Unavailable
from cdc.model.fields import UserField
from cdc.model.log_input import Books, Haul, Origin, Run
from cdc.model.messages import Message
from cdc.model.params import Params
from cdc.model.protocol import Gap, Head, ShapeRecord, StreamReport
from cdc.model.streams import ConnectionName, StreamDefinition
from cdc.model.times import now_ms
from cdc.store.tables import IntegrationTable
from cdc.store.transaction import Transaction
from cdc.store.views import read_shapes
from cdc.support.crash_points import crash_point

MAX_STREAMS = 10_000
STREAMS_PER_COMMIT = 50
"""Each commit goes through the names of all tables, and other writes wait for it."""
KEPT_WARNINGS = 20
CATCH_UP_SECONDS = 30
ROWS_PER_TURN = 100

_IN_SETTINGS = "among the input's settings"


class _Named(Params):
    streaming_connection_name: ConnectionName


class Feeder(Books):
    def __init__(
        self,
        registry: Registry,
        tables: Tables,
        writer: InputWriter,
        record: InputRecord,
        identity_of: Callable[[str], str],
        converter: Converter | None,
    ) -> None:
        """`identity_of` gives that of any input."""
        self.name, self.identity = record.name, record.identity
        self._registry, self._tables, self._writer = registry, tables, writer
        self._converter = converter
        self._record, self._identity_of = record, identity_of
        self._loop = asyncio.get_running_loop()

    def bookmarks(self) -> dict[str, str]:
        with self._registry.store.reading() as connection:
            bookmarks = read_progress(connection, self.name).bookmarks
        if self._record.group:
            # The streams' heads must be as new as the bookmarks that another hub has moved.
            try:
                asyncio.run_coroutine_threadsafe(self._registry.store.catch_up(), self._loop).result(CATCH_UP_SECONDS)
            except TimeoutError:
                raise Unavailable("The hub's store does not answer.") from None
        return bookmarks

    def head(self, stream: str) -> Head | None:
        return self._registry.heads.get(stream)

    def last_shape(self, stream: str) -> ShapeRecord | None:
        if not (record := self._registry.streams.get(stream)):
            return None
        with self._registry.store.reading() as connection:
            return next(reversed(read_shapes(connection, record.table_id)), None)

    def is_deleted(self, stream: str) -> bool:
        return stream in self._registry.deleted_streams

    def is_foreign(self, stream: str) -> bool:
        record = self._registry.streams.get(stream)
        return bool(record and not self._is_own(self._registry.connections[record.connection]))

    async def store(self, haul: Haul) -> Progress:
        """Raises `Outdated` if the haul does not follow what the store has."""
        await self._create_missing([run.origin for run in haul.runs if run.origin])
        runs: dict[str, Run] = {}
        for run in haul.runs:
            # Only an agent's stream starts anew, and its sequences keep it from storing an event twice.
            if earlier := runs.pop(run.identity, None):
                await self._commit(Haul(runs=[earlier]))
            if stream := self._registry.streams.get(run.identity):
                runs[run.identity] = await self._skip(stream, run) if run.gap else run
        return await self._commit(replace(haul, runs=list(runs.values())))

    def _is_own(self, connection: ConnectionRecord) -> bool:
        return self._identity_of(connection.input) == self.identity

    async def _commit(self, haul: Haul) -> Progress:
        registry, progress = self._registry, Progress()
        runs = [(stream, run) for run in haul.runs if (stream := registry.streams.get(run.identity))]
        everyone = {name: registry.streams_of(name) for name in haul.watermarks}
        for row in haul.rows:
            row.table_id, row.client_id = self._record.table_id, f"input:{self.name}"
        for stream, _ in runs:
            # Steps foretell ids from this. Otherwise it passes a gap with the events, so that no output looks in vain.
            if self._tables.settings(stream.table_id).steps:
                registry.store.tables[stream.table_id].last_id = registry.heads[stream.identity].sequence

        converted = await self._convert(haul)

        def check_and_note(transaction: Transaction) -> None:
            nonlocal progress
            progress = _moved(read_progress(transaction.connection, self.name, for_update=True), haul)
            progress = replace(progress, moved_times=converted.moved_times)
            save_progress(transaction, self.name, progress)
            if self._record.group:
                share_bookmarks(transaction, self._record, progress.bookmarks)
            for stream, run in runs:
                close_run(registry, transaction, stream, run)
                registry.amend_stream(transaction, stream, partial(_noted, run=run))
            for name, watermark in haul.watermarks.items():
                move_watermarks(registry, transaction, everyone[name], watermark)
            crash_point("before-input-commit")

        events = [event for stream, run in runs for event in _messages(stream, run)]
        await self._writer.append([*haul.rows, *events], [converted], check_and_note)
        if self._converter:
            self._converter.keep()
        crash_point("after-input-commit")
        return progress

    async def _convert(self, haul: Haul) -> Converted:
        if not self._converter:
            return Converted()
        self._converter.undo()
        # A tombstone is no reading. Partitions are merged by time, as the converter knows only a tag's latest.
        timed = sorted(((_time_of(row, haul), row.payload) for row in haul.rows if row.payload), key=itemgetter(0))
        for place, (time_ms, payload) in enumerate(timed, 1):
            self._converter.add_document(payload, time_ms)
            if not place % ROWS_PER_TURN:
                await asyncio.sleep(0)
        return self._converter.take()

    async def _skip(self, stream: StreamRecord, run: Run) -> Run:
        registry, gap = self._registry, Gap(now_ms(), run.after.sequence, "skip", run.gap)
        count = run.head.sequence - len(run.events) - run.after.sequence

        def skip(transaction: Transaction) -> Head:
            head = skip_events(registry, transaction, stream, run.after, count)
            registry.amend_stream(transaction, stream, lambda record: replace(record, gaps=(*record.gaps, gap)))
            return head

        return replace(run, after=await registry.store.write(skip))

    def _is_missing(self, origin: Origin) -> bool:
        return origin.identity not in self._registry.streams and not self.is_deleted(origin.identity)

    async def _create_missing(self, origins: list[Origin]) -> None:
        by_connection: dict[str, list[Origin]] = {}
        for origin in filter(self._is_missing, origins):
            by_connection.setdefault(origin.connection, []).append(origin)
        for own in by_connection.values():
            for first in range(0, len(own), STREAMS_PER_COMMIT):
                together = own[first : first + STREAMS_PER_COMMIT]
                with suppress(Refused):
                    await self._create(together)
                # If the hub cannot take them all, trying each alone names the one at fault.
                for origin in filter(self._is_missing, together):
                    with _halting(origin):
                        await self._create([origin])

    async def _create(self, origins: list[Origin]) -> None:
        """All or none, of one connection."""
        registry, name = self._registry, origins[0].connection
        async with registry.lock:
            _Named.parse({"streamingConnectionName": name})
            definitions: dict[str, StreamDefinition] = {}
            for origin in filter(self._is_missing, origins):
                definitions.setdefault(origin.identity, StreamDefinition.parse(origin.definition))
            if not definitions:
                return
            if name not in registry.connections:
                record = ConnectionRecord(name, origins[0].source, input=self.name)
                await registry.store.write(partial(registry.save_connection, record=record))
            connection = registry.connections[name]
            if not self._is_own(connection):
                raise Refused(
                    f'The hub has another connection "{name}". Delete it, or for Debezium\'s topics give the '
                    "input a streamingConnectionName."
                )
            if len(registry.streams_of(name)) + len(definitions) > MAX_STREAMS:
                raise Refused(f"An input makes at most {MAX_STREAMS:,} streams of one connection.")
            await registry.store.write(partial(registry.add_streams, connection=connection, definitions=definitions))


def provide_fields(
    tables: Tables, transaction: Transaction, table: IntegrationTable, wanted: Sequence[UserField]
) -> None:
    """Adds those that an existing table lacks."""
    settings = tables.settings(table.id)
    present = {field.name.lower(): field for field in settings.fields}
    for field in wanted:
        if present.get(field.name, field).type != field.type:
            raise Refused(f'The field "{field.name}" of "{table.name}" is not of the type {field.type}.')
    if missing := [field for field in wanted if field.name not in present]:
        tables.configure(transaction, table, replace(settings, fields=(*settings.fields, *missing)))


@contextmanager
def _halting(origin: Origin) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        table = str(origin.definition.get("sourceTableName"))[:200]
        # The records are in the log already, so an agent's options come too late.
        cause = (
            str(refusal)
            .replace("(--local-table)", _IN_SETTINGS)
            .replace("topic (--topic)", f"mqttTopic {_IN_SETTINGS}")
        )
        raise Halt(f'The stream of "{table}" cannot be made. {cause}') from None


def _time_of(row: Message, haul: Haul) -> int:
    logged = (row.fields or {}).get(haul.time_field)
    return logged if isinstance(logged, int) and logged > 0 else now_ms()


def _messages(stream: StreamRecord, run: Run) -> list[Message]:
    messages = [Message(event, table_id=stream.table_id) for event in run.events]
    for place, error in run.errors.items():
        messages[place].fields = {"error": 1, "log": error}
    return messages


def _moved(progress: Progress, haul: Haul) -> Progress:
    if any(progress.bookmarks.get(name) != old for name, (old, _) in haul.moves.items()):
        raise Outdated
    errors = [str(row.fields["log"]) for row in haul.rows if row.fields and row.fields.get("error")]
    return replace(
        progress,
        bookmarks=progress.bookmarks | {name: new for name, (_, new) in haul.moves.items()},
        gaps=progress.gaps + len(haul.gaps),
        last_gap=(now_ms(), haul.gaps[-1]) if haul.gaps else progress.last_gap,
        unreadable=progress.unreadable + len(errors),
    )


def _noted(stream: StreamRecord, run: Run) -> StreamRecord:
    """With what an agent would have reported."""
    old = stream.report or StreamReport(stream.identity, 0, 0, "running")
    # The first failure names the cause, and only events mend it.
    failure = run.failure if run.events else old.message or run.failure
    warnings = [*old.warnings, *run.warnings]
    if run.errors:
        warnings.append("It has unreadable events, at which outputs stop. Their rows have error set.")
    report = replace(
        old,
        phase="failed" if failure else "running",
        message=failure,
        warnings=tuple(dict.fromkeys(warnings))[-KEPT_WARNINGS:],
    )
    return replace(stream, report=report, started=True)
