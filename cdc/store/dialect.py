"""All that differs between SQLite and PostgreSQL in the store's SQL. On both, plain SQL takes `?` parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Table

from cdc.model.fields import UserField
from cdc.model.messages import Message
from cdc.model.rows import Row

TOPIC_BUCKET = 4096
"""Topics are indexed within runs of so many ids. One index over all would dirty a page for each topic in a commit."""

ERROR, LOG = UserField("error", "bit"), UserField("log", "lvarchar")

Condition: TypeAlias = tuple[str, tuple[object, ...]]
"""SQL with its parameters."""


class Events(Struct, frozen=True):
    """Rows of a stream, whose ids and arrivals go up by one."""

    first_id: int
    first_arrival: int
    create_ts: str
    payloads: Sequence[bytes]


class Scan(Struct):
    """A query whose reader may stop early, so that its result must not be fetched whole. The table is called `own`."""

    table: str
    columns: str
    where: str
    values: Sequence[object]
    fields: Sequence[UserField] = ()
    """Their values follow those of `columns`."""
    order: Literal["id", "bucket", "topic"] = "id"
    """`bucket` is by id too, in the way that the topic index gives."""
    backwards: bool = False
    limit: int | None = None
    page_rows: int = 1_000
    page_bytes: int = 1 << 20
    """How much is likely to be read. A page of a query with a `limit` has that many rows."""
    weighed: Sequence[str] = ("source_payload", "topic", "properties")
    """Those of `columns` that can be large."""


class Dialect(ABC):
    name: Literal["sqlite", "postgresql"]
    reserved_prefixes: tuple[str, ...]
    erases: bool
    """Whether what is deleted can be wiped from the store's files."""

    greatest: str
    position: str
    json_array: str
    """Names of functions: the larger of two values, where a text has another, and an aggregate to JSON."""
    listed_ids: str
    """A subquery with the column `value`, whose one parameter is made by `listed`."""
    in_ids: str
    in_texts: str
    """What follows a value to say that it is in such a list."""
    payload: str
    """The bytes of `source_payload`, of which NULL has none."""
    payload_size: str

    def run(self, connection: Connection, statement: str, values: tuple[object, ...]) -> Sequence[Any]:
        """Returns its rows, if any. It is for what every commit does, where SQLAlchemy takes longer than SQLite."""
        result = connection.exec_driver_sql(statement, values)
        return result.all() if result.returns_rows else ()

    @abstractmethod
    def size(self, field: UserField) -> str:
        """SQL for the bytes that a column of the table `own` counts."""

    @abstractmethod
    def is_integer(self, value: str) -> str:
        """A condition on a value of any type."""

    @abstractmethod
    def topic_is(self, topic: str) -> Condition: ...

    @abstractmethod
    def topic_begins(self, prefix: str, lowest: str = "") -> Condition: ...

    @abstractmethod
    def among_topics(self, table: str) -> str:
        """A condition whose parameters are a listed `[(prefix, may_go_on)]`, a bucket, an id before and a last id."""

    @abstractmethod
    def scan(self, connection: Connection, scan: Scan) -> AbstractContextManager[Iterator[Any]]: ...

    @abstractmethod
    def read_field(self, connection: Connection, table_id: int, table: str, row_id: int, field: str) -> bytes | None:
        """A value as a payload. None if the row is gone, and NULL is empty."""

    @abstractmethod
    def insert_events(self, connection: Connection, table: str, events: Events) -> None: ...

    @abstractmethod
    def insert_messages(self, connection: Connection, table: str, messages: Sequence[Message]) -> None: ...

    @abstractmethod
    def insert_all(self, connection: Connection, table: Table, rows: Sequence[tuple[object, ...]]) -> None:
        """Many rows of a catalogue table, each with all its columns."""

    @abstractmethod
    def update(self, connection: Connection, table: str, fields: Sequence[UserField], rows: Mapping[int, Row]) -> None:
        """Sets columns of the rows with these ids."""

    @abstractmethod
    def zeroing(self, connection: Connection) -> AbstractContextManager[None]:
        """What is deleted inside is overwritten, if the store `erases`."""

    @abstractmethod
    def stored_name(self, name: str) -> str:
        """What the database keeps of an identifier."""

    @abstractmethod
    def foreign_names(self, connection: Connection) -> list[str]:
        """Names that no new table can have, although the catalogue may not know them."""

    @abstractmethod
    def column_names(self, connection: Connection, table: str) -> list[str]: ...

    @abstractmethod
    def create_table(self, connection: Connection, table_id: int, table: Table, *, with_topics: bool) -> None: ...

    @abstractmethod
    def change_columns(
        self, connection: Connection, table: str, old: Sequence[UserField], new: Sequence[UserField]
    ) -> None:
        """`new` begins with the old fields, which may be wider."""

    @abstractmethod
    def refresh_views(self, connection: Connection, queries: Mapping[str, str]) -> None:
        """Makes views, given by name, show the columns that their table has gained."""

    @abstractmethod
    def exclude_readers(self, connection: Connection) -> None:
        """Before a table is altered, renamed or dropped, which no reader's snapshot may span."""


def dialect_of(connection: Connection) -> Dialect:
    return _named(connection.dialect.name)


def listed(values: Sequence[object]) -> str:
    """One parameter, however many values there are."""
    return msgspec.json.encode(values).decode()


@cache
def _named(name: str) -> Dialect:
    # Only a hub on PostgreSQL pays for its driver.
    if name == "postgresql":
        from cdc.store.postgres.dialect import PostgresDialect

        return PostgresDialect()
    from cdc.store.sqlite.dialect import SqliteDialect

    return SqliteDialect()
