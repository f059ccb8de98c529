"""The flow actions, `cdc flow` and Faxe's routes, on a running hub."""

import json

import httpx
import pytest

from cdc.api.faxe.introspection import REFUSED
from cdc.flows.masking import MASK
from cdc.model.errors import ErrorCode
from tests.flows.faxe import IDLE, Faxe
from tests.support.product import PASSWORD, ApiError, Hub
from tests.support.waiting import free_port, wait_until

SECRET = "hunter2-secret"
DONE = {"success": "true"}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    hub = Hub(tmp_path_factory.mktemp("flows") / "hub")
    try:
        yield hub.start()
        hub.stop()
    finally:
        hub.kill()
    assert "Traceback" not in hub.log, hub.log


@pytest.fixture(autouse=True)
def _no_flows(hub):
    yield
    for name in hub.call("listFlows")["data"]:
        hub.call("deleteFlow", flowName=name)


@pytest.fixture
def v1(hub):
    with Faxe(hub) as client:
        yield client


def pipe(hub, name, middle):
    """A script from the new table NAME_in to NAME_out."""
    for end in ("in", "out"):
        hub.call("createIntegrationTable", tableName=f"{name}_{end}")
    return f"|table_read('{name}_in') {middle} |table_write('{name}_out')"


def feed(hub, name, *payloads):
    hub.call("insertRecords", tableName=f"{name}_in", sourceData=[{"source_payload": each} for each in payloads])


def results(hub, name, key, count):
    def read():
        return [json.loads(each)[key] for (each,) in hub.sql(f"SELECT source_payload FROM {name}_out ORDER BY id")]

    wait_until(lambda: len(read()) >= count, lambda: f"{count} results: {hub.call('describeFlows')}")
    return read()


def described(hub, name):
    return hub.call("describeFlows", flowNames=[name])["data"][0]


def test_a_flow_is_created_started_counted_altered_stopped_and_deleted(hub):
    script = "def factor = 2 " + pipe(hub, "a", '|where(lambda: "v" >= 0) |eval(lambda: factor div "v").as(\'w\')')
    assert hub.call("createFlow", flowName="a", dfs=script, variables={"factor": 12})["status"] == "stopped"
    hub.call("startFlow", flowName="a")
    feed(hub, "a", {"v": -1}, {"v": 0}, {"v": 3})
    assert results(hub, "a", "w", 1) == [4]
    wait_until(lambda: described(hub, "a")["failedItems"] == 1, "the counters")
    nodes = [[each[key] for key in ("nodeId", "inputs", "emitted", "failed")] for each in described(hub, "a")["nodes"]]
    assert nodes[:3] == [["table_read1", [], 3, 0], ["where2", ["table_read1"], 2, 0], ["eval3", ["where2"], 1, 1]]
    metrics = httpx.get(f"{hub.url}/metrics", trust_env=False, verify=False).text
    assert 'cdc_flow_status{flow="a",status="running"} 1.0' in metrics
    assert 'cdc_flow_node_failed_total{flow="a",node="eval3"} 1.0' in metrics
    assert [each["flowCount"] for each in hub.call("listHubs")["hubs"]] == [1]

    assert hub.call("alterFlow", flowName="a", variables={"factor": 30})["running"]
    feed(hub, "a", {"v": 3})
    assert results(hub, "a", "w", 2) == [4, 10]
    assert hub.call("stopFlow", flowName="a")["status"] == "stopped"
    assert hub.call("listFlows", runningFilter=True) == {"data": []}
    feed(hub, "a", {"v": 5})
    hub.call("startFlow", flowName="a")
    assert results(hub, "a", "w", 3) == [4, 10, 6]
    hub.call("deleteFlow", flowName="a")
    assert hub.call("describeFlows") == {"data": []}


def test_a_mistake_is_given_with_its_place_and_changes_nothing(hub):
    wrong = "|debug()\n  |wher(lambda: true)"
    checked = hub.call("checkFlow", dfs=wrong)
    assert (checked["valid"], checked["line"], checked["column"]) == (False, 2, 4)
    assert 'Did you mean "where"?' in checked["reason"]
    assert [each["nodeId"] for each in hub.call("checkFlow", dfs=IDLE)["nodes"]] == ["mqtt_subscribe1", "debug2"]
    hub.call("createFlow", flowName="kept", dfs=IDLE, start=True)
    for action, name in (("createFlow", "new"), ("alterFlow", "kept")):
        with pytest.raises(ApiError, match="Line 2, column 4"):
            hub.call(action, flowName=name, dfs=wrong)
    with pytest.raises(ApiError, match="missing"):
        hub.call("createFlow", flowName="new", dfs="|table_read('missing') |debug()", start=True)
    assert [(each["dfs"], each["running"]) for each in hub.call("describeFlows")["data"]] == [(IDLE, True)]
    with pytest.raises(ApiError) as raised:
        hub.call("startFlow", flowName="other")
    assert raised.value.code == ErrorCode.NOT_FOUND


