"""One file with every section, from its first application to the pruning of all of it."""

import socket
from pathlib import Path

import pytest

from tests.support.sources import SqliteShop
from tests.support.waiting import wait_until

PLANT = Path(__file__).with_name("plant.yaml").read_text(encoding="utf-8")
NOTHING = "Nothing to change.\n"
SECRETS = {
    "PANEL_PASSWORD": "hush-panel",
    "BROKER_PASSWORD": "hush-broker",
    "STOCK_PASSWORD": "hush@/?#%stock",
    "HOOK_TOKEN": "hush-token",
    "HOOK_KEY": "hush-key",
    "RELAY_PASSWORD": "hush'relay",
}
EXPORTED = {
    "CDC_SECRET_ACCOUNT_PANEL_PASSWORD": SECRETS["PANEL_PASSWORD"],
    "CDC_SECRET_BROKER_CONNECTION_CLOUD_BROKER_USER_PASSWORD": SECRETS["BROKER_PASSWORD"],
    "CDC_SECRET_INPUT_STOCK_PASSWORD": SECRETS["STOCK_PASSWORD"],
    "CDC_SECRET_OUTPUT_HOOK_BEARER_TOKEN": SECRETS["HOOK_TOKEN"],
    "CDC_SECRET_OUTPUT_HOOK_HEADERS": SECRETS["HOOK_KEY"],
    "CDC_SECRET_OUTPUT_HOOK_URL": "hush-query",
    "CDC_SECRET_FLOW_RELAY_DFS": SECRETS["RELAY_PASSWORD"],
    "CDC_SECRET_FLOW_TEMPLATE_RELAY_DFS": SECRETS["RELAY_PASSWORD"],
}
RARER_REFUSALS = [
    ("value: hidden", "value: gone", "ERASES its table, with up to 1 events"),
    ("username: panel", "username: other", "It is new, so set CDC_SECRET_ACCOUNT_PANEL_PASSWORD."),
    ("is only text here", "is text", "ERASES its state"),
    ("risingColumnName: id", "risingColumnName: changed", "ERASES its position at the source"),
    ("site7/", "site8/", 'ERASES the position of its forward to "cloud"'),
    ("type: double", "type: tinyint", 'The field "heat" can only be widened.'),
    ("reader:${CDC_SECRET_INPUT_STOCK_PASSWORD}@127.0.0.1", "reader:${X}@127.0.0.2", "given again. Set X."),
    ("roleNames: [staff]", "roleNames: [stuff]", 'has the role "stuff". Did you mean "staff"?'),
    ("|set()", "|sett()", "In line 3, column 2 of its script"),
    ("modbusServer:", "modbusServr:", 'Did you mean "modbusServer"?'),
]


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plant")
    shop = SqliteShop(directory / "shop.db")
    shop.create_table("orders", "id integer PRIMARY KEY, note text")
    shop.execute("INSERT INTO orders VALUES (1, 'first')")
    with socket.create_server(("127.0.0.1", 0)) as hook:
        yield {
            "SHOP_FILE": str(directory / "shop.db"),
            "COPY_URL": f"sqlite:///{directory}/copy.db",
            "HOOK_URL": f"http://127.0.0.1:{hook.getsockname()[1]}/in?key=hush-query",
        }


@pytest.fixture(scope="module")
def plant(shared, places):
    empty = shared.export()
    assert "changes would be made" in shared.apply(PLANT, "--dry-run", **places, **SECRETS)
    assert shared.export() == empty == "version: 1\n"
    assert "hush" not in shared.apply(PLANT, **places, **SECRETS)
    return shared


def test_applying_a_written_file_again_changes_nothing_with_or_without_its_secrets(plant, places):
    assert plant.apply(PLANT, "--prune", **places, **SECRETS) == NOTHING
    assert plant.apply(PLANT, "--prune", **places) == NOTHING


def test_export_has_no_secret_and_is_the_hub_as_it_is(plant):
    text = plant.export()
    assert "hush" not in text
    assert "record.label = `${unit} costs $$5, says !env HOME`;" in text
    assert "% ${HOME} is only text here" in text and "field_values(<<<********>>>)" in text
    assert plant.apply(text, "--prune") == plant.apply(text, "--prune", **EXPORTED) == NOTHING


def test_first_events_of_a_stream_pass_its_steps_and_a_paused_one_has_none(plant):
    assert wait_until(lambda: plant.sql("SELECT kind FROM orders"), "the existing row") == [("insert",)]
    assert not plant.connection()["paused"]
    assert plant.stream("later").describe()["dataChangeStreamStatus"] == "paused"


