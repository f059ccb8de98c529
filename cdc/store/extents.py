"""Which of a table's rows are gone, and how large the others are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import BigInteger, Boolean, Column, Connection, ForeignKey, Integer, Table

from cdc.model.fields import UserField
from cdc.store import catalogue
from cdc.store.dialect import LOG, Dialect, dialect_of, listed
from cdc.store.queries.jobs import quote
from cdc.store.transaction import Transaction

ROW_BYTES = 64
"""What a row counts apart from its payload, its other texts and its user fields."""
STRETCH_ROWS = 10_000
STRETCH_BYTES = 4 << 20
SAMPLED_ROWS = 16

_TEXTS = (*(UserField(name, "varchar") for name in ("topic", "client_id", "properties")), LOG)

extents = Table(
    "_cdc_extents",
    catalogue.metadata,
    Column("table_id", Integer, ForeignKey(catalogue.tables.c.id, ondelete="CASCADE"), primary_key=True),
    Column("purged_id", BigInteger, nullable=False),
    Column("measured_id", BigInteger, nullable=False),
    Column("measured_bytes", BigInteger, nullable=False),
    Column("has_gaps", Boolean, nullable=False),
)


class Extent(NamedTuple):
    purged_id: int = 0
    """Retention has deleted every row up to this one."""
    measured_id: int = 0
    measured_bytes: int = 0
    """Of the rows that are left up to `measured_id`. Only a table with a size limit is measured."""
    has_gaps: bool = False
    """Whether a row after `purged_id` may be missing."""


class Stretch(NamedTuple):
    """Rows that follow each other, few enough for a short transaction."""

    last_id: int
    rows: int
    size: int
    is_full: bool = False


class Estimate(NamedTuple):
    rows: int
    is_exact: bool
    """If not, there may be fewer rows."""
    size: int
    """By a sample from the oldest row to the newest."""


def read_extent(connection: Connection, table_id: int) -> Extent:
    query = f"SELECT {', '.join(Extent._fields)} FROM {extents.name} WHERE table_id = ?"
    for purged_id, measured_id, measured_bytes, has_gaps in dialect_of(connection).run(connection, query, (table_id,)):
        return Extent(purged_id, measured_id, measured_bytes, bool(has_gaps))
    return Extent()


def save_extent(transaction: Transaction, table_id: int, extent: Extent) -> None:
    columns = ", ".join(Extent._fields)
    statement = (
        f"INSERT INTO {extents.name} (table_id, {columns}) VALUES (?, ?, ?, ?, ?)"
        f" ON CONFLICT (table_id) DO UPDATE SET ({columns}) = (?, ?, ?, ?)"
    )
    transaction.dialect.run(transaction.connection, statement, (table_id, *extent, *extent))


def forget_size(transaction: Transaction, table_id: int, *, leaves_gaps: bool) -> None:
    """For a change of any number of rows. The table is then measured anew."""
    old = read_extent(transaction.connection, table_id)
    save_extent(transaction, table_id, Extent(old.purged_id, has_gaps=old.has_gaps or leaves_gaps))


@contextmanager
def rewriting(
    transaction: Transaction, table_id: int, name: str, fields: Sequence[UserField], ids: Sequence[int]
) -> Iterator[None]:
    """Around an update or a deletion of these rows. The caller holds `hub.tables.lock`."""
    connection, extent = transaction.connection, read_extent(transaction.connection, table_id)
    query = (
        f"SELECT count(*), coalesce(sum(CASE WHEN id <= ? THEN {row_size(transaction.dialect, fields)} END), 0)"
        f" FROM {quote(name)} AS own WHERE id {transaction.dialect.in_ids}"
    )
    values = extent.measured_id, listed(ids)
    rows_before, size_before = connection.exec_driver_sql(query, values).one()
    yield
    rows, size = connection.exec_driver_sql(query, values).one()
    size += extent.measured_bytes - size_before
    save_extent(
        transaction, table_id, extent._replace(measured_bytes=size, has_gaps=extent.has_gaps or rows < rows_before)
    )
    transaction.rewritten.add(table_id)


def row_size(dialect: Dialect, fields: Sequence[UserField]) -> str:
    """As SQL, for a table called `own`."""
    return " + ".join([str(ROW_BYTES), dialect.payload_size, *map(dialect.size, (*_TEXTS, *fields))])


def walk(
    connection: Connection,
    name: str,
    fields: Sequence[UserField],
    after_id: int,
    condition: str = "TRUE",
    values: Sequence[object] = (),
    max_rows: int = STRETCH_ROWS,
) -> Stretch:
    """Goes on from an id while a condition holds of the row `own` and the `walked.size` before it.

    It is one statement, as fetching row by row would wait for the interpreter's lock each time.
    """
    max_rows = min(max_rows, STRETCH_ROWS)
    query = f"""
        WITH RECURSIVE _cdc_walked(id, count, size) AS (
            SELECT ?, 0, CAST(0 AS BIGINT) UNION ALL
            SELECT own.id, walked.count + 1, walked.size + {row_size(dialect_of(connection), fields)}
            FROM _cdc_walked AS walked JOIN {quote(name)} AS own
            ON own.id = (SELECT min(later.id) FROM {quote(name)} AS later WHERE later.id > walked.id)
            WHERE walked.count < ? AND walked.size < {STRETCH_BYTES} AND {condition}
        ) SELECT max(id), max(count), max(size) FROM _cdc_walked"""
    last_id, rows, size = connection.exec_driver_sql(query, (after_id, max_rows, *values)).one()
    return Stretch(last_id, rows, size, rows >= max_rows or size >= STRETCH_BYTES)


def count_rows(connection: Connection, table_id: int, name: str) -> int:
    """Where ids have no gaps, millions of rows need not be counted."""
    if not read_extent(connection, table_id).has_gaps:
        return _id_span(connection, name)
    count: int = connection.exec_driver_sql(f"SELECT count(*) FROM {quote(name)}").scalar_one()
    return count


def estimate(connection: Connection, table_id: int, name: str, fields: Sequence[UserField]) -> Estimate:
    """It takes no longer for a large table than for a small one."""
    dialect, table = dialect_of(connection), quote(name)
    few = f"SELECT count(*) FROM (SELECT 1 FROM {table} ORDER BY id LIMIT {SAMPLED_ROWS}) AS few"
    ends = f"SELECT ({few}), (SELECT min(id) FROM {table}), (SELECT max(id) FROM {table})"
    rows, first_id, last_id = connection.exec_driver_sql(ends).one()
    sizes = f"SELECT count(*), coalesce(sum({row_size(dialect, fields)}), 0) FROM {table} AS own"
    if rows < SAMPLED_ROWS:
        return Estimate(rows, True, int(connection.exec_driver_sql(sizes).one()[1]))
    ids = [first_id + (last_id - first_id) * step // (SAMPLED_ROWS - 1) for step in range(SAMPLED_ROWS)]
    sampled, sampled_bytes = connection.exec_driver_sql(f"{sizes} WHERE id {dialect.in_ids}", (listed(ids),)).one()
    rows = last_id - first_id + 1
    is_exact = rows == sampled or not read_extent(connection, table_id).has_gaps
    return Estimate(rows, is_exact, rows * int(sampled_bytes) // sampled)


def _id_span(connection: Connection, name: str) -> int:
    table = quote(name)
    query = f"SELECT coalesce((SELECT max(id) FROM {table}) - (SELECT min(id) FROM {table}) + 1, 0)"
    span: int = connection.exec_driver_sql(query).scalar_one()
    return span
