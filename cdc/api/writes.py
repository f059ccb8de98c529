"""Actions that insert, update, delete and redact records."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Raw
from pydantic import Field

from cdc.api.actions import Result, action
from cdc.api.call import Call
from cdc.api.options import BinaryFormat, Name, Names
from cdc.api.records import MAX_STATEMENTS, Sql, SqlValues, limited, make_statement, read_records
from cdc.api.tables import InNamespace
from cdc.hub.edits import Change, Destination, Insertion, commit, find_destination
from cdc.hub.redaction import redact_history
from cdc.model.errors import CdcError, ErrorCode, Refused
from cdc.model.params import any_case
from cdc.model.rows import Row
from cdc.store.queries.edits import Edit, Gathered, parse_edit, too_large
from cdc.store.queries.jobs import MAX_EDITED_BYTES, MAX_EDITED_ROWS, Gather, Select, Statement

Id = Annotated[int, Field(ge=1, lt=1 << 63)]

_SUCCESS = {"errorCode": 0, "errorMessage": ""}
_IN_THREAD_BYTES = 16 << 10


class Records(InNamespace):
    table_name: Name
    """An integration table, or the view of an automatic topic."""
    source_data: list[Any] = Field(min_length=1, max_length=MAX_EDITED_ROWS)
    """The records, each an object, or an array in the order of `fieldNames`."""
    field_names: Names = Field(default=[])
    """For arrays."""
    data_format: Annotated[Literal["autoDetect", "objects", "arrays"], any_case("autoDetect", "objects", "arrays")] = (
        "autoDetect"
    )
    """Which of the two the records are."""
    binary_format: BinaryFormat | None = None
    """How the records hold binary values. Without it, the `responseOptions` say."""


class DeleteRecords(InNamespace):
    table_name: Name
    """An integration table, or the view of an automatic topic."""
    ids: list[Id] = Field(min_length=1, max_length=MAX_EDITED_ROWS)
    """Those that no record has are passed over."""


class RunSqlStatements(InNamespace):
    sql_statements: list[Sql] = Field(min_length=1, max_length=MAX_STATEMENTS)
    """Each one SELECT, INSERT, UPDATE or DELETE."""
    in_params: SqlValues = Field(default=[])
    """As `sqlParams` of `getRecordsUsingSQL`. Every statement gets the same."""
    on_error: Annotated[Literal["stop", "continue"], any_case("stop", "continue")] = "stop"
    """`continue` gets a warning: the first error always ends the action."""
    at_end: Annotated[
        Literal["commit", "rollbackOnError", "rollback"], any_case("commit", "rollbackOnError", "rollback")
    ] = "rollbackOnError"
    """`rollback` is refused if a statement writes. After an error nothing is written, whatever this says."""


class RedactHistory(InNamespace):
    table_name: Name
    """A stream's table."""
    key: list[str | int] = Field(min_length=1, max_length=64)
    """As for `getRowHistory`. It is recorded nowhere."""
    reason: str = Field(default="", max_length=1000)
    """For the audit table, such as a ticket's number."""


class _RawParams(msgspec.Struct, rename="camel"):
    source_data: list[dict[str, Raw] | list[Raw]]


class _RawRequest(msgspec.Struct):
    params: _RawParams


@action("insertRecords", admin_only=False)
async def insert_records(call: Call, params: Records) -> Result:
    """Appends all the records or none, and answers `{ids, affectedRecordCount}` once they are durable."""
    into = find_destination(call.hub, call.username, "insert", params.table_name)

    def prepare() -> Insertion:
        return Insertion.of(into, [row for _, row in _rows(call, params, into)])

    insertion = await asyncio.to_thread(prepare) if len(call.body) > _IN_THREAD_BYTES else prepare()
    await _commit(call, "insertRecords", [insertion])
    return {"ids": insertion.ids, "affectedRecordCount": len(insertion.messages)}


@action("updateRecords", admin_only=False)
async def update_records(call: Call, params: Records) -> Result:
    """Sets the given fields of the record with each `id`, and answers `{ids, affectedRecordCount}` for those found."""
    into = find_destination(call.hub, call.username, "update", params.table_name)
    rows = dict(await asyncio.to_thread(_rows, call, params, into))
    if len(rows) < len(params.source_data):
        raise Refused("sourceData has an id twice.")
    return await _commit_change(call, "updateRecords", Change(into, list(rows), rows))