@pytest.mark.slow
def test_new_secrets_are_applied_once_and_never_shown(plant, places):
    others = {name: f"{value}2" for name, value in SECRETS.items()}
    shown = plant.apply(PLANT, **places, **others)
    assert shown.count("another secret") == 7 and "hush" not in shown
    assert plant.apply(PLANT, **places, **others) == NOTHING
    assert plant.run("api", "pingSession", CDC_USERNAME="panel", CDC_PASSWORD="hush-panel2").exit_code == 0
    plant.apply(PLANT, **places, **SECRETS)


@pytest.mark.slow
def test_flow_that_is_edited_without_its_secret_keeps_it(plant):
    text = plant.export()
    assert "+def level = 3" in plant.apply(edited := text.replace("def level = 1", "def level = 3"))
    assert plant.apply(edited, **EXPORTED) == NOTHING
    plant.apply(text)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("retentionPeriod: 7", "retentionPeriod: 6", "ERASES its rows older than 6 days"),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in RARER_REFUSALS),
    ],
)
def test_loss_or_mistake_is_refused_before_anything_changes(plant, old, new, cause):
    wait_until(lambda: plant.stream("orders").count(), "the existing row")
    text = plant.export().replace("roles:\n", "roles:\n  - roleName: first\n")
    assert old in text
    result = plant.run("apply", "-", text=text.replace(old, new))
    assert result.exit_code == 1 and cause in result.output and "Nothing was changed." in result.output
    assert not plant.call("listRoles", partialNames=["first"])["roles"]


def test_stream_stays_if_the_source_refuses_its_new_definition(plant):
    before = plant.stream("orders").describe()["id"]
    text = plant.export().replace("fieldName: note", "fieldName: notes")
    result = plant.run("apply", "-", "--erase", text=text)
    assert result.exit_code == 1 and '"notes"' in result.output and "Nothing was changed." in result.output
    assert plant.stream("orders").describe()["id"] == before


@pytest.mark.slow
def test_stream_stays_if_a_new_connection_refuses_it_or_its_own_moves(plant, places):
    before, text = plant.stream("later").describe()["id"], plant.export()
    SqliteShop(other := Path(places["SHOP_FILE"]).with_name("other.db")).create_table("others", "id integer")
    moved = text.replace("value: hidden", "value: gone").replace("shop.db", "other.db")
    assert "first apply the new address" in plant.refusal(moved, "--erase")

    failed = plant.run(
        "apply",
        "-",
        "--erase",
        text=f"version: 1\nconnections: [{{streamingConnectionName: other, sourceUrl: 'sqlite:///{other}'}}]\n"
        "streams: [{streamingConnectionName: other, sourceTableName: orders, localTableName: later, topic: later}]\n"
        "outputs: [{outputName: uns, serviceName: historian, tableName: later, settings: {columns: [note]}}]",
    )
    assert failed.exit_code == 1 and "1 of 3 changes were made." in failed.output
    assert plant.stream("later").describe()["id"] == before
    plant.call("deleteStreamingConnection", streamingConnectionName="other")
    assert plant.export() == text


@pytest.mark.slow
def test_settings_that_go_with_a_replaced_stream_are_listed(plant):
    shown = plant.apply(
        "version: 1\nstreams: [{streamingConnectionName: shop, sourceTableName: orders}]\n"
        "outputs: [{outputName: copy, serviceName: routing, tableName: orders, settings: {topic: a}}]",
        "--dry-run",
    )
    assert 'ERASES the settings of the table "orders"' in shown
    assert 'ERASES the settings of the topic "shop/orders"' in shown


def test_export_that_is_cut_short_anywhere_is_refused(plant):
    text = plant.export()
    assert text.endswith("\nversion: 1\n") and text.count("\nversion") == 1 and not text.startswith("version")
    result = plant.run("apply", "-", "--prune", "--erase", text=text[: text.index("outputs:")])
    assert result.exit_code == 1 and "was cut short" in result.output


@pytest.mark.slow
def test_stream_that_is_made_anew_gets_back_its_steps_topic_and_output(plant):
    text = plant.export().replace("value: hidden", "value: gone")
    shown = plant.apply(text, "--erase")
    assert 'Replaced stream "orders".' in shown and 'Replaced output "copy".' in shown
    assert plant.export() == text
    assert plant.stream("orders").changes(1) == [("insert", {}, {"id": 1, "note": "gone"})]


@pytest.mark.slow
def test_what_is_pruned_from_one_hub_comes_out_the_same_on_an_empty_one(plant, hub):
    text = plant.export()
    assert 'kept without --prune: service "modbus", role "staff"' in plant.apply("version: 1")
    assert "Give --erase" in plant.run("apply", "-", "--prune", text="version: 1").output
    assert plant.export() == text
    plant.apply("version: 1", "--prune", "--erase")
    sections = [line for line in plant.export().splitlines() if line[:1].isalpha()]
    # The bridges stay, and so the contract that they name, and its table.
    assert " ".join(sections) == "services: accounts: tables: historian: dataContracts: contractBridges: version: 1"

    hub.apply(text, **EXPORTED)
    assert hub.export() == text
