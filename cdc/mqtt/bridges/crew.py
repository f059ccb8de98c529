"""The connections that this hub runs, and what any hub may ask of the one that runs a connection.

Rules:

- A change is stored first. The hub that runs the connection then follows it, or else the next one does.
- Connections to one broker run on one hub, as they guard against loops together.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from cdc.hub.cluster.mail import ANSWER_SECONDS, NoAnswer
from cdc.hub.core import Hub
from cdc.model.errors import Unavailable
from cdc.mqtt.bridges.bridge import CANNOT_CONNECT, Bridge, Record
from cdc.mqtt.bridges.forwarder import Held
from cdc.mqtt.bridges.packets import Dialect
from cdc.mqtt.bridges.roster import Roster, delete_record
from cdc.mqtt.sessions import Sessions
from cdc.support.logs import log

RETRY_SECONDS = 1
_PAUSE_SECONDS = 0.02

Verb: TypeAlias = Literal["report", "settle", "skip", "delete"]


class Order(Struct):
    name: str
    verb: Verb
    username: str = ""


class Report(Struct):
    """With the defaults, it stands for a connection of which no hub has told."""

    code: int = CANNOT_CONNECT
    message: str = "It is moving to another hub, or its hub does not answer."
    protocol: str | None = None
    """None while it is not connected."""
    connected_ms: int | None = None
    last_error: tuple[int, str] | None = None
    backlog: int | None = None
    sent: int = 0
    received: int = 0
    held: Held | None = None
    skipped_count: int = 0
    skipped: list[dict[str, Any]] = []
    may_have_queue: bool = False
    """At the other broker."""
    warnings: list[str] = []


class Crew:
    def __init__(self, hub: Hub, sessions: Sessions, roster: Roster, max_packet_bytes: int) -> None:
        self._hub, self._sessions, self._roster, self._max_packet_bytes = hub, sessions, roster, max_packet_bytes
        self._assigned: set[str] = set()
        self._running: dict[str, Bridge] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._outdated: set[str] = set()
        self._has_changed = asyncio.Event()
        self._is_closing = False
        self._duties = hub.cluster.duties("bridge", roster.records.keys, self._start, self._stop)
        self._duties.place_of = lambda name: str(roster.records[name].address)
        roster.listeners.append(self._changed)
        hub.cluster.mail.answer(Order, self._obey)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._duties.running():
            task = asyncio.create_task(self._keep_adjusting())
            try:
                yield
            finally:
                self._is_closing = True
                task.cancel()
                await asyncio.wait([task])

    def running_here(self) -> list[Bridge]:
        return list(self._running.values())

    def hub_name(self, name: str) -> str | None:
        return self._hub.cluster.members.name_of(self._duties.owner(name))

    async def order(self, order: Order, seconds: float = ANSWER_SECONDS) -> Report:
        """Waits for a connection that is moving. Raises `NoAnswer` if no hub takes the order in time."""
        deadline = time.monotonic() + seconds
        while order.name in self._roster.records:
            if (left := deadline - time.monotonic()) < 0:
                raise NoAnswer(f'The hub that runs the broker connection "{order.name}" has not answered. Try again.')
            try:
                if owner := self._duties.owner(order.name):
                    answer = await self._hub.cluster.mail.ask(owner, order, list[Report], left)
                    if answer:
                        return answer[0]
            except NoAnswer:
                # Given twice, it could skip a second message.
                if order.verb == "skip":
                    raise
            await asyncio.sleep(_PAUSE_SECONDS)
        return Report(message="It has been deleted.")

    async def _obey(self, order: Order) -> list[Report]:
        """No report means that the connection does not run here."""
        if order.verb != "report":
            await self._adjust(order.name)
        if (bridge := self._running.get(order.name)) is None:
            return []
        if order.verb == "delete":
            return await self._delete(bridge)
        if order.verb == "skip":
            await bridge.forwarding.skip_held(order.username)
        elif order.verb == "settle":
            await bridge.settle()
        return [await _report(bridge)]

    async def _start(self, name: str) -> None:
        self._assigned.add(name)
        try:
            await self._adjust(name)
        except BaseException:
            await self._stop(name)
            raise

    async def _stop(self, name: str) -> None:
        self._assigned.discard(name)
        await self._adjust(name)

    def _changed(self, names: set[str]) -> None:
        self._outdated |= names
        self._has_changed.set()
        self._duties.review()

    async def _keep_adjusting(self) -> None:
        while await self._has_changed.wait():
            self._has_changed.clear()
            names, self._outdated = list(self._outdated & self._assigned), set()
            outcomes = await asyncio.gather(*map(self._adjust, names), return_exceptions=True)
            if failures := {name: error for name, error in zip(names, outcomes, strict=True) if error}:
                for name, error in failures.items():
                    log.warning("a bridge cannot follow its settings yet", connection=name, cause=repr(error))
                await asyncio.sleep(RETRY_SECONDS)
                self._changed(set(failures))

    async def _adjust(self, name: str) -> None:
        """Makes the connection run as it is stored, if it is this hub's, and else ends it."""
        async with self._turns[name]:
            record = self._roster.records.get(name) if name in self._assigned else None
            if name in self._running and (record is None or record.token != self._running[name].record.token):
                await self._dismiss(name)
            if record is None:
                return
            if (bridge := self._running.get(name)) is None:
                async with self._sessions.holding(record.session_name, "bridge", None):
                    bridge = self._running[name] = Bridge(record, self._hub, self._sessions, self._max_packet_bytes)
                self._relate()
            elif bridge.record is not record:
                if _essence(record) != _essence(bridge.record) or bridge.line is None:
                    await bridge.stop()
                bridge.record = record
                self._relate()
            links = self._roster.links_of(name)
            if not bridge.is_started or links != bridge.links:
                await bridge.follow(links)
            if not bridge.is_started:
                bridge.start()

    async def _dismiss(self, name: str) -> None:
        await self._running[name].stop()
        bridge = self._running.pop(name)
        if not self._is_closing:
            self._relate()
            # Its last receipts may be waiting for steps, and the next hub will read them.
            with suppress(Unavailable):
                await self._hub.publisher.publish([], None, bridge.session.name)

    async def _delete(self, bridge: Bridge) -> list[Report]:
        name, report = bridge.record.name, Report()
        async with self._turns[name]:
            if self._running.get(name) is not bridge:
                return []
            try:
                await bridge.retire(report.warnings)
                await self._dismiss(name)
                # The session goes first, as without its connection nothing would ever end it.
                self._sessions.end(bridge.session.name)
                await self._sessions.save(bridge.session.name)
                await self._hub.store.write(partial(delete_record, name=name))
            finally:
                self._changed({name})
        return [report]

    def _relate(self) -> None:
        by_address: dict[tuple[str, int], list[Bridge]] = {}
        for bridge in self._running.values():
            by_address.setdefault(bridge.record.address, []).append(bridge)
        # One that is yet to arrive here may have stored messages already.
        names: dict[tuple[str, int], set[str]] = {}
        for record in [*self._roster.records.values(), *(each.record for each in self._running.values())]:
            names.setdefault(record.address, set()).add(record.session_name)
        for address, siblings in by_address.items():
            for bridge in siblings:
                # Most share one set, as this runs whenever a bridge starts.
                peers = bridge.record.settings.peer_client_ids
                bridge.forwarding.not_from = names[address].union(peers) if peers else names[address]
                bridge.forwarding.note_sent = partial(_expect_echoes, bridge, siblings)


async def _report(bridge: Bridge) -> Report:
    backlog = await bridge.session.backlog()
    line, forwarding, (code, message) = bridge.line, bridge.forwarding, bridge.status
    return Report(
        code=code,
        message=message,
        protocol=None if line is None else "5" if line.dialect is Dialect.V5 else "3.1.1",
        connected_ms=bridge.connected_ms if line else None,
        last_error=bridge.last_error,
        backlog=backlog,
        sent=forwarding.sent,
        received=bridge.intake.received,
        held=forwarding.held,
        skipped_count=forwarding.skips.count,
        skipped=forwarding.skips.latest,
        may_have_queue=bridge.has_connected and bool(bridge.intake.links),
    )


def _expect_echoes(sender: Bridge, siblings: list[Bridge], dialect: Dialect, topic: str, payload: bytes) -> None:
    if dialect is not Dialect.V5:
        for bridge in siblings:
            if (bridge is not sender or dialect is Dialect.V311) and bridge.intake.links.matching(topic):
                bridge.intake.echoes.expect(topic, payload)


def _essence(record: Record) -> Record:
    """What a line depends on."""
    return replace(record, settings=record.settings.model_copy(update={"metadata": {}}))
