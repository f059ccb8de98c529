"""One open reader, with the streams that it feeds."""

import time
from collections.abc import Callable
from functools import cache

from cdc.agent.board import Board
from cdc.agent.intake import Intake
from cdc.agent.ledger import Ledger
from cdc.agent.stream import Stream
from cdc.model.errors import Refused
from cdc.model.shapes import TableName
from cdc.model.source import Source, Waiting, Watching
from cdc.model.times import now_ms
from cdc.support.crash_points import crash_point
from cdc.support.logs import log

IDLE_WAIT = 0.05
IDLE_SECONDS = 0.5
BATCH_BYTES = 4 << 20
BATCH_BYTES_EACH = 12 << 10
"""For each stream with events. With hundreds, their batches would otherwise cost more than the events in them."""
SHORTEST_GROUPING = 0.003
LONGEST_GROUPING = 0.05
GROUPING_PER_EVENT = 0.00003
SAVING_SHARE = 0.25
SLOW_GROUPING = 0.01
"""Where cores or disk are so busy that saving would take more than that share of the time, it waits up to this long."""
BACKLOG_ITEMS = 400
"""A read that gives so many has probably left more behind."""
BACKLOG_GROUPING = 0.25


class Session:
    def __init__(self, ledger: Ledger, board: Board, source: Source) -> None:
        self._ledger = ledger
        self._board = board
        self._source = source
        self.reader = source.open(ledger.notes)
        self._logged: set[str] = set()
        self._intake = Intake(ledger)
        self._copies: set[str] = set()
        self._retained: set[TableName] | None = None
        self._saved_at = 0.0
        self._idle_at = 0.0
        self._grouping = 0.0
        self._usual_save_seconds = 0.0
        self._unsaved_since: float | None = None

    def step(self) -> bool:
        """Reads once, and saves if it is time. Returns whether the spool has grown.

        A lone change is saved at once. Only just after a save does the next one wait, the longer the larger the last
        one was, so that a busy source shares each sync among many events. A backlog is read on without waiting, as
        each stream in a save has a cost of its own.
        """
        ledger = self._ledger
        wait = IDLE_WAIT if self._unsaved_since is None else max(0.0, self._save_time() - time.monotonic())
        items = self.reader.read(wait)
        self._intake.take(items)
        now = time.monotonic()
        unsaved = [stream for stream in ledger.streams.values() if stream.events]
        if unsaved:
            self._unsaved_since = self._unsaved_since or now
            patience = BACKLOG_GROUPING if len(items) >= BACKLOG_ITEMS else 0.0
            is_full = sum(stream.unsaved_bytes for stream in unsaved) >= BATCH_BYTES + BATCH_BYTES_EACH * len(unsaved)
            if is_full or now >= self._save_time() + patience:
                events = sum(len(stream.events) for stream in unsaved)
                self.save()
                self._regroup(events, self._saved_at - now)
                self._board.source_lag_seconds = self._lag()
                self._idle_at = now + IDLE_SECONDS
                return True
        elif now >= self._idle_at:
            self._board.source_lag_seconds = 0.0
        return False

    def save(self) -> None:
        self._ledger.save()
        self.reader.saved()
        crash_point("after-source-confirm")
        self._saved_at, self._unsaved_since = time.monotonic(), None

    def arrange(self) -> bool:
        """Starts and stops watches and copies as the streams need them. Returns whether all that can be is done."""
        streams = list(self._ledger.streams.values())
        copying = {stream.state.identity for stream in streams if stream.state.phase == "jumpstarting"}
        for identity in self._copies - copying:
            self.reader.cancel_copy(identity)
        self._copies &= copying

        between_transactions = not self._ledger.progress.in_transaction
        waits, tables_now = {}, cache(self._source.tables)
        for stream in streams:
            identity = stream.state.identity
            if (
                stream.state.phase == "initializing"
                and between_transactions
                and (waiting := self._start(stream, tables_now))
            ):
                waits[identity] = waiting.reason
            if stream.live and stream.state.resyncing and between_transactions:
                self._backfill(stream)
            if stream.state.phase == "jumpstarting" and identity not in self._copies:
                self._copy(stream, between_transactions)
        self._intake.index_streams()
        if between_transactions:
            self._board.waits = waits

        tables = {stream.definition.table for stream in streams if stream.state.phase != "failed"}
        if tables != self._retained:
            self._retained = tables if self.reader.retain(tables) else None
        return self._retained is not None

    def _start(self, stream: Stream, tables: Callable[[], list[TableName]]) -> Waiting | None:
        state = stream.state
        copies = state.resync_mode != "skip" if state.resyncing else stream.definition.include_existing_records
        try:
            self.reader.cancel_copy(state.identity)
            # The hub can order a stream without a verdict, while the agent is away.
            self._ledger.privacy.rules(stream.definition, stream.definition.table)
            watch = self.reader.watch(stream.definition.request(existing_rows=copies))
            if not isinstance(watch, Watching):
                return watch
            self._ledger.privacy.check_reach(watch.inspection.shape.table, tables)
            plan = stream.bind(watch.inspection.shape)
        except Refused as error:
            stream.fail(str(error))
            return None
        self._pass_the_hubs_positions()
        if state.resyncing and state.resync_mode == "copy":
            self._intake.truncate(stream)
        state.start_point, state.warnings = watch.start_point, watch.inspection.warnings + plan.warnings()
        state.estimated_rows = watch.inspection.estimated_rows if copies else None
        stream.begin(copies=copies)
        log.info("capturing", table=str(stream.definition.table), copying=copies)
        for warning in set(state.warnings) - self._logged:
            self._logged.add(warning)
            log.warning(warning)
        return None

    def _copy(self, stream: Stream, between_transactions: bool) -> None:
        state = stream.state
        # Without its bookmark a copy starts again, and without a key consumers would keep the rows twice.
        starts_over = state.shapes[-1].shape.key_omitted
        # A copy by key has to see the rest of a transaction that was saved in part. A snapshot must not split it.
        if not between_transactions and (state.keyless or starts_over):
            return
        if starts_over:
            self._intake.restart_copy(stream)
        if state.private_key:
            self._ledger.notes.private.add(f"copy/{state.identity}")
        self.reader.copy(state.identity, stream.definition.table)
        self._copies.add(state.identity)

    def _backfill(self, stream: Stream) -> None:
        """Copies for a stream that is capturing, and goes on doing so."""
        self.reader.cancel_copy(stream.state.identity)
        self._copies.discard(stream.state.identity)
        stream.state.estimated_rows = None
        stream.begin(copies=True)

    def _pass_the_hubs_positions(self) -> None:
        """Keeps positions rising where this spool is not the one that gave the hub its last events."""
        progress, orders = self._ledger.progress, self._board.orders
        highest = max((order.head.highest_point for order in orders.streams), default=0) if orders else 0
        if highest and highest >= progress.base + progress.point:
            progress.base = highest + 1 - progress.point

    def _regroup(self, events: int, save_seconds: float) -> None:
        self._usual_save_seconds += (min(save_seconds, SLOW_GROUPING) - self._usual_save_seconds) / 8
        least = min(SLOW_GROUPING, self._usual_save_seconds * (1 / SAVING_SHARE - 1))
        self._grouping = min(LONGEST_GROUPING, max(SHORTEST_GROUPING, least) + GROUPING_PER_EVENT * events)

    def _save_time(self) -> float:
        assert self._unsaved_since
        # The rest of a transaction is usually on its way, and would cost another sync.
        patience = LONGEST_GROUPING if self._ledger.progress.in_transaction else 0.0
        return max(self._saved_at + self._grouping, self._unsaved_since + patience)

    def _lag(self) -> float:
        commit_time_ms, self._intake.commit_time_ms = self._intake.commit_time_ms, 0
        return max(0.0, (now_ms() - commit_time_ms) / 1000) if commit_time_ms else 0.0
