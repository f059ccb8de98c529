"""Writes rows as the JSON array of a record set."""

import base64
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec

from cdc.model.errors import ErrorCode, Refused
from cdc.model.fields import BINARIES, DECIMALS, FLOATS, INTEGER_BITS
from cdc.model.shapes import find_name
from cdc.store.queries.jobs import MAX_RESULT_BYTES, BinaryFormat, DataFormat, Field, Layout

_CHUNK_BYTES = 128 << 10
_CELL_BYTES = 16
"""What a value counts beside its length."""
_VALUE_TYPES = {
    frozenset({int}): "bigint",
    frozenset({float}): "double",
    frozenset({int, float}): "double",
    frozenset({bytes}): "varbinary",
    frozenset({str}): "varchar",
    frozenset(): "varchar",
}
_HELD: dict[str, set[type]] = {
    **{name: {int} for name in ("bit", *INTEGER_BITS)},
    **{name: {float} for name in FLOATS},
    **{name: {int, float} for name in DECIMALS},
    **{name: {bytes} for name in BINARIES},
}
"""What the store gives back for each declared type, where that is not text."""
_TOO_LARGE = (
    f"The result is larger than {MAX_RESULT_BYTES >> 20} MiB."
    ' Ask for fewer rows, or set "returnCursor" and fetch them in parts from the cursor.'
)

_ESCAPED = re.compile(r'["\\\x00-\x1f]')
_NO_JSON = (msgspec.DecodeError, RecursionError)

# A UNION can put any text into a payload's column. The check builds no objects.
_as_json = msgspec.json.Decoder(msgspec.Raw).decode
_encoder = msgspec.json.Encoder()


class RecordWriter:
    def __init__(self, fields: list[Field], layout: Layout, send: Callable[[memoryview], None]) -> None:
        self.count = 0
        self._send = send
        self._row_bytes = _CELL_BYTES * len(fields)
        self._sent = 0
        self._seen: set[tuple[int, type]] = set()
        self._fields = fields

        names = distinct_names([field.name for field in fields])
        included = {find_name(name, names, "The result") for name in layout.include_fields} or range(len(names))
        excluded = {find_name(name, names, "The result") for name in layout.exclude_fields}
        self._places = [place for place in range(len(names)) if place in included and place not in excluded]
        self._names = [names[place] for place in self._places]
        self._record = _record_type(tuple(self._names), layout.data_format)
        self._payloads = [place for place in self._places if fields[place].type == "json"]
        # The type speaks of the payload, under any alias, and not of a user's JSON field beside it.
        typed = [place for place in self._payloads if len(self._payloads) == 1 or names[place] == "source_payload"]
        has_type = "source_payload_type" in names
        self._payload_types = {place: names.index("source_payload_type") for place in typed if has_type}
        self._bits = [place for place in self._places if fields[place].type == "bit"]
        self._decimals = [place for place in self._places if fields[place].is_strict and fields[place].type in DECIMALS]

        self._converters: dict[type, Callable[[Any], object]] = {
            bytes: lambda content: _blob(content, layout.binary_format),
            float: _json_float,
        }
        if layout.number_format == "string":
            self._decimals = []
            self._converters |= {int: str, float: lambda number: str(_json_float(number))}

    def add_all(self, rows: Iterable[Sequence[Any]]) -> Sequence[Any]:
        """Returns the last row, or an empty one. Values after those of the fields are passed over."""
        row: Sequence[Any] = ()
        chunk, size, row_bytes = [], 0, self._row_bytes
        for row in rows:
            chunk.append(row)
            size += row_bytes
            for value in row:
                if type(value) is str or type(value) is bytes:
                    size += len(value)
            if size >= _CHUNK_BYTES:
                self._encode(chunk)
                chunk, size = [], 0
                # Where cores are short, a live change would else wait for the end of this turn at each of its steps.
                os.sched_yield()
        if chunk:
            self._encode(chunk)
        return row

    def finish(self) -> list[Field]:
        self._write(b"]" if self._sent else b"[]")
        return [Field(name, self._type_of(place)) for name, place in zip(self._names, self._places, strict=True)]

    def _convert(self, columns: list[tuple[Any, ...]], place: int) -> Sequence[object]:
        column, converters = columns[place], self._converters
        kinds = set(map(type, column))
        self._seen.update(zip(repeat(place), kinds))
        values: Sequence[object] = column
        if not kinds.isdisjoint(converters):
            values = [converters[type(value)](value) if type(value) in converters else value for value in column]
        if place in self._bits:
            return [bool(own) if own in (0, 1) else value for own, value in zip(column, values, strict=True)]
        if str in kinds and (place in self._payloads or place in self._decimals):
            types = columns[self._payload_types[place]] if place in self._payload_types else ["json"] * len(column)
            if kinds == {str} and set(types) == {"json"}:
                with suppress(*_NO_JSON):
                    return list(map(_as_json, column))
            return [
                _payload(own) if kind == "json" and type(own) is str else value
                for own, value, kind in zip(column, values, types, strict=True)
            ]
        return values

    def _type_of(self, place: int) -> str:
        seen = frozenset(kind for kind in (int, float, str, bytes) if (place, kind) in self._seen)
        declared = self._fields[place].type
        if self._fields[place].is_strict and declared != "variant":
            return declared
        # The parts of a UNION may differ from its declared type.
        if declared == "json" or (declared and seen <= _HELD.get(declared, {str})):
            return declared
        return _VALUE_TYPES.get(seen, "variant")

    def _encode(self, rows: list[Sequence[Any]]) -> None:
        """Whole columns convert much faster than single values."""
        self.count += len(rows)
        columns = list(zip(*rows, strict=True))
        converted = [self._convert(columns, place) for place in self._places]
        records = map(self._record, *converted) if converted else repeat(self._record(), len(rows))
        content = bytearray()
        _encoder.encode_into(list(records), content)
        # The chunks join into one array.
        content[0] = ord("," if self._sent else "[")
        self._write(memoryview(content)[:-1])

    def _write(self, content: bytes | memoryview) -> None:
        self._sent += len(content)
        if self._sent > MAX_RESULT_BYTES:
            raise Refused(_TOO_LARGE, ErrorCode.LIMIT_EXCEEDED)
        self._send(memoryview(content))