@action("deleteRecords", admin_only=False)
async def delete_records(call: Call, params: DeleteRecords) -> Result:
    """Deletes records, and answers `{ids, affectedRecordCount}` for those found. Their ids are never used again."""
    into = find_destination(call.hub, call.username, "delete", params.table_name)
    return await _commit_change(call, "deleteRecords", Change(into, params.ids))


@action("runSqlStatements", admin_only=False)
async def run_sql_statements(call: Call, params: RunSqlStatements) -> Result:
    """Runs statements, and answers `{data}` with a record set or `{affectedRows}` for each.

    What they write commits together. If one fails, the whole action is an error and nothing is written.
    [tables.md](tables.md#sql) has the forms that a write can take.
    """
    if params.on_error == "continue":
        call.warnings.append('onError "continue" was ignored: the first error ends the action.')
    script = _Script(call, [make_statement(call, params, sql, params.in_params) for sql in params.sql_statements])
    await script.parse()
    if script.edits and params.at_end == "rollback":
        raise Refused('atEnd cannot be "rollback" when a statement writes.')
    return {"data": await script.run()}


@action("redactRowHistory", admin_only=False)
async def redact_row_history(call: Call, params: RedactHistory) -> Result:
    """Erases the values in all events of one key, and keeps their ids. It takes the privilege `delete`.

    Answers `{redactedEventCount, erasedFromDisk}`. [private-data.md](private-data.md#erasing-a-row) says what remains.
    """
    table = call.hub.access.find_table(call.username, "delete", params.table_name)
    key = list(map(str, params.key))
    count, is_erased = await redact_history(
        call.hub, table, key, call.username, call.client_host, params.reason, call.warnings
    )
    return {"redactedEventCount": count, "erasedFromDisk": is_erased}


async def _commit(call: Call, name: str, edits: Sequence[Insertion | Change]) -> None:
    await commit(call.hub, call.username, call.client_host, name, edits)


async def _commit_change(call: Call, name: str, change: Change) -> Result:
    async with call.hub.tables.editing:
        await _commit(call, name, [change])
    return {"ids": change.ids, "affectedRecordCount": len(change.ids)}


def _rows(call: Call, params: Records, into: Destination) -> list[tuple[int, Row]]:
    """From the request's own text, so that a payload keeps its bytes. The id is 0 for an insert."""
    try:
        records = msgspec.json.decode(call.body, type=_RawRequest).params.source_data
    except msgspec.ValidationError:
        raise Refused("Each record of sourceData is an object or an array.") from None
    rows, spellings = [], dict[tuple[str, ...], list[str]]()
    for place, record in enumerate(records):
        try:
            given = _by_name(record, params)
            row_id = _take_id(given) if into.privilege == "update" else 0
            if (names := tuple(given)) not in spellings:
                spellings[names] = into.columns.find(names)
            values = dict(zip(spellings[names], given.values(), strict=True))
            rows.append((row_id, into.columns.from_json(values, params.binary_format or call.options.binary_format)))
        except Refused as error:
            raise Refused(f"sourceData[{place}]: {error}", error.code) from None
    return rows


def _by_name(record: dict[str, Raw] | list[Raw], params: Records) -> dict[str, Raw]:
    if params.data_format == ("arrays" if isinstance(record, dict) else "objects"):
        raise Refused(f'It does not fit the dataFormat "{params.data_format}".')
    if isinstance(record, dict):
        return record
    if not len(record) == len(params.field_names) == len(set(params.field_names)):
        raise Refused(f"It has {len(record)} values, and fieldNames needs a different name for each.")
    return dict(zip(params.field_names, record, strict=True))


def _take_id(given: dict[str, Raw]) -> int:
    digits = bytes(given.pop("id", b"")).strip(b'"')
    if not digits.isdigit() or len(digits) > 18 or not given:
        raise Refused("It needs the id of a record, and a field to set.")
    return int(digits)


