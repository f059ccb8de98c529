"""The decoder, on messages that a real server made."""

import random
import runpy
from pathlib import Path

import pytest

from cdc.model.shapes import Column, ColumnType, Kind, Shape, TableName
from connectors.postgres import pgoutput, tuple_data
from connectors.postgres.connection import connect
from connectors.postgres.facts import Shapes, find_table
from connectors.postgres.slot import Slot
from tests.support.waiting import wait_until

HEADER = b"w" + bytes(24)
NUMBER = ColumnType("integer", Kind.INTEGER)
DECODER = pgoutput.RowDecoder(
    Shape(TableName("public", "t"), (Column(1, "id", NUMBER), Column(2, "n", NUMBER)), (0,), whole_before=False),
    [bytes, bytes],
)


@pytest.fixture
def messages(postgres):
    postgres.execute(
        "CREATE DOMAIN amount AS int; CREATE TABLE t (id int PRIMARY KEY, n amount); CREATE PUBLICATION p FOR TABLE t"
    )
    postgres.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [postgres.name])
    postgres.execute(
        "INSERT INTO t VALUES (1, NULL); UPDATE t SET n = 5; UPDATE t SET id = 2; DELETE FROM t; TRUNCATE t"
    )
    options = "'proto_version', '1', 'publication_names', 'p'"
    peek = f"SELECT data FROM pg_logical_slot_peek_binary_changes(%s, NULL, NULL, {options})"
    return [HEADER + data for (data,) in postgres.execute(peek, [postgres.name])]


def decode(message, decoder=DECODER):
    is_row = message[pgoutput.KIND_AT : pgoutput.KIND_AT + 1] in (b"I", b"U", b"D")
    return decoder.decode(message, 1) if is_row else pgoutput.parse(message)


def test_a_transaction_is_decoded(messages):
    start, type_name, relation, *changes, _, _, truncate, end = map(decode, messages)
    assert start.commit_lsn < end.end_lsn
    assert type_name.name == "int4"
    assert [(column.name, column.in_identity) for column in relation.columns] == [("id", True), ("n", False)]
    assert [(change.operation, change.before, change.after) for change in changes] == [
        ("insert", None, [b"1", b"null"]),
        ("update", [b"1", None], [b"1", b"5"]),
        ("update", [b"1", None], [b"2", b"5"]),
        ("delete", [b"2", None], None),
    ]
    assert truncate.oids == (relation.oid,)


def test_cut_message_is_never_taken_for_a_whole_one(messages):
    for message in messages:
        for length in range(len(message)):
            with pytest.raises(pgoutput.Undecodable):
                decode(message[:length])


def mutate(chance, message):
    message = bytearray(message)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(message) + 1)
        replacement = chance.choice([b"", chance.randbytes(1), chance.randbytes(4), b"\xff" * 4, bytes(4)])
        message[at : at + chance.choice([0, len(replacement), len(replacement), 5, len(message)])] = replacement
    return bytes(message)


def test_cut_and_mutated_messages_raise_only_the_decoders_own_error_and_quote_no_value(postgres):
    values = (
        "1, true, 'secret é', 'secret', 1.5, 'NaN', '2026-01-05 09:30', '2026-01-05 09:30Z', '{1,NULL}',"
        """'{"secret b",c}', '{t,f}', '{2026-01-05}', 'ok', 'x', repeat('secret', 400)"""
    )
    postgres.execute(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, a bool, b text, c bytea, d numeric,"
        'e float8, f timestamp, g timestamptz, h int[], i text[], j bool[], k timestamptz[], l mood, m "char", n text);'
        "ALTER TABLE t ALTER n SET STORAGE EXTERNAL; CREATE PUBLICATION p FOR TABLE t"
    )
    with connect(postgres.url) as connection:
        decoder = pgoutput.RowDecoder(
            *Shapes(connection).current(find_table(connection, "p", TableName("public", "t")))
        )
        slot = Slot(postgres.url, postgres.name, connection)
    slot.start(wait_until(lambda: slot.create(1)), "p")
    postgres.admin("SELECT pg_replication_origin_create(current_database())")
    postgres.admin(
        f"SELECT pg_replication_origin_session_setup(current_database()); INSERT INTO t VALUES ({values});"
        "UPDATE t SET n = n || ''; UPDATE t SET id = 2; ALTER TABLE t REPLICA IDENTITY FULL;"
        "UPDATE t SET n = NULL; UPDATE t SET a = false; DELETE FROM t; TRUNCATE t"
    )
    real = []

    def every_kind_has_come():
        real.extend(slot.receive(0.01))
        return {each[:1] + each[25:26] for each in real} == {b"k", *(b"w%c" % kind for kind in b"BCOYRIUDT")}

    wait_until(every_kind_has_come)
    slot.close()
    # How many keepalives come is a matter of timing.
    real = [next(each for each in real if each[:1] == b"k"), *(each for each in real if each[:1] == b"w")]

    chance, refused = random.Random(1), 0
    for _ in range(40_000):
        try:
            decode(mutate(chance, chance.choice(real)), decoder)
        except pgoutput.Undecodable as error:
            refused += 1
            assert "secret" not in str(error)
    assert 10_000 < refused < 39_000


def test_unknown_message_halts():
    with pytest.raises(pgoutput.Undecodable, match="wM"):
        pgoutput.parse(HEADER + b"M" + bytes(20))


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except (IndexError, ValueError) as error:
        return type(error)


def test_compiled_reader_does_what_its_source_does():
    source = Path(tuple_data.__file__).with_name("tuple_data.py")
    if tuple_data.__file__ == str(source):
        pytest.skip("The install had no compiler.")
    assert Path(tuple_data.__file__).stat().st_mtime >= source.stat().st_mtime, "Install again, to compile the change."
    interpreted, chance = runpy.run_path(source)["read_tuple"], random.Random(1)
    for _ in range(3_000):
        texts = [chance.randbytes(chance.choice([0, 1, 40, 255, 256, 257, 65_536])) for _ in range(chance.randrange(6))]
        cells = [chance.choice([(b"n", b"null"), (b"u", None), (b"t" + len(t).to_bytes(4) + t, t)]) for t in texts]
        whole, encoders = len(cells).to_bytes(2) + b"".join(sent for sent, _ in cells), [bytes] * len(cells)
        for read in (tuple_data.read_tuple, interpreted):
            assert read(whole, 0, encoders) == ([cell for _, cell in cells], len(whole))
        damaged = mutate(chance, whole), 0, encoders
        assert outcome(tuple_data.read_tuple, *damaged) == outcome(interpreted, *damaged)
