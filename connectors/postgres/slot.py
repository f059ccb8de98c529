"""The replication connection: creating the slot, receiving its messages, and confirming them."""

import selectors
import threading
import time

import psycopg
from psycopg import pq, sql

from cdc.model.errors import Halt, Unavailable
from cdc.model.times import now_ms
from connectors.postgres import pgoutput
from connectors.postgres.connection import Connection, checked, connect, format_lsn, parse_lsn

FAILOVER_SLOTS_FROM = 170000
PAGE_BYTES = 128 << 10
STATUS_SECONDS = 0.5
PING_SECONDS = 10.0
SILENCE_SECONDS = 120.0
BUSY_MESSAGES = 20
BUSY_PAUSE = 0.003

_COMMIT = bytes([pgoutput.COMMIT])
_KIND = slice(pgoutput.KIND_AT, pgoutput.KIND_AT + 1)


def drop_slot(connection: Connection, name: str) -> None:
    """Waits a moment for a sender that is just ending."""
    give_up_at = time.monotonic() + 2
    while True:
        try:
            connection.execute(
                "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots "
                "WHERE slot_name = %s AND database = current_database()",
                [name],
            )
            return
        except psycopg.errors.ObjectInUse:
            if time.monotonic() > give_up_at:
                raise Unavailable(f'The slot "{name}" is in use. Is another agent of this name running?') from None
            time.sleep(0.05)


