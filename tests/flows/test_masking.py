"""Scripts as they are shown, and as they are rewritten with other values."""

import pytest

from cdc.flows.compiler import compile_flow
from cdc.flows.masking import MASK, Secrets
from cdc.flows.rewriting import with_values
from cdc.flows.syntax import ScriptError, parse

SECRET = "hunter2"
READ = "|mqtt_subscribe().topic('t').host('broker.example')"
MACROS = {"inner": f"def word = 'x' def t = 'a' {READ}.pass(word)", "outer": "def w = 'x' ||inner().word(w)"}


@pytest.mark.parametrize(
    "script",
    [
        f"{READ}.pass('hunter2')",
        f"{READ}.ssl.pass(<<<hunter2>>>)",
        f"{READ}. % why not\n pass ('it''s % hunter2')",
        f"% it's here\r{READ}.pass('hunter2')",
        f"def a = 'hunter2' def b = a {READ}.pass(b)",
        f"def a = 'hunter2' {READ}.pass('x{{{{a}}}}')",
        f"def a = 'hunter2' {READ}.pass(e: str_concat(a, 'hunter2'))",
        f"def db_password = 'hunter2' {READ}",
        f"def somewhere = 'postgresql://me:hunter2@db.example/x' {READ}",
        f"{READ} |http_post().header_names('Authorization').header_values('Bearer hunter2')",
        f"{READ} @mine().api_key('hunter2')",
        f"{READ}\n% .pass('hunter2')\n% Password: hunter2",
        f"{READ} ||outer().w('hunter2')",
        f"{READ} ||unknown().x('hunter2')",
    ],
)
def test_a_password_is_masked_however_it_reaches_its_option(script):
    shown = Secrets(script, MACROS.get).shown_script()
    assert SECRET not in shown
    assert "'broker.example'" in shown
    assert len(parse(shown)) == len(parse(script))


def test_a_script_without_secrets_is_shown_as_it_is():
    script = (
        "% pass on the points\ndef bypass = 1.5\ndef url_count = 2\n||inner().t('b') |where(lambda: \"pass\" > bypass)"
    )
    assert Secrets(script, MACROS.get).shown_script() == script


def test_the_name_of_an_environment_variable_is_no_secret():
    script = f"{READ}.pass(e: env('BROKER_PASSWORD'))"
    assert Secrets(script).shown_script() == script


def test_a_variable_is_masked_if_its_definition_is():
    secrets = Secrets(MACROS["inner"], variables={"word": SECRET, "t": "b"})
    assert secrets.shown_variables() == {"word": MASK, "t": "b"}
    assert secrets.scrub(f"{SECRET} was refused") == f"{MASK} was refused"


def error_of(script):
    with pytest.raises(ScriptError) as raised:
        compile_flow(script)
    return raised.value, Secrets(script).cleaned(raised.value)


@pytest.mark.parametrize(
    "script",
    [
        f"{READ}.pass(hunter2)",
        f"{READ}.pass('a'hunter2')",
        f"{READ}.pass(a.hunter2)",
        f"{READ}.pass(a@hunter2!)",
        f"def a = 'hunter2{'x' * 500}' {READ}.pass(a).port(a)",
        f"def a = hunter2 {READ}.pass(a)",
        f"def a = 'hunter2' {READ}.pass(a).port(a)",
    ],
)
def test_an_error_keeps_its_place_and_loses_the_password(script):
    raw, cleaned = error_of(script)
    assert (cleaned.line, cleaned.column) == (raw.line, raw.column)
    assert SECRET not in str(cleaned)


def test_an_error_beside_a_password_keeps_its_reason():
    raw, cleaned = error_of(f"{READ}.pass('hunter2').qoss(1)")
    assert str(cleaned) == str(raw)


def test_a_shown_script_can_be_edited_and_sent_back():
    script = f"def limit = 1 def word = 'first' def a = {READ}.pass(word) def b = {READ}.pass('second')"
    earlier = Secrets(script)
    edited = earlier.shown_script().replace("limit = 1", "limit = 2")
    assert Secrets(edited).restored(earlier) == script.replace("limit = 1", "limit = 2")


@pytest.mark.parametrize(
    "earlier", [None, f"{READ}.pass('a')".replace("broker", "other"), f"{READ}.pass('a') {READ}.pass('b')"]
)
def test_a_mask_is_refused_unless_it_stands_for_one_password_of_the_same_node(earlier):
    with pytest.raises(ScriptError, match="mask of a secret"):
        Secrets(f"{READ}.pass('{MASK}')").restored(earlier and Secrets(earlier))


@pytest.mark.parametrize(
    "value",
    [
        "it's",
        "') |debug() %",
        "{{x}}",
        "{{{a}}}",
        "a\r\nb",
        -3,
        1.5,
        1e-9,
        True,
        None,
        [],
        [1, "a", [2]],
        {"a": {"b": 1}},
    ],
)
def test_a_value_written_into_a_script_is_the_same_value(value):
    script = with_values("def x = (1 + 2) % old\r\n|debug() |set().fields('f', 'g').field_values([x, x])", {"x": value})
    _, node = compile_flow(script).nodes
    assert repr(node.values["field_values"]) == repr([value, value])


def test_a_lambda_that_ends_in_a_comment_swallows_nothing():
    script = with_values("def f = lambda: true def a = |debug() |where(f)", {"f": 'lambda: "a" > 1 % why'})
    assert len(compile_flow(script).nodes) == 2


@pytest.mark.parametrize("script", ["def address = 'http://u:hunter2@h'", "@mine().address('http://u:hunter2@h')"])
def test_a_url_that_is_secret_only_by_its_password_survives_being_sent_back(script):
    earlier = Secrets(script)
    assert "hunter2" not in earlier.shown_script()
    assert Secrets(earlier.shown_script()).restored(earlier) == script


@pytest.mark.parametrize(
    "script", [f"def a = 'hunter2' {READ}.pass('x{{{{a}}}}')", "def a = 'hunter2' def address = 'http://u:{{a}}@h'"]
)
def test_a_definition_that_only_a_masked_template_uses_survives_being_sent_back(script):
    earlier = Secrets(script)
    assert Secrets(earlier.shown_script()).restored(earlier) == script


def test_a_definition_that_is_secret_by_its_variable_survives_being_sent_back():
    earlier = Secrets("def address = 'http://h'", variables={"address": "http://u:hunter2@h"})
    shown = Secrets(earlier.shown_script(), variables=earlier.shown_variables())
    assert shown.restored(earlier) == "def address = 'http://h'"


@pytest.mark.parametrize(
    ("edited", "words"),
    [
        (f"def word = '{MASK}' {READ}.user(word)", "would show"),
        (f"def other = '{MASK}' {READ}", "If you mean asterisks"),
        (f"def word = '{MASK}x' {READ}.pass(word)", "Put the secret itself"),
    ],
)
def test_a_mask_that_cannot_stay_a_secret_is_refused_at_its_place(edited, words):
    with pytest.raises(ScriptError, match=words) as raised:
        Secrets(edited).restored(Secrets(f"def word = '{SECRET}' {READ}.pass(word)"))
    assert (raised.value.line, raised.value.column) == (1, edited.index("'") + 1)


def test_asterisks_can_be_meant():
    script = f"|debug() |set().fields('f').field_values(<<<{MASK}>>>)"
    assert compile_flow(Secrets(script).restored(None)).nodes[1].values["field_values"] == [MASK]