class _Script:
    """Each statement reads what was committed before it began, so none may read what an earlier one writes."""

    def __init__(self, call: Call, statements: list[Statement]) -> None:
        self._call = call
        self._statements = statements
        self._pending: dict[int, Insertion | Change] = {}
        self._room = MAX_EDITED_BYTES
        self.edits: dict[int, Edit] = {}
        """By their statements' places."""

    async def parse(self) -> None:
        parse = partial(parse_edit, on_postgres=self._call.hub.store.url is not None)
        for place, statement in enumerate(self._statements):
            try:
                if edit := await asyncio.to_thread(parse, statement.sql, statement.qualifiers):
                    self.edits[place] = edit
            except Refused as error:
                raise _at(place, error) from None

    async def run(self) -> list[Result]:
        call, places = self._call, range(len(self._statements))
        entries: dict[int, Result] = {}
        changes_rows = any(edit.verb != "insert" for edit in self.edits.values())
        # Before queueing, so that an account without the privilege holds nobody up.
        destinations = {place: self._destination(place, edit) for place, edit in self.edits.items()}
        async with call.hub.tables.editing if changes_rows else nullcontext():
            async with limited(call):
                for place in places:
                    try:
                        if place in self.edits:
                            self._pending[place] = await self._work_out(place, destinations[place])
                        elif not self._pending:
                            entries[place] = await self._select(place, None)
                        elif place < max(self.edits):
                            raise Refused("A SELECT can come before the writes or after them.", ErrorCode.BAD_SQL)
                        else:
                            (await self._select(place, 0))["data"].file.close()
                    except CdcError as error:
                        raise _at(place, error) from None
            if self._pending:
                await _commit(call, "runSqlStatements", list(self._pending.values()))
        for place, done in self._pending.items():
            entries[place] = {"affectedRows": len(done.ids), **_SUCCESS}
        return [entries.get(place) or await self._select_afterwards(place) for place in places]

    def _destination(self, place: int, edit: Edit) -> Destination:
        try:
            return find_destination(self._call.hub, self._call.username, edit.verb, edit.table)
        except Refused as error:
            raise _at(place, error) from None

    async def _select(self, place: int, limit: int | None) -> Result:
        _, records = await read_records(
            self._call, Select(self._statements[place], self._call.options.layout(), 0, limit)
        )
        return {**records, "affectedRows": 0, **_SUCCESS}

    async def _select_afterwards(self, place: int) -> Result:
        """The writes have been committed, which an error of the whole action would deny."""
        try:
            async with limited(self._call):
                return await self._select(place, None)
        except CdcError as error:
            return {"affectedRows": 0, "errorCode": error.code, "errorMessage": str(error)}

    async def _work_out(self, place: int, into: Destination) -> Insertion | Change:
        edit, statement = self.edits[place], self._statements[place]
        names = into.columns.find(edit.columns)
        job = Gather(msgspec.structs.replace(statement, sql=edit.select), edit.on(into.table.name))
        done, file = await self._call.queries.run(job)
        with file:
            self._room -= file.seek(0, os.SEEK_END)
            if self._room < 0:
                raise too_large()
            file.seek(0)
            gathered = await asyncio.to_thread(lambda: msgspec.msgpack.decode(file.read(), type=Gathered))
        for name in {each.into.table.name for each in self._pending.values()}.intersection(gathered.read):
            raise Refused(
                f'It reads "{name}", and would not see what an earlier statement writes there. Send it on its own.',
                ErrorCode.BAD_SQL,
            )
        if edit.verb == "insert" and len(done.fields) != len(names):
            raise Refused(f"It names {len(names)} fields, and gives {len(done.fields)} values.", ErrorCode.BAD_SQL)

        def convert() -> Insertion | Change:
            start = edit.verb != "insert"
            rows = [into.columns.from_sql(dict(zip(names, row[start:], strict=True))) for row in gathered.rows]
            if edit.verb == "insert":
                return Insertion.of(into, rows)
            ids = [row[0] for row in gathered.rows]
            return Change(into, ids, dict(zip(ids, rows, strict=True)) if names else {}, statement.sql)

        return await asyncio.to_thread(convert)


def _at(place: int, error: CdcError) -> Refused:
    return Refused(f"sqlStatements[{place}]: {error}", error.code)
