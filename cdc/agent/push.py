"""Sends the spool's batches to the hub, from wherever the hub says that it is."""

import time

from cdc.agent.board import Board
from cdc.agent.chain import mismatch
from cdc.agent.hub_link import HubLink
from cdc.agent.ledger import Ledger
from cdc.agent.state import Saved
from cdc.model.protocol import Batch, Head, Hello, Part, Push, Receipt
from cdc.support.crash_points import crash_point

PUSH_BYTES = 8 << 20
MAX_BATCHES = 2000
IDLE_SECONDS = 2.0
"""Even with nothing to send the hub is asked this often, so that one restored from a backup is noticed."""
QUIET_SECONDS_EACH = 0.001
"""Streams without new events only need their watermarks moved. The more there are, the less often that is done."""


class Pusher:
    def __init__(self, link: HubLink, hello: Hello, ledger: Ledger, board: Board) -> None:
        self._link = link
        self._hello = hello
        self._ledger = ledger
        self._board = board
        self._heads: dict[str, Head] = {}
        self._fitting: dict[str, tuple[str, int, int]] = {}
        """For each stream a chain, with a sequence and tag that are known to be in it. It spares reading the spool."""
        self._turn = 0
        self._quiet_due_at = 0.0

    def push_once(self) -> None:
        """Pushes, and then waits if there is nothing more."""
        board = self._board
        board.wake_push.clear()
        quiet_wait = self._quiet_due_at - time.monotonic()
        parts = self._gather(with_quiet=quiet_wait <= 0)
        if quiet_wait <= 0:
            self._quiet_due_at = time.monotonic() + QUIET_SECONDS_EACH * sum(not part.batches for part in parts)
        if parts:
            heads = self._link.ask("push", Push(self._hello, parts), Receipt).heads
            crash_point("after-push")
            heads = heads if quiet_wait <= 0 else self._heads | heads
            moved, self._heads = heads != self._heads, heads
            if moved and self._compare():
                return
        board.wake_push.wait(quiet_wait if quiet_wait > 0 else IDLE_SECONDS)

    def _compare(self) -> bool:
        """Publishes how far the hub is in each stream. Returns whether it lacks anything that it could be sent."""
        streams, board = self._ledger.snapshot.streams, self._board
        acknowledged, forks, fitting, behind = {}, {}, {}, False
        for identity in self._heads.keys() & streams.keys():
            head, saved = self._heads[identity], streams[identity]
            place = saved.tail.chain, head.sequence, head.tag
            is_known = place == self._fitting.get(identity) and head.sequence + 1 >= saved.tail.oldest
            if not is_known and mismatch(self._ledger.spool, saved.tail, head):
                forks[identity] = head
            else:
                fitting[identity] = place
                acknowledged[identity] = saved.tail.chain, head.sequence
                behind |= head.sequence < saved.tail.sequence or head.shape_count < saved.state.shape_count
        if forks.keys() - board.forks.keys():
            board.wake_capture.set()
        board.acknowledged, board.forks, self._fitting = acknowledged, forks, fitting
        if not behind:
            board.oldest_unsent_ms = None
        return behind

    def _gather(self, *, with_quiet: bool) -> list[Part]:
        snapshot, board = self._ledger.snapshot, self._board
        if any(board.acknowledged.get(key, ("",))[0] != saved.tail.chain for key, saved in snapshot.streams.items()):
            self._compare()
        orders = [order for order in board.orders.streams if order.identity in snapshot.streams] if board.orders else []
        # Streams take turns at being first, so that one long backlog delays no other stream.
        self._turn = (self._turn + 1) % max(len(orders), 1)
        self._bytes_left, self._batches_left = PUSH_BYTES, MAX_BATCHES
        parts = []
        for order in orders[self._turn :] + orders[: self._turn]:
            saved = snapshot.streams[order.identity]
            chain, sequence = board.acknowledged.get(order.identity, ("", 0))
            if chain == saved.tail.chain and (order.paused or sequence == saved.tail.sequence) and not with_quiet:
                continue
            if order.paused or chain != saved.tail.chain:
                parts.append(Part(order.identity))
            else:
                parts.append(self._part(saved, self._heads[order.identity], snapshot.watermark))
        board.oldest_unsent_ms = min((part.batches[0].time_ms for part in parts if part.batches), default=None)
        return parts

    def _part(self, saved: Saved, head: Head, watermark: str) -> Part:
        batches: list[Batch] = []
        last = head.sequence
        while last < saved.tail.sequence and self._bytes_left > 0 and self._batches_left > 0:
            batch = self._ledger.spool.batch(saved.tail.chain, last + 1)
            if batch is None:
                # The chain was given up or is damaged. Comparing again tells which.
                self._heads.pop(saved.state.identity)
                self._compare()
                return Part(saved.state.identity)
            batches.append(batch)
            last = batch.last
            self._fitting[saved.state.identity] = saved.tail.chain, last, batch.tag
            self._bytes_left -= batch.raw_bytes
            self._batches_left -= 1
        if last < saved.tail.sequence or saved.state.phase != "running":
            watermark = batches[-1].watermark if batches else ""
        shapes = [
            each for each in saved.state.shapes if each.number > head.shape_count and each.first_sequence <= last + 1
        ]
        return Part(saved.state.identity, head, batches, shapes, watermark)
