"""`cdc probe`."""

import asyncio
import time
from typing import Any

import click
import msgspec

from cdc.api.inputs import CreateInput
from cdc.cli.options import json_option, option
from cdc.cli.output import print_json, print_table, printable
from cdc.cli.params import read_params
from cdc.hub.inputs.connecting import connected, in_time
from cdc.hub.inputs.definition import Definition, define
from cdc.hub.inputs.options import split_settings
from cdc.hub.inputs.sieve import Sieve
from cdc.model.input import Device, Input, Reading
from cdc.model.paths import MISSING
from cdc.model.times import now_ms
from cdc.support.logs import configure_logs

BROWSE_SECONDS = 120
SHOWN_ROWS = 10
SHOWN_OFFERS = 1000

_SERVICES = {"opc.tcp": ("opcua", "opcServerUrl"), "http": ("mtconnect", "host"), "https": ("mtconnect", "host")}


@click.command()
@click.argument("target", metavar="FILE|URL")
@option("--list", "lists", is_flag=True, help="List what the FILE's device offers, instead of reading its tags.")
@option(
    "--most", type=click.IntRange(min=1), help=f"How many to print.  [default: {SHOWN_ROWS} rows, {SHOWN_OFFERS} tags]"
)
@json_option
def probe(target: str, lists: bool, most: int | None, as_json: bool) -> None:
    """Read an input once and print the result, or list what a device offers. It needs no hub, and writes nothing.

    FILE has the parameters of createInput as JSON; - is standard input. A URL is an OPC UA server's (opc.tcp://) or an
    MTConnect agent's (http://). The exit status is 1 if a tag cannot be read.
    """
    configure_logs("critical")
    definition = _define(_params_of(target))
    if not asyncio.run(_probe(definition, lists, most, as_json)):
        raise click.exceptions.Exit(1)


def _params_of(target: str) -> dict[str, Any]:
    scheme, is_url, _ = target.partition("://")
    if not is_url:
        with click.File("rb").convert(target, None, None) as file:
            return read_params(file, Any)
    if scheme.lower() not in _SERVICES:
        raise click.UsageError("A URL begins with opc.tcp://, http:// or https://. For other devices, give a FILE.")
    service, setting = _SERVICES[scheme.lower()]
    return {"serviceName": service, "settings": {setting: target}}


def _define(given: dict[str, Any]) -> Definition:
    warnings: list[str] = []
    params = CreateInput.parse({"inputName": "probe", "tableName": "probe"} | given, warnings)
    settings, options = split_settings(params.settings)
    definition = define(params.service_name, settings, options | params.given_options(), warnings)
    for warning in warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    return definition


async def _probe(definition: Definition, lists: bool, most: int | None, as_json: bool) -> bool:
    source, options = definition
    # A subscription's first values would otherwise take a whole interval.
    async with connected(source, min(1, options.data_collection_interval_milliseconds / 1000), None) as device:
        if lists or (source.needs_tags and not source.tags):
            await _list(device, most or SHOWN_OFFERS, as_json)
            return True
        readings, documents = await _read(source, device)
    sieve = Sieve(source.tags, options, [])
    rows = [row for reading in readings if (row := sieve.whole_row(reading, now_ms())) is not MISSING]
    rows += map(msgspec.Raw, documents)
    most = most or SHOWN_ROWS
    for row in rows[:most]:
        click.echo(msgspec.json.encode(row)) if as_json else print_json(row)
    _note_more(len(rows), most)
    faults: dict[int, str] = {}
    for reading in readings:
        for number in reading.values:
            faults.pop(number, None)
        faults |= reading.faults
    for number, fault in sorted(faults.items()):
        click.echo(printable(f"Not read: {source.tags[number].property_path}: {fault}"), err=True)
    if not rows and not faults:
        click.echo("The device answers, and has nothing new.", err=True)
    return not faults


async def _read(source: Input, device: Device) -> tuple[list[Reading], list[bytes]]:
    readings: list[Reading] = []
    unheard, give_up_at = set(range(len(source.tags))), time.monotonic() + source.timeout_seconds
    while True:
        collected = await in_time(device.read(), source.timeout_seconds)
        readings += collected.readings
        unheard.difference_update(*({*each.values, *each.faults} for each in collected.readings))
        if not (source.pushes and unheard and time.monotonic() < give_up_at):
            if source.pushes and unheard:
                readings.append(Reading({}, dict.fromkeys(unheard, "The device has sent no value.")))
            return readings, list(collected.documents)


async def _list(device: Device, most: int, as_json: bool) -> None:
    offers = await in_time(device.browse(most + 1), BROWSE_SECONDS)
    if as_json:
        print_json([offer.item for offer in offers[:most]])
    else:
        keys = list(dict.fromkeys(key for offer in offers[:most] for key in offer.item))
        print_table([*keys, "about"], ([*map(offer.item.get, keys), offer.about] for offer in offers[:most]))
    _note_more(len(offers), most)


def _note_more(count: int, most: int) -> None:
    if count > most:
        click.echo(f"There are more than these {most:,}. Raise --most to see them.", err=True)
