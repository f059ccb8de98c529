"""One client's subscriptions, and what it has been sent.

Rules:

- A session gets the messages of all tables in commit order, apart from retained and shared ones.
- What it has taken and not confirmed is sent again first, in the same order and with the same packet ids.
- One task at a time subscribes or takes. Everything else may be called while that task waits.
"""

import asyncio
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from itertools import islice, takewhile
from typing import Any, NamedTuple

import msgspec

from cdc.hub.starts import TAIL, Start
from cdc.model.errors import ErrorCode, Refused
from cdc.model.messages import Message
from cdc.model.topics import matches
from cdc.mqtt.delivery.cursors import Cursor, Sources
from cdc.mqtt.delivery.groups import Group, Groups
from cdc.mqtt.delivery.reads import RETAINED_COPY
from cdc.mqtt.delivery.records import MAIN, Progress, Record, SessionKind, Will
from cdc.mqtt.delivery.retained import RetainedFeeds
from cdc.mqtt.delivery.roaming import RoamingGroups
from cdc.mqtt.delivery.saver import Saver
from cdc.mqtt.delivery.shares import Share
from cdc.mqtt.delivery.subscriptions import (
    SHARE_PREFIX,
    Options,
    Pending,
    Reader,
    Subscription,
    Target,
    inner_filter,
    may_read,
)
from cdc.mqtt.delivery.system import Notices, SystemTopics, is_system
from cdc.mqtt.delivery.timing import Pace, has_expired
from cdc.mqtt.delivery.window import Delivery, Flight, Window
from cdc.store.messages import BATCH_ROWS
from cdc.store.mqtt_sessions import StoredSession
from cdc.support.logs import log

MAX_SUBSCRIPTIONS = 10_000
MAX_CURSORS = 1_000
MAX_WINDOW = 50_000
MAX_PUBLISHED_TOPICS = 100
PRESENCE_SECONDS = 10
"""For so long after it took messages, a member that polls still gets its share of a group's."""


class Presence(NamedTuple):
    peer: str
    protocol: str
    keep_alive: int
    connected_ms: int


class Tally:
    """Of all sessions on this hub."""

    def __init__(self) -> None:
        self.published = Counter[str]()
        """By topic, until the monitor takes it."""
        self.delivered = 0


class Services(NamedTuple):
    sources: Sources
    saver: Saver
    groups: Groups | RoamingGroups
    system: SystemTopics
    announce: Callable[["Session"], object]
    tally: Tally


