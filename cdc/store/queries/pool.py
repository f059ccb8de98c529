"""The hub's side of the workers: it starts them on demand, and kills one whose job is no longer wanted."""

import asyncio
import os
import secrets
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec

from cdc.model.errors import ErrorCode, Refused, Unavailable
from cdc.store.queries import jobs
from cdc.store.queries.jobs import Done, Failed, Job, Outcome, OutOfMemory, Save, Server
from cdc.support.logs import relayed_errors

if TYPE_CHECKING:
    from cdc.store.queries.postgres.watch import Watch

TIME_LIMIT_SECONDS = 60.0
MAX_RUNNING = 24
HEAP_BYTES = 32 << 20
LARGE_HEAP_BYTES = 768 << 20
"""A job that outgrows the usual heap starts again with this one, and only one such job runs at a time."""

_MAX_IDLE = 4
_IDLE_SECONDS = 10
_WATCH_SECONDS = 0.2


class _Worker:
    def __init__(self, store: Path | Server, scratch: Path, heap_bytes: int) -> None:
        self.idle_since = 0.0
        self._has_hung_up = False
        """Its pipes close a moment before the process is seen to have ended."""
        self.name = f"cdc-sql-{secrets.token_hex(6)}"
        """That of its sessions in PostgreSQL."""
        self._file = scratch / self.name
        server = None
        if isinstance(store, Server):
            server = msgspec.structs.replace(store, parameters=store.parameters | {"application_name": self.name})
        self._greeting = [msgspec.msgpack.encode(server)]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CDC_")}
        with relayed_errors("query") as errors:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "cdc.store.queries.worker",
                    self.name if server else str(store),
                    str(heap_bytes),
                    str(self._file),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment | {"SQLITE_TMPDIR": str(scratch)},
                # Ctrl-C is meant for the hub, which ends its workers itself. In a session of its own, Linux would
                # give a worker as much time as the hub, however nice it is.
                process_group=0,
            )

    @property
    def alive(self) -> bool:
        return not self._has_hung_up and self._process.poll() is None

    def exchange(self, job: Job) -> tuple[Outcome, IO[bytes]]:
        """Blocks until the job is done or the worker is gone."""
        assert self._process.stdin and self._process.stdout
        try:
            greeting, self._greeting = self._greeting, []
            jobs.write_frames(self._process.stdin, *greeting, msgspec.msgpack.encode(job))
            rows = jobs.read_frame(self._process.stdout)
            outcome: Outcome = msgspec.msgpack.decode(jobs.read_frame(self._process.stdout), type=Outcome)
            is_in_file = isinstance(outcome, Done) and not rows and not isinstance(job, Save)
            return outcome, self._file.open("rb") if is_in_file else BytesIO(rows)
        except (EOFError, BrokenPipeError):
            self._has_hung_up = True
            return Failed("The process that ran the query ended unexpectedly.", ErrorCode.UNAVAILABLE), BytesIO()
        finally:
            self._file.unlink(missing_ok=True)

    def kill(self) -> None:
        self._process.kill()

    def end(self) -> None:
        """Blocks until the process is gone."""
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


class QueryPool:
    def __init__(self, store: Path | str, scratch: Path, schema: str | None = None) -> None:
        """`store` is a SQLite file, or a PostgreSQL URL that comes with a schema."""
        self._watch: Watch | None = None
        if isinstance(store, Path):
            self._store: Path | Server = store.absolute()
        else:
            from cdc.store.queries.postgres import watch

            assert schema
            self._watch = watch.Watch(store, schema)
            self._store = self._watch.server
        self._scratch = scratch.absolute()
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir(mode=0o700)
        self._idle: list[_Worker] = []
        self._is_stopping = False
        self._running = asyncio.Semaphore(MAX_RUNNING)
        self._large = asyncio.Lock()
        # Twice as many, so that a thread is free to end each worker that another is waiting for.
        self._threads = ThreadPoolExecutor(2 * (MAX_RUNNING + 1), "queries")

    def scratch_file(self) -> Path:
        return self._scratch / secrets.token_hex(8)

    async def run(self, job: Job) -> tuple[Done, IO[bytes]]:
        """The outcome, and a temporary file with the rows as JSON. Cancelling the call stops the job."""
        try:
            async with self._running:
                outcome, rows = await self._attempt(job, HEAP_BYTES)
            if isinstance(outcome, OutOfMemory):
                _forget(job)
                async with self._large:
                    outcome, rows = await self._attempt(job, LARGE_HEAP_BYTES)
        except OSError as error:
            raise Unavailable(f"The query cannot be run: {error.strerror}.") from None
        if isinstance(outcome, OutOfMemory):
            message = f"The query needs more than {LARGE_HEAP_BYTES >> 20} MiB of memory."
            raise Refused(message, ErrorCode.LIMIT_EXCEEDED)
        if isinstance(outcome, Failed):
            raise Refused(outcome.message, ErrorCode(outcome.code))
        return outcome, rows

    def retire_idle(self) -> None:
        while self._idle and time.monotonic() - self._idle[0].idle_since > _IDLE_SECONDS:
            self._threads.submit(self._idle.pop(0).end)

    def stop_soon(self) -> None:
        """From now on a cancelled job leaves it to `close` to see its worker end, which takes long on busy cores."""
        self._is_stopping = True

    def close(self) -> None:
        """No job is running any more."""
        while self._idle:
            self._idle.pop().end()
        self._threads.shutdown()
        if self._watch:
            self._watch.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def _attempt(self, job: Job, heap_bytes: int) -> tuple[Outcome, IO[bytes]]:
        while (answer := await self._attempt_once(job, heap_bytes)) is None:
            _forget(job)
        return answer

    async def _attempt_once(self, job: Job, heap_bytes: int) -> tuple[Outcome, IO[bytes]] | None:
        """None if the job had to give way to a change of one of its tables."""
        loop = asyncio.get_running_loop()
        worker = self._take(heap_bytes)
        reusable = False
        exchange = loop.run_in_executor(self._threads, worker.exchange, job)
        try:
            while self._watch and not (await asyncio.wait([exchange], timeout=_WATCH_SECONDS))[0]:
                if await loop.run_in_executor(self._threads, self._watch.is_in_the_way, worker.name):
                    worker.kill()
                    await exchange
                    return None
            outcome, rows = await exchange
            reusable = heap_bytes == HEAP_BYTES and not isinstance(outcome, OutOfMemory)
            return outcome, rows
        finally:
            exchange.cancel()
            if reusable and len(self._idle) < _MAX_IDLE:
                worker.idle_since = time.monotonic()
                self._idle.append(worker)
            elif self._is_stopping:
                self._threads.submit(worker.end)
            else:
                await asyncio.shield(loop.run_in_executor(self._threads, worker.end))

    def _take(self, heap_bytes: int) -> _Worker:
        while heap_bytes == HEAP_BYTES and self._idle:
            if (worker := self._idle.pop()).alive:
                return worker
            worker.end()
        return _Worker(self._store, self._scratch, heap_bytes)


def _forget(job: Job) -> None:
    """What an attempt has left."""
    if isinstance(job, Save):
        Path(job.path).unlink(missing_ok=True)
