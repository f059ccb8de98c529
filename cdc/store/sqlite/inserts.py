"""Inserting many rows with few statements.

A failure undoes the whole transaction. So the statements say `OR FAIL` and call no function, which spares SQLite the
temporary file in which it would prepare to undo each by itself.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import chain

from sqlalchemy import Connection

from cdc.model.messages import Message
from cdc.store.dialect import Events
from cdc.store.queries.jobs import quote
from cdc.store.sqlite.engine import driver_of

_COLUMNS = "id, arrival, create_ts, source_payload_type, topic, qos, retain, client_id, properties, source_payload"
_ROWS_PER_STATEMENT = (1, 2, 4, 8, *range(16, 257, 16))
"""A statement for many rows takes the interpreter's lock once, and a few sizes keep them all prepared."""
_PADDING = (0,) * 10
_MAX_VARIABLES = 8192
_EVENTS_PER_STATEMENT = (64, 8, 1)
"""Fewer sizes, as one commit may reach hundreds of streams' tables."""
_LARGE_EVENT_BYTES = 2048
"""Such events go one by one, since a prepared statement keeps a copy of its last values."""


def insert_events(connection: Connection, table: str, events: Events) -> None:
    payloads, done = events.payloads, 0
    for size in _EVENTS_PER_STATEMENT if max(map(len, payloads)) < _LARGE_EVENT_BYTES else (1,):
        if starts := range(done, len(payloads) - size + 1, size):
            values = [
                (events.first_id + at, events.first_arrival + at, events.create_ts, *payloads[at : at + size])
                for at in starts
            ]
            driver_of(connection).executemany(f"INSERT OR FAIL INTO {quote(table)} {_event_values(size)}", values)
            done = starts[-1] + size


def insert_alike(connection: Connection, table: str, messages: Sequence[Message], names: tuple[str, ...]) -> None:
    """All have the fields of these names, in this order."""
    fields = tuple(map(quote, names))
    padding = _PADDING + (0,) * len(fields)
    most = max(size for size in _ROWS_PER_STATEMENT if size * len(padding) <= _MAX_VARIABLES)
    for start in range(0, len(messages), most):
        run = messages[start : start + most]
        size = _ROWS_PER_STATEMENT[bisect_left(_ROWS_PER_STATEMENT, len(run))]
        rows = map(_values_with_fields if fields else _values, run)
        values = (*chain.from_iterable(rows), *padding * (size - len(run)))
        driver_of(connection).execute(_insertion(quote(table), size, fields), values)


def field_names(row: Message) -> tuple[str, ...]:
    return tuple(row.fields) if row.fields else ()


def _values_with_fields(row: Message) -> tuple[object, ...]:
    return *_values(row), *(row.fields or {}).values()


def _values(row: Message) -> tuple[object, ...]:
    """The driver seeks an adapter for every None and bytes, which would double the cost of an insert. So -1 is NULL."""
    return (
        row.id,
        row.arrival,
        row.create_ts,
        row.payload_type,
        -1 if row.topic is None else row.topic,
        -1 if row.qos is None else row.qos,
        -1 if row.retain is None else row.retain,
        -1 if row.client_id is None else row.client_id,
        -1 if row.properties is None else row.properties,
        bytearray(row.payload),
    )


@cache
def _event_values(count: int) -> str:
    rows = (f"(?1 + {place}, ?2 + {place}, ?3, CAST(?{place + 4} AS TEXT))" for place in range(count))
    return f"(id, arrival, create_ts, source_payload) VALUES {', '.join(rows)}"


@lru_cache(maxsize=256)
def _insertion(table: str, rows: int, fields: tuple[str, ...] = ()) -> str:
    """Rows with the id 0 only fill the statement up."""
    values = [f"column{number}" for number in range(1, 11 + len(fields))]
    values[4:9] = [f"CASE WHEN {value} <> -1 THEN {value} END" for value in values[4:9]]
    values[9] = "CASE column4 WHEN 'binary' THEN column10 ELSE CAST(column10 AS TEXT) END"
    row = f"({', '.join('?' * len(values))})"
    return (
        f"INSERT OR FAIL INTO {table} ({', '.join([_COLUMNS, *fields])})"
        f" SELECT {', '.join(values)} FROM (VALUES {', '.join([row] * rows)}) WHERE column1"
    )
