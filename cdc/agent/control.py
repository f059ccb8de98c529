"""Takes orders from the hub, and tells it how things stand."""

import threading
from functools import partial
from typing import Any

from cdc.agent.board import Board
from cdc.agent.hub_link import HubLink
from cdc.agent.ledger import Ledger
from cdc.agent.servers import Servers
from cdc.agent.state import Saved
from cdc.agent.verification import Verification
from cdc.agent.vetting import Vetting
from cdc.model.errors import CdcError, Refused
from cdc.model.protocol import POLL_SECONDS, Hello, Orders, Poll, Report, StreamReport, Verdict
from cdc.model.source import Source
from cdc.model.streams import StreamDefinition
from cdc.model.times import now_ms
from cdc.support.logs import log

REPORT_SECONDS = 1.0
MAX_NOTICES = 20


class Control:
    def __init__(self, link: HubLink, hello: Hello, servers: Servers, ledger: Ledger, board: Board) -> None:
        self._link = link
        self._hello = hello
        self._servers = servers
        self._ledger = ledger
        self._board = board

    def poll_once(self) -> None:
        board, earlier = self._board, self._board.orders
        poll = Poll(self._hello, earlier.revision if earlier else 0)
        orders = self._link.ask("orders", poll, Orders, timeout=POLL_SECONDS + 5)
        if earlier and orders.revision == earlier.revision:
            return
        board.orders = orders
        for wake in (board.wake_capture, board.wake_push, board.wake_report):
            wake.set()
        for reason in set(orders.rejected.values()) - set(earlier.rejected.values() if earlier else ()):
            log.error("the hub cannot take a stream", cause=reason)
        for check_id in orders.checks.keys() - (earlier.checks.keys() if earlier else set()):
            threading.Thread(target=self._check, args=(check_id, orders.checks[check_id]), daemon=True).start()
        for inquiry in orders.inquiries.keys() - (earlier.inquiries.keys() if earlier else set()):
            verification = Verification(inquiry, orders.inquiries[inquiry], self._servers, self._ledger, board)
            threading.Thread(target=verification.run, args=(self._link, self._hello), daemon=True).start()

    def report_once(self) -> None:
        """Reports, and then waits until there is news or it is time again."""
        board = self._board
        board.wake_report.clear()
        self.report()
        board.wake_report.wait(REPORT_SECONDS)

    def report(self) -> None:
        board = self._board
        # Read first, as it promises that the snapshot is at least as new.
        revision = board.revision_done
        snapshot, orders = self._ledger.snapshot, board.orders
        if orders is None:
            return
        known = {order.identity for order in orders.streams}
        oldest_unsent_ms = board.oldest_unsent_ms  # Once, as the push thread may clear it.
        unsent_seconds = (now_ms() - oldest_unsent_ms) / 1000 if oldest_unsent_ms else 0.0
        verdicts, hung_seconds = board.verdicts.copy(), 0.0 if snapshot.halt else board.hung_seconds()
        report = Report(
            self._hello,
            revision,
            [describe(board, saved, snapshot.halt, key in known) for key, saved in snapshot.streams.items()],
            verdicts,
            snapshot.halt or board.capture_trouble(),
            board.reader.bytes_read,
            board.reader.retained_bytes,
            board.spool_bytes,
            max(unsent_seconds, board.source_lag_seconds, hung_seconds),
            self._servers.name,
            board.notices[:MAX_NOTICES],
            board.spool_limit,
            bool(hung_seconds),
        )
        self._link.ask("report", report, bool, timeout=POLL_SECONDS + 5)
        for check_id in verdicts:
            del board.verdicts[check_id]

    def _check(self, check_id: str, definitions: list[dict[str, Any]]) -> None:
        try:
            if halt := self._ledger.snapshot.halt:
                raise Refused(f"The connection has halted, so resync or delete its streams first. {halt}")
            verdict = self._servers.ask(partial(self._judge, definitions))
        except CdcError as error:
            verdict = Verdict(str(error), error.code)
        self._board.verdicts[check_id] = verdict
        self._board.wake_report.set()

    def _judge(self, definitions: list[dict[str, Any]], source: Source) -> Verdict:
        warnings = [str(finding) for finding in source.check()]
        vetting = Vetting(source, self._ledger.privacy)
        vetted = [vetting.vet(StreamDefinition.parse(definition)) for definition in definitions]
        warnings += [warning for _, found in vetted for warning in found]
        return Verdict(definitions=[definition.stored() for definition, _ in vetted], warnings=warnings)


def describe(board: Board, saved: Saved, halt: str, known_to_hub: bool) -> StreamReport:
    state = saved.state
    backfill_is_due = state.resyncing and state.phase == "running"
    phase, message = "jumpstarting" if backfill_is_due else state.phase, state.failure
    if halt and phase != "failed":
        phase, message = "failed", halt
    elif phase != "failed":
        waits = {"initializing": board.waits, "jumpstarting": board.reader.waits}.get(phase, {})
        message = board.capture_trouble() or waits.get(state.identity, "")
    return StreamReport(
        state.identity,
        state.epoch,
        state.attempt,
        phase,
        message,
        state.warnings,
        saved.tail.sequence,
        state.copy_end,
        saved.tail.copied_rows,
        state.estimated_rows,
        definition=None if known_to_hub else state.definition,
        declared=bool(state.declaration),
        gaps=state.gaps,
    )