class Session:
    def __init__(self, name: str, kind: SessionKind, username: str | None, services: Services) -> None:
        self.name = name
        self.kind = kind
        self.identity = secrets.randbits(63)
        self.reader = Reader(username, name, keeps_qos=kind != "mqtt")
        self.expiry_seconds = 0
        self.left_at_ms: int | None = None
        self.is_awaited = False
        """Whether it was cut off just now, by a takeover or the end of its hub."""
        self.will: Will | None = None
        self.details: dict[str, Any] = {}
        self.presence: Presence | None = None
        self.subscriptions: dict[str, Subscription] = {}
        self.window = Window()
        self.receipts: set[int] = set()
        """The packet ids of the QoS 2 messages that it has published and not released."""
        self.releases_due: list[int] = []
        """The packet ids of QoS 2 messages that it may have, and that can no longer be sent again."""
        self.published = self.delivered = self.lost = 0
        self.published_topics: dict[str, None] = {}
        self.pace = Pace(self.wake)
        self.turn = asyncio.Lock()
        self.cursors = {MAIN: Cursor(services.sources, self.reader, self.wake)}
        self._services = services
        self._groups: dict[str, Group | Share] = {}
        self._retained = RetainedFeeds(services.sources, self.reader)
        self._notices: Notices | None = None
        self._wake: Callable[[], object] | None = None
        self._last_take = time.monotonic()
        self._turns = 0

    @property
    def username(self) -> str | None:
        return self.reader.username

    @property
    def own_client_id(self) -> str | None:
        return self.reader.own_client_id

    @own_client_id.setter
    def own_client_id(self, client_id: str | None) -> None:
        self.reader.own_client_id = client_id

    @property
    def is_durable(self) -> bool:
        # Other hubs know a group's members from the store.
        return bool(self.expiry_seconds or self.will or (self._groups and self._services.sources.hub.store.is_shared))

    @property
    def is_absent_client(self) -> bool:
        return self.kind == "mqtt" and self.left_at_ms is not None

    @property
    def holds_rows(self) -> bool:
        """Whether retention waits for it."""
        return self.is_awaited or not self.is_absent_client

    @property
    def silent_seconds(self) -> float:
        return 0 if self._wake else time.monotonic() - self._last_take

    @property
    def is_present(self) -> bool:
        return not self.is_absent_client and self.silent_seconds < PRESENCE_SECONDS

    @property
    def confirmed_to(self) -> int:
        """The arrival up to which it and its groups have had everything, apart from retained messages."""
        groups = (each.group if isinstance(each, Share) else each for each in self._groups.values())
        places = [each.position for each in (*self.cursors.values(), *(own.cursor for own in groups if own))]
        oldest = next((each for each in self.window.flights.values() if each.id != RETAINED_COPY), None)
        places += [oldest.arrival - 1] if oldest else []
        return min(places, default=self._services.sources.hub.store.last_arrival)

    def attach(self, wake: Callable[[], object]) -> None:
        """`wake` is called whenever there may be more to take."""
        self._wake = wake

    def detach(self) -> None:
        self._wake, self._last_take = None, time.monotonic()

    def wake(self) -> None:
        if self._wake:
            self._wake()

    def note_presence(self) -> None:
        """Call it after `left_at_ms` has changed."""
        self.cursors[MAIN].is_unattended = self.is_absent_client
        if self._notices:
            self._services.system.listen(self._notices, not self.is_absent_client)

    def note_published(self, topic: str, count: int) -> None:
        self.published += count
        self._services.tally.published[topic] += count
        if len(self.published_topics) < MAX_PUBLISHED_TOPICS:
            self.published_topics[topic] = None

    async def subscribe(
        self, topic_filter: str, options: Options, start: Start = TAIL, *, reads_ahead: bool = True
    ) -> None:
        """A filter that is subscribed already takes the new options and keeps its place. Raises `Refused`.

        Whoever has many filters turns `reads_ahead` off, and calls `read_retained_ahead` for them together.
        """
        inner = self._check_filter(topic_filter, options)
        sources, is_known = self._services.sources, topic_filter in self.subscriptions
        if not is_known:
            subscription = Subscription(options, *await sources.place(inner, start))
            if not self.cursors:
                raise Refused(f'The session "{self.name}" has ended.', ErrorCode.NOT_FOUND)
            self.subscriptions[topic_filter] = subscription
        self.subscriptions[topic_filter].options = options
        wants_retained = options.retain_handling < (1 if is_known else 2) and (is_known or start == TAIL)
        if not self._join(topic_filter):
            if is_known:
                self.cursors.get(topic_filter, self.cursors[MAIN]).put_back()
            else:
                self.cursors[MAIN].add(topic_filter, self.subscriptions[topic_filter])
            if wants_retained:
                self._retained.add(topic_filter, options, sources.hub.store.last_arrival)
        elif self._notices and is_system(topic_filter) and wants_retained and not self.is_absent_client:
            self._services.system.greet(self._notices, topic_filter)
        # Before any wait, or its progress could be saved without the subscription.
        self._subscriptions_changed()
        if wants_retained and reads_ahead:
            await self.read_retained_ahead([topic_filter])

    async def read_retained_ahead(self, topic_filters: list[str]) -> None:
        """For filters that have just been subscribed."""
        if not self.is_absent_client:
            await self._retained.read_ahead(topic_filters)

    def unsubscribe(self, topic_filter: str) -> bool:
        """Says whether it was subscribed. Messages in flight are still completed."""
        if self.subscriptions.pop(topic_filter, None) is None:
            return False
        self._retained.pop(topic_filter, None)
        if self._groups.pop(topic_filter, None):
            self._leave_group(topic_filter)
        elif self._notices and self._notices.filters.pop(topic_filter, None):
            self.note_presence()
        elif topic_filter in self.cursors:
            self.cursors.pop(topic_filter).close()
        else:
            self.cursors[MAIN].remove(topic_filter)
        self._subscriptions_changed()
        return True

    def close(self) -> None:
        self.give_back_shared()
        if dropped := sum(1 for each in self.window.flights.values() if each.group and not each.is_received):
            # No other member may have them [MQTT-4.8.2-5].
            log.warning("a session ended with unconfirmed shared QoS 2 messages", client_id=self.name, messages=dropped)
        self._tell_groups(self.window.remove(list(self.window.flights)), are_confirmed=True)
        for name in self._groups:
            self._services.groups.leave(name, self)
        self._groups = {}
        self.unload()

    def unload(self) -> None:
        """It may go on at another hub."""
        for group in self._groups.values():
            group.leave(self)
        for cursor in self.cursors.values():
            cursor.close()
        if self._notices:
            self._services.system.listen(self._notices, False)
        self.cursors, self._groups, self.subscriptions = {}, {}, {}
        self._retained.clear()
        self.wake()

    def put_back(self) -> None:
        """Forgets what has been read ahead."""
        for cursor in self.cursors.values():
            cursor.put_back()
        for feed in self._retained.values():
            feed.put_back()
        if self._notices and not self._services.system.is_open_to(self.reader):
            self._notices.pending.clear()

    def can_take(self, window: int, only: str | None = None) -> bool:
        if self.window.in_flight >= min(window, MAX_WINDOW) or self.pace.is_waiting:
            return False
        return bool(self._owed(only, 1) or self._retained.next_for(only) or self._feeds(only))

    async def take(self, window: int, only: str | None = None) -> list[Delivery]:
        """The next messages, from one batch at most. There may be none; `can_take` tells whether to ask again."""
        self._last_take = time.monotonic()
        room = min(window, MAX_WINDOW) - self.window.in_flight
        if room <= 0 or self.pace.is_waiting:
            return []
        if owed := self._owed(only, min(room, BATCH_ROWS)):
            deliveries = await self._take_again(owed)
        else:
            deliveries = await self._take_new(room, only)
            self.delivered += len(deliveries)
            self._services.tally.delivered += len(deliveries)
        self._services.saver.moved(self.name)
        if 2 in [delivery[1].qos for delivery in deliveries]:
            # After a crash the message must come again under the same packet id, or the receiver takes it twice.
            await self._services.saver.sync(self.name)
        return deliveries

    async def summon_groups(self, only: str | None) -> None:
        """For one that does not wait for messages, as its groups may be at another hub."""
        shares = [each for name, each in self._groups.items() if only in (None, name) and isinstance(each, Share)]
        if shares:
            await asyncio.gather(*(each.summon() for each in shares))

    def confirm(self, packet_ids: Iterable[int]) -> None:
        self._tell_groups(self.window.remove(packet_ids), are_confirmed=True)
        self._services.saver.moved(self.name)

    def repeat_unconfirmed(self) -> None:
        self.give_back_shared()
        self.window.owe_all()
        self.releases_due.clear()
        self.wake()

    def give_back_shared(self) -> None:
        """Lets other members have the unconfirmed messages of shared subscriptions."""
        shared = [each for each, flight in self.window.flights.items() if flight.group and flight.target.qos < 2]
        if shared:
            self._tell_groups(self.window.remove(shared), are_confirmed=False)
            self._services.saver.moved(self.name)

    def needed_from(self, table_id: int) -> int | None:
        """The first arrival that it may still want from a table."""
        flights = (each for each in self.window.flights.values() if each.id and not each.is_received)
        own = self._services.sources.reads.arrivals_in(table_id, flights)
        return min([*own, *filter(None, (each.needed_from(table_id) for each in self.cursors.values()))], default=None)

    async def backlog(self) -> int:
        """Unconfirmed messages included, and all that wait for its groups."""
        feeds: list[Cursor | Group | Share] = [*self.cursors.values(), *self._groups.values()]
        return len(self.window.flights) + sum([await feed.backlog() for feed in feeds])

    def stored(self) -> StoredSession:
        who = self.kind, self.username, self.own_client_id
        times = self.expiry_seconds, self.left_at_ms
        record = Record(*who, *times, self.subscriptions, self.will, self.details, self.is_awaited)
        return StoredSession(self.name, self.identity, msgspec.json.encode(record).decode(), self.progress())

    def progress(self) -> str:
        positions = {key: cursor.position for key, cursor in self.cursors.items()}
        retained = self._retained.places()
        counts = self.published, self.delivered, self.lost
        progress = Progress(positions, self.window.flights, self.window.last_packet_id, retained, *counts)
        return msgspec.json.encode(progress).decode()

    def restore(self, record: Record, progress: Progress) -> None:
        sources = self._services.sources
        self.own_client_id, self.will, self.details = record.own_client_id, record.will, record.details
        self.expiry_seconds, self.left_at_ms = record.expiry_seconds, record.left_at_ms
        self.is_awaited = record.is_awaited
        self.subscriptions = record.subscriptions
        self.published, self.delivered, self.lost = progress.published, progress.delivered, progress.lost
        self.cursors = {key: Cursor(sources, self.reader, self.wake) for key in progress.positions}
        for topic_filter, subscription in self.subscriptions.items():
            if not self._join(topic_filter):
                self.cursors.get(topic_filter, self.cursors[MAIN]).restore(topic_filter, subscription)
        for key, position in progress.positions.items():
            self.cursors[key].resume_at(position)
        for key, place in progress.retained.items():
            self._retained.add(key, self.subscriptions[key].options, *place)
        # Its groups have taken back what they can give to another.
        flights = progress.flights.items()
        self.window.flights = {each: flight for each, flight in flights if not flight.group or flight.target.qos == 2}
        self.window.last_packet_id = progress.last_packet_id
        self.window.owe_all()

    def _check_filter(self, topic_filter: str, options: Options) -> str:
        inner = inner_filter(topic_filter)
        if inner != topic_filter and (options.no_local or is_system(inner)):
            raise Refused("A shared subscription cannot leave out its own messages, nor follow a system topic.")
        if self.username is not None and not self._services.sources.hub.access.allows_filter(self.username, inner):
            raise Refused(f'The account "{self.username}" may not read "{inner[:200]}".', ErrorCode.FORBIDDEN)
        if topic_filter not in self.subscriptions and len(self.subscriptions) >= MAX_SUBSCRIPTIONS:
            raise Refused(f"A session has at most {MAX_SUBSCRIPTIONS:,} subscriptions.", ErrorCode.LIMIT_EXCEEDED)
        return inner

    def _join(self, topic_filter: str) -> bool:
        """Sets up a subscription that is not served by a cursor of its own, if it is one."""
        subscription = self.subscriptions[topic_filter]
        if topic_filter.startswith(SHARE_PREFIX):
            self._groups[topic_filter] = self._services.groups.join(topic_filter, self, subscription)
        elif is_system(topic_filter):
            self._notices = self._notices or Notices(self.reader, self.wake)
            self._notices.filters[topic_filter] = subscription.options
            self.note_presence()
        else:
            return False
        return True

    def _leave_group(self, name: str) -> None:
        if not self._services.groups.leave(name, self):
            # Nobody is left to take these over, so they are completed like its own [MQTT-3.10.4-3].
            for flight in self.window.flights.values():
                if flight.group == name:
                    flight.group = ""

    def _subscriptions_changed(self) -> None:
        # Whoever subscribes syncs after the last filter, so the session is not written once for each.
        self._services.saver.changed(self.name, is_urgent=False)
        self._services.announce(self)
        self.wake()

    def _owed(self, only: str | None, most: int) -> list[int]:
        if not self.window.owed:
            return []
        inner, flights = only and inner_filter(only), self.window.flights
        owed = (each for each in self.window.owed if not inner or matches(inner, flights[each].target.topic))
        return list(islice(owed, most))

    def _feeds(self, only: str | None) -> list[Cursor | Group | Share | Notices]:
        """Those that may have a message."""
        cursors = self.cursors.values() if only is None else self._own_cursor(only)
        feeds: list[Cursor | Group | Share | Notices] = [cursor for cursor in cursors if cursor.has_more]
        if self._groups:
            feeds += [each for name, each in self._groups.items() if only in (None, name) and each.has_more_for(self)]
        if self._notices and self._notices.has_more and (only is None or only in self._notices.filters):
            feeds.append(self._notices)
        return feeds

    def _own_cursor(self, topic_filter: str) -> list[Cursor]:
        """A subscription that is read by itself leaves the main cursor for good."""
        main = self.cursors.get(MAIN)
        if main and topic_filter in main.subscriptions.by_filter:
            if len(self.cursors) > MAX_CURSORS:
                message = f"A session can fetch at most {MAX_CURSORS:,} of its subscriptions one by one."
                raise Refused(message, ErrorCode.LIMIT_EXCEEDED)
            cursor = self.cursors[topic_filter] = Cursor(self._services.sources, self.reader, self.wake)
            cursor.restore(topic_filter, self.subscriptions[topic_filter])
            cursor.resume_at(main.position)
            main.remove(topic_filter)
        return [self.cursors[topic_filter]] if topic_filter and topic_filter in self.cursors else []

    async def _take_new(self, room: int, only: str | None) -> list[Delivery]:
        if (found := self._retained.next_for(only)) and not self._backlog_end():
            await self._retained.fill(*found)
            deliveries = self._hand_out(found[1].pending, room, is_retained=True)
            self._retained.drop_if_spent(*found)
            return deliveries
        feeds = self._feeds(only)
        if not feeds:
            return []
        self._turns += 1
        feed = feeds[self._turns % len(feeds)]
        if isinstance(feed, (Group, Share)):
            return [self._send_off(*each, group=feed.name) for each in await feed.take(self, room)]
        if isinstance(feed, Cursor) and not feed.pending:
            await feed.fill()
        if self._retained and feed.pending and isinstance(feed, Cursor):
            return self._hand_out_before_retained(feed.pending, room)
        return self._hand_out(feed.pending, room)

    def _backlog_end(self) -> int:
        """The arrival up to which messages precede the next retained ones, or 0.

        Clients subscribe again at every connect, and must not get a topic's newest value amid its older ones.
        """
        topic_filter, feed = next(iter(self._retained.items()))
        if self.kind != "mqtt" or self.subscriptions[topic_filter].made >= feed.until:
            return 0
        return feed.until if self.cursors[MAIN].position < feed.until else 0

    def _hand_out_before_retained(self, pending: deque[Pending], room: int) -> list[Delivery]:
        end = self._backlog_end()
        if self.kind != "mqtt" or pending[-1][0].arrival <= end:
            return self._hand_out(pending, room)
        earlier = deque(takewhile(lambda each: each[0].arrival <= end, pending))
        size, deliveries = len(earlier), self._hand_out(earlier, room)
        for _ in range(size - len(earlier)):
            pending.popleft()
        return deliveries

    def _hand_out(self, pending: deque[Pending], room: int, is_retained: bool = False) -> list[Delivery]:
        deliveries: list[Delivery] = []
        add, is_counted, arrival = self.window.add, self.kind != "mqtt", 0
        while pending and room > 0:
            message, target = pending[0]
            if message.properties and has_expired(message, target):
                pending.popleft()
                continue
            if target.rate and not self.pace.admit(target):
                break
            pending.popleft()
            arrival, packet_id = message.arrival, 0
            if target.qos:
                packet_id = add(Flight(message.table_id, RETAINED_COPY if is_retained else message.id, arrival, target))
            room -= is_counted or packet_id > 0
            deliveries.append((packet_id, target, message, False))
        # A position cannot lie between the topics of one row.
        while arrival and pending and pending[0][0].arrival == arrival:
            delivery = self._send_off(*pending.popleft())
            if delivery[0]:
                self.window.owed[delivery[0]] = False
            else:
                deliveries.append(delivery)
        return deliveries

    def _send_off(self, message: Message, target: Target, group: str = "") -> Delivery:
        flight = Flight(message.table_id, message.id, message.arrival, target, group)
        return self.window.add(flight) if target.qos else 0, target, message, False

    async def _take_again(self, packet_ids: list[int]) -> list[Delivery]:
        sources, deliveries = self._services.sources, list[Delivery]()
        flights = [self.window.flights[packet_id] for packet_id in packet_ids]
        for packet_id, flight, message in zip(packet_ids, flights, await sources.reads.again(flights), strict=False):
            if packet_id not in self.window.owed:
                continue
            if message and may_read(sources.hub, self.reader, flight.target.topic, message.table_id):
                deliveries.append((packet_id, flight.target, message, self.window.owed.pop(packet_id)))
                continue
            if message is None and flight.id:
                self.lost += 1
                log.warning("an unconfirmed message is gone", client_id=self.name, topic=flight.target.topic[:200])
            if self.kind == "mqtt" and self.window.mark_received(packet_id):
                self.releases_due.append(packet_id)
            else:
                self.confirm([packet_id])
        return deliveries

    def _tell_groups(self, flights: list[Flight], *, are_confirmed: bool) -> None:
        shared = [flight for flight in flights if flight.group]
        for name in {flight.group for flight in shared}:
            if group := self._services.groups.find(name):
                (group.confirm if are_confirmed else group.give_back)(
                    [flight for flight in shared if flight.group == name]
                )