class Slot:
    def __init__(self, url: str, name: str, beside: Connection) -> None:
        self.name = name
        self.bytes_read = 0
        self._connection = connect(url, replication=True, beside=beside)
        self._connection.add_notice_handler(self._hear)
        self._can_fail_over = self._connection.info.server_version >= FAILOVER_SLOTS_FROM
        self._socket = self._connection.pgconn
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket.socket, selectors.EVENT_READ)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._creating = False
        self._confirmed = 0
        self._heard_at = time.monotonic()
        self._busy = False
        self._skips_changes = False
        self._held_up_by = ""

    def identify(self) -> tuple[str, int, int]:
        """The cluster's identifier, its timeline, and the end of its flushed log."""
        system_id, timeline, lsn = self._texts(checked(self._socket.exec_(b"IDENTIFY_SYSTEM")))[:3]
        return system_id, int(timeline), parse_lsn(lsn)

    def timeline_ends(self, timeline: int) -> dict[int, int]:
        """Where each ancestor of a timeline was left."""
        history = self._texts(checked(self._socket.exec_(b"TIMELINE_HISTORY %d" % timeline)))[1]
        entries = [line.split() for line in history.splitlines() if line[:1].isdigit()]
        return {int(entry[0]): parse_lsn(entry[1]) for entry in entries}

    def create(self, wait: float) -> int | None:
        """The new slot's first position, or None while the server waits for open transactions. Ask again then."""
        give_up_at = time.monotonic()
        if not self._creating:
            options = "(SNAPSHOT 'nothing', FAILOVER)" if self._can_fail_over else "NOEXPORT_SNAPSHOT"
            self._socket.send_query(f'CREATE_REPLICATION_SLOT "{self.name}" LOGICAL pgoutput {options}'.encode())
            self._socket.flush()
            self._creating = True
            # Only this once, as each of many tables may ask in turn.
            give_up_at += wait
        while self._socket.is_busy():
            if not self._selector.select(give_up_at - time.monotonic()):
                return None
            self._socket.consume_input()
        self._creating = False
        result = self._socket.get_result()
        while self._socket.get_result():
            pass
        return parse_lsn(self._texts(checked(result))[1])

    def enable_failover(self, connection: Connection) -> None:
        """For a slot that was made without. The command would wait for as long as another process has the slot."""
        lacking = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND NOT failover AND NOT active"
        if self._can_fail_over and connection.execute(lacking, [self.name]).rowcount:
            checked(self._socket.exec_(f'ALTER_REPLICATION_SLOT "{self.name}" (FAILOVER)'.encode()))

    def start(self, lsn: int, publication: str) -> None:
        # A replication command knows no backslash escapes.
        names = sql.Identifier(publication).as_string().replace("'", "''")
        options = f"proto_version '1', publication_names '{names}'"
        command = f'START_REPLICATION SLOT "{self.name}" LOGICAL {format_lsn(lsn)} ({options})'
        checked(self._socket.exec_(command.encode()))
        self._heard_at = time.monotonic()
        threading.Thread(target=self._keep_alive, name="postgres-status", daemon=True).start()

    def receive(self, wait: float) -> list[bytes]:
        messages = self._drain()
        if not messages and wait > 0:
            if self._busy:
                # The server sends each message by itself, and waking us for every one would slow both sides.
                time.sleep(min(wait, BUSY_PAUSE))
            else:
                self._selector.select(wait)
            messages = self._drain()
        self._busy = len(messages) >= BUSY_MESSAGES or any(each[_KIND] == _COMMIT for each in messages)
        if self._skips_changes:
            raise Halt("The publication did not exist when some changes were made, so PostgreSQL leaves them out.")
        if messages:
            self._heard_at = time.monotonic()
        elif self._held_up_by:
            raise Unavailable(f"PostgreSQL holds the log back until a standby has it: {self._held_up_by}.")
        elif time.monotonic() > self._heard_at + SILENCE_SECONDS:
            raise Unavailable(f"PostgreSQL has sent nothing for {SILENCE_SECONDS:.0f} seconds.")
        return messages

    def confirm(self, lsn: int) -> None:
        """Lets the server forget the log before a position. It is told with the next status."""
        self._confirmed = lsn

    def send_status(self, *, wants_reply: bool = False) -> None:
        with self._lock:
            if not self._closed.is_set():
                self._socket.put_copy_data(pgoutput.status_update(self._confirmed, now_ms(), wants_reply))
                self._socket.flush()

    def close(self) -> None:
        try:
            if self._creating:
                self._connection.cancel_safe(timeout=2)
            elif self._confirmed:
                self.send_status()
        except psycopg.Error:
            pass
        with self._lock:
            self._closed.set()
            self._selector.close()
            self._connection.close()

    def _drain(self) -> list[bytes]:
        """What has arrived, up to about a page, ending with a commit if one is near."""
        messages: list[bytes] = []
        total = 0
        take = self._socket.get_copy_data
        with self._lock:
            while True:
                size, data = take(1)
                if size == 0:
                    self._socket.consume_input()
                    size, data = take(1)
                if size <= 0:
                    break
                messages.append(bytes(data))
                total += size
                if total > PAGE_BYTES and (data[_KIND] == _COMMIT or total > 2 * PAGE_BYTES):
                    break
            if size < 0:
                checked(self._socket.get_result())
                raise Unavailable("PostgreSQL ended the replication connection.")
        self.bytes_read += total
        return messages

    def _hear(self, warning: psycopg.errors.Diagnostic) -> None:
        """Goes by the function that warns, since the text is in the server's language."""
        if warning.source_function == "LoadPublications":
            self._skips_changes = True
        elif warning.source_function == "StandbySlotsHaveCaughtup":
            self._held_up_by = warning.message_primary or ""

    def _keep_alive(self) -> None:
        """Answers for the capture thread while that is busy or held back, so the server does not hang up."""
        try:
            while not self._closed.wait(STATUS_SECONDS):
                self.send_status(
                    wants_reply=time.monotonic() > self._heard_at + PING_SECONDS and not self._selector.select(0)
                )
        except (psycopg.Error, ValueError):
            pass  # The capture thread meets the same fault, or has closed the connection.

    @staticmethod
    def _texts(result: pq.abc.PGresult) -> list[str]:
        return [(result.get_value(0, column) or b"").decode() for column in range(result.nfields)]
