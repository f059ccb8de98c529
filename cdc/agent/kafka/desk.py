"""Stands in for the hub's control: it turns the operator's requests into orders, and writes the status."""

import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cdc.agent.board import Board
from cdc.agent.control import describe
from cdc.agent.declarations import Declarations, is_match
from cdc.agent.kafka import files
from cdc.agent.kafka.drain import Drain, end_before
from cdc.agent.kafka.files import Request, Status, StreamStatus
from cdc.agent.kafka.shelf import Cursor
from cdc.agent.ledger import Ledger
from cdc.agent.state import Saved
from cdc.model.protocol import Head, Order, Orders
from cdc.model.shapes import TableName
from cdc.model.times import now_ms
from cdc.support.logs import log

LOOK_SECONDS = 0.2
STATUS_SECONDS = 1.0


class Desk:
    def __init__(self, data_dir: Path, ledger: Ledger, drain: Drain, board: Board) -> None:
        self._data_dir = data_dir
        self._ledger = ledger
        self._drain = drain
        self._board = board
        self._ordered: object = None
        self._revision = 0
        self._status_at = 0.0
        self._trouble = ""

    def run(self) -> None:
        while not self._board.stopping.is_set():
            self._look()
            self._board.stopping.wait(LOOK_SECONDS)
        self._status_at = 0.0
        self._look()

    def _look(self) -> None:
        try:
            (self._data_dir / files.REQUESTS).mkdir(exist_ok=True)
            requests = files.read_requests(self._data_dir)
            # One at a time for each stream, so that a later resync does not hide an earlier one.
            oldest = {request.identity: path for path, request in reversed(requests.items())}
            self._order([requests[path] for path in oldest.values()])
            done = [path for path in oldest.values() if self._is_done(requests[path])]
            if done or time.monotonic() >= self._status_at:
                self._status_at = time.monotonic() + STATUS_SECONDS
                files.write_status(self._data_dir, self._status())
            for path in done:
                path.unlink()
            self._trouble = ""
        except (OSError, msgspec.DecodeError) as error:
            if str(error) != self._trouble:
                log.error("requests or the status cannot be handled", directory=str(self._data_dir), cause=str(error))
            self._trouble = str(error)

    def _order(self, requests: list[Request]) -> None:
        board, streams = self._board, self._ledger.snapshot.streams
        unaccepted = [identity for identity, saved in streams.items() if saved.state.declaration]
        if (requests, unaccepted) == self._ordered:
            return
        self._ordered, self._revision = (requests, unaccepted), self._revision + 1
        orders = {identity: _standing_order(saved) for identity, saved in streams.items()}
        for request in requests:
            order = orders.pop(request.identity, None)
            if order and request.action == "start":
                orders[order.identity] = replace(order, attempt=request.stamp)
            elif order and request.action == "resync":
                orders[order.identity] = replace(order, epoch=request.stamp, resync_mode=request.mode)
        self._drain.give_up_before = {each.identity: each.stamp for each in requests if each.gives_up}
        deleted = [each.identity for each in requests if each.action == "remove"]
        board.orders = Orders(self._revision, list(orders.values()), deleted)
        board.wake_capture.set()

    def _is_done(self, request: Request) -> bool:
        # The revision is done only once the source has been brought in line too.
        if self._board.revision_done != self._revision:
            return False
        saved = self._ledger.snapshot.streams.get(request.identity)
        if saved is None or not request.gives_up:
            return True
        end = end_before(saved, request.stamp)
        return end is not None and self._drain.saved.get(request.identity, Cursor()).sequence >= end

    def _status(self) -> Status:
        board, snapshot = self._board, self._ledger.snapshot
        trouble = tuple(filter(None, (snapshot.halt or board.capture_trouble(), self._drain.trouble, *board.notices)))
        streams = [self._describe(saved, snapshot.halt) for saved in snapshot.streams.values()]
        figures = board.spool_bytes, board.reader.retained_bytes
        return Status(self._ledger.connection, not board.stopping.is_set(), now_ms(), trouble, *figures, streams)

    def _describe(self, saved: Saved, halt: str) -> StreamStatus:
        report, definition = describe(self._board, saved, halt, known_to_hub=True), saved.state.definition
        stoppage = self._drain.stoppages.get(report.identity)
        delivered = self._drain.saved.get(report.identity, Cursor()).sequence
        # The copy is complete only once Kafka has all of it.
        phase = "jumpstarting" if report.phase == "running" and delivered < report.copy_end else report.phase
        return StreamStatus(
            report.identity,
            str(TableName(definition.get("sourceOwnerName", ""), definition["sourceTableName"])),
            "stopped" if stoppage and phase != "failed" else phase,
            " ".join(filter(None, (report.message, stoppage.cause if stoppage else ""))),
            report.warnings,
            report.epoch,
            report.sequence,
            delivered,
            is_refused=bool(stoppage and stoppage.last >= 0),
        )


def forget_dropped_declarations(ledger: Ledger, declarations: Declarations) -> None:
    """Nothing else could create a removed stream again. So a --table that is left out for one start counts as new."""
    given = {*declarations.origins, *declarations.pattern_keys}
    given |= {stream.state.declaration for stream in ledger.streams.values()}
    ledger.roster.declarations = [
        key for key in ledger.roster.declarations if key in given or (is_match(key) and declarations.pattern_keys)
    ]
    ledger.save()


def _standing_order(saved: Saved) -> Order:
    state, head = saved.state, Head(saved.tail.sequence, saved.tail.tag)
    return Order(state.identity, state.definition, state.epoch, state.attempt, paused=False, started=True, head=head)
