"""`cdc inputs`."""

from typing import IO, Any

import click

from cdc.cli.client import signed_in
from cdc.cli.options import hub_option, json_option, option
from cdc.cli.output import print_json, print_listing, printable
from cdc.cli.params import read_params
from cdc.model.errors import ErrorCode, Refused

_name = click.argument("name")
_file = click.argument("file", type=click.File("rb"))

_COLUMNS = {
    "name": "inputName",
    "service": "serviceName",
    "table": "tableName",
    "status": "status",
    "records/s": "recordsPerSecond",
    "missed polls": "missedPolls",
    "gaps": "gaps",
}


@click.group()
def inputs() -> None:
    """Create, inspect and control inputs, which read devices into the hub's tables."""


@inputs.command()
@_file
@json_option
@hub_option
def create(file: IO[bytes], as_json: bool, hub_url: str) -> None:
    """Create an input. FILE has the params of createInput as JSON, and - is standard input."""
    _act(hub_url, "createInput", read_params(file), as_json)


@inputs.command()
@_file
@json_option
@hub_option
def alter(file: IO[bytes], as_json: bool, hub_url: str) -> None:
    """Change what FILE gives, in the input that it names."""
    _act(hub_url, "alterInput", read_params(file), as_json)


@inputs.command("list")
@json_option
@hub_option
def list_inputs(as_json: bool, hub_url: str) -> None:
    """List the inputs with their status."""
    with signed_in(hub_url) as client:
        _show(client.call("describeInputs")["data"], as_json)


@inputs.command()
@_name
@hub_option
def describe(name: str, hub_url: str) -> None:
    """Print everything about an input, as JSON."""
    with signed_in(hub_url) as client:
        found = client.call("describeInputs", inputNames=[name])["data"]
    if not found:
        raise Refused(f'There is no input "{name}".', ErrorCode.NOT_FOUND)
    print_json(found[0])


@inputs.command()
@_name
@json_option
@hub_option
def pause(name: str, as_json: bool, hub_url: str) -> None:
    """Disconnect from the device."""
    _act(hub_url, "pauseInput", {"inputName": name}, as_json)


@inputs.command()
@_name
@json_option
@hub_option
def start(name: str, as_json: bool, hub_url: str) -> None:
    """Resume a paused input, and let a failed one try again."""
    _act(hub_url, "startInput", {"inputName": name}, as_json)


@inputs.command()
@_name
@option("--erase-table", is_flag=True, help="Delete its table too, with all rows.")
@hub_option
def delete(name: str, erase_table: bool, hub_url: str) -> None:
    """End an input. Its table stays."""
    with signed_in(hub_url) as client:
        client.call("deleteInput", inputName=name, preserve="nothing" if erase_table else "data")
    click.echo(f"Deleted the input {printable(name)}{' and its table' if erase_table else ''}.")


def _act(hub_url: str, action: str, params: dict[str, Any], as_json: bool) -> None:
    with signed_in(hub_url) as client:
        _show([client.request(action, params, dict[str, Any])], as_json)


def _show(listed: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(listed)
    elif not listed:
        click.echo("There are no inputs. Try a definition with `cdc probe FILE`, and then: cdc inputs create FILE")
    else:
        columns = _COLUMNS | ({"hub": "hubName"} if "hubName" in listed[0] else {})
        print_listing(listed, columns, "disconnectReason")
