"""What users do with connections, and the agents that the hubs run for some of them."""

import asyncio
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from cdc.hub.accounts import Accounts
from cdc.hub.child_agent import AgentDoor, ChildAgent
from cdc.hub.cluster.core import Cluster
from cdc.hub.moving_spools import move_spool
from cdc.hub.own_files import refuse_own_data, warn_of_local_file
from cdc.hub.records import ConnectionDeleted, ConnectionRecord, Reading
from cdc.hub.registry import Registry
from cdc.hub.sealing import seal, unseal
from cdc.hub.sightings import Sightings
from cdc.model.errors import CdcError, ErrorCode, Refused
from cdc.model.source import SourceInfo, SourceSettings
from cdc.store import catalogue
from cdc.store.transaction import Transaction
from cdc.support.connectors import find_servers, first_answer
from cdc.support.logs import log
from cdc.support.urls import anchored

AGENT_START_SECONDS = 20.0

_LEFTOVERS = "Otherwise `cdc cleanup --source URL` removes what is left, such as a slot that holds the log back."


class Connections:
    def __init__(
        self, registry: Registry, sightings: Sightings, cluster: Cluster, accounts: Accounts, data_dir: Path
    ) -> None:
        self._registry, self._sightings, self._cluster = registry, sightings, cluster
        self._accounts = accounts
        self._data_dir = data_dir
        self._door = AgentDoor("")
        self._children: dict[str, ChildAgent] = {}
        self._duties = cluster.duties("connection", self._runnable, self._start_child, self._stop_child)
        # Apart from the registry's lock, which must not wait for a source or a process.
        self._changing = cluster.lock("connections")

    @asynccontextmanager
    async def running_agents(self, door: AgentDoor) -> AsyncIterator[None]:
        self._door = door
        self._registry.store.hear(ConnectionRecord, self._review)
        self._registry.store.hear(ConnectionDeleted, self._remove_directory)
        for name in [name for name in self._registry.connections if self._awaits_spool(name)]:
            await self._move_spool(name)
        async with self._duties.running():
            yield

    async def source_urls(self, name: str) -> list[str]:
        self._registry.check_unfed(name, "it has no settings of its own", "Use alterInput.")
        column = catalogue.connections.c
        query = select(column.sealed_url).where(column.name == name)
        sealed = await self._registry.store.read(lambda connection: connection.scalar(query))
        if sealed is None:
            raise Refused(f'The source of "{name}" is set on its agent\'s command line, so change it there.')
        return msgspec.json.decode(unseal(self._data_dir, sealed), type=list[str])

    async def create(
        self,
        name: str,
        urls: list[str],
        capture_method: str | None,
        reading: Reading,
        metadata: dict[str, Any],
        warnings: list[str],
    ) -> ConnectionRecord:
        self._check_free(name)
        urls, (address, *others) = await self._reach(name, urls, capture_method, reading, warnings)
        record = ConnectionRecord(name, address, secrets.token_hex(8), False, metadata, tuple(others), reading)
        record = replace(record, spool_in_store=self._cluster.is_shared)
        async with self._changing:
            self._check_free(name)
            async with self._duties.held(name):
                await self._save(record, urls, new=True)
        await self._await_agent(name)
        return record

    async def alter(
        self,
        name: str,
        *,
        new_name: str | None,
        urls: list[str] | None,
        reading: Reading,
        metadata: dict[str, Any] | None,
        warnings: list[str],
    ) -> ConnectionRecord:
        async with self._changing:
            record = self._registry.connection(name)
            record = replace(record, metadata=record.metadata if metadata is None else metadata)
            renamed = new_name not in (None, name)
            if not renamed and urls is None and reading == record.reading:
                await self._save(record)
                return record
            self._registry.check_unfed(name, "it has no settings of its own", "Use alterInput.")
            if not record.agent_dir:
                raise Refused(f'The settings of "{name}" are on its agent\'s command line, so change them there.')
            urls, (address, *others) = await self._reach(
                new_name or name, urls or await self.source_urls(name), record.source.capture_method, reading, []
            )
            if (address.source_type, address.database) != (record.source.source_type, record.source.database):
                self._check_unused(name, "pointed at another database")
            record = replace(record, source=address, other_servers=tuple(others), reading=reading)
            if new_name and renamed:
                self._check_free(new_name)
                record = replace(
                    record, name=new_name, agent_dir=secrets.token_hex(8), spool_in_store=self._cluster.is_shared
                )
            async with self._duties.held(record.name):
                if renamed:
                    await self._delete(name, warnings, (record, self._seal(urls)))
                else:
                    await self._save(record, urls)
        await self._await_agent(record.name)
        return record

    async def set_paused(self, name: str, paused: bool) -> ConnectionRecord:
        self._registry.check_unfed(name, "it pauses and resumes with that", "Use pauseInput and startInput.")
        async with self._changing:
            record = replace(self._registry.connection(name), paused=paused)
            await self._save(record)
        return record

    async def delete(self, name: str, warnings: list[str]) -> None:
        self._registry.check_unfed(name, "it goes with that", "Use deleteInput.")
        async with self._changing:
            await self._delete(name, warnings)

    async def _delete(
        self, name: str, warnings: list[str], successor: tuple[ConnectionRecord, bytes] | None = None
    ) -> None:
        """A successor, with its sealed URLs, takes its place in the same commit."""
        registry, doing = self._registry, "renamed" if successor else "deleted"

        def delete(transaction: Transaction) -> None:
            registry.delete_connection(transaction, name)
            if successor:
                registry.save_connection(transaction, *successor)

        # Also before its agent is stopped for nothing.
        registry.connection(name)
        self._check_unused(name, doing)
        async with self._duties.held(name), registry.lock:
            record = registry.connection(name)
            self._check_unused(name, doing)
            if successor:
                self._check_free(successor[0].name)
            # Opening the URL can fail, and must not keep the connection from being deleted.
            try:
                urls = await self.source_urls(name) if record.agent_dir else None
            except Refused as refusal:
                urls = None
                warnings.append(str(refusal))
            was_online = registry.presences[name].online
            await registry.store.write(delete)
            had_streams = any(stream.connection == name for stream in registry.deleted_streams.values())
            if had_streams and not urls and not was_online:
                warnings.append(f"The agent is offline, and may not have cleaned up. Start it once more. {_LEFTOVERS}")
        if urls and had_streams:
            try:
                await asyncio.to_thread(self._clean_source, record, urls)
            except CdcError as error:
                warnings.append(f"The source could not be cleaned up: {error} {_LEFTOVERS}")

    def _clean_source(self, record: ConnectionRecord, urls: list[str]) -> None:
        settings = SourceSettings(urls[0], record.name, options=record.reading.options)
        first_answer(find_servers(settings, urls[1:], record.source.capture_method), lambda source: source.remove())

    async def _reach(
        self, name: str, urls: list[str], capture_method: str | None, reading: Reading, warnings: list[str]
    ) -> tuple[list[str], list[SourceInfo]]:
        """Checks that one of the servers can be captured. Returns their URLs as the agent needs them, and addresses."""
        urls = [anchored(url, Path.cwd()) for url in urls]
        await refuse_own_data(urls[0], self._registry.store, self._data_dir)
        warn_of_local_file(urls[0], self._cluster, warnings)

        def reach() -> list[SourceInfo]:
            sources = find_servers(SourceSettings(urls[0], name, options=reading.options), urls[1:], capture_method)
            warnings.extend(map(str, first_answer(sources, lambda source: source.check())))
            return [source.address() for source in sources]

        addresses = await asyncio.to_thread(reach)
        return urls, addresses

    async def _save(self, record: ConnectionRecord, urls: list[str] | None = None, *, new: bool = False) -> None:
        sealed_url = self._seal(urls) if urls else None

        def save(transaction: Transaction) -> None:
            self._registry.save_connection(transaction, record, sealed_url)

        async with self._registry.lock:
            if new:
                self._check_free(record.name)
            await self._registry.store.write(save)

    def _seal(self, urls: list[str]) -> bytes:
        return seal(self._data_dir, msgspec.json.encode(urls).decode())

    def _check_free(self, name: str) -> None:
        if name in self._registry.connections:
            raise Refused(f'There already is a connection "{name}".', ErrorCode.NAME_TAKEN)

    def _check_unused(self, name: str, doing: str) -> None:
        if streams := self._registry.streams_of(name):
            ids = ", ".join(str(stream.id) for stream in streams[:20])
            raise Refused(f'The connection "{name}" cannot be {doing} while it has streams ({ids}).', ErrorCode.IN_USE)

    def _agent_dir(self, record: ConnectionRecord) -> Path:
        return self._data_dir.absolute() / "agents" / record.agent_dir

    def _review(self, saved: ConnectionRecord) -> None:
        if saved.agent_dir:
            self._duties.review()

    def _remove_directory(self, deleted: ConnectionDeleted) -> None:
        if deleted.record.agent_dir:
            shutil.rmtree(self._agent_dir(deleted.record), ignore_errors=True)

    def _runnable(self) -> list[str]:
        records = self._registry.connections
        return [name for name, record in records.items() if record.agent_dir and not self._awaits_spool(name)]

    def _awaits_spool(self, name: str) -> bool:
        record = self._registry.connections.get(name)
        return bool(record and record.agent_dir and self._cluster.is_shared and not record.spool_in_store)

    async def _move_spool(self, name: str) -> None:
        async with self._changing:
            if self._awaits_spool(name):
                try:
                    await move_spool(
                        self._registry, self._data_dir, name, self._agent_dir(self._registry.connections[name])
                    )
                except Refused as refusal:
                    log.error("a connection cannot run", connection=name, cause=str(refusal))
                    await self._sightings.note_departure(name, trouble=str(refusal))

    async def _start_child(self, name: str) -> None:
        try:
            urls = await self.source_urls(name)
        except Refused as refusal:
            await self._sightings.note_departure(name, trouble=str(refusal))
            return
        record = self._registry.connections[name]
        self._children[name] = ChildAgent(
            record, urls, self._agent_dir(record), self._door, self._accounts, self._sightings, self._cluster
        )

    async def _stop_child(self, name: str) -> None:
        if child := self._children.pop(name, None):
            await child.stop()

    async def _await_agent(self, name: str) -> None:
        presence = self._registry.presences[name]
        await presence.until(lambda: presence.online, AGENT_START_SECONDS)
