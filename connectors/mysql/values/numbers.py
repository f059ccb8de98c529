"""Integers, floats, decimals, BIT and YEAR."""

import struct
from math import isfinite
from typing import Final

from msgspec.json import encode

from connectors.mysql.values.types import Unpacker

_SINGLE: Final = struct.Struct("<f")
_DOUBLE: Final = struct.Struct("<d")
_SMALLEST_NORMAL_SINGLE: Final = 2.0**-126
_ROUNDS_TWICE: Final = 7.038531e-26
"""Read as a double and then narrowed, it is another single than when it is read as one."""

_INTEGER_FORMATS: Final = {1: "<b", 2: "<h", 4: "<i", 8: "<q"}
_BYTES_FOR_DIGITS: Final = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)


def integer_unpacker(size: int, unsigned: bool) -> Unpacker:
    if size not in _INTEGER_FORMATS:
        return lambda data, at: (b"%d" % int.from_bytes(data[at : at + size], "little", signed=not unsigned), at + size)
    signed_format = _INTEGER_FORMATS[size]
    unpack = struct.Struct(signed_format.upper() if unsigned else signed_format).unpack_from
    return lambda data, at: (encode(unpack(data, at)[0]), at + size)


def bit_unpacker(bits: int) -> Unpacker:
    size = (bits + 7) // 8
    return lambda data, at: (encode_bits(data[at : at + size]), at + size)


def encode_bits(raw: bytes) -> bytes:
    return b"%d" % int.from_bytes(raw)


def unpack_year(data: bytes, at: int) -> tuple[bytes, int]:
    return b"%d" % (data[at] and data[at] + 1900), at + 1


def float_unpacker(size: int, minus_zero: bool) -> Unpacker:
    """MariaDB can store minus zero, but SELECT shows it as 0."""
    unpack, to_cell = (_SINGLE.unpack_from, single_cell) if size == 4 else (_DOUBLE.unpack_from, double_cell)
    # Adding minus zero changes nothing, and adding zero changes only minus zero.
    zero = -0.0 if minus_zero else 0.0
    return lambda data, at: (to_cell(unpack(data, at)[0] + zero), at + size)


def double_cell(value: float) -> bytes:
    if not isfinite(value):
        return b'"NaN"' if value != value else b'"Infinity"' if value > 0 else b'"-Infinity"'
    text = b"%r" % value
    # Many JSON parsers read "-0" as the integer 0, which has no sign.
    return text if text == b"-0.0" else text.removesuffix(b".0")


def single_cell(value: float) -> bytes:
    """The fewest digits that give this single again."""
    # Any six digits survive a normal single, so fewer show as trailing zeros.
    for digits in range(1 if abs(value) < _SMALLEST_NORMAL_SINGLE else 6, 9):
        short = float("%.*g" % (digits, value))  # noqa: UP031 - twice as fast
        if _SINGLE.unpack(_SINGLE.pack(short))[0] == value and abs(short) != _ROUNDS_TWICE:
            return double_cell(short)
    return double_cell(float(f"{value:.9g}"))


def decimal_unpacker(precision: int, scale: int) -> Unpacker:
    """A decimal is big-endian groups of nine digits, with a shorter group at either end.

    Its first bit is set unless it is negative, and then all its bits are inverted.
    """
    if not 0 <= scale <= precision or not precision:
        raise ValueError("an impossible decimal")
    whole = precision - scale
    groups = [digits for digits in [whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9] if digits]
    size = bits_left = sum(_BYTES_FOR_DIGITS[digits] for digits in groups)
    steps = []
    for digits in groups:
        bits_left -= _BYTES_FOR_DIGITS[digits]
        steps.append((10**digits, 8 * bits_left, 256 ** _BYTES_FOR_DIGITS[digits] - 1))
    sign_bit, unit = 1 << 8 * size - 1, 10**scale
    # With no scale, the remainder is formatted as nothing.
    positive = b'"%%d.%%0%dd"' % scale if scale else b'"%d%.0a"'
    negative = b'"-' + positive[1:]
    # Most values have one group on each side of the point, and need no arithmetic.
    fraction_bits = 8 * _BYTES_FOR_DIGITS[min(scale, 9)]
    fraction_mask = (1 << fraction_bits) - 1
    small = 10**9 << fraction_bits if scale <= 9 else 0
    from_bytes = int.from_bytes

    def unpack(data: bytes, at: int) -> tuple[bytes, int]:
        end = at + size
        packed = from_bytes(data[at:end]) - sign_bit
        if 0 <= packed < small:
            return positive % (packed >> fraction_bits, packed & fraction_mask), end
        bits = packed if packed >= 0 else ~packed
        unscaled = 0
        for factor, shift, mask in steps:
            unscaled = unscaled * factor + (bits >> shift & mask)
        return (negative if packed < 0 and unscaled else positive) % divmod(unscaled, unit), end

    return unpack
