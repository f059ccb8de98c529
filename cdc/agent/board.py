"""What the agent's threads tell each other. Each field has one writer, which replaces its value whole."""

import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from cdc.model.errors import CdcError
from cdc.model.protocol import Head, Orders, Verdict
from cdc.model.source import ReaderStatus
from cdc.model.streams import StreamDefinition


class Step(NamedTuple):
    """What the capture thread is doing."""

    doing: str
    began: float
    patience: float
    """After so many seconds it counts as hung."""


@dataclass
class Board:
    # From the thread that polls for orders.
    orders: Orders | None = None
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    # From the thread that pushes.
    acknowledged: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For each stream, its chain and the hub's last sequence in it."""
    forks: dict[str, Head] = field(default_factory=dict)
    """The hub's heads that the spool cannot continue."""
    oldest_unsent_ms: int | None = None

    # From the thread that looks for new tables.
    discovered: dict[str, StreamDefinition] = field(default_factory=dict)
    notices: tuple[str, ...] = ()

    # From the capture thread.
    declared: frozenset[str] | None = None
    """The keys of the declarations that have been dealt with, once those of the start have."""
    revision_done: int = 0
    trouble: str = ""
    step: Step | None = None
    waits: dict[str, str] = field(default_factory=dict)
    reader: ReaderStatus = field(default_factory=ReaderStatus)
    spool_bytes: int = 0
    spool_limit: int = 0
    source_lag_seconds: float = 0.0

    fatal: CdcError | None = None
    stopping: threading.Event = field(default_factory=threading.Event)
    wake_capture: threading.Event = field(default_factory=threading.Event)
    wake_push: threading.Event = field(default_factory=threading.Event)
    wake_report: threading.Event = field(default_factory=threading.Event)

    def hung_seconds(self) -> float:
        """How long the capture thread's step has lasted, if that is too long, and else 0."""
        step = self.step
        return lasted if step and (lasted := time.monotonic() - step.began) > step.patience else 0.0

    def capture_trouble(self) -> str:
        """A thread that hangs cannot tell of it, so the one that asks does."""
        if (step := self.step) and (seconds := self.hung_seconds()):
            return f"Capture has been stuck for {seconds // 60:,.0f} minutes, while {step.doing}."
        return self.trouble

    def stop(self, fatal: CdcError | None = None) -> None:
        self.fatal = self.fatal or fatal
        for event in (self.stopping, self.wake_capture, self.wake_push, self.wake_report):
            event.set()