def test_a_password_is_in_no_reply_log_audit_row_or_table(hub, v1):
    absent_broker = f".host('127.0.0.1').port({free_port()})"
    script = f"def word = '{SECRET}' |mqtt_subscribe().topic('t'){absent_broker}.user('me').pass(word)"
    seen = [hub.call("createFlow", flowName="s", dfs=script, variables={"word": SECRET}, start=True)]
    wait_until(lambda: described(hub, "s")["statusMessage"], "a failed connection")
    seen += [v1("POST /template/register", name="s", dfs=script), v1("GET /template/s"), v1("GET /templates")]
    seen += [v1("POST /task/from_template/s/t", vars={"word": SECRET}), v1("GET /tasks?full=true")]
    seen += [v1("POST /task/register", 400, name="u", dfs=f"{script}.qos(word)")]
    seen += [hub.call("checkFlow", dfs=f"{script}.qos(word)"), hub.call("describeFlows")]
    masked = {key: described(hub, "s")[key] for key in ("dfs", "variables")}
    assert [hub.call("checkFlow", **masked, **flow)["valid"] for flow in ({}, {"flowName": "s"})] == [False, True]
    seen += [hub.call("checkFlow", flowName="s", dfs=f"{masked['dfs']}.qos(word)")]
    token = hub._post("createSession", {"username": "admin", "password": PASSWORD})["authToken"]
    echoed = {"action": "checkFlow", "authToken": token, "debug": "max", "params": {"dfs": script}}
    seen += [v1.post(f"{hub.url}/api", json=echoed).text, hub.log]
    seen += [hub.sql(f'SELECT * FROM "{name}"') for name in hub.relations()]
    assert SECRET not in str(seen)

    shown = v1("GET /task/t")["dfs"]
    assert MASK in shown
    v1("POST /task/update/t", dfs=shown.replace("'t'", "'other'"))
    assert "mask of a secret" in v1("POST /task/register", 400, name="copy", dfs=shown)["error"]
    v1("DELETE /template/delete/s")


def test_a_kept_secret_cannot_become_a_variable_that_is_shown(hub):
    plain = f"def word = '' {IDLE}"
    hidden = f"def word = '' def password = word {IDLE}"
    hub.call("createFlow", flowName="kept", dfs=hidden, variables={"word": SECRET})
    for kept in ({}, {"variables": {"word": MASK}}):
        with pytest.raises(ApiError, match='"word" holds a secret'):
            hub.call("alterFlow", flowName="kept", dfs=plain, **kept)
    assert not hub.call("checkFlow", flowName="kept", dfs=plain, variables={"word": MASK})["valid"]
    hub.call("alterFlow", flowName="kept", dfs=f"def n = 1 {hidden}")
    assert described(hub, "kept")["variables"] == {"word": MASK}
    hub.call("alterFlow", flowName="kept", dfs=plain, variables={"word": "open"})
    assert described(hub, "kept")["variables"] == {"word": "open"}


def test_a_mask_is_not_stored_in_place_of_what_is_no_longer_secret(hub):
    hub.call("createFlow", flowName="kept", dfs=f"def word = '{SECRET}' def password = word {IDLE}")
    edited = described(hub, "kept")["dfs"].replace("def password", "def other")
    with pytest.raises(ApiError, match=r"Line 1, column 12: .* would show"):
        hub.call("alterFlow", flowName="kept", dfs=edited)
    with pytest.raises(ApiError, match="mask of a secret"):
        hub.call("createFlow", flowName="copy", dfs=edited)


@pytest.mark.slow
def test_the_commands_manage_a_flow(hub, tmp_path):
    file = tmp_path / "f.dfs"
    file.write_text(f"def n = 1 {IDLE}")
    assert hub.cdc("flow", "create", "f", file, "--var", "n=2", "--index-base", "0", "--start").returncode == 0
    assert [described(hub, "f")[key] for key in ("variables", "indexBase", "running")] == [{"n": 2}, 0, True]
    shown = hub.cdc("flow", "describe", "f").stdout
    assert "debug2" in shown and "n=2" in shown
    file.write_text("|nothing()")
    refused = hub.cdc("flow", "alter", "f", file)
    assert (refused.returncode, refused.stderr) == (1, 'Error: Line 1, column 2: There is no node "nothing".\n')


