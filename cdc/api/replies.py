"""Turns a reply into JSON text, without holding a large record set in memory."""

import asyncio
import os
import secrets
from collections.abc import AsyncGenerator
from contextlib import closing
from io import BytesIO
from typing import IO, Any, Self

import msgspec
from starlette.responses import Response, StreamingResponse

from cdc.model.errors import CdcError, ErrorCode

_MEDIA_TYPE = "application/json"
_CHUNK_BYTES = 256 << 10
_MAX_MESSAGE_LENGTH = 2000


class Verbatim:
    """A file that holds one JSON value. It goes into the reply byte for byte, and is then closed."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file


class CodedWarning(str):
    """A warning for which FairCom has a number. Other warnings have the code 0."""

    code: int

    def __new__(cls, message: str, code: ErrorCode) -> Self:
        warning = super().__new__(cls, message)
        warning.code = code
        return warning


def describe_warning(warning: str) -> dict[str, object]:
    # FairCom's manual has both spellings.
    code, message = getattr(warning, "code", 0), str(warning)
    return {"warningCode": code, "warningMessage": message, "code": code, "message": message}


def describe_error(error: CdcError) -> dict[str, object]:
    message = str(error).encode(errors="replace").decode()
    if len(message) > _MAX_MESSAGE_LENGTH:
        message = f"{message[: _MAX_MESSAGE_LENGTH // 2]} … {message[-_MAX_MESSAGE_LENGTH // 2 :]}"
    return {"result": {}, "errorCode": error.code, "errorMessage": message}


class Reply:
    """The JSON text of a reply. It can be read once, whole or in chunks."""

    def __init__(self, reply: dict[str, Any] | Verbatim, *, pretty: bool = False) -> None:
        marker = secrets.token_hex(16)
        spliced: list[IO[bytes]] = []

        def hold_place(value: object) -> str:
            if not isinstance(value, Verbatim):
                raise NotImplementedError(type(value))
            spliced.append(value.file)
            return marker

        text = msgspec.json.encode(reply, enc_hook=hold_place)
        if pretty:
            text = msgspec.json.format(text, indent=2) + b"\n"
        first, *rest = (BytesIO(part) for part in text.split(f'"{marker}"'.encode()))
        self._parts = [first, *(part for pair in zip(spliced, rest, strict=True) for part in pair)]
        self.size = sum(part.seek(0, os.SEEK_END) for part in self._parts)
        for part in self._parts:
            part.seek(0)

    def read(self) -> bytes:
        with closing(self):
            return b"".join(part.read() for part in self._parts)

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        with closing(self):
            if self.size <= _CHUNK_BYTES:
                yield self.read()
                return
            # The files have just been written, so reading them takes less than a trip to a thread.
            for part in self._parts:
                while chunk := part.read(_CHUNK_BYTES):
                    yield chunk
                    await asyncio.sleep(0)

    def close(self) -> None:
        for part in self._parts:
            part.close()

    def response(self, status: int = 200) -> Response:
        if self.size <= _CHUNK_BYTES:
            return Response(self.read(), status, media_type=_MEDIA_TYPE)
        return StreamingResponse(self.chunks(), status, {"content-length": str(self.size)}, _MEDIA_TYPE)
