"""Deletes the rows that a table no longer keeps: oldest first, a stretch at a time, and never ahead of a cursor."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from msgspec import Struct
from sqlalchemy import Connection

from cdc.hub.chores import Chores
from cdc.hub.cluster.core import Cluster
from cdc.hub.needs import NOBODY, Need, Needs
from cdc.hub.outputs.manager import Outputs
from cdc.hub.purge_pace import PurgePace
from cdc.hub.tables import Tables
from cdc.model.errors import Unavailable
from cdc.model.times import iso_instant, now_ms, parse_instant
from cdc.store.database import Store
from cdc.store.extents import Extent, Stretch, read_extent, save_extent, walk
from cdc.store.journal import Append
from cdc.store.queries.jobs import quote
from cdc.store.tables import current_name
from cdc.store.transaction import Transaction
from cdc.support.logs import log

TICK_MS = 1_000
LONGEST_REST_MS = 3_600_000
RETRY_MS = 10_000
SURVEYED_TABLES = 100
_NO_LIMIT = (1 << 63) - 1


class HeldBack(Struct):
    holders: dict[int, str]
    """By table id. An empty one has let go."""


class Purger:
    def __init__(self, store: Store, tables: Tables, outputs: Outputs, cluster: Cluster, chores: Chores) -> None:
        self._needs = Needs(store, cluster)
        self.followers = self._needs.followers
        """All are added before `running` is entered."""
        self.held_back: dict[int, str] = {}
        """For the id of each table with rows that are due, who still needs them."""
        self._store = store
        self._tables = tables
        self._outputs = outputs
        self._members = cluster.members
        self._chores = chores
        self._untold: set[int] = set()
        """The tables of which other hubs may not know what holds them back."""
        self._due: dict[int, int] = {}
        self._agenda: list[tuple[int, int]] = []
        """A heap of times and table ids. An entry counts if `_due` agrees."""
        self._pace = PurgePace()
        self._changed = asyncio.Event()
        self._stepping = cluster.lock("purging")
        store.hear(HeldBack, lambda news: self._remember(news.holders))
        store.drop_listeners.append(lambda table_id: self.held_back.pop(table_id, None))
        store.drop_listeners.append(self._pace.forget)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Every follower is registered by now, and stays until the end."""
        self._tables.listeners.append(self._settings_changed)
        self._store.append_listeners.append(self._grew)
        self._members.listeners.append(lambda: self._untold.update(self.held_back))
        self._needs.start_answering()
        async with self._chores.sharing("retention", self._run):
            yield

    async def settle(self) -> None:
        """Await it between moving a cursor back and reading, as rows that nobody needed may be about to go."""
        async with self._stepping:
            pass

    def _settings_changed(self, table_id: int) -> None:
        self._schedule(table_id, 0)
        self._changed.set()

    def _grew(self, append: Append) -> None:
        self._pace.note_append(now_ms())
        is_limited = self._tables.settings(append.table_id).retention.size_limit
        if append.table_id not in self._due or (is_limited and append.table_id not in self.held_back):
            self._schedule(append.table_id, now_ms() + TICK_MS // 2)

    def _schedule(self, table_id: int, time_ms: int) -> None:
        if time_ms < self._due.get(table_id, _NO_LIMIT):
            self._due[table_id] = time_ms
            heapq.heappush(self._agenda, (time_ms, table_id))
        if len(self._agenda) > 2 * len(self._due) + 100:
            self._agenda = sorted((due, each) for each, due in self._due.items() if due < _NO_LIMIT)

    async def _run(self) -> None:
        for table_id in self._store.tables:
            self._schedule(table_id, 0)
        while True:
            await self._tell_holders()
            self._changed.clear()
            if due := self._take_due():
                try:
                    await self._visit(due)
                except Exception as error:
                    report = log.warning if isinstance(error, Unavailable) else log.exception
                    report("retention failed, and will try again", cause=str(error))
                    for table_id in due:
                        self._schedule(table_id, now_ms() + RETRY_MS)
            else:
                wait_ms = min(TICK_MS // 2, self._agenda[0][0] - now_ms() if self._agenda else TICK_MS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), wait_ms / 1000)

    def _take_due(self) -> list[int]:
        due, now = list[int](), now_ms()
        while self._agenda and self._agenda[0][0] <= now and len(due) < SURVEYED_TABLES:
            time_ms, table_id = heapq.heappop(self._agenda)
            if self._due.get(table_id) == time_ms:
                del self._due[table_id]
                due.append(table_id)
        return due

    async def _visit(self, table_ids: list[int]) -> None:
        oldest = await self._store.read(partial(_oldest_times, table_ids=table_ids))
        for table_id in table_ids:
            retention, now = self._tables.settings(table_id).retention, now_ms()
            age_limit = retention.age_limit_ms
            expiry = oldest[table_id] + age_limit if age_limit and table_id in oldest else _NO_LIMIT
            holder = ""
            table = self._store.tables.get(table_id)
            if table and table_id in oldest and (retention.size_limit or expiry < now):
                max_rows, rest_ms = self._pace.next_stretch(table_id, table.last_id, now)
                async with self._tables.lock, self._stepping:
                    has_more, holder = await self._step(table_id, max_rows)
                if has_more:
                    self._schedule(table_id, now_ms() + rest_ms)
                else:
                    self._pace.forget(table_id)
                if holder and not has_more:
                    # However many tables wait, asking again takes a small share of the time.
                    self._schedule(table_id, now + max(TICK_MS, 50 * len(self.held_back)))
            self._note(table_id, holder)
            if expiry < _NO_LIMIT:
                # Rows that trickled in are not deleted one by one.
                self._schedule(table_id, max(expiry, now + min((age_limit or 0) // 60, LONGEST_REST_MS)))
            elif table_id in oldest:
                self._due.setdefault(table_id, _NO_LIMIT)

    async def _step(self, table_id: int, max_rows: int) -> tuple[bool, str]:
        """Measures or deletes one stretch. Returns whether to go on at once, and else who holds the table back."""
        table, settings = self._store.tables.get(table_id), self._tables.settings(table_id)
        if table is None:
            return False, ""
        age_limit, size_limit, last_id = settings.retention.age_limit_ms, settings.retention.size_limit, table.last_id
        cutoff = iso_instant(max(now_ms() - age_limit, 0)) if age_limit else ""
        needed_id, output = self._outputs.needed_from(table) or NOBODY

        def plan(connection: Connection, need: Need) -> tuple[Extent, Extent, Stretch, str]:
            arrival, follower = need
            stored = extent = read_extent(connection, table_id)
            if (name := current_name(connection, table_id)) is None:
                return stored, extent, Stretch(0, 0, 0), ""
            if size_limit:
                new = walk(
                    connection, name, settings.fields, extent.measured_id, "own.id <= ?", [last_id], 4 * max_rows
                )
                extent = extent._replace(measured_id=new.last_id, measured_bytes=extent.measured_bytes + new.size)
            excess = extent.measured_bytes - size_limit if size_limit else 0
            # The newest row stays although it alone is over the limit.
            is_due = "own.id <= ? AND (own.create_ts < ? OR (walked.size < ? AND own.id < ?))"
            is_free = f"{is_due} AND own.id < ? AND own.arrival < ?"
            values = [last_id, cutoff, excess, extent.measured_id, needed_id, arrival]
            free = walk(connection, name, settings.fields, 0, is_free, values, max_rows)
            if free.is_full:
                return stored, extent, free, ""
            values = [last_id, cutoff, excess - free.size, extent.measured_id]
            first = walk(connection, name, settings.fields, free.last_id, f"walked.count = 0 AND {is_due}", values)
            return stored, extent, free, "" if not first.rows else output if first.last_id >= needed_id else follower

        own_need = self._needs.of_followers_here(table_id)
        stored, extent, stretch, holder = await self._store.read(partial(plan, need=own_need))
        # Other hubs are asked only when something could go.
        if stretch.rows and self._store.is_shared and (need := await self._needs.of_all_followers(table_id)) < own_need:
            stored, extent, stretch, holder = await self._store.read(partial(plan, need=need))
        if stretch.rows and (silent := await self._needs.announce_purge(table_id, stretch.last_id)):
            return False, silent
        if stretch.rows or extent != stored:
            await self._pace.await_lull(now_ms())
            done = self._store.submit(partial(_purge, table_id=table_id, stored=stored, extent=extent, stretch=stretch))
            try:
                await asyncio.shield(done)
            finally:
                # Although the chore moves on, `settle` must not return before this commit.
                await asyncio.wait([done])
        self._pace.note_stretch(table_id, last_id, stretch.rows)
        return stretch.is_full or (extent != stored and extent.measured_id < last_id), holder

    def _note(self, table_id: int, holder: str) -> None:
        if holder != self.held_back.get(table_id, "") and (table := self._store.tables.get(table_id)):
            self._remember({table_id: holder})
            self._untold.add(table_id)
            if holder:
                log.warning("retention is held back", table=table.name, by=holder)

    def _remember(self, holders: dict[int, str]) -> None:
        for table_id, holder in holders.items():
            if holder and table_id in self._store.tables:
                self.held_back[table_id] = holder
            else:
                self.held_back.pop(table_id, None)

    async def _tell_holders(self) -> None:
        untold, self._untold = self._untold, set()
        if untold and self._members.peers:
            news = HeldBack({table_id: self.held_back.get(table_id, "") for table_id in untold})
            try:
                await self._store.write(lambda transaction: transaction.tell(news))
            except Unavailable:
                self._untold |= untold


def _oldest_times(connection: Connection, table_ids: list[int]) -> dict[int, int]:
    """Empty and dropped tables are left out."""
    times = {}
    for table_id in table_ids:
        if name := current_name(connection, table_id):
            query = f"SELECT create_ts FROM {quote(name)} ORDER BY id LIMIT 1"
            if stored := connection.exec_driver_sql(query).scalar():
                times[table_id] = parse_instant(stored)
    return times


def _purge(transaction: Transaction, table_id: int, stored: Extent, extent: Extent, stretch: Stretch) -> None:
    name = current_name(transaction.connection, table_id)
    if name is None or read_extent(transaction.connection, table_id) != stored:
        return
    if stretch.rows:
        with transaction.dialect.zeroing(transaction.connection):
            transaction.connection.exec_driver_sql(f"DELETE FROM {quote(name)} WHERE id <= ?", (stretch.last_id,))
        transaction.rewritten.add(table_id)
        left = extent.measured_bytes - stretch.size if stretch.last_id < extent.measured_id else 0
        extent = Extent(stretch.last_id, max(extent.measured_id, stretch.last_id), left, extent.has_gaps)
    save_extent(transaction, table_id, extent)
