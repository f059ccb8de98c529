"""Reads a table or view for a `Scan`. No user's text is in this SQL, so it runs as the store's role."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
import psycopg

from cdc.model.fields import UserField
from cdc.store.postgres.values import stored_name
from cdc.store.queries.jobs import DECIMAL_TEXT, Relation, declared_types, quote
from cdc.store.queries.postgres.results import Column, stream
from cdc.store.queries.postgres.sign_in import Link
from cdc.store.queries.scans import Rows, compile_filter, gone

_FILTERED_PAGE = 500
_COLUMNS = """
    SELECT attname, coalesce(nullif(typbasetype, 0), atttypid)::int, typname
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


class _Settings(msgspec.Struct):
    fields: tuple[UserField, ...] = ()


class ServerRows(Rows):
    """The link is in a new transaction with one snapshot."""

    def __init__(self, link: Link, schema: str, relation: Relation) -> None:
        self._link = link
        self._name = f"{quote(schema)}.{quote(relation.name)}"
        try:
            # Before the snapshot, so that the catalogue describes the table that is read.
            link.execute(f"LOCK {self._name} IN ACCESS SHARE MODE")
        except psycopg.errors.UndefinedTable:
            raise gone(relation) from None
        own = quote(schema).replace("%", "%%")
        if relation.topic is None:
            query = f"SELECT FROM {own}._cdc_tables WHERE id = %s AND %s IN (name, view_name)"
        else:
            query = f"SELECT FROM {own}._cdc_automatic_topics WHERE topic = %s AND view_name = %s"
        if not link.execute(query, [relation.topic or relation.table_id, relation.name]).rowcount:
            raise gone(relation)
        query = f"SELECT record FROM {own}._cdc_table_settings WHERE table_id = %s"
        (record,) = link.execute(query, [relation.table_id]).fetchone() or ("{}",)
        self._columns = _columns(link, self._name, msgspec.json.decode(record, type=_Settings).fields)
        self.fields = [column.field for column in self._columns]
        query = f"SELECT shape FROM {own}._cdc_shapes WHERE table_id = %s ORDER BY number"
        self._filter = compile_filter(
            relation, self.fields, lambda: [shape for (shape,) in link.execute(query, [relation.table_id])]
        )

    def last_id(self) -> int:
        (found,) = self._link.execute(f"SELECT id FROM {self._name} ORDER BY id DESC LIMIT 1").fetchone() or (0,)
        return int(found)

    def id_at(self, position: int, backwards: bool, offset: int) -> int | None:
        if self._filter:
            found = [row[-1] for row in islice(self.read(position, backwards, offset + 1), offset, None)]
        else:
            query = f"SELECT id {self._beyond(position, backwards)} LIMIT 1 OFFSET {offset}"
            found = [row_id for (row_id,) in self._link.execute(query)]
        return found[0] if found else None

    def read(self, position: int, backwards: bool, limit: int | None) -> Iterator[Sequence[Any]]:
        page, count = _FILTERED_PAGE if self._filter else limit, 0
        while count != limit:
            query = f"SELECT * {self._beyond(position, backwards)} LIMIT {'ALL' if page is None else page}"
            rows = 0
            # A page is read to its end, as a cancelled statement would end the transaction.
            for row in stream(self._link, query, self._columns):
                rows, position = rows + 1, row[0] - backwards
                if count != limit and (
                    not self._filter or self._filter.passes([row[at] for at in self._filter.places])
                ):
                    count += 1
                    yield *row, row[0]
            if rows != page:
                return

    def _beyond(self, position: int, backwards: bool) -> str:
        side, order = ("<=", "DESC") if backwards else (">", "ASC")
        return f"FROM {self._name} WHERE id {side} {position:d} ORDER BY id {order}"


def _columns(link: Link, name: str, fields: Sequence[UserField]) -> list[Column]:
    found = link.execute(_COLUMNS, [name]).fetchall()
    own = {stored_name(column): (column, declared) for column, declared in declared_types(fields).items()}
    is_table = any(column == "source_payload" for column, _, _ in found)
    columns = []
    for column, oid, type_ in found:
        whole, declared = own.get(column, (column, "")) if is_table else (column, "")
        columns.append(Column(whole, oid, DECIMAL_TEXT if type_ == DECIMAL_TEXT else declared))
    return columns
