"""What the hub asks of a worker, and what it gets back.

A worker's first frame says where the store is. Then a job goes in as one frame. Out come two: the rows as a JSON
array, and the outcome. A large array is left in the worker's file instead, and its frame is empty.
"""

import re
import struct
from collections.abc import Iterable
from typing import IO, Any, Literal, TypeAlias

from msgspec import Struct

from cdc.model.fields import DECLARED, UserField

MAX_RESULT_BYTES = 256 << 20
MAX_SCRATCH_BYTES = 8 << 30
MAX_EDITED_ROWS = 50_000
MAX_EDITED_BYTES = 32 << 20
"""What one request may insert, update and delete, as other writers wait for it."""

PAYLOAD_TYPE = "PAYLOAD_TEXT"
"""How `source_payload` is declared. SQLite treats it as TEXT, and carries the name through aliases and subqueries."""

PAYLOAD = "payload"
DECIMAL_TEXT = "_cdc_decimal"
"""Declared types on PostgreSQL, besides FairCom's. The second is a stream's decimal, a string in the API."""

SHARED_TABLE = "mqtt_msg"
AUDIT_TABLE = "_cdc_audit"
AUDIT_VIEW = "sysaudit"
"""The name under which an admin's SQL reads the audit table."""
ASSET_FUNCTION = re.compile("get_asset_ids?(_stable|_immutable)?")
"""Each reads the Historian's table `asset`."""

_FIELD_TYPES = {"INTEGER": "bigint", "REAL": "double", "TEXT": "varchar", PAYLOAD_TYPE: "json"} | {
    declared: name for name, declared in DECLARED.items()
}
_SERVER_TYPES = {
    **dict.fromkeys(("int2", "int4", "int8", "oid"), "bigint"),
    **dict.fromkeys(("float4", "float8"), "double"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    **dict.fromkeys(("timestamp", "timestamptz"), "timestamp"),
    "bool": "bit",
    "numeric": "number",
    "bytea": "varbinary",
    "date": "date",
    "time": "time",
}

_HEADER = struct.Struct("!I")
_WORD = re.compile("[a-z0-9_]+")

Value: TypeAlias = bool | int | float | str | None
DataFormat: TypeAlias = Literal["objects", "arrays"]
NumberFormat: TypeAlias = Literal["number", "string"]
BinaryFormat: TypeAlias = Literal["hex", "base64", "byteArray"]


class Server(Struct, frozen=True):
    """A store in PostgreSQL."""

    parameters: dict[str, Any]
    """For `psycopg.connect`."""
    schema: str
    sql_password: str
    """Set if someone else has made the role under which users' SQL runs."""


class Field(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    """FairCom's name for it, or empty if only the values can tell."""
    is_strict: bool = False
    """Whether the store vouches for the type. A decimal or NaN can then be given as its text."""


class Layout(Struct, frozen=True):
    data_format: DataFormat
    number_format: NumberFormat
    binary_format: BinaryFormat
    include_fields: list[str]
    exclude_fields: list[str]


class Reach(Struct, frozen=True):
    """What an account that is no admin may read. Names are in lower case."""

    username: str
    whole: list[str]
    """Tables and views."""
    topic_views: dict[str, str]
    """The topic of each view that may be read although the shared table behind it may not."""


class Visible(Struct, frozen=True):
    """A table or view that an account may read."""

    name: str
    table: str
    """The one that holds its rows."""
    types: dict[str, str] = {}
    """From `declared_types`, if the statement mentions it."""


class Statement(Struct, frozen=True):
    sql: str
    values: list[Value]
    names: list[str]
    """One for each value, or none."""
    qualifiers: list[str]
    """Names of owners and databases that may precede a table's name. The first owns every table."""
    reach: Reach | None
    """None for an admin. `guard.select` enforces it."""
    visible: list[Visible] = []
    """Only on PostgreSQL, where a statement's sign-in cannot look into the catalogue."""


class Relation(Struct, frozen=True, tag=True):
    """An integration table or its view."""

    table_id: int
    name: str
    filter: str
    topic: str | None = None
    """Set for the view of an automatic topic."""


class SavedResult(Struct, frozen=True, tag=True):
    path: str
    fields: list[Field]


class Select(Struct, frozen=True, tag=True):
    statement: Statement
    layout: Layout
    skip: int
    limit: int | None


class Save(Struct, frozen=True, tag=True):
    """Writes a statement's whole result to a file, so that a cursor on it needs no open transaction."""

    statement: Statement
    path: str


class Scan(Struct, frozen=True, tag=True):
    """Moves by `skip` rows, which may be negative, and then reads up to `limit` rows."""

    source: Relation | SavedResult
    layout: Layout
    position: int | None
    """The gap that follows the row with this id, or None for the end."""
    skip: int
    limit: int | None
    backwards: bool


class Gather(Struct, frozen=True, tag=True):
    """Works out the rows of an INSERT, UPDATE or DELETE, as `edits` describes."""

    statement: Statement
    original: str
    """The UPDATE or DELETE, which is compiled and never run."""


Job: TypeAlias = Select | Save | Scan | Gather


class Done(Struct, frozen=True, tag=True):
    fields: list[Field]
    count: int
    more: bool = False
    position: int = 0


class Failed(Struct, frozen=True, tag=True):
    message: str
    code: int


class OutOfMemory(Struct, frozen=True, tag=True):
    pass


Outcome: TypeAlias = Done | Failed | OutOfMemory


def write_frames(pipe: IO[bytes], *frames: bytes | bytearray) -> None:
    for frame in frames:
        pipe.write(_HEADER.pack(len(frame)))
        pipe.write(frame)
    pipe.flush()


def read_frame(pipe: IO[bytes]) -> bytes:
    (size,) = _HEADER.unpack(_read_exactly(pipe, _HEADER.size))
    return _read_exactly(pipe, size)


def _read_exactly(pipe: IO[bytes], size: int) -> bytes:
    content = pipe.read(size)
    if len(content) < size:
        raise EOFError
    return content


def mentioned(sql: str, names: Iterable[str]) -> set[str]:
    """The names whose words all occur in the SQL. It reads no other table, whatever its quoting."""
    words = set(_WORD.findall(sql.casefold()))
    if any(map(ASSET_FUNCTION.fullmatch, words)):
        words.add("asset")
    return {name for name in names if words.issuperset(_WORD.findall(name.casefold()))}


def field_type(declared: str) -> str:
    """FairCom's name for a column's declared type."""
    return _FIELD_TYPES.get(declared, "")


def declared_types(fields: Iterable[UserField]) -> dict[str, str]:
    """Of an integration table's columns, where PostgreSQL's own type says too little."""
    return {"source_payload": PAYLOAD, "log": "varchar"} | {field.name: field.type for field in fields}


def server_field_type(server_type: str, declared: str) -> str:
    """FairCom's name for the type of a column in PostgreSQL."""
    return {PAYLOAD: "json", DECIMAL_TEXT: "varchar"}.get(declared, declared) or _SERVER_TYPES.get(
        server_type, "varchar"
    )


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
