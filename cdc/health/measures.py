"""What the store has to be asked. Nothing is scanned, and an answer is kept for as long as it holds."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

from sqlalchemy import Connection

from cdc.hub.core import Hub
from cdc.hub.rights import common_filter
from cdc.model.fields import UserField
from cdc.model.times import now_ms
from cdc.model.topics import is_topic
from cdc.store.extents import Estimate, estimate
from cdc.store.lag import Lag
from cdc.store.messages import id_of_arrival
from cdc.store.tables import current_name, time_after

RESIZED_TABLES = 100
"""So many tables that have changed are estimated again in one survey. They take turns."""
KEPT_PLACES, KEPT_WILDCARDS = 20_000, 1_000
DATABASE_SIZE_SECONDS = 30

Place: TypeAlias = tuple[int, int]
"""A table's id, and an id or an arrival in it."""


class Measures:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._store = hub, hub.store
        self._sizes: dict[int, tuple[int, Estimate]] = {}
        """Each with its table's last id at the time, oldest first."""
        self._rewritten: set[int] = set()
        self._after_ids: dict[Place, tuple[int, int | None]] = {}
        """The last id that has been read, and the time of the next row."""
        self._after_arrivals: dict[Place, tuple[int, int | None]] = {}
        self._database_size = 0.0, 0
        self._wildcards: dict[str, tuple[set[int], bool]] = {}
        """The tables bound to each, and whether they take all its messages."""
        hub.topics.listeners.append(self._wildcards.clear)
        hub.store.rewrite_listeners.append(self._forget)
        hub.tables.listeners.append(self._rewritten.add)
        hub.store.drop_listeners.append(self._forget)

    async def lags_after_ids(self, places: Collection[Place]) -> dict[Place, Lag]:
        """Places that are not behind are left out, here and below."""
        tables = self._store.tables
        behind = [(table, after) for table, after in places if table in tables and tables[table].last_id > after]
        return await self._lags(behind, self._after_ids, lambda connection, table_id, after: after)

    async def lags_after_arrivals(self, places: Collection[Place]) -> dict[Place, Lag]:
        tables = self._store.tables
        behind = [(table, after) for table, after in places if table in tables and tables[table].last_arrival > after]
        return await self._lags(behind, self._after_arrivals, id_of_arrival)

    def tables_of(self, topic_filter: str) -> set[int]:
        """The ids of the tables into which a filter's messages go now."""
        topics = self._hub.topics
        if is_topic(topic_filter):
            return {table.id} if (table := topics.table_of(topic_filter)) else set()
        if topic_filter not in self._wildcards:
            if len(self._wildcards) >= KEPT_WILDCARDS:
                self._wildcards.clear()
            bindings = [each for each in topics.bindings_for(topic_filter) if each.until is None]
            is_covered = any(common_filter(each.topic, topic_filter) == topic_filter for each in bindings)
            self._wildcards[topic_filter] = {each.table_id for each in bindings}, is_covered
        bound, is_covered = self._wildcards[topic_filter]
        return bound | (set() if is_covered else {topics.shared_table_id} & self._store.tables.keys())

    async def table_sizes(self) -> dict[int, Estimate]:
        tables, sizes = self._store.tables, self._sizes
        for dropped in sizes.keys() - tables.keys():
            del sizes[dropped]
        changed = [each for each in sizes if each in self._rewritten or sizes[each][0] != tables[each].last_id]
        for table_id in changed[:RESIZED_TABLES]:
            del sizes[table_id]
        self._rewritten.intersection_update(sizes)
        due = {
            each: (tables[each].last_id, self._hub.tables.settings(each).fields)
            for each in tables.keys() - sizes.keys()
        }
        if due:
            sizes |= await self._store.read(
                lambda connection: {each: (due[each][0], _size(connection, each, *due[each])) for each in due}
            )
        return {table_id: size for table_id, (_, size) in sizes.items()}

    async def store_bytes(self) -> int:
        if path := self._store.path:
            size = path.stat().st_size
            with suppress(FileNotFoundError):
                size += Path(f"{path}-wal").stat().st_size
            return size
        if time.monotonic() >= self._database_size[0]:
            query = "SELECT pg_database_size(current_database())"
            size = await self._store.read(lambda connection: connection.exec_driver_sql(query).scalar_one())
            self._database_size = time.monotonic() + DATABASE_SIZE_SECONDS, size
        return self._database_size[1]

    async def _lags(
        self,
        places: list[Place],
        known: dict[Place, tuple[int, int | None]],
        id_of: Callable[[Connection, int, int], int],
    ) -> dict[Place, Lag]:
        def look_up(connection: Connection, unknown: list[Place]) -> dict[Place, tuple[int, int | None]]:
            ids = {place: id_of(connection, *place) for place in unknown}
            return {place: (ids[place], time_after(connection, tables[place[0]], ids[place])) for place in unknown}

        tables = {table_id: self._store.tables[table_id] for table_id, _ in places}
        found = {place: known[place] for place in places if place in known}
        if unknown := [place for place in places if place not in found]:
            found |= await self._store.read(partial(look_up, unknown=unknown))
            if len(known) > KEPT_PLACES:
                known.clear()
            known |= {place: each for place, each in found.items() if each[1]}
        return {
            place: Lag(max(tables[place[0]].last_id - read_id, 1), max(now_ms() - stored_ms, 0) / 1000)
            for place, (read_id, stored_ms) in found.items()
            if stored_ms
        }

    def _forget(self, table_id: int) -> None:
        self._rewritten.add(table_id)
        self._after_ids.clear()
        self._after_arrivals.clear()


def total_lag(lags: Collection[Lag]) -> Lag:
    return Lag(sum(each.rows for each in lags), max((each.seconds for each in lags), default=0.0))


def _size(connection: Connection, table_id: int, last_id: int, fields: Sequence[UserField]) -> Estimate:
    name = current_name(connection, table_id) if last_id else None
    return estimate(connection, table_id, name, fields) if name else Estimate(0, True, 0)
