"""The store's one kind of write: rows for several tables, cursor moves and the caller's own state, together."""

from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Text, bindparam, cast, delete, func, insert, select, union_all, update

from cdc.model.errors import ErrorCode, Refused, Unavailable
from cdc.model.messages import Message
from cdc.model.times import iso_instant, now_ms
from cdc.store import catalogue
from cdc.store.dialect import Events, dialect_of
from cdc.store.journal import Append, Change, pack_news
from cdc.store.queries.jobs import SHARED_TABLE
from cdc.store.tables import IntegrationTable, definition

MAX_NAME_LENGTH = 128
_RESERVED = ("systables", "sysaudit", "json_each", "json_tree", SHARED_TABLE)
_RESERVED_PREFIXES = (catalogue.PREFIX, "sqlite_", "pragma_")
FRESH_ROWS = 1024
FRESH_BYTES = 1 << 20

_tables = catalogue.tables.c
_BY_ID = _tables.id == bindparam("table_id")
_FIND_TABLE = select(_tables.id).where(_BY_ID)
_cursors = catalogue.cursors.c
_MOVE_CURSOR = update(catalogue.cursors).where(
    _cursors.consumer == bindparam("owner"), _cursors.table_id == bindparam("table")
)
_MOVE_HEAD = (
    f"UPDATE {catalogue.tables.name} SET last_id = last_id + ?, last_time_ms = {{greatest}}(last_time_ms, ?),"
    " last_arrival = ? WHERE id = ? RETURNING name, last_id, last_time_ms"
)
_NAMES = union_all(
    select(_tables.name),
    select(catalogue.derived_tables.c.name),
    select(_tables.view_name).where(_tables.view_name.is_not(None)),
    select(catalogue.automatic_topics.c.view_name).where(catalogue.automatic_topics.c.view_name.is_not(None)),
).subquery()


class Arrivals:
    """The counter that orders the rows of all tables. The transactions of one commit share it."""

    def __init__(self, last: int) -> None:
        self.last = last

    def take(self, amount: int) -> int:
        """Returns the first of so many numbers."""
        self.last += amount
        return self.last - amount + 1


