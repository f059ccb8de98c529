"""Sends actions to a hub. It uses the standard library, which imports in a fraction of an HTTP package's time."""

import http.client
import logging
import os
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from cdc.model.errors import CdcError, ErrorCode, Refused, Unavailable
from cdc.support.tls import TlsFiles, client_context

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8080"
TIMEOUT_SECONDS = 90

log = logging.getLogger("cdc.client")


class _Warning(Struct):
    message: str


class _DebugInfo(Struct):
    warnings: list[_Warning] = []


class _Reply(Struct, rename="camel"):
    error_code: int
    error_message: str
    result: Any
    auth_token: str | None = None
    debug_info: _DebugInfo = msgspec.field(default_factory=_DebugInfo)


class Connection:
    """Threads may share it."""

    def __init__(
        self,
        url: str | None = None,
        *,
        username: str | None = None,
        password: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._url = urlsplit(url or os.environ.get("CDC_HUB", DEFAULT_URL))
        if self._url.scheme not in ("http", "https") or not self._url.hostname or "@" in self._url.netloc:
            raise Refused(f"A hub's URL looks like {DEFAULT_URL}. The account is given apart from it.")
        self._username = username or os.environ.get("CDC_USERNAME", "admin")
        self._password = password or os.environ.get("CDC_PASSWORD")
        if not self._password:
            raise Refused("Give a password, or set CDC_PASSWORD.", ErrorCode.BAD_CREDENTIALS)
        self._tls = None
        if self._url.scheme == "https":
            files = os.getenv("CDC_HUB_CERT"), os.getenv("CDC_HUB_KEY"), ca_file or os.getenv("CDC_HUB_CA")
            self._tls = client_context(TlsFiles(*(Path(file) if file else None for file in files)))
        elif ca_file:
            raise Refused("ca_file needs a URL that starts with https://.")
        self._token: str | None = None

    def call(self, action: str, /, **params: object) -> dict[str, Any]:
        """Returns any action's result. Raises `Refused`, or `Unavailable` if the outcome is unknown."""
        return self.ask(dict[str, Any], action, params)

    def ask(self, answer: type[T], action: str, params: Mapping[str, object], timeout: float = TIMEOUT_SECONDS) -> T:
        reply = self._post(answer, action, params, timeout) if self._token else None
        if reply is None or reply.error_code == ErrorCode.TOKEN_UNKNOWN:
            self._token = None
            account = {"username": self._username, "password": self._password}
            self._token = _checked(self._post(Raw, "createSession", account, timeout)).auth_token
            reply = self._post(answer, action, params, timeout)
        result: T = _checked(reply).result
        return result

    def _post(self, answer: type, action: str, params: object, timeout: float) -> _Reply:
        # A kept connection may have been closed meanwhile, and not every action can be tried again.
        host = self._url.netloc
        if self._tls:
            link: http.client.HTTPConnection = http.client.HTTPSConnection(host, timeout=timeout, context=self._tls)
        else:
            link = http.client.HTTPConnection(host, timeout=timeout)
        body = msgspec.json.encode({"action": action, "authToken": self._token, "params": params})
        try:
            with closing(link):
                link.request("POST", f"{self._url.path.rstrip('/')}/api", body, {"Content-Type": "application/json"})
                response = link.getresponse()
                content = response.read()
        except ssl.SSLCertVerificationError as error:
            raise Refused(
                f"The certificate of the hub at {host} is not trusted: {error.verify_message}. "
                "Check the host's name, and give the authority's certificate as ca_file."
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"The hub at {host} cannot be reached: {error}.") from None
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(content, type=_reply_with(answer))
        try:
            reply = msgspec.json.decode(content, type=_reply_with(Raw))
        except msgspec.DecodeError:
            # A proxy answers like this for a hub that is restarting.
            kind = Unavailable if response.status >= 500 or response.status == 429 else Refused
            raise kind(f"{host} answered with HTTP {response.status}, and not as a hub does.") from None
        # An error's result is empty. In any other, this names what does not fit.
        return reply if reply.error_code else replace(reply, result=msgspec.json.decode(reply.result, type=answer))


@lru_cache(maxsize=64)
def _reply_with(answer: type) -> type[_Reply]:
    """So that a large result is read in one pass."""
    return cast(type[_Reply], msgspec.defstruct("Reply", [("result", answer)], bases=(_Reply,)))


def _checked(reply: _Reply) -> _Reply:
    if reply.error_code:
        code = ErrorCode.of(reply.error_code)
        is_passing = code in (ErrorCode.UNAVAILABLE, ErrorCode.TOKEN_UNKNOWN)
        kind = Unavailable if is_passing else CdcError if code == ErrorCode.INTERNAL else Refused
        raise kind(reply.error_message, code)
    for warning in reply.debug_info.warnings:
        log.warning("%s", warning.message)
    return reply
