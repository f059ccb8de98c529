"""What any hub can say of all flows: how they are, and which rows and tables they need."""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from cdc.flows.runtime.reading import Sources
from cdc.flows.runtime.records import FlowRecord, FlowStatus
from cdc.flows.runtime.running import Running
from cdc.flows.runtime.saved import Catalogue, read_reports
from cdc.hub.cluster.duties import Duties
from cdc.hub.core import Hub
from cdc.hub.needs import Need
from cdc.model.errors import ErrorCode, Refused


class HowAre(Struct):
    names: list[str]


class Oversight:
    """It is a follower for retention. A running flow counts by its hub's memory, and any other by its last commit."""

    def __init__(self, hub: Hub, catalogue: Catalogue, duties: Duties, running: Mapping[str, Running]) -> None:
        self._hub, self._catalogue, self._duties, self._running = hub, catalogue, duties, running
        hub.cluster.mail.answer(HowAre, self._answer)
        hub.retention.followers.append(self)
        hub.table_users.append(self._check_unused)

    async def statuses(self, names: Collection[str]) -> dict[str, FlowStatus]:
        hub, records = self._hub, self._catalogue.records
        found: dict[str, FlowStatus] = {}
        reached: dict[str, int] = {}
        answers = await hub.cluster.mail.gather(HowAre(list(names)), dict[str, tuple[FlowStatus, int]])
        for token, answer in answers.items():
            for name, (status, reached[name]) in answer.items():
                found[name] = replace(status, hub=hub.cluster.members.name_of(token))
        names = [name for name in names if name in records]
        states = {name: _at_rest(records[name]) for name in names}
        lags = {
            name: Sources(hub, records[name]).lag(reached.get(name, self._catalogue.positions[name]))
            for name in names
            if records[name].run
        }

        def complete(connection: Connection) -> None:
            for name, report in read_reports(connection, states.keys() - found.keys()).items():
                found[name] = replace(states[name], counters=report.counts.total(), logs=report.logs)
            for name, measure in lags.items():
                if measure and name in found:
                    rows, seconds = measure(connection)
                    found[name] = replace(found[name], lag_rows=rows, lag_seconds=seconds)

        await hub.store.read(complete)
        return {name: found.get(name, states[name]) for name in names}

    def needed_from(self, table_id: int) -> Need | None:
        table, behind = self._hub.store.tables.get(table_id), []
        for name in self._answered_here():
            position = self._running[name].position if name in self._running else self._catalogue.positions[name]
            if table and position < table.last_arrival:
                behind.append((position, name))
        # Working out a flow's tables can go through all topics, so it is done for as few as possible.
        for position, name in sorted(behind):
            if table_id in Sources(self._hub, self._catalogue.records[name]).unread(position):
                return position + 1, f'flow "{name}"'
        return None

    async def purging(self, table: object, last_id: int) -> None:
        """No flow loses rows that it needs."""

    def holders_here(self) -> list[str]:
        return [f'flow "{name}"' for name in self._answered_here()]

    def stored_holders(self, connection: Connection) -> list[str]:
        return [f'flow "{name}"' for name, record in list(self._catalogue.records.items()) if record.run]

    def _answered_here(self) -> list[str]:
        owner, here = self._duties.owner, (None, self._hub.cluster.me)
        return [name for name, record in self._catalogue.records.items() if record.run and owner(name) in here]

    async def _answer(self, question: HowAre) -> dict[str, tuple[FlowStatus, int]]:
        names = [name for name in question.names if name in self._running and name in self._catalogue.started]
        return {name: (self._running[name].status(), self._running[name].reached) for name in names}

    def _check_unused(self, table_ids: Collection[int]) -> None:
        for record in list(self._catalogue.records.values()):
            if record.is_started and record.run and not set(record.run.table_ids.values()).isdisjoint(table_ids):
                raise Refused(f'The flow "{record.name}" uses the table. Stop it first.', ErrorCode.IN_USE)


def _at_rest(record: FlowRecord) -> FlowStatus:
    return FlowStatus("starting" if record.is_started else "failed" if record.fault else "stopped", record.fault)
