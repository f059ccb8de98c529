"""Commits what a flow gives to the hub's topics and tables. What they refuse goes to the error table instead."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec import Raw

from cdc.flows.runtime.pacing import Pacer
from cdc.flows.runtime.records import ERROR_TABLE, FlowRecord, client_id
from cdc.flows.runtime.wire import Checkpoint, error_row
from cdc.hub.core import Hub
from cdc.hub.gate import TURN_SECONDS, Breach
from cdc.hub.inputs.converting import Converted, InputWriter
from cdc.hub.publishing import Companion
from cdc.model.errors import ErrorCode, Refused
from cdc.model.messages import Message
from cdc.model.rows import Columns
from cdc.model.times import now_ms
from cdc.model.topics import is_topic
from cdc.store.retained import retain
from cdc.store.tables import IntegrationTable
from cdc.store.transaction import Transaction

_SECONDS_PER_COMMIT = 500e-6
_SECONDS_PER_ROW = 8e-6
_SECONDS_PER_BYTE = 3e-9
"""About what storing takes on the writer's thread, where it cannot be measured for one flow."""
_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Vetted(NamedTuple):
    rows: list[Message]
    messages: list[Message]
    breaches: list[Breach]
    errors: list[bytes]
    refusals: list[tuple[str, str]]
    """The node and the reason, for each output that became an error."""


async def open_table(hub: Hub, name: str) -> IntegrationTable:
    """One that flows can write to. It is created if need be."""
    if not (table := hub.tables.named(name)):
        async with hub.tables.lock:
            table = hub.tables.named(name) or await hub.store.write(partial(hub.tables.create, name=name))
    check_writable(hub, table)
    return table


def check_writable(hub: Hub, table: IntegrationTable) -> None:
    if table.view_name:
        raise Refused(f'"{table.name}" holds the events of a stream, and is read-only.', ErrorCode.FORBIDDEN)
    if table.id == hub.topics.shared_table_id:
        raise Refused(f'"{table.name}" holds only messages. Use mqtt_publish.', ErrorCode.FORBIDDEN)
    if hub.publisher.gate:
        hub.publisher.gate.check_table(table.id)


class Writer:
    def __init__(self, hub: Hub, pacer: Pacer) -> None:
        self._hub, self._pacer = hub, pacer
        self._writer = InputWriter(hub.appender, hub.publisher)

    async def vet(self, record: FlowRecord, checkpoint: Checkpoint) -> Vetted:
        assert record.run
        vetted, sender = Vetted([], [], [], checkpoint.errors, []), client_id(record.name)
        fitters: dict[str, Callable[[Message], Sequence[str]]] = {}
        checked: set[str] = set()
        began, gate = time.monotonic(), self._hub.publisher.gate
        for node, topic, qos, is_retained, payload in checkpoint.outputs:
            message = Message(payload, topic, qos, is_retained, sender)
            try:
                if topic is None and node not in fitters:
                    fitters[node] = self._fitter(record.run.table_ids[node])
                elif topic and topic not in checked:
                    self._hub.publisher.check(None, topic)
                    checked.add(topic)
                for each in (topic,) if topic else fitters[node](message):
                    if gate and each.startswith(gate.prefix) and (breach := gate.breach(message, each)):
                        vetted.breaches.extend([breach] if topic else [])
                        raise Refused(breach.text)
                (vetted.messages if topic else vetted.rows).append(message)
            except Refused as error:
                vetted.errors.append(error_row(record.name, node, str(error), now_ms(), payload))
                vetted.refusals.append((node, str(error)))
            if (spent := time.monotonic() - began) > TURN_SECONDS:
                self._pacer.spend(spent)
                await asyncio.sleep(0)
                await self._pacer.rest()
                began = time.monotonic()
        self._pacer.spend(time.monotonic() - began)
        return vetted

    async def commit(self, record: FlowRecord, vetted: Vetted, companion: Companion, state_bytes: int) -> None:
        rows, gate = vetted.rows, self._hub.publisher.gate
        if vetted.errors:
            table, sender = await open_table(self._hub, ERROR_TABLE), client_id(record.name)
            rows = rows + [Message(each, client_id=sender, table_id=table.id) for each in vetted.errors]

        def accompany(transaction: Transaction) -> None:
            retain(transaction, [message for message in vetted.messages if message.retain])
            if gate and vetted.breaches:
                gate.record(transaction, vetted.breaches)
            companion(transaction)

        size = state_bytes + sum(len(each.payload) for each in rows + vetted.messages)
        count = len(rows) + len(vetted.messages)
        self._pacer.spend(_SECONDS_PER_COMMIT + count * _SECONDS_PER_ROW + size * _SECONDS_PER_BYTE)
        await self._writer.append(rows, [Converted(vetted.messages)], accompany)

    def _fitter(self, table_id: int) -> Callable[[Message], Sequence[str]]:
        """What makes a message a row of the table, and gives the topics of which it then is a message."""
        hub = self._hub
        if table_id not in hub.store.tables:
            raise Refused("The table no longer exists.")
        check_writable(hub, hub.store.tables[table_id])
        topics = [
            each.topic for each in hub.topics.bindings_of(table_id) if each.until is None and is_topic(each.topic)
        ]
        fields = hub.tables.settings(table_id).fields
        derived = [name for step in hub.transforms.active.get(table_id, ()) for name in step.writes]
        columns = Columns(fields, inserts=True, derived=derived)
        names = {field.name.lower() for field in fields} - {name.lower() for name in derived}

        def fit(message: Message) -> Sequence[str]:
            message.table_id = table_id
            if names:
                given = {name: value for name, value in _members(message.payload).items() if name.lower() in names}
                values = dict(zip(columns.find(given), given.values(), strict=True))
                message.fields = columns.from_json(values, "base64") or None
            return topics

        return fit
