"""Creates, changes, starts and stops flows. Each started one is a duty, which runs on one hub."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from cdc.flows.runtime.loops import loop_warnings
from cdc.flows.runtime.oversight import Oversight
from cdc.flows.runtime.pacing import Clock, Pacer
from cdc.flows.runtime.reading import Notices
from cdc.flows.runtime.records import FlowRecord, FlowSettings, FlowStatus, NodeOutline, Outline, Program, Run
from cdc.flows.runtime.running import Plant, Running
from cdc.flows.runtime.saved import Catalogue, Counts, add_flow, delete_flow, save_flow, save_progress
from cdc.flows.runtime.workers import Workers
from cdc.flows.runtime.writing import Writer, open_table
from cdc.hub.core import Hub
from cdc.hub.own_files import refuse_own_data, warn_of_local_file
from cdc.hub.sealing import seal, unseal
from cdc.model.errors import ErrorCode, Refused, suggestion
from cdc.model.times import now_ms
from cdc.store.transaction import Transaction

MAX_FLOWS = 10_000
MAX_NAME_LENGTH = 128

Macros = Callable[[str], str | None]


class Flows:
    def __init__(self, hub: Hub, settings: FlowSettings) -> None:
        self.settings = settings
        self._hub = hub
        self._catalogue = catalogue = Catalogue(hub.store)
        self.records = catalogue.records
        pacer, workers = Pacer(hub.store), Workers(hub.cluster)
        self._plant = Plant(
            hub, settings, catalogue, workers, pacer, Clock(hub.store), Notices(hub), Writer(hub, pacer)
        )
        self._running: dict[str, Running] = {}
        self._duties = hub.cluster.duties("flow", lambda: catalogue.started, self._start_here, self._stop_here)
        self._oversight = Oversight(hub, catalogue, self._duties, self._running)
        self._compiling = asyncio.Semaphore(2)
        catalogue.listeners.append(self._duties.review)

    @staticmethod
    def of(hub: Hub) -> "Flows":
        flows = hub.extensions[Flows]
        assert isinstance(flows, Flows)
        return flows

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._catalogue.load()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._plant.workers.close)
            await stack.enter_async_context(self._duties.running())
            yield

    def find(self, name: str) -> FlowRecord:
        if name not in self.records:
            raise Refused(f'The hub has no flow "{name[:200]}".{suggestion(name, self.records)}', ErrorCode.NOT_FOUND)
        return self.records[name]

    def program(self, name: str) -> Program:
        sealed = self._catalogue.sealed_programs[self.find(name).name]
        return msgspec.json.decode(unseal(self._hub.data_dir, sealed), type=Program)

    async def statuses(self, names: Collection[str]) -> dict[str, FlowStatus]:
        """A flow that has been deleted meanwhile is left out."""
        return await self._oversight.statuses(names)

    async def check(self, name: str, program: Program) -> Outline:
        return (await self._examine(name, program))[1]

    async def create(
        self,
        name: str,
        program: Program,
        *,
        macros: Macros | None = None,
        metadata: dict[str, Any] | None = None,
        start: bool = False,
        warnings: list[str] | None = None,
    ) -> FlowRecord:
        if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
            raise Refused(f"A flow's name has 1 to {MAX_NAME_LENGTH} printable characters.")
        self._check_room(name)
        program, outline = await self._examine(name, program, macros)
        async with self._duties.held(name):
            self._check_room(name)
            now = now_ms()
            record = FlowRecord(0, name, outline, metadata or {}, now, now)
            if start:
                record = replace(record, is_started=True, last_start_ms=now)
            return await self._save(record, program, warnings, is_new_run=start)

    async def alter(
        self,
        name: str,
        program: Program | None = None,
        *,
        metadata: dict[str, Any] | None = None,
        warnings: list[str] | None = None,
    ) -> FlowRecord:
        """With a program that differs, the flow's state begins afresh, at the place that it has reached."""
        outline = self.find(name).outline
        if program:
            program, outline = await self._examine(name, program)
        async with self._duties.held(name):
            record = replace(self.find(name), changed_ms=now_ms())
            record = record if metadata is None else replace(record, metadata=metadata)
            if program is None or _is_same(program, self.program(name)):
                await self._hub.store.write(partial(save_flow, record=record))
                return record
            return await self._save(replace(record, outline=outline), program, warnings, is_new_run=True)

    async def start(self, name: str, *, reset: bool = False, warnings: list[str] | None = None) -> FlowRecord:
        """It goes on where it stopped. With `reset` it forgets its state and its place."""
        if self.find(name).is_started and not reset:
            return self.records[name]
        async with self._duties.held(name):
            record = replace(self.find(name), is_started=True, last_start_ms=now_ms(), fault="")
            record = replace(record, run=None) if reset else record
            return await self._save(record, None, warnings, is_new_run=not record.run or record.run.has_ended)

    async def stop(self, name: str) -> FlowRecord:
        self.find(name)
        async with self._duties.held(name):
            if (record := self.find(name)).is_started:
                record = replace(record, is_started=False, last_stop_ms=now_ms())
                await self._hub.store.write(partial(save_flow, record=record))
            return record

    async def delete(self, name: str) -> None:
        self.find(name)
        async with self._duties.held(name):
            await self._hub.store.write(partial(delete_flow, name=self.find(name).name))

    def _check_room(self, name: str) -> None:
        if name in self.records:
            raise Refused(f'The hub already has a flow "{name}".', ErrorCode.NAME_TAKEN)
        if len(self.records) >= MAX_FLOWS:
            raise Refused(f"A hub may have {MAX_FLOWS:,} flows.", ErrorCode.LIMIT_EXCEEDED)

    async def _examine(self, name: str, program: Program, macros: Macros | None = None) -> tuple[Program, Outline]:
        """Without `macros`, the other flows are the macros."""

        def other_flow(macro: str) -> str | None:
            return self.program(macro).script if macro in self.records else None

        def work() -> tuple[Program, Outline, dict[str, str]]:
            # Only a hub that is given scripts pays for the compiler's memory.
            from cdc.flows.runtime.outlines import examine

            return examine(name, program, self.settings, macros or other_flow)

        async with self._compiling:
            program, outline, database_urls = await asyncio.to_thread(work)
        warnings = list(outline.warnings)
        for node_id, url in database_urls.items():
            try:
                await refuse_own_data(url, self._hub.store, self._hub.data_dir)
            except Refused as error:
                raise Refused(f"{node_id}: {error}", error.code) from None
            warn_of_local_file(url, self._hub.cluster, warnings)
        return program, replace(outline, warnings=tuple(warnings))

    async def _save(
        self, record: FlowRecord, program: Program | None, warnings: list[str] | None, *, is_new_run: bool
    ) -> FlowRecord:
        """A flow that has a run holds retention back, also while it is stopped."""
        hub, old = self._hub, record.run
        warnings = [] if warnings is None else warnings
        warnings += record.outline.warnings if program else ()
        sealed = seal(hub.data_dir, msgspec.json.encode(program).decode()) if program else None
        has_run = record.is_started or old is not None
        known = old.table_ids if old and not program else {}
        table_ids = await self._find_tables(record, known, warnings) if has_run else {}
        from_earliest = any(node.from_earliest for node in record.outline.nodes)

        def save(transaction: Transaction) -> FlowRecord:
            saved = record if record.id else replace(record, id=add_flow(transaction, record.name))
            if has_run and is_new_run:
                floor = old.floor if old else transaction.arrivals.last
                saved = replace(saved, run=Run(secrets.token_hex(8), now_ms(), floor, table_ids))
                position = self._catalogue.positions[record.name] if old else 0 if from_earliest else floor
                save_progress(transaction, record.name, position, Counts())
            elif old:
                saved = replace(saved, run=replace(old, table_ids=table_ids))
            save_flow(transaction, saved, sealed)
            return saved

        saved = await hub.store.write(save)
        if saved.is_started:
            warnings += loop_warnings(hub, saved, map(self.records.__getitem__, self._catalogue.started))
        return saved

    async def _find_tables(self, record: FlowRecord, known: dict[str, int], warnings: list[str]) -> dict[str, int]:
        """A table that is known stays the same one although it is renamed."""
        hub = self._hub
        table_ids = {node: table_id for node, table_id in known.items() if table_id in hub.store.tables}
        for node in record.outline.having("publishes"):
            if node.topics != ("#",):
                hub.publisher.check(None, node.topics[0])
        for node in record.outline.having("reads", "follows"):
            table_ids[node.id] = table_ids.get(node.id) or self._source_table(node)
        for node in record.outline.having("writes"):
            if node.id not in table_ids:
                is_new = not hub.tables.named(node.table)
                table_ids[node.id] = (await open_table(hub, node.table)).id
                warnings += [f'The table "{node.table}" was created.'] if is_new else []
        return table_ids

    def _source_table(self, node: NodeOutline) -> int:
        if node.role == "reads":
            return self._hub.store.find_table(node.table).id
        streams = [table for table in self._hub.store.tables.values() if table.view_name]
        for table in streams:
            if node.table.lower() in (table.name.lower(), (table.view_name or "").lower()):
                return table.id
        advice = suggestion(node.table, [table.name for table in streams])
        raise Refused(f'The hub has no stream whose table is "{node.table}".{advice}', ErrorCode.NOT_FOUND)

    async def _start_here(self, name: str) -> None:
        self._running[name] = Running(self._plant, self.records[name])

    async def _stop_here(self, name: str) -> None:
        await self._running[name].stop()
        del self._running[name]


@asynccontextmanager
async def open_flows(hub: Hub, settings: FlowSettings) -> AsyncIterator[Flows]:
    """Enter it before retention runs."""
    flows = hub.extensions[Flows] = Flows(hub, settings)
    async with flows.running():
        yield flows


def _is_same(new: Program, old: Program) -> bool:
    # As JSON, in which 1, 1.0 and true differ.
    return msgspec.json.encode(replace(new, seed=old.seed, compiled_ms=old.compiled_ms)) == msgspec.json.encode(old)
