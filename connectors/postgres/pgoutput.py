"""Decodes the replication stream, with pgoutput's protocol version 1 inside. It does no I/O.

Rules, from the chapter "Frontend/Backend Protocol" of PostgreSQL's manual:

- Each CopyData message is a keepalive (`k`) or XLogData (`w`), which wraps one pgoutput message.
- Transactions arrive whole and in commit order. A Relation message precedes a table's first change, and the first
  after its definition may have changed.
- An old tuple marked `K` holds only the key, and the NULLs that pad it are not data. One marked `O` is whole.
- A value marked `u` is a large one that did not change and was not sent.
- Whatever else arrives raises `Undecodable`. Nothing is passed over.
"""

import struct
from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct

from cdc.model.errors import Halt
from cdc.model.shapes import NOT_SENT, Row, Shape
from cdc.model.source import Change
from connectors.postgres.tuple_data import read_tuple
from connectors.postgres.values import Encoder

KIND_AT = 25
"""Where the pgoutput message begins in XLogData."""
RELATION_ID = slice(26, 30)

INSERT, UPDATE, DELETE, COMMIT = b"IUDC"
_KEY, _OLD, _NEW = b"KON"

_EPOCH_MS = 946_684_800_000
_FAULTS = (IndexError, KeyError, ValueError, struct.error)
_length_at = struct.Struct(">I").unpack_from


class Undecodable(Halt):
    def __init__(self, detail: object) -> None:
        super().__init__(f"PostgreSQL sent a log message that this version cannot read ({detail}).")


class Keepalive(Struct, frozen=True, gc=False):
    sent_up_to: int
    wants_reply: bool


class TransactionStart(Struct, frozen=True, gc=False):
    commit_lsn: int
    time_ms: int
    xid: int


class TransactionEnd(Struct, frozen=True, gc=False):
    end_lsn: int


class RelationColumn(Struct, frozen=True):
    name: str
    type_oid: int
    type_modifier: int
    in_identity: bool


class Relation(Struct, frozen=True):
    oid: int
    logs_whole_rows: bool
    columns: tuple[RelationColumn, ...]


class TypeName(Struct, frozen=True):
    oid: int
    name: str
    """With its schema, unless that is pg_catalog."""


class Truncate(Struct, frozen=True):
    oids: tuple[int, ...]


class Origin(Struct, frozen=True):
    """Says that the transaction was itself replicated from elsewhere. It holds no data."""


Message: TypeAlias = Keepalive | TransactionStart | TransactionEnd | Relation | TypeName | Truncate | Origin


def parse(message: bytes) -> Message:
    """Any message other than a row's, for which there is `RowDecoder`."""
    at = KIND_AT + 1
    try:
        if message[:1] == b"k":
            sent_up_to, _, wants_reply = struct.unpack(">xQq?", message)
            return Keepalive(sent_up_to, wants_reply)
        match message[:1] + message[KIND_AT:at]:
            case b"wB":
                commit_lsn, time_us, xid = struct.unpack_from(">QqI", message, at)
                return TransactionStart(commit_lsn, time_us // 1000 + _EPOCH_MS, xid)
            case b"wC":
                return TransactionEnd(struct.unpack_from(">xQQq", message, at)[1])
            case b"wR":
                return _parse_relation(message, at)
            case b"wY":
                schema, name_at = _string(message, at + 4)
                name, _ = _string(message, name_at)
                return TypeName(_length_at(message, at)[0], f"{schema}.{name}" if schema else name)
            case b"wT":
                return Truncate(struct.unpack_from(f">{_length_at(message, at)[0]}I", message, at + 5))
            case b"wO":
                return Origin()
            case unknown:
                raise Undecodable(f"its type is {unknown!r}")
    except _FAULTS as fault:
        raise Undecodable(fault) from None


def status_update(confirmed: int, time_ms: int, wants_reply: bool) -> bytes:
    return struct.pack(">cQQQq?", b"r", confirmed, confirmed, confirmed, (time_ms - _EPOCH_MS) * 1000, wants_reply)


def _string(message: bytes, at: int) -> tuple[str, int]:
    end = message.index(0, at)
    return message[at:end].decode(), end + 1


def _parse_relation(message: bytes, at: int) -> Relation:
    (oid,) = _length_at(message, at)
    _, at = _string(message, at + 4)
    _, at = _string(message, at)
    identity, count = struct.unpack_from(">cH", message, at)
    at += 3
    columns = []
    for _ in range(count):
        flags = message[at]
        name, at = _string(message, at + 1)
        type_oid, type_modifier = struct.unpack_from(">Ii", message, at)
        columns.append(RelationColumn(name, type_oid, type_modifier, bool(flags & 1)))
        at += 8
    return Relation(oid, identity == b"f", tuple(columns))


class RowDecoder:
    """Decodes the inserts, updates and deletes of one table in one shape."""

    def __init__(self, shape: Shape, encoders: Sequence[Encoder]) -> None:
        self.shape = shape
        self._encoders = list(encoders)

    def decode(self, message: bytes, ordinal: int) -> Change:
        shape = self.shape
        try:
            kind, marker, at = message[KIND_AT], message[30], 31
            before = after = None
            if kind != INSERT and (marker == _OLD or marker == _KEY):  # noqa: SIM109 - faster on this hot path
                before, at = read_tuple(message, at, self._encoders)
                if marker == _KEY or not shape.whole_before:
                    before = self._only_key(before)
                if kind == UPDATE:
                    marker, at = message[at], at + 1
            if marker == _NEW and kind != DELETE:
                after, at = read_tuple(message, at, self._encoders)
        except _FAULTS:
            # The fault's own text could quote a value.
            raise Undecodable(f"a row of {shape.table} is malformed") from None
        if at != len(message):
            raise Undecodable(f"a change to {shape.table} has the wrong length")
        if after is None:
            if kind != DELETE or before is None:
                raise Undecodable(f"a change to {shape.table} has no row")
            return Change(shape, ordinal, "delete", before, None)
        if kind == INSERT:
            return Change(shape, ordinal, "insert", None, after)
        if before is None:
            # No old tuple means that the key stayed the same.
            before = self._only_key(after)
        elif not all(after):
            after = [new or old for old, new in zip(before, after, strict=True)]
        return Change(shape, ordinal, "update", before, after)

    def new_key_text(self, message: bytes) -> list[str]:
        """The key that an update gave its row, as the server prints it."""
        verbatim = RowDecoder(self.shape, [b"'".__add__] * len(self._encoders)).decode(message, 0)
        return [(cell or b"")[1:].decode() for cell in self.shape.key_of(verbatim.after or [])]

    def _only_key(self, row: Row) -> Row:
        key_row: Row = [NOT_SENT] * len(row)
        for place in self.shape.key:
            key_row[place] = row[place]
        return key_row
