"""How fast retention deletes. Writers wait for each stretch, so while rows arrive it only just outruns them."""

import asyncio
from contextlib import suppress

from cdc.store.extents import STRETCH_ROWS

SHORT_STRETCH_ROWS = 500
REST_MS = 50
BUSY_MS = 1_000
LULL_PATIENCE_MS = 10


class PurgePace:
    def __init__(self) -> None:
        self._busy_until_ms = 0
        self._appended = asyncio.Event()
        self._outrun: dict[int, int] = {}
        """For each table with more to delete, the id up to which two old rows have gone for each new one."""

    def note_append(self, now_ms: int) -> None:
        self._busy_until_ms = now_ms + BUSY_MS
        self._appended.set()

    async def await_lull(self, now_ms: int) -> None:
        """While rows arrive, the writer is most likely to be free just after it has stored some."""
        if now_ms < self._busy_until_ms:
            self._appended.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._appended.wait(), LULL_PATIENCE_MS / 1000)

    def next_stretch(self, table_id: int, last_id: int, now_ms: int) -> tuple[int, int]:
        """Its rows, and the milliseconds to rest after it."""
        new_rows = last_id - self._outrun.setdefault(table_id, last_id)
        if now_ms >= self._busy_until_ms:
            return STRETCH_ROWS, 0
        return min(STRETCH_ROWS, SHORT_STRETCH_ROWS + 2 * new_rows), REST_MS if new_rows < SHORT_STRETCH_ROWS else 0

    def note_stretch(self, table_id: int, last_id: int, rows: int) -> None:
        if table_id in self._outrun:
            self._outrun[table_id] = min(last_id, self._outrun[table_id] + rows // 2)

    def forget(self, table_id: int) -> None:
        self._outrun.pop(table_id, None)
