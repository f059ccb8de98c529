"""Takes the picture of the hub's health when asked, and every few seconds while anything moves.

It writes nothing to a SQLite store, so it answers on a full disk.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

from msgspec import Struct

from cdc.flows.runtime.records import FlowStatus
from cdc.health import consumers, sources, storage
from cdc.health.history import STEP_SECONDS, History
from cdc.health.measures import Measures
from cdc.health.messaging import Census, Messaging, add_messaging
from cdc.health.picture import TROUBLES, HubHealth, Picture
from cdc.health.stalls import Stalls
from cdc.hub.core import Hub
from cdc.model.errors import Unavailable
from cdc.model.times import now_ms
from cdc.mqtt.bridges.manager import Bridges
from cdc.mqtt.sessions import Sessions
from cdc.store.extents import Estimate
from cdc.support.logs import log

BEHIND_SECONDS = 300
LONGEST_REST_STEPS = 12

_RANKS = {code: rank for rank, code in enumerate(TROUBLES)}


class HowAreYou(Struct):
    pass


class OwnHealth(Struct):
    hub: HubHealth
    messaging: Messaging | None


class Survey(NamedTuple):
    """Several askers may get the same one, so none changes it."""

    picture: Picture
    flows: dict[str, FlowStatus]
    own: OwnHealth
    began: float


class Monitor:
    def __init__(self, hub: Hub, sessions: Sessions, bridges: Bridges) -> None:
        self.history = History()
        self._hub, self._bridges = hub, bridges
        self._measures = Measures(hub)
        self._census = Census(hub, sessions, bridges, self._measures)
        self._losses = storage.Losses(hub)
        self._stalls = Stalls(hub.registry)
        self._turn = asyncio.Lock()
        self._latest: Survey | None = None
        self._is_still = False
        hub.cluster.mail.answer(HowAreYou, self._answer)

    @staticmethod
    def of(hub: Hub) -> "Monitor":
        monitor = hub.extensions[Monitor]
        assert isinstance(monitor, Monitor)
        return monitor

    async def survey(self) -> Survey:
        """As of the call or later. Those who ask during one survey share the next."""
        asked = time.monotonic()
        async with self._turn:
            if self._latest is None or self._latest.began < asked:
                self._latest = await self._survey()
            return self._latest

    async def keep_history(self) -> None:
        signs: object = None
        due = time.monotonic()
        while True:
            earlier, signs, arrival = signs, self._signs_of_life(), self._hub.store.last_arrival
            try:
                if self._is_still and signs == earlier and self.history.steps % LONGEST_REST_STEPS:
                    self.history.repeat(time.monotonic(), now_ms())
                else:
                    survey = await self.survey()
                    self.history.record(survey.picture.traffic(), survey.began, now_ms())
            except Exception:
                log.exception("the hub's health could not be surveyed")
            due = max(due + STEP_SECONDS, time.monotonic())
            await asyncio.sleep(due - time.monotonic())
            self._census.settled = arrival

    def _signs_of_life(self) -> object:
        agents = [
            (each.online, each.report and (each.report.lag_seconds, [own.sequence for own in each.report.streams]))
            for each in self._hub.registry.presences.values()
        ]
        return self._hub.store.last_arrival, agents

    async def _survey(self) -> Survey:
        hub, picture, began = self._hub, Picture(), time.monotonic()
        flows: dict[str, FlowStatus] = {}
        sizes: dict[int, Estimate] = {}
        answers, *_ = await asyncio.gather(
            hub.cluster.mail.gather(HowAreYou(), OwnHealth),
            hub.inputs.refresh(hub.inputs.by_name),
            hub.outputs.refresh(hub.outputs.by_name),
        )
        with _noting_absence(picture):
            if not hub.cluster.is_sure:
                raise Unavailable("This hub has lost touch with it.")
            sizes, picture.store_bytes = await self._measures.table_sizes(), await self._measures.store_bytes()
            await consumers.add_outputs(picture, hub, self._measures)
            flows = await consumers.add_flows(picture, hub, self._measures)
            await consumers.add_contracts(picture, hub, self._measures)
        sources.add_connections(picture, hub)
        sources.add_inputs(picture, hub)
        messagings = [each.messaging for each in answers.values() if each.messaging]
        add_messaging(picture, hub, self._bridges, self._measures, messagings)
        storage.add_tables(picture, hub, sizes)
        storage.add_hubs(picture, hub, {token: each.hub for token, each in answers.items()}, self._losses.names())
        self._stalls.add(picture, began)
        _complain_of_lags(picture)
        _tidy(picture)
        self.history.set_rates(picture.traffic(), began)
        self._is_still = not any(
            each.rate or (each.lag_records and each.state not in ("offline", "paused")) for each in picture.traffic()
        )
        return Survey(picture, flows, answers[hub.cluster.me], began)

    async def _answer(self, question: HowAreYou) -> OwnHealth:
        try:
            messaging = await self._census.take() if self._hub.cluster.is_sure else None
        except Unavailable:
            messaging = None
        return OwnHealth(storage.own_health(self._hub), messaging)


@asynccontextmanager
async def open_monitor(hub: Hub, sessions: Sessions, bridges: Bridges) -> AsyncIterator[Monitor]:
    monitor = hub.extensions[Monitor] = Monitor(hub, sessions, bridges)
    task = asyncio.create_task(monitor.keep_history())
    try:
        yield monitor
    finally:
        task.cancel()
        await asyncio.wait([task])


@contextmanager
def _noting_absence(picture: Picture) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        remedy = "Check the store's server and the network. The hub goes on by itself, and agents spool meanwhile."
        picture.complain("storeUnavailable", "store", "", "The store is unavailable", str(error), remedy)


def _complain_of_lags(picture: Picture) -> None:
    for part in (*picture.sources, *picture.consumers):
        # A session takes messages when its client likes.
        if part.state == "running" and part.kind != "session" and (part.lag_seconds or 0) > BEHIND_SECONDS:
            subject = f'The {part.kind} "{part.name}" has fallen behind'
            cause = f"The oldest record that waits for it is {(part.lag_seconds or 0) // 60:,.0f} minutes old."
            cause = f"{cause} {part.message}".strip()
            remedy = "If its lag does not shrink, raise any rate limit, or give it a faster receiver or less to do."
            picture.complain("fallenBehind", part.kind, part.name, subject, cause, remedy)


def _tidy(picture: Picture) -> None:
    picture.troubles.sort(key=lambda each: (_RANKS[each.code], each.name))
    for parts in (picture.sources, picture.tables, picture.consumers):
        parts.sort(key=lambda each: each.id)
    # A table may have been dropped or renamed while the store was read.
    ids = {each.id for each in (*picture.sources, *picture.tables, *picture.consumers)}
    picture.links = [each for each in picture.links if each.source in ids and each.target in ids]
