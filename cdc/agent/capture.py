"""The capture thread: the one place where a source's error becomes a retry, a halt or the agent's end."""

import time
from collections.abc import Collection
from contextlib import suppress

from cdc.agent import declaring, lifecycle
from cdc.agent.board import Board, Step
from cdc.agent.declarations import Declarations
from cdc.agent.ledger import Ledger
from cdc.agent.servers import Servers
from cdc.agent.session import Session
from cdc.agent.spool import DamagedSpool, UnusableSpool
from cdc.model.errors import Halt, Refused, Unavailable
from cdc.model.protocol import Orders
from cdc.model.shapes import TableName
from cdc.model.source import ReaderStatus, Source
from cdc.model.streams import StreamDefinition
from cdc.support.logs import log
from cdc.support.retries import Backoff

MANAGE_SECONDS = 0.25
PROBATION_SECONDS = 1.0
"""A fault counts as over once a reader has worked for this long."""
PROTECT_SECONDS = 2.0
ACCEPTANCE_SECONDS = 10.0
TRIM_SECONDS = 60.0
TRIM_FROM = 0.8
"""The share of the spool's limit from which acknowledged batches make way early."""
STEP_SECONDS = 120.0
"""A step that takes longer counts as hung. A lost link ends one within a quarter of that."""
SETUP_SECONDS, SETUP_SECONDS_PER_STREAM = 300.0, 2.0
"""The same for setting up, which looks at many tables and may wait a moment for the lock of each."""


