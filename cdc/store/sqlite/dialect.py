"""The store's SQL for SQLite."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Table

from cdc.model.errors import Refused
from cdc.model.fields import DECLARED, Stored, UserField
from cdc.model.messages import Message
from cdc.model.rows import PAYLOAD, TYPE, Row
from cdc.store import catalogue
from cdc.store.dialect import TOPIC_BUCKET, Condition, Dialect, Events, Scan
from cdc.store.queries.jobs import quote
from cdc.store.sqlite.engine import driver_of
from cdc.store.sqlite.inserts import field_names, insert_alike, insert_events

_ORDERS = {"id": ("id",), "bucket": (f"id / {TOPIC_BUCKET}", "id"), "topic": ("topic",)}
_LAST = "CAST(x'ff' AS TEXT)"
"""No character sorts after this byte."""


class SqliteDialect(Dialect):
    name = "sqlite"
    reserved_prefixes = ()
    erases = True
    greatest = "max"
    position = "instr"
    json_array = "json_group_array"
    listed_ids = "SELECT value FROM json_each(?)"
    in_ids = in_texts = f"IN ({listed_ids})"
    payload = "coalesce(CAST(source_payload AS BLOB), x'')"
    payload_size = "coalesce(length(CAST(own.source_payload AS BLOB)), 0)"

    def run(self, connection: Connection, statement: str, values: tuple[object, ...]) -> Sequence[Any]:
        # SQLAlchemy would begin only at a statement of its own, and this one would lie outside the reader's snapshot.
        if not connection.in_transaction():
            connection.begin()
        return driver_of(connection).execute(statement, values).fetchall()

    def size(self, field: UserField) -> str:
        return f"coalesce(length(CAST(own.{quote(field.name)} AS BLOB)), 0)"

    def is_integer(self, value: str) -> str:
        return f"typeof({value}) = 'integer'"

    def topic_is(self, topic: str) -> Condition:
        return "topic = ?", (topic,)

    def topic_begins(self, prefix: str, lowest: str = "") -> Condition:
        return f"topic >= ? AND topic < ? || {_LAST}", (max(prefix, lowest), prefix)

    def among_topics(self, table: str) -> str:
        return (
            f"id IN (SELECT own.id FROM json_each(?) AS wanted CROSS JOIN {quote(table)} AS own"
            f" WHERE own.id / {TOPIC_BUCKET} = ? AND +own.id > ? AND +own.id <= ?"
            " AND own.topic >= json_extract(wanted.value, '$[0]')"
            " AND own.topic <= json_extract(wanted.value, '$[0]')"
            f" || CASE WHEN json_extract(wanted.value, '$[1]') THEN {_LAST} ELSE '' END)"
        )

    @contextmanager
    def scan(self, connection: Connection, scan: Scan) -> Iterator[Iterator[Any]]:
        columns = ", ".join([scan.columns, *[f"own.{quote(field.name)}" for field in scan.fields]])
        order = ", ".join([f"{key} DESC" if scan.backwards else key for key in _ORDERS[scan.order]])
        query, values = (
            f"SELECT {columns} FROM {quote(scan.table)} AS own WHERE {scan.where} ORDER BY {order}",
            scan.values,
        )
        if scan.limit is not None:
            query, values = f"{query} LIMIT ?", (*values, scan.limit)
        with connection.exec_driver_sql(query, tuple(values)) as result:
            yield iter(result.cursor.fetchone, None)

    def read_field(self, connection: Connection, table_id: int, table: str, row_id: int, field: str) -> bytes | None:
        query = f"SELECT coalesce(CAST(own.{quote(field)} AS BLOB), x'') FROM {quote(table)} AS own WHERE id = ?"
        value: bytes | None = connection.exec_driver_sql(query, (row_id,)).scalar()
        return value

    def insert_events(self, connection: Connection, table: str, events: Events) -> None:
        insert_events(connection, table, events)

    def insert_messages(self, connection: Connection, table: str, messages: Sequence[Message]) -> None:
        for names, run in groupby(messages, field_names):
            insert_alike(connection, table, list(run), names)

    def insert_all(self, connection: Connection, table: Table, rows: Sequence[tuple[object, ...]]) -> None:
        places = ", ".join("?" * len(table.columns))
        connection.exec_driver_sql(f"INSERT INTO {table.name} ({', '.join(table.c.keys())}) VALUES ({places})", rows)

    def update(self, connection: Connection, table: str, fields: Sequence[UserField], rows: Mapping[int, Row]) -> None:
        for (columns, is_binary), alike in groupby(
            rows, lambda each: (tuple(rows[each]), rows[each].get(TYPE) == "binary")
        ):
            settings = ", ".join(
                f"{quote(column)} = {'CAST(? AS TEXT)' if column == PAYLOAD and not is_binary else '?'}"
                for column in columns
            )
            values = [(*rows[each].values(), each) for each in alike]
            connection.exec_driver_sql(f"UPDATE {quote(table)} SET {settings} WHERE id = ?", values)

    @contextmanager
    def zeroing(self, connection: Connection) -> Iterator[None]:
        """Otherwise a free page keeps its content until it is used again."""
        self.run(connection, "PRAGMA secure_delete = ON", ())
        try:
            yield
        finally:
            self.run(connection, "PRAGMA secure_delete = FAST", ())

    def stored_name(self, name: str) -> str:
        return name

    def foreign_names(self, connection: Connection) -> list[str]:
        return []

    def column_names(self, connection: Connection, table: str) -> list[str]:
        return list(connection.exec_driver_sql("SELECT name FROM pragma_table_info(?)", (table,)).scalars())

    def create_table(self, connection: Connection, table_id: int, table: Table, *, with_topics: bool) -> None:
        table.create(connection)
        if with_topics:
            connection.exec_driver_sql(
                f"CREATE INDEX {catalogue.PREFIX}topics_of_{table_id} ON {quote(table.name)}"
                f" (id / {TOPIC_BUCKET}, topic) WHERE topic IS NOT NULL"
            )

    def change_columns(
        self, connection: Connection, table: str, old: Sequence[UserField], new: Sequence[UserField]
    ) -> None:
        for before, after in zip(old, new, strict=False):
            if before.type != after.type:
                _redeclare(connection, table, _column(before), _column(after))
        for field in new[len(old) :]:
            connection.exec_driver_sql(f"ALTER TABLE {quote(table)} ADD COLUMN {_column(field)}")

    def refresh_views(self, connection: Connection, queries: Mapping[str, str]) -> None:
        """A view's `*` is expanded whenever it is read."""

    def exclude_readers(self, connection: Connection) -> None:
        """A snapshot includes the schema."""


def _column(field: UserField) -> str:
    return f"{quote(field.name)} {DECLARED[field.type]} DEFAULT {_literal(field.stored_default)}"


def _literal(value: Stored) -> str:
    # A default cannot be a parameter.
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else repr(value).replace("inf", "9e999")


def _redeclare(connection: Connection, name: str, old: str, new: str) -> None:
    """SQLite's documented way to make a change that leaves the stored rows as they are, without copying them."""
    run = connection.exec_driver_sql
    statement: str = run("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?", (name,)).scalar_one()
    if statement.count(f", {old}") != 1:
        raise Refused(f'The column {old} cannot be told apart in the definition of "{name}".')
    version = run("PRAGMA schema_version").scalar_one()
    run("PRAGMA writable_schema = ON")
    try:
        changed = statement.replace(f", {old}", f", {new}")
        run("UPDATE sqlite_master SET sql = ? WHERE type = 'table' AND name = ?", (changed, name))
        run(f"PRAGMA schema_version = {version + 1}")
    finally:
        run("PRAGMA writable_schema = RESET")