@lru_cache(maxsize=16)
def _record_type(names: tuple[str, ...], data_format: DataFormat) -> Callable[..., object]:
    """A struct is made in a fifth of the time of a dict, but cannot have a name that JSON has to escape."""
    if data_format == "objects" and any(_ESCAPED.search(name) for name in names):
        return lambda *values: dict(zip(names, values, strict=True))
    own = [f"field{place}" for place in range(len(names))]
    renamed = dict(zip(own, names, strict=True)) if data_format == "objects" else None
    return msgspec.defstruct("Record", own, rename=renamed, array_like=data_format == "arrays", gc=False)


def distinct_names(names: list[str]) -> list[str]:
    """A repeated name gets a number, as in `id_2`, so that an object holds every value."""
    taken = set(names)
    distinct: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in distinct or (number > 1 and candidate in taken):
            number += 1
            candidate = f"{name}_{number}"
        distinct[candidate] = None
    return list(distinct)


def _json_float(number: float) -> float | str:
    # NaN never comes as a float.
    return number if math.isfinite(number) else "Infinity" if number > 0 else "-Infinity"


def json_binary(content: bytes, binary_format: BinaryFormat) -> str | list[int]:
    if binary_format == "byteArray":
        return list(content)
    return content.hex().upper() if binary_format == "hex" else base64.b64encode(content).decode()


def _blob(content: bytes, binary_format: BinaryFormat) -> str | list[int]:
    if len(content) * {"base64": 4 / 3, "hex": 2, "byteArray": 4}[binary_format] > MAX_RESULT_BYTES:
        raise Refused(_TOO_LARGE, ErrorCode.LIMIT_EXCEEDED)
    return json_binary(content, binary_format)


def _payload(text: str) -> msgspec.Raw | str:
    try:
        return _as_json(text)
    except _NO_JSON:
        return text
