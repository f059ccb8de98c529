"""The store's connections: one that writes, on the writer's thread, and a pool for readers."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from sqlalchemy import Connection, Engine

from cdc.model.errors import Unavailable
from cdc.store.tables import IntegrationTable

READERS = 4


class InDoubt(Unavailable):
    """The link broke during a commit. `Backend.recover` finds out what became of it."""


class NoRoom(Unavailable):
    """A write has met a full disk. It may fit with `Backend.using_reserve`."""


class Backend(ABC):
    """It is made with a store that is migrated and ready, or raises a `CdcError`."""

    connection: Connection
    """The writer's. It may be another after `begin`."""
    readers: Engine
    path: Path | None = None
    url: str | None = None
    schema: str | None = None
    first_tables: list[IntegrationTable]
    first_arrival: int
    """The tables and the last arrival when the store was opened, which is where this writer joins the journal."""
    loss: str = ""
    """Why this process may never write again, once that is so."""
    is_dismissed = False
    """Whether a writer that starts afresh can go on after the loss."""
    token = "alone"
    """Names this writer among others."""
    has_peers = False
    """Whether there were others at the last `begin`."""
    seen = 0
    """The last entry of the journal that this writer has written or been given."""

    @property
    def is_connected(self) -> bool:
        return True

    @property
    def disk_full(self) -> str:
        """Why no rows may be appended for now, with the remedy."""
        return ""

    def using_reserve(self, *, whole: bool) -> AbstractContextManager[None]:
        """Around one transaction."""
        return nullcontext()

    def tend(self) -> bool:
        """Looks after the disk, between transactions. Returns whether there is more to do at once."""
        return False

    @property
    def wants_lull(self) -> bool:
        return False

    def use_lull(self) -> None:  # noqa: B027
        """Just after a commit, while no write waits: does what would else hold a later commit up."""

    @abstractmethod
    def begin(self) -> int:
        """Waits for other writers, and returns the last arrival."""

    @abstractmethod
    def commit(self, last_arrival: int, *, is_shown: bool) -> None:
        """`is_shown` says that a table's head has that arrival, or that it has not moved."""

    def take_entries(self) -> list[bytes]:
        """The entries of others that `begin` or `read_journal` has found."""
        return []

    def read_journal(self) -> None:  # noqa: B027
        """Between transactions."""

    def write_journal(self, entry: bytes) -> None:  # noqa: B027
        """At most once in a transaction."""

    @abstractmethod
    def undo(self, error: Exception) -> Exception:
        """Ends a transaction that has failed, and returns what its caller is to be told."""

    def recover(self) -> bool:
        """Mends a broken link, or raises `Unavailable`. Returns whether a commit in doubt has happened."""
        return False

    def empty_log(self) -> bool:
        """Returns whether the store's files are now rid of what has been deleted."""
        return False

    @abstractmethod
    def close(self) -> None: ...


def open_backend(location: Path | str, *, is_exclusive: bool) -> Backend:
    if isinstance(location, Path):
        from cdc.store.sqlite.backend import SqliteBackend

        return SqliteBackend(location)
    from cdc.store.postgres.backend import PostgresBackend

    return PostgresBackend(location, is_exclusive=is_exclusive)
