"""The file of a backup: named entries of any length, compressed and checksummed. `docs/backup.md` gives the format."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

import msgspec
import zstandard
from msgspec import Struct

from cdc.model.errors import ErrorCode, Refused
from cdc.support.data_dir import create_private, sync_directory

FORMAT = 1
CHUNK_BYTES = 1 << 20
LEFT_OUT = ("_cdc_api_sessions", "_cdc_session_receipts", "_cdc_broker_receipts")
"""Tables whose rows must not come back. A session may have ended since, and a new QoS 2 message would pass for a
repeat of the one whose packet id was open."""
FILE_PATHS = re.compile(r"hub\.db|secret-key|admin-password|agents/[0-9a-f]+/(mask-key|spool/cache\.db)")
"""A restore refuses a backup with any other."""
_MAGIC = b"cdc-hub backup "
_DIGEST_BYTES = 32
_END = bytes(4)


class Manifest(Struct, frozen=True):
    created: str
    version: str
    """Of the cdc-hub that made it."""
    store: Literal["sqlite", "postgresql"]
    revision: str


class FileEntry(Struct, frozen=True, tag="file"):
    path: str
    """Within the data directory."""


class TableEntry(Struct, frozen=True, tag="table"):
    """Its content is in the text format of PostgreSQL's COPY."""

    name: str
    columns: list[str]
    counters: dict[str, int]
    """For a column with a sequence, the last value that this gave."""


Entry: TypeAlias = FileEntry | TableEntry


class ArchiveWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._digest = file, hashlib.sha256()
        self._compressor = zstandard.ZstdCompressor(level=1).compressobj()
        self._write(b"%b%d\n" % (_MAGIC, FORMAT))

    def begin(self, manifest: Manifest) -> None:
        self._add_chunk(msgspec.json.encode(manifest))

    def add(self, entry: Entry, pieces: Iterable[bytes | bytearray | memoryview]) -> None:
        self._add_chunk(msgspec.json.encode(entry))
        waiting = bytearray()
        for piece in pieces:
            waiting += piece
            while len(waiting) >= CHUNK_BYTES:
                self._add_chunk(waiting[:CHUNK_BYTES])
                del waiting[:CHUNK_BYTES]
        if waiting:
            self._add_chunk(waiting)
        self._add_chunk(b"")

    def add_file(self, path: str, source: Path) -> None:
        with source.open("rb") as file:
            self.add(FileEntry(path), iter(lambda: file.read(CHUNK_BYTES), b""))

    def finish(self) -> None:
        self._write(self._compressor.compress(_END) + self._compressor.flush())
        self._file.write(self._digest.digest())

    def _add_chunk(self, chunk: bytes | bytearray) -> None:
        self._write(self._compressor.compress(len(chunk).to_bytes(4) + chunk))

    def _write(self, content: bytes) -> None:
        self._digest.update(content)
        self._file.write(content)


class ArchiveReader:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        """Reads the whole file once, so that nothing of a damaged one is ever used."""
        self._path = path
        first_line = file.readline(len(_MAGIC) + 10)
        if not (found := re.fullmatch(_MAGIC + rb"([1-9][0-9]*)\n", first_line)):
            raise Refused(f"{path} is not a backup of cdc-hub.")
        if int(found[1]) > FORMAT:
            raise Refused(f"{path} has format {int(found[1])}, from a newer cdc-hub. Upgrade cdc-hub to restore it.")
        digest, left = hashlib.sha256(), file.seek(0, os.SEEK_END) - _DIGEST_BYTES
        file.seek(0)
        while left > 0 and (piece := file.read(min(left, CHUNK_BYTES))):
            digest.update(piece)
            left -= len(piece)
        if file.read() != digest.digest():
            raise self.damaged("it fails its checksum")
        file.seek(len(first_line))
        self._content = zstandard.ZstdDecompressor().stream_reader(file, closefd=False)
        self.manifest: Manifest = self._decode(self._chunk(), Manifest)

    def entries(self) -> Iterator[tuple[Entry, Iterator[bytes]]]:
        """Each one's content is to be read to its end."""
        while header := self._chunk():
            yield self._decode(header, Entry), iter(self._chunk, b"")

    def damaged(self, detail: str) -> Refused:
        return Refused(f"The backup {self._path} is cut short or damaged: {detail}. Use another.")

    def _chunk(self) -> bytes:
        length = int.from_bytes(self._read(4))
        if length > CHUNK_BYTES:
            raise self.damaged("a chunk is too long")
        return self._read(length)

    def _read(self, length: int) -> bytes:
        try:
            content = self._content.read(length)
        except zstandard.ZstdError as error:
            raise self.damaged(str(error)) from None
        if len(content) < length:
            raise self.damaged("it ends early")
        return content

    def _decode(self, header: bytes, kind: Any) -> Any:
        try:
            return msgspec.json.decode(header, type=kind)
        except msgspec.DecodeError as error:
            raise self.damaged(str(error)) from None


@contextmanager
def writing_archive(path: Path) -> Iterator[tuple[ArchiveWriter, Path]]:
    """Also gives a directory for scratch files. The path gets the whole file, or stays as it was."""
    _check_replaceable(path)
    with tempfile.TemporaryDirectory(".partial", f".{path.name[:100]}.", path.parent) as name:
        draft = Path(name) / "backup"
        with create_private(draft) as file:
            archive = ArchiveWriter(file)
            yield archive, Path(name)
            archive.finish()
        draft.replace(path)
    sync_directory(path.parent)


@contextmanager
def reading_archive(path: Path) -> Iterator[ArchiveReader]:
    if not path.is_file():
        raise Refused(f"There is no file {path}.", ErrorCode.NOT_FOUND)
    with path.open("rb") as file:
        yield ArchiveReader(path, file)


def _check_replaceable(path: Path) -> None:
    if not path.parent.is_dir():
        raise Refused(f"There is no directory {path.parent}.", ErrorCode.NOT_FOUND)
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) in (_MAGIC, b""):
                return
    if path.exists():
        raise Refused(f"{path} exists and is no backup, so it is not replaced. Give another name.", ErrorCode.IN_USE)
