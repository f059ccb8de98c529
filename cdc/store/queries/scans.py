"""Reads a table, a view or a saved result in id order from any position, in time that does not grow with it."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from cdc.model.errors import ErrorCode, Refused
from cdc.model.shapes import Kind, Shape, find_name
from cdc.store.queries.jobs import Done, Field, Relation, SavedResult, Scan, field_type, quote
from cdc.store.queries.records import RecordWriter

_KINDS = {"bigint": Kind.INTEGER, "double": Kind.FLOAT, "varchar": Kind.TEXT, "json": Kind.TEXT}
_HELD_AS_TEXT = (Kind.DECIMAL, Kind.DATE, Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT)


class Rows(ABC):
    """A position is the gap that follows the row with that id."""

    fields: list[Field]

    @abstractmethod
    def last_id(self) -> int:
        """Whether or not that row passes the filter. 0 without rows."""

    @abstractmethod
    def id_at(self, position: int, backwards: bool, offset: int) -> int | None: ...

    @abstractmethod
    def read(self, position: int, backwards: bool, limit: int | None) -> Iterator[Sequence[Any]]:
        """Each row's values, followed by its id."""


class Filter(NamedTuple):
    places: list[int]
    """Of the fields whose values `passes` takes."""
    passes: Callable[[Sequence[Any]], bool]


def scan(rows: Rows, job: Scan, send: Callable[[memoryview], None]) -> Done:
    def gap_behind(row_id: int, backwards: bool) -> int:
        return row_id - 1 if backwards else row_id

    end = rows.last_id()
    position = end if job.position is None else job.position
    if job.skip:
        back = job.skip < 0
        last_skipped = rows.id_at(position, back, abs(job.skip) - 1)
        position = gap_behind(last_skipped, back) if last_skipped else 0 if back else max(end, position)

    writer = RecordWriter(rows.fields, job.layout, send)
    if last := writer.add_all(rows.read(position, job.backwards, job.limit)):
        position = gap_behind(last[-1], job.backwards)
    more = writer.count == job.limit and rows.id_at(position, job.backwards, 0) is not None
    return Done(writer.finish(), writer.count, more, position)


def gone(relation: Relation) -> Refused:
    return Refused(f'The table "{relation.name}" no longer exists.', ErrorCode.NOT_FOUND)


def compile_filter(relation: Relation, fields: list[Field], read_shapes: Callable[[], Iterable[str]]) -> Filter | None:
    """`read_shapes` gives the table's shapes as JSON, oldest first."""
    if not relation.filter.strip():
        return None
    # The parser takes longer to load than most jobs take to run.
    from cdc.filters import parse_filter

    parsed = parse_filter(relation.filter)
    names = [field.name for field in fields]
    try:
        places = [find_name(name, names, f'The table "{relation.name}"') for name in parsed.fields]
    except Refused as error:
        raise Refused(str(error), ErrorCode.BAD_FILTER) from None
    hidden = _kinds_behind_text(read_shapes())
    kinds = [hidden.get(names[place]) or _KINDS.get(fields[place].type, Kind.DYNAMIC) for place in places]
    return Filter(places, parsed.compile(kinds))


def _kinds_behind_text(shapes: Iterable[str]) -> dict[str, Kind]:
    """Decimals and times are stored as text, but a filter should compare them as it would at the source."""
    kinds = {}
    for shape in shapes:
        for column in msgspec.json.decode(shape, type=Shape).columns:
            kinds[f"before_{column.name}"] = kinds[f"after_{column.name}"] = column.type.kind
    kinds["create_ts"] = kinds["transaction_timestamp"] = Kind.INSTANT
    return {name: kind for name, kind in kinds.items() if kind in _HELD_AS_TEXT}


class FileRows(Rows):
    """In a SQLite store, or in the file of a cursor."""

    def __init__(self, connection: sqlite3.Connection, source: Relation | SavedResult) -> None:
        self._connection = connection
        self._condition = "1"
        if isinstance(source, SavedResult):
            self.fields, self._name, self._key = source.fields, "result", "rowid"
            return
        self.fields, self._name, self._key = _fields(connection, source), quote(source.name), "id"
        query = "SELECT shape FROM _cdc_shapes WHERE table_id = ? ORDER BY number"
        if wanted := compile_filter(
            source, self.fields, lambda: [shape for (shape,) in connection.execute(query, [source.table_id])]
        ):
            connection.create_function("passes", -1, lambda *values: wanted.passes(values))
            self._condition = f"passes({', '.join(quote(self.fields[place].name) for place in wanted.places)})"

    def last_id(self) -> int:
        query = f"SELECT {self._key} FROM {self._name} ORDER BY {self._key} DESC LIMIT 1"
        (found,) = self._connection.execute(query).fetchone() or (0,)
        return int(found)

    def id_at(self, position: int, backwards: bool, offset: int) -> int | None:
        found = self._select(self._key, position, backwards, 1, offset).fetchone()
        return int(found[0]) if found else None

    def read(self, position: int, backwards: bool, limit: int | None) -> Iterator[Sequence[Any]]:
        return self._select(f"*, {self._key}", position, backwards, -1 if limit is None else limit, 0)

    def _select(self, columns: str, position: int, backwards: bool, limit: int, offset: int) -> sqlite3.Cursor:
        side, order = ("<=", "DESC") if backwards else (">", "ASC")
        query = f"SELECT {columns} FROM {self._name} WHERE {self._key} {side} ? AND {self._condition}"
        query += f" ORDER BY {self._key} {order} LIMIT ? OFFSET ?"
        return self._connection.execute(query, (position, limit, offset))


def _fields(connection: sqlite3.Connection, relation: Relation) -> list[Field]:
    # Another table or topic may have taken the name.
    if relation.topic is None:
        query = "SELECT 1 FROM _cdc_tables WHERE id = ? AND ? IN (name, view_name)"
    else:
        query = "SELECT 1 FROM _cdc_automatic_topics WHERE topic = ? AND view_name = ?"
    exists = connection.execute(query, [relation.topic or relation.table_id, relation.name]).fetchone()
    columns = connection.execute("SELECT name, type FROM pragma_table_info(?)", [relation.name]).fetchall()
    if not exists or not columns:
        raise gone(relation)
    return [Field(name, field_type(declared)) for name, declared in columns]