@pytest.mark.slow
def test_the_commands_list_stop_start_reset_and_delete(hub):
    hub.call("createFlow", flowName="f", dfs=IDLE)
    for verb, running in (("start", True), ("start --reset", True), ("stop", False)):
        assert json.loads(hub.cdc("flow", *verb.split(), "f", "--json").stdout)[0]["running"] == running
    assert "stopped" in hub.cdc("flow", "list").stdout
    assert hub.cdc("flow", "describe", "f", "--script").stdout == f"{IDLE}\n"
    assert hub.cdc("flow", "delete", "f").returncode == 0
    assert "no flows" in hub.cdc("flow", "list").stdout


def test_a_task_lives_and_dies_with_the_replies_of_faxe(v1):
    registered = v1("POST /task/register", name="a/b", dfs=IDLE, tags=["x"])
    number = registered["id"]
    assert registered == {"success": True, "name": "a/b", "id": number}
    assert v1("POST /task/register", 400, name="a/b", dfs=IDLE) == {"success": False, "error": "task_exists"}
    assert v1("POST /task/register", 400, name="c") == {"success": False, "params_invalid_or_missing": ["dfs"]}
    assert v1(f"GET /task/stop/{number}") == {"success": "false", "error": "not_running"}
    assert v1("GET /task/start/a%2Fb/true") == DONE
    assert v1("PUT /task", name="a/b", dfs=f"{IDLE} |debug()", tags=["y"]) == {"success": True, "id": number}
    assert v1(f"POST /task/add_tags/{number}", tags=["y", "z", "w"]) == {"success": True}
    assert v1(f"POST /task/remove_tags/{number}", tags=["w"]) == {"success": True}
    task = v1(f"GET /task/{number}")
    assert [task[key] for key in ("running", "permanent", "tags", "group")] == [True, True, ["y", "z"], "a/b"]
    assert v1(f"GET /graph/{number}")["edges"][1] == {"src": "debug2", "src_port": 1, "dest": "debug3", "dest_port": 1}
    assert v1(f"DELETE /task/delete/{number}", 409) == {"success": False, "error": "task_is_running"}
    assert v1(f"DELETE /task/delete/{number}/force")["message"] == f"Task {number} successfully deleted."
    v1(f"GET /task/{number}", 404)


def test_tasks_are_exported_imported_and_controlled_in_bulk(v1):
    tasks = [{"name": "user", "dfs": "||part()", "tags": ["x"], "permanent": True}, {"name": "part", "dfs": IDLE}]
    imported = v1("POST /tasks/import", tasks=[*tasks, {"name": "bad", "dfs": "|"}])
    assert [imported[key] for key in ("total", "successful", "errors")] == [3, 2, 1]
    assert "Line 1" in imported["messages"][0]["bad"]
    assert (v1("GET /tags"), v1.names("/tasks/by_tags/x,y")) == ({"tags": ["x"]}, ["user"])
    assert v1("GET /tasks/start_permanent")["message"] == "started 1 permanent flow"
    assert v1.names("/tasks/running") == ["user"]
    assert v1("GET /tasks/start/by_ids/part,999")["message"] == "started 1 flow"
    assert v1("GET /stats/faxe")["running_tasks"] == 2
    assert v1("GET /tasks/stop_all")["message"] == "stopped 2 flows"

    v1("POST /task/update/part", dfs=f"{IDLE} |debug()")
    assert len(v1("GET /graph/user")["nodes"]) == 2
    assert v1("GET /tasks/update_by_tags/x")["message"] == "updated 1 flow"
    assert len(v1("GET /graph/user")["nodes"]) == 3
    exported = v1("GET /tasks?full=true")
    for name in ("user", "part"):
        v1(f"DELETE /task/delete/{name}")
    assert v1("POST /tasks/import", tasks=exported)["successful"] == 2


def test_an_exported_task_keeps_its_variables(hub, v1):
    hub.call("createFlow", flowName="oven", dfs=f"def limit = 80 {IDLE}", variables={"limit": 90})
    exported = v1("GET /tasks?full=true")
    v1("DELETE /task/delete/oven")
    v1("POST /tasks/import", tasks=exported)
    assert described(hub, "oven")["variables"] == {"limit": 90}


