"""Integration tables: their columns, and reading their rows by id."""

from functools import lru_cache

from msgspec import Struct
from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Integer,
    MetaData,
    Table,
    Text,
    func,
    select,
)
from sqlalchemy.sql import quoted_name
from sqlalchemy.types import UserDefinedType

from cdc.model.messages import Message
from cdc.model.times import iso_instant, parse_instant
from cdc.store import catalogue
from cdc.store.dialect import Dialect, Scan, dialect_of
from cdc.store.queries.jobs import PAYLOAD_TYPE


class _PayloadText(UserDefinedType[str]):
    cache_ok = True

    def get_col_spec(self, **_: object) -> str:
        return PAYLOAD_TYPE


class IntegrationTable(Struct):
    """A table's catalogue row. The store keeps one for each table, and updates it after every commit."""

    id: int
    """Never reused."""
    name: str
    last_id: int
    view_name: str | None
    """Only the table of a stream has one, and keeps it when the stream is deleted."""
    last_arrival: int = 0


@lru_cache(maxsize=1024)
def definition(name: str) -> Table:
    return Table(
        quoted_name(name, quote=True),
        MetaData(),
        # Only the exact type INTEGER makes SQLite store rows in id order, without a second index.
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        Column("create_ts", Text, nullable=False),
        Column("source_payload", Text().with_variant(_PayloadText(), "sqlite")),
        Column("source_payload_type", Text, nullable=False, server_default="json"),
        Column("error", Integer, nullable=False, server_default="0"),
        Column("log", Text),
        Column("topic", Text),
        Column("qos", Integer),
        Column("retain", Integer),
        Column("client_id", Text),
        Column("properties", Text),
        Column("arrival", BigInteger),
    )


def message_columns(dialect: Dialect, table_id: int) -> str:
    """The arguments of `Message`."""
    mqtt = "topic, qos, retain, client_id, properties"
    return f"{dialect.payload}, {mqtt}, source_payload_type, id, arrival, create_ts, {table_id}"


def read_messages(
    connection: Connection, table: IntegrationTable, after_id: int, max_rows: int, max_bytes: int
) -> list[Message]:
    """The rows that follow `after_id`, up to and including the one that reaches `max_bytes`."""
    name = current_name(connection, table.id)
    if name is None:
        return []
    dialect, messages = dialect_of(connection), []
    scan = Scan(name, message_columns(dialect, table.id), "id > ?", (after_id,), limit=max_rows, page_bytes=max_bytes)
    with dialect.scan(connection, scan) as rows:
        for values in rows:
            messages.append(Message(*values))
            max_bytes -= len(messages[-1].payload)
            if max_bytes <= 0:
                break
    return messages


def read_payloads(
    connection: Connection, table_id: int, after_id: int, last_id: int, max_bytes: int
) -> list[tuple[int, bytes]]:
    """Like `read_messages`, with nothing but the ids and payloads, at half the cost."""
    payloads: list[tuple[int, bytes]] = []
    if name := current_name(connection, table_id):
        dialect, ids = dialect_of(connection), (after_id, last_id)
        scan = Scan(name, f"id, {dialect.payload}", "id > ? AND id <= ?", ids, page_bytes=max_bytes)
        scan.page_rows = last_id - after_id + 1
        with dialect.scan(connection, scan) as rows:
            for values in rows:
                payloads.append(values)
                if (max_bytes := max_bytes - len(values[1])) <= 0:
                    break
    return payloads


def time_after(connection: Connection, table: IntegrationTable, after_id: int) -> int | None:
    """When the row that follows an id was stored."""
    name = current_name(connection, table.id)
    if name is None:
        return None
    row = definition(name).c
    stored = connection.scalar(select(row.create_ts).where(row.id > after_id).order_by(row.id).limit(1))
    return parse_instant(stored) if stored else None


def read_tables(connection: Connection) -> list[IntegrationTable]:
    rows = connection.execute(select(catalogue.tables).order_by(catalogue.tables.c.id))
    return [IntegrationTable(row.id, row.name, row.last_id, row.view_name, row.last_arrival) for row in rows]


def read_last_arrival(connection: Connection) -> int:
    noted: int = connection.execute(select(catalogue.arrivals)).scalar_one()
    return max(noted, connection.scalar(select(func.max(catalogue.tables.c.last_arrival))) or 0)


def current_name(connection: Connection, table_id: int) -> str | None:
    """In the reader's own snapshot, as the table may have been renamed or dropped, and its name taken by another."""
    query = f"SELECT name FROM {catalogue.tables.name} WHERE id = ?"
    return next((name for (name,) in dialect_of(connection).run(connection, query, (table_id,))), None)


def last_id_before(connection: Connection, table: IntegrationTable, time_ms: int) -> int:
    """The id that precedes the first row stored at or after a time. Times never fall within a table."""
    name = current_name(connection, table.id)
    row = definition(name or table.name).c
    wanted = iso_instant(time_ms)
    low, high = 0, table.last_id if name else 0
    while low < high:
        middle = (low + high + 1) // 2
        stored = connection.scalar(select(row.create_ts).where(row.id >= middle).order_by(row.id).limit(1))
        if stored is not None and stored < wanted:
            low = middle
        else:
            high = middle - 1
    return low


def read_last_time(connection: Connection, table_id: int) -> int:
    """No new row gets an earlier one."""
    return connection.scalar(select(catalogue.tables.c.last_time_ms).where(catalogue.tables.c.id == table_id)) or 0