class Transaction:
    """Used on the writer's thread. What it did becomes known to the event loop only after the commit is synced."""

    def __init__(self, connection: Connection, arrivals: Arrivals, disk_full: str = "") -> None:
        self.connection = connection
        self._disk_full = disk_full
        self.dialect = dialect_of(connection)
        self.arrivals = arrivals
        self.last_arrival = 0
        """Set once its work is done."""
        self.touched: dict[int, IntegrationTable | None] = {}
        """Tables that it has made, renamed or (None) dropped."""
        self.rewritten: set[int] = set()
        """The ids of the tables in which it has changed or deleted rows."""
        self.times: dict[int, int] = {}
        """For a table's id, the time that its new rows get in place of the present."""
        self.appends: list[Append] = []
        self.sequels: list[Callable[[], object] | Struct] = []
        """Callbacks and news, in their order."""

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Runs a callback on the event loop, in commit order, even if the writer's caller was cancelled.

        Only this hub does. What all hubs keep in memory is changed with `tell`.
        """
        self.sequels.append(callback)

    def tell(self, news: Struct) -> None:
        """Like `after_commit`, but on every hub: each passes the news to what `Store.hear` has for its type."""
        self.sequels.append(news)

    def change(self, *, for_journal: bool = False) -> Change:
        if not for_journal:
            return Change(self.touched, self.rewritten, self.appends, self.last_arrival, [])
        appends = [each._replace(messages=(), told_spans=each.spans()) for each in self.appends]
        news = [pack_news(each) for each in self.sequels if isinstance(each, Struct)]
        return Change(self.touched, self.rewritten, appends, self.last_arrival, news)

    def create_table(
        self, name: str, view_name: str | None = None, *, is_shared: bool = False, taken: set[str] | None = None
    ) -> IntegrationTable:
        """Creates an integration table. A stream's table comes with the name of its view, which is reserved.

        Whoever creates many reads `taken_names` once and passes them as `taken`, which gains the new names.
        """
        taken = self.taken_names() if taken is None else taken
        if not is_shared:
            self.check_name(name, taken)
        if view_name:
            self.check_view_name(view_name, name, taken)
        for new in filter(None, (name, view_name)):
            taken |= {new.lower(), self.dialect.stored_name(new).lower()}
        values = {"name": name, "last_id": 0, "last_time_ms": 0, "last_arrival": 0, "view_name": view_name}
        table_id = self.connection.scalar(insert(catalogue.tables).values(values).returning(_tables.id))
        assert table_id is not None
        self.dialect.create_table(self.connection, table_id, definition(name), with_topics=view_name is None)
        table = self.touched[table_id] = IntegrationTable(table_id, name, 0, view_name)
        return table

    def drop_table(self, table_id: int) -> None:
        """Erases a table with its view, topics, cursors and shapes."""
        self.dialect.exclude_readers(self.connection)
        gone = delete(catalogue.tables).where(_tables.id == table_id).returning(_tables.name, _tables.view_name)
        name, view_name = self.connection.execute(gone).one()
        if view_name:
            self.connection.exec_driver_sql(f"DROP VIEW IF EXISTS {self.quote(view_name)}")
        definition(name).drop(self.connection)
        self.touched[table_id] = None

    def append_json(self, table_id: int, payloads: Sequence[bytes]) -> int:
        """Appends a stream's events without looking into them, and returns the last one's id."""
        name, first_id, first_arrival, create_ts = self._move_head(table_id, len(payloads))
        self.dialect.insert_events(self.connection, name, Events(first_id, first_arrival, create_ts, payloads))
        is_small = len(payloads) <= FRESH_ROWS and sum(map(len, payloads)) <= FRESH_BYTES
        messages = [
            Message(payload, id=first_id + at, arrival=first_arrival + at, create_ts=create_ts, table_id=table_id)
            for at, payload in enumerate(payloads if is_small else ())
        ]
        last_id, last_arrival = first_id + len(payloads) - 1, first_arrival + len(payloads) - 1
        self.appends.append(Append(table_id, first_id, last_id, first_arrival, last_arrival, messages))
        return last_id

    def append(self, messages: Sequence[Message]) -> None:
        """Appends each message to the table of its `table_id`, and fills in its id, arrival and time."""
        first_arrival = self.arrivals.take(len(messages))
        by_table: dict[int, list[Message]] = {}
        for arrival, message in enumerate(messages, first_arrival):
            message.arrival = arrival
            by_table.setdefault(message.table_id, []).append(message)
        for table_id, own in by_table.items():
            name, first_id, _, create_ts = self._move_head(table_id, len(own), own[-1].arrival)
            for row_id, message in enumerate(own, first_id):
                message.id, message.create_ts = row_id, create_ts
            self.dialect.insert_messages(self.connection, name, own)
            self.appends.append(Append(table_id, first_id, own[-1].id, own[0].arrival, own[-1].arrival, own))

    def move_cursors(self, consumer: str, last_ids: Mapping[int, int]) -> None:
        """Records, for each table id, the last row that a consumer has confirmed. Dropped tables are passed over."""
        for table_id, last_id in last_ids.items():
            move = {"owner": consumer, "table": table_id, "last_id": last_id}
            moved = self.connection.execute(_MOVE_CURSOR, move).rowcount
            if not moved and self.connection.execute(_FIND_TABLE, {"table_id": table_id}).first():
                values = {"consumer": consumer, "table_id": table_id, "last_id": last_id}
                self.connection.execute(insert(catalogue.cursors).values(values))

    def quote(self, name: str) -> str:
        return self.connection.dialect.identifier_preparer.quote_identifier(name)

    def check_name(self, name: str, taken: set[str] | None = None, max_length: int = MAX_NAME_LENGTH) -> None:
        """Refuses a name that no new table or view can have."""
        if not 0 < len(name) <= max_length or "\0" in name:
            raise Refused(f"A table's name has 1 to {MAX_NAME_LENGTH} characters, none of them NUL.")
        if name.lower().startswith((*_RESERVED_PREFIXES, *self.dialect.reserved_prefixes)) or name.lower() in _RESERVED:
            raise Refused(f'The name "{name}" is reserved.', ErrorCode.NAME_TAKEN)
        taken, kept = self.taken_names() if taken is None else taken, self.dialect.stored_name(name)
        if name.lower() in taken:
            raise Refused(f'The hub already has a table or view named "{name}".', ErrorCode.NAME_TAKEN)
        if kept.lower() in taken:
            raise Refused(f'The store shortens the name to "{kept}", which is taken.', ErrorCode.NAME_TAKEN)

    def check_view_name(self, view_name: str, table_name: str, taken: set[str] | None = None) -> None:
        self.check_name(view_name, taken, len(view_name))
        if (kept := self.dialect.stored_name(view_name)) == self.dialect.stored_name(table_name):
            raise Refused(f'The store would shorten the names of both the table and its view to "{kept}".')

    def taken_names(self) -> set[str]:
        """Of all tables and views, in lower case."""
        joined = self.connection.scalar(select(cast(getattr(func, self.dialect.json_array)(_NAMES.c.name), Text)))
        return set(map(str.lower, msgspec.json.decode(joined or "[]") + self.dialect.foreign_names(self.connection)))

    def _move_head(self, table_id: int, rows: int, last_arrival: int = 0) -> tuple[str, int, int, str]:
        """Makes room for rows, and returns the table's name, their first id and arrival, and their time."""
        if self._disk_full:
            raise Unavailable(f"The hub's store cannot be written. {self._disk_full}")
        last_arrival = last_arrival or self.arrivals.take(rows) + rows - 1
        now = self.times.get(table_id) or now_ms()
        statement = _MOVE_HEAD.format(greatest=self.dialect.greatest)
        found = self.dialect.run(self.connection, statement, (rows, now, last_arrival, table_id))
        if not found:
            raise Refused("The table no longer exists.", ErrorCode.NOT_FOUND)
        [(name, last_id, time_ms)] = found
        return name, last_id - rows + 1, last_arrival - rows + 1, iso_instant(time_ms)