def test_a_template_makes_a_task_with_other_values(hub, v1):
    script = "def unit = 'C' def test = lambda: false " + pipe(hub, "t", "|where(test) |eval(lambda: unit).as('u')")
    number = v1("POST /template/register", name="hot", dfs=script)["id"]
    assert v1("POST /templates/import", templates=v1("GET /templates"))["messages"] == [{"hot": "template_exists"}]
    assert 'Did you mean "unit"?' in v1("POST /task/from_template/hot/t", 400, vars={"unt": 1})["error"]
    v1("POST /task/from_template/hot/t", 400, vars={"test": "lambda: true |debug()"})
    variables = {"unit": "it's K", "test": 'lambda: "v" > 1'}
    v1(f"POST /task/from_template/{number}/t", vars=variables)
    [task] = v1(f"GET /tasks/by_template/{number}")
    assert (task["template"], task["template_vars"]) == ("hot", variables)
    v1("DELETE /template/delete/hot")
    v1("GET /template/hot", 404)
    v1("GET /task/start/t")
    feed(hub, "t", {"v": 1}, {"v": 2})
    assert results(hub, "t", "u", 1) == ["it's K"]


def test_a_group_grows_shrinks_and_follows_its_leader(v1):
    v1("POST /task/register", name="g", dfs=IDLE)
    assert v1("GET /task/group_size/g/2") == {"success": "false", "error": "not_running"}
    assert v1("GET /task/start_group/g/3") == DONE
    assert v1.names("/tasks/running") == ["g", "g--2", "g--3"]
    assert v1("GET /task/group_size/g/2")["message"] == "set new group size to 2"
    v1("POST /task/update/g", dfs=f"{IDLE} |debug()")
    copy = v1("GET /task/g--2")
    assert (copy["group"], copy["group_leader"], copy["dfs"]) == ("g", False, f"{IDLE} |debug()")
    assert v1.names("/tasks/by_group/g") == ["g", "g--2"]
    assert v1("DELETE /task/delete_group/g", 409)["error"] == "tasks_are_running"
    assert v1("GET /task/stop_group/g") == DONE
    v1("DELETE /task/delete_group/g")
    assert v1("GET /tasks") == []


def test_a_temporary_task_is_not_listed_and_ends_without_a_ping(hub, v1):
    brief, lasting = (v1("POST /task/start_temp", dfs=IDLE, ttl=ttl)["id"] for ttl in (1, 600_000))
    wait_until(lambda: hub.call("listFlows")["data"] == [lasting], "the end of the task")
    assert v1(f"POST /task/ping/{lasting}") == {"success": True, "id": lasting, "ttl": 600_000}
    assert v1(f"POST /task/ping/{brief}", 400)["error"] == "not_found"
    assert v1("GET /tasks") == []


def test_the_language_is_described_and_other_routes_are_refused_by_name(v1):
    assert v1("POST /dfs/validate", dfs=IDLE) == {"success": True, "message": "Dfs is valid.", "python_nodes": []}
    indexed = f'{IDLE} |where(lambda: "a[0]" > 1)'
    assert [v1("POST /dfs/validate", dfs=indexed, index_base=base)["success"] for base in "01"] == [True, False]
    [window] = [each for each in v1("GET /lang/nodes") if each["name"] == "win_time"]
    assert "every" in [each["name"] for each in window["parameters"]]
    assert "str_concat" in [each["name"] for each in v1("GET /lang/functions")]
    for path in (each.partition("[")[0] for paths in REFUSED.values() for each in paths):
        assert f"/v1{path.partition('/:')[0]} is not supported" in v1(f"GET {path}", 501)["error"]
    v1("GET /nothing", 404)
    assert v1.post("/task/register", json={"name": "a"}).status_code == 415
    assert v1.post(
        "/task", content=b"a=%ff", headers={"content-type": "application/x-www-form-urlencoded"}
    ).is_client_error


def test_only_an_admins_own_request_changes_a_task_and_it_is_audited(hub, v1):
    v1("POST /task/register", name="guarded", dfs=IDLE)
    hub.call("createAccount", username="reader", password="a-long-password")
    start = "/task/start/guarded"
    assert v1.get(start, auth=None).status_code == v1.get(start, auth=("reader", "wrong")).status_code == 401
    assert v1.get(start, auth=("reader", "a-long-password")).status_code == 403
    for header in ("Origin", "Referer", "Sec-Fetch-Site", "User-Agent"):
        assert v1.get(start, headers={header: "Mozilla/5.0"}).status_code == 403
    assert v1.head(start).status_code == 405
    assert "access-control-allow-origin" not in v1.options(start, headers={"Origin": "http://a.example"}).headers
    assert v1("GET /tasks/running") == []
    assert v1.get(start, headers={"User-Agent": "Mozilla/5.0", "X-Requested-With": "test"}).json() == DONE
    audited = hub.sql(
        "SELECT username, outcome, params FROM _cdc_audit WHERE action LIKE 'GET /v1/task/start/%' ORDER BY id"
    )
    assert audited[-2:] == [("reader", "refused", "{}"), ("admin", "done", '{"task_id":"guarded"}')]
