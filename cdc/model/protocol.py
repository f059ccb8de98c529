"""What agent and hub say to each other: MessagePack over HTTP, always asked by the agent.

Rules:

- Within a version, fields may be added with defaults, and unknown ones are ignored. Nothing else changes.
- Every message is complete in itself, so any of them can be lost or repeated.
- The hub appends a batch only if it follows the hub's last one by both sequence and tag. A tag is random, so two
  spools that gave the same number to different events cannot pass for each other.
- A stream that the hub does not mention is not deleted: the hub may have been restored from a backup.
"""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from cdc.model.shapes import Shape
from cdc.model.source import SourceInfo

VERSION = 1
PATH = f"/agent/v{VERSION}"
MEDIA_TYPE = "application/vnd.msgpack"

POLL_SECONDS = 5.0
"""The longest that the hub holds a poll for orders."""
OFFLINE_SECONDS = 10.0
"""An agent that has been silent for this long is offline."""
MAX_EVENT_BYTES = 900 << 20
"""SQLite stores no value above a billion bytes."""
BATCH_PREFIX = "batch/"
"""Of the keys of a spool's batches."""

Phase: TypeAlias = Literal["initializing", "jumpstarting", "running", "failed"]
ResyncMode: TypeAlias = Literal["copy", "backfill", "skip"]


class Hello(Struct, frozen=True):
    connection: Annotated[str, Meta(min_length=1, max_length=64)]
    spool_id: str
    run_id: str
    source: SourceInfo
    other_servers: tuple[SourceInfo, ...] = ()


class Head(Struct, frozen=True):
    """How far the hub has got with a stream."""

    sequence: int = 0
    tag: int = 0
    epoch: int = 0
    shape_count: int = 0
    highest_point: int = 0
    """No stored position has a higher first part."""


class Order(Struct, frozen=True):
    identity: str
    definition: dict[str, Any]
    epoch: int
    """The time of the latest resync in milliseconds, or 0."""
    attempt: int
    """The time at which the stream was last started after a failure, or 0."""
    paused: bool
    started: bool
    """Some spool has begun to capture it."""
    head: Head
    resync_mode: ResyncMode = "copy"
    """Of the latest resync."""
    backfill_filter: str = ""


class Poll(Struct, frozen=True):
    hello: Hello
    revision: int
    """Of the orders that the agent has. The hub answers at once if its own differ."""


class Orders(Struct, frozen=True):
    revision: int
    streams: list[Order] = []
    deleted: list[str] = []
    rejected: dict[str, str] = {}
    """Streams that the agent reported and the hub cannot take, with the reason."""
    checks: dict[str, list[dict[str, Any]]] = {}
    """Definitions on which the hub wants a verdict before it creates them."""
    dismissed: bool = False
    """The connection has been deleted."""
    inquiries: dict[str, str] = {}
    """Each with the stream about whose table the hub has questions, or with "" for questions about the source."""


class Verdict(Struct, frozen=True):
    error: str = ""
    error_code: int = 0
    definitions: list[dict[str, Any]] = []
    warnings: list[str] = []


class Gap(Struct, frozen=True):
    """Changes that a resync passed over without a fresh copy."""

    epoch: int
    after_sequence: int
    mode: ResyncMode
    cause: str


class StreamReport(Struct, frozen=True):
    identity: str
    epoch: int
    attempt: int
    phase: Phase
    message: str = ""
    warnings: tuple[str, ...] = ()
    sequence: int = 0
    copy_end: int = 0
    """The sequence at which the latest copy was complete."""
    copied_rows: int = 0
    estimated_rows: int | None = None
    definition: dict[str, Any] | None = None
    """Given for a stream that the orders lack, so that the hub can adopt it."""
    declared: bool = False
    """It comes from the agent's command line, and no hub has accepted it yet."""
    gaps: tuple[Gap, ...] = ()
    """The latest ones."""


class Report(Struct, frozen=True):
    hello: Hello
    revision: int = 0
    """Of the orders that have been carried out."""
    streams: list[StreamReport] = []
    verdicts: dict[str, Verdict] = {}
    trouble: str = ""
    bytes_read: int = 0
    retained_bytes: int | None = None
    spool_bytes: int = 0
    lag_seconds: float = 0.0
    """The age of the oldest change that the agent has seen and the hub has not stored."""
    server: str = ""
    """The host and port that the agent reads, or is trying."""
    notices: tuple[str, ...] = ()
    """Trouble that concerns no stream."""
    spool_limit: int = 0
    is_hung: bool = False
    """Capture has long been in one step. `trouble` says which, and `lag_seconds` is at least that long."""


class ShapeRecord(Struct, frozen=True):
    number: int
    first_sequence: int
    epoch: int
    shape: Shape
    """With only the stream's columns, in the order of its events' fields."""


class Batch(Struct, frozen=True):
    """Consecutive events of one stream, as both the spool and the wire hold them."""

    first: int
    count: int
    epoch: int
    previous_tag: int
    tag: int
    time_ms: int
    watermark: str
    highest_point: int
    raw_bytes: int
    events: bytes
    """One Zstandard frame with a checksum, of the events' JSON with a line feed between them."""

    @property
    def last(self) -> int:
        return self.first + self.count - 1


class Part(Struct, frozen=True):
    identity: str
    after: Head | None = None
    """Where the agent believes the hub to be. Without it, the part only asks."""
    batches: list[Batch] = []
    shapes: list[ShapeRecord] = []
    watermark: Annotated[str, Meta(pattern=r"^([0-9A-F]{16}-[0-9A-F]{8,})?$")] = ""
    """With these batches, the stream is whole up to this position."""


class Push(Struct, frozen=True):
    hello: Hello
    parts: list[Part]


class Receipt(Struct, frozen=True):
    heads: dict[str, Head]
    """Durable, for each stream that the hub knows."""


class Question(Struct, frozen=True):
    """`cdc.verify.remote` and `cdc.doctor.questions` have the subjects. Without a number there is none yet."""

    number: int = 0
    subject: str = ""
    argument: bytes = b""
    ended: bool = False


class Answer(Struct, frozen=True):
    """It also asks for the next question. Without a number it only asks."""

    hello: Hello
    inquiry: str
    number: int = 0
    body: bytes = b""
    error: str = ""
    error_code: int = 0


class SpoolRequest(Struct, frozen=True):
    """From an agent whose spool is in the hub's store. Its parts are carried out in this order, in one transaction."""

    hello: Hello
    claim: bool = False
    """This run takes the spool over. From then on, any other run's requests are refused."""
    mask_key: bytes = b""
    """It is kept if the store has none yet."""
    serial: int = 0
    """Counts a run's commits from 1, so that a repeated one is recognised."""
    entries: dict[str, bytes | None] = {}
    """None removes an entry."""
    wanted: list[str] = []
    """The keys of entries to return."""


class SpoolReply(Struct, frozen=True):
    size: int
    entries: dict[str, bytes] = {}
    """Those that were wanted and exist. After a claim, all but the batches."""
    mask_key: bytes = b""


class Failure(Struct, frozen=True):
    """The body of every answer other than 200."""

    code: int
    message: str
