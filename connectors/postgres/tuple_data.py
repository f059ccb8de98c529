"""Reads pgoutput's TupleData, which is where capture spends most of its time.

An install with a C compiler turns this module into an extension, which takes a third of the time. `hatch_build.py`
compiles it by itself, so it imports nothing of ours.
"""

from collections.abc import Callable
from typing import Final

_TEXT: Final = 0x74
_NULL: Final = 0x6E
_UNCHANGED: Final = 0x75


def read_tuple(message: bytes, at: int, encoders: list[Callable[[bytes], bytes]]) -> tuple[list[bytes | None], int]:
    """A row, and where it ends, which in a message that was cut short can lie beyond that."""
    if message[at] * 256 + message[at + 1] != len(encoders):
        raise ValueError("the wrong number of columns")
    at += 2
    row: list[bytes | None] = []
    for encode in encoders:
        marker = message[at]
        if marker == _TEXT:
            start = at + 5
            if message[at + 3] or message[at + 2] or message[at + 1]:
                at = start + int.from_bytes(message[at + 1 : start], "big")
            else:
                at = start + message[at + 4]
            row.append(encode(message[start:at]))
        elif marker == _NULL:
            row.append(b"null")
            at += 1
        elif marker == _UNCHANGED:
            row.append(None)
            at += 1
        else:
            raise ValueError("an unknown mark")
    return row, at