class Capture:
    def __init__(
        self, servers: Servers, ledger: Ledger, board: Board, spool_limit: int, declarations: Declarations, advice: str
    ) -> None:
        """`advice` is what to do about a full spool."""
        self._advice = advice
        self._servers = servers
        self._ledger = ledger
        self._board = board
        self._spool_limit = spool_limit
        self._declarations = declarations
        self._just_declared: list[str] = []
        self._hub_was_there = board.orders is not None
        self._await_hub_until = 0.0
        self._rejection: Refused | None = None
        self._session: Session | None = None
        self._obeyed: Orders | None = None
        self._backoff = Backoff()
        self._reopen_at = 0.0
        self._opened_at = 0.0
        self._manage_at = 0.0
        self._trim_at = 0.0
        self._protect_at = 0.0
        self._full = False
        self._cleaned = False
        self._bytes_read_earlier = 0

    def run(self) -> None:
        while not self._board.stopping.is_set():
            try:
                self._run_until_stopped()
            except DamagedSpool:
                raise
            except (Unavailable, Refused) as fault:
                # A running agent outlasts a changed password or setting, as the operator will put it right.
                self._abandon_unsaved()
                outlook = self._describe_stop() if isinstance(fault, UnusableSpool) else "The agent keeps trying."
                self._tell(f"{fault} {outlook}")
                if not isinstance(fault, UnusableSpool):
                    self._servers.failed(has_position=bool(self._ledger.notes))
                self._reopen_at = time.monotonic() + self._backoff.next_pause()
                self._board.stopping.wait(0.05)
            except Halt as cause:
                self._abandon_unsaved()
                lifecycle.halt(self._ledger, str(cause))
                # Starting the streams again should try the server on which the position was good.
                self._servers.return_to(self._ledger.roster.server)
        self._close_reader()

    def _run_until_stopped(self) -> None:
        board = self._board
        while not board.stopping.is_set():
            in_transaction = self._ledger.progress.in_transaction
            # Streams start only between transactions, so a busy source gets some time to reach such a moment.
            due_at = self._manage_at + (MANAGE_SECONDS if in_transaction else 0)
            if time.monotonic() >= due_at or board.wake_capture.is_set():
                board.wake_capture.clear()
                starting = sum(stream.state.phase == "initializing" for stream in self._ledger.streams.values())
                patience = SETUP_SECONDS + SETUP_SECONDS_PER_STREAM * starting
                board.step = Step("setting up the source or tidying the spool", time.monotonic(), patience)
                self._manage()
                self._manage_at = time.monotonic() + MANAGE_SECONDS
            board.step = Step("reading the source or writing the spool", time.monotonic(), STEP_SECONDS)
            if self._session and not self._full:
                if self._session.step() and self._ledger.spool.size() >= self._spool_limit:
                    board.wake_capture.set()
            else:
                if self._session:
                    self._session.reader.hold()
                board.wake_capture.wait(MANAGE_SECONDS / 2)
        self._save()

    def _manage(self) -> None:
        ledger, board = self._ledger, self._board
        orders = board.orders
        if orders and orders is not self._obeyed:
            lifecycle.obey(ledger, board, orders)
            rejection = declaring.withdraw_rejected(ledger, orders, self._declarations, self._just_declared)
            self._rejection = self._rejection or rejection
            self._obeyed = orders
        lifecycle.fail_forked_streams(ledger, board)
        self._make_room()
        # A stream is on disk before the source is touched for it, so that nothing is ever left behind unnoticed.
        self._save()

        settled = time.monotonic() >= self._reopen_at and self._arrange_source()
        self._save()
        self._publish_status()
        if settled:
            if self._full:
                self._tell(f"The spool is full ({self._spool_limit:,} bytes). {self._describe_stop()} {self._advice}")
            elif self._session is None or time.monotonic() > self._opened_at + PROBATION_SECONDS:
                self._backoff.reset()
                self._servers.worked()
                self._tell("")
            if orders and board.revision_done != orders.revision:
                board.revision_done = orders.revision
                board.wake_report.set()
            if self._rejection or (orders and orders.dismissed):
                board.stop(self._rejection)

    def _arrange_source(self) -> bool:
        ledger = self._ledger
        board = self._board
        if board.declared is None and not self._declare():
            return False
        if board.declared is None or board.discovered.keys() - board.declared - self._declarations.rejected.keys():
            declaring.declare(ledger, board.discovered, self._declarations)
            self._save()
            board.declared = frozenset(ledger.roster.declarations)
        if self._awaits_acceptance():
            return False
        starting = any(stream.state.phase != "failed" for stream in ledger.streams.values())
        # Streams that failed before capture had a position must not leave a slot that nobody reads.
        if not ledger.streams or (not starting and not ledger.notes and ledger.roster.source_touched):
            self._leave_source()
            return True
        if self._session is None and not ledger.roster.halt and (starting or ledger.notes):
            ledger.roster.source_touched = True
            ledger.save()
            ledger.spool.check_owner()
            self._session = Session(ledger, self._board, self._servers.current)
            ledger.roster.server = self._servers.name
            self._opened_at = time.monotonic()
        if self._session is None and time.monotonic() >= self._protect_at:
            self._protect_at = time.monotonic() + PROTECT_SECONDS
            with suppress(Unavailable, Refused):
                self._servers.current.protect()
        return self._session is None or self._session.arrange()

    def _awaits_acceptance(self) -> bool:
        """A first start that the hub rejects should not have touched the source, or used up a slot's backlog."""
        unaccepted = any(stream.state.declaration for stream in self._ledger.streams.values())
        is_first = self._session is None and not self._ledger.notes
        return unaccepted and is_first and time.monotonic() < self._await_hub_until

    def _declare(self) -> bool:
        """Takes up the agent's own settings, all or none. A mistake in them ends it."""
        ledger, declarations = self._ledger, self._declarations
        roster, known = ledger.roster, set(ledger.roster.declarations)

        def vet(source: Source) -> tuple[Collection[TableName] | None, dict[str, StreamDefinition]]:
            tables = ledger.privacy.verify(source, roster.private_settings)
            return tables, declarations.named(source, known) | declarations.matched(source, known)

        try:
            tables, vetted = self._servers.ask(vet)
        except Refused as mistake:
            self._board.stop(mistake)
            return False
        roster.private_settings = ledger.privacy.settings
        declaring.stop_forbidden_streams(ledger, tables)
        named = declaring.declare(ledger, vetted, declarations)
        if self._hub_was_there:
            self._just_declared, self._await_hub_until = named, time.monotonic() + ACCEPTANCE_SECONDS
        declaring.warn_of_ignored_options(ledger, declarations.definitions)
        roster.declarations += [key for key in declarations.pattern_keys if key not in known]
        return True

    def _leave_source(self) -> None:
        ledger, orders = self._ledger, self._board.orders
        # A spool that was lost may have left something behind for a stream that has been deleted since.
        if ledger.roster.source_touched or (orders and orders.deleted and not self._cleaned):
            self._close_reader()
            if ledger.notes:
                lifecycle.forget_position(ledger)
            ledger.roster.halt = ""
            ledger.save()
            ledger.spool.check_owner()
            self._servers.current.remove()
            ledger.roster.source_touched, self._cleaned = False, True
            self._board.reader = ReaderStatus(self._bytes_read_earlier)
            log.info("no stream needs it, so capture was removed from the source")

    def _make_room(self) -> None:
        ledger, board = self._ledger, self._board
        board.spool_bytes, board.spool_limit = ledger.spool.size(), self._spool_limit
        need_room = board.spool_bytes >= self._spool_limit * TRIM_FROM or ledger.spool.wants_room()
        if need_room or ledger.roster.garbage or time.monotonic() >= self._trim_at:
            found = ledger.trim(board.acknowledged, need_room=need_room)
            self._trim_at = 0.0 if found else time.monotonic() + TRIM_SECONDS
            self._save()
            board.spool_bytes = ledger.spool.size()
        self._full = board.spool_bytes >= self._spool_limit

    def _describe_stop(self) -> str:
        retained = self._board.reader.retained_bytes
        return f"Intake has stopped, and the source retains {f'{retained:,} bytes of' if retained else 'the'} changes."

    def _publish_status(self) -> None:
        if self._session:
            status, earlier = self._session.reader.status(), self._board.reader
            retained = earlier.retained_bytes if status.retained_bytes is None else status.retained_bytes
            self._board.reader = ReaderStatus(self._bytes_read_earlier + status.bytes_read, retained, status.waits)

    def _tell(self, trouble: str) -> None:
        earlier, self._board.trouble = self._board.trouble, trouble
        # Figures in a message change all the time.
        if trouble[:30] != earlier[:30]:
            self._board.wake_report.set()
            if trouble:
                log.warning("capture is held up", cause=trouble)
            else:
                log.info("capture is no longer held up")

    def _save(self) -> None:
        if self._session:
            self._session.save()
        else:
            self._ledger.save()

    def _close_reader(self) -> None:
        if self._session:
            self._publish_status()
            self._bytes_read_earlier = self._board.reader.bytes_read
            self._session.reader.close()
            self._session = None

    def _abandon_unsaved(self) -> None:
        self._close_reader()
        self._ledger.load()
        self._obeyed, self._manage_at = None, 0.0
