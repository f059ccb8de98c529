"""The store's one writer. It commits in groups on a thread of its own, and keeps memory in step with the journal."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias, TypeVar

from cdc.model.errors import Unavailable
from cdc.store.backend import Backend, InDoubt, NoRoom
from cdc.store.journal import Change, encode_entry
from cdc.store.transaction import Arrivals, Transaction
from cdc.support.logs import log

T = TypeVar("T")
Work: TypeAlias = Callable[[Transaction], Any]
Outcome: TypeAlias = tuple[Transaction, Any] | Exception

WATCH_SECONDS = 1.0
_DOUBT_SECONDS = 0.2


class Attempt(NamedTuple):
    outcomes: list[Outcome]
    failure: Exception | None = None
    has_begun: bool = True


class Writer:
    def __init__(
        self, backend: Backend, announce: Callable[[Transaction], object], announce_entry: Callable[[bytes], object]
    ) -> None:
        """The callbacks get this hub's transactions and the entries of others, on the event loop, in commit order."""
        self._backend, self._announce, self._announce_entry = backend, announce, announce_entry
        self._thread = ThreadPoolExecutor(1, "store-writer")
        self._queue: list[tuple[Work, asyncio.Future[Any]]] = []
        self._catching_up: list[asyncio.Future[None]] = []
        self._task: asyncio.Task[None] | None = None
        self.seen = backend.seen
        self.is_stopping = False

    def submit(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append((work, done))
        self._start()
        return done

    def read_journal(self) -> asyncio.Future[None]:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._catching_up.append(done)
        self._start()
        return done

    def on_thread(self, call: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)

    async def keep_connected(self) -> None:
        """Returns once the store is lost."""
        backend, trouble = self._backend, ""
        while not backend.loss:
            await asyncio.sleep(WATCH_SECONDS)
            # A commit in doubt is for `_settle`.
            if self._task is None or self._task.done():
                try:
                    await self.on_thread(backend.recover)
                    trouble = ""
                except Exception as error:
                    if not trouble and not backend.loss:
                        log.warning("the store is away", cause=(trouble := str(error)))

    async def keep_room(self) -> None:
        while True:
            try:
                has_more = await self.on_thread(self._backend.tend)
            except Exception as error:
                log.warning("the store's disk cannot be looked after", cause=str(error))
                has_more = False
            await asyncio.sleep(0 if has_more else WATCH_SECONDS)

    async def close(self) -> None:
        self.is_stopping = True
        if self._task:
            await self._task
        self._thread.shutdown()

    def _start(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write_queued())

    async def _write_queued(self) -> None:
        while self._queue or self._catching_up:
            if self._catching_up:
                await self._serve_catching_up()
            if not self._queue:
                continue
            group, self._queue = self._queue, []
            works = [work for work, _ in group]
            if outcomes := await self._commit(works):
                self._conclude(group, outcomes)
            else:
                for work, done in group:
                    self._conclude([(work, done)], await self._commit([work]))
            if not self._queue and self._backend.wants_lull:
                await self.on_thread(self._backend.use_lull)

    async def _serve_catching_up(self) -> None:
        waiting, self._catching_up = self._catching_up, []
        try:
            await self.on_thread(self._backend.read_journal)
            self._apply_entries()
        except Exception as error:
            _fail(waiting, error)
        for done in waiting:
            if not done.done():
                done.set_result(None)

    def _apply_entries(self) -> None:
        backend = self._backend
        try:
            for entry in backend.take_entries():
                self._announce_entry(entry)
        except Exception:
            log.exception("an entry of the journal could not be applied")
            backend.loss, backend.is_dismissed = "This hub could not follow what another has written.", True
        if backend.loss:
            raise Unavailable(backend.loss)
        self.seen = backend.seen

    def _conclude(self, group: list[tuple[Work, asyncio.Future[Any]]], outcomes: list[Outcome]) -> None:
        for (_, done), outcome in zip(group, outcomes, strict=True):
            if isinstance(outcome, Exception):
                _fail([done], outcome)
                continue
            self._announce(outcome[0])
            self.seen = self._backend.seen
            if not done.cancelled():
                done.set_result(outcome[1])

    async def _commit(self, works: list[Work]) -> list[Outcome]:
        """Commits a group with one sync. If anything in it fails, there are no outcomes: each is to be tried alone."""
        attempt = await self.on_thread(self._begin_and_try, works)
        if isinstance(attempt, int):
            # The transaction has begun, so no other hub can get ahead of memory again.
            try:
                self._apply_entries()
            except Unavailable as error:
                return [await self.on_thread(self._backend.undo, error)] * len(works)
            attempt = await self.on_thread(self._try_commit, works, attempt)
        for whole in (False, True):
            if isinstance(attempt.failure, NoRoom) and len(works) == 1:
                attempt = await self.on_thread(self._try_with_reserve, works, whole)
        outcomes, failure, has_begun = attempt
        if isinstance(failure, InDoubt):
            failure = await self._settle(failure)
        if failure is None:
            return outcomes
        return [] if len(works) > 1 and has_begun and self._backend.is_connected else [failure] * len(works)

    def _begin_and_try(self, works: list[Work]) -> Attempt | int:
        """Returns only the last arrival if memory is behind the journal."""
        try:
            last_arrival = self._backend.begin()
        except Exception as error:
            return Attempt([], self._backend.undo(error), has_begun=False)
        return last_arrival if self._backend.seen > self.seen else self._try_commit(works, last_arrival)

    def _try_with_reserve(self, works: list[Work], whole: bool) -> Attempt:
        with self._backend.using_reserve(whole=whole):
            attempt = self._begin_and_try(works)
        assert isinstance(attempt, Attempt), "Only a store without other writers has a reserve."
        return attempt

    def _try_commit(self, works: list[Work], last_arrival: int) -> Attempt:
        backend, outcomes, changes = self._backend, list[Outcome](), list[Change]()
        try:
            arrivals = Arrivals(last_arrival)
            shown, has_dropped = arrivals.last, False
            for work in works:
                transaction = Transaction(backend.connection, arrivals, backend.disk_full)
                outcomes.append((transaction, work(transaction)))
                transaction.last_arrival = arrivals.last
                shown = max([shown, *(append.last_arrival for append in transaction.appends)])
                has_dropped = has_dropped or None in transaction.touched.values()
                if backend.has_peers:
                    changes.append(transaction.change(for_journal=True))
            if changes and (arrivals.last > last_arrival or any(each.has_news for each in changes)):
                backend.write_journal(encode_entry(changes))
            backend.commit(arrivals.last, is_shown=arrivals.last == shown and not has_dropped)
            return Attempt(outcomes)
        except Exception as error:
            return Attempt(outcomes, backend.undo(error))

    async def _settle(self, doubt: InDoubt) -> Exception | None:
        """Returns None if the commit has happened. Its callers wait, as any answer could lose or double their rows."""
        log.warning("the link to the store broke during a commit", cause=str(doubt))
        backend = self._backend
        while True:
            try:
                return None if await self.on_thread(backend.recover) else Unavailable(str(doubt))
            except Exception as error:
                failure = Unavailable(str(error))
            _fail([*(done for _, done in self._queue), *self._catching_up], failure)
            self._queue, self._catching_up = [], []
            if self.is_stopping and not backend.loss:
                backend.loss = "The hub is stopping, and cannot tell what became of its last commit."
            if backend.loss:
                return Unavailable(f"{backend.loss} This write may or may not have happened.")
            await asyncio.sleep(_DOUBT_SECONDS)


def _fail(futures: list[asyncio.Future[Any]], error: Exception) -> None:
    for done in futures:
        if not done.cancelled():
            done.set_exception(error)
