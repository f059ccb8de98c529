"""`cdc hub`."""

import asyncio
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from cdc.api.server import Listen, serve_http
from cdc.cli.options import SizeType, end_with_input_option, log_level_option, option, python_nodes_option
from cdc.cli.ports import HTTP, Ports, local_url, open_ports, port_options
from cdc.console import files as console
from cdc.contracts.core import load_contracts, open_contracts
from cdc.flows.runtime.manager import open_flows
from cdc.flows.runtime.records import FlowSettings
from cdc.health.monitor import open_monitor
from cdc.hub.child_agent import AgentDoor
from cdc.hub.core import open_hub
from cdc.model.errors import Halt, Refused
from cdc.mqtt.bridges.manager import open_bridges
from cdc.mqtt.listener import serve_mqtt
from cdc.mqtt.sessions import open_sessions
from cdc.network.accepting import raise_file_limit
from cdc.network.own_certificate import make_own_certificate
from cdc.network.tls import ServerTls
from cdc.support.garbage import collect_rarely, share_one_heap
from cdc.support.logs import configure_logs, log
from cdc.support.stopping import when_asked_to_stop
from cdc.support.urls import split_scheme, sqlite_path, with_password

OWN_CERTIFICATE_FILE = "agent-tls.pem"
STOP_SECONDS = 9.0


@click.command()
@option("--data-dir", default="cdc-data/hub", type=click.Path(file_okay=False, path_type=Path), help="For its files.")
@option(
    "--store",
    metavar="URL",
    help="Where the tables go: postgresql://USER@HOST/DATABASE or sqlite:///FILE.  [default: hub.db in the directory]",
)
@option("--hub-name", metavar="NAME", help="What others on the same store call this hub.  [default: HOST:HTTP_PORT]")
@option("--accept-new-key", is_flag=True, help="Start although the secret key is not the store's, which is lost.")
@port_options
@option("--allow-anonymous-mqtt", is_flag=True, help="Let MQTT clients in without an account.")
@option(
    "--max-packet-size",
    default="16MiB",
    type=SizeType("1KiB", "256MiB", "500KB or 64MiB"),
    help="Of the MQTT packets that clients send, up to 256MiB.",
)
@python_nodes_option
@option("--allow-env", multiple=True, metavar="NAME", help="An environment variable that flows may read.")
@log_level_option
@end_with_input_option
def hub(data_dir: Path, store: str | None, log_level: str, **given: Any) -> None:
    """Run the hub.

    CDC_ADMIN_PASSWORD sets the password of the account admin. Without it, the first start makes one and writes it to
    the file admin-password in the data directory. CDC_STORE_PASSWORD gives the password of a PostgreSQL store.
    Several hubs can share such a store if they have the same file secret-key, or the same CDC_SECRET_KEY.
    """
    share_one_heap()
    configure_logs(log_level)
    location = store_location(store, "--store") if store is not None else None
    raise_file_limit()
    # Ports come first, so that a taken one leaves no directory behind.
    with open_ports(given) as ports:
        is_dismissed = asyncio.run(_serve(data_dir, location, ports, given))
    if is_dismissed:
        _start_afresh()


def _start_afresh() -> NoReturn:
    # All that the process has in memory is out of date.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "cdc", *sys.argv[1:]])


def _limit_the_stop(is_to_restart: Callable[[], bool]) -> None:
    """A thread that waits for the store's server cannot be interrupted. Ending as in a crash loses nothing."""

    def give_up() -> None:
        log.error("the hub ends without waiting any longer for its store or its work", seconds=STOP_SECONDS)
        if is_to_restart():
            _start_afresh()
        os._exit(1)

    timer = threading.Timer(STOP_SECONDS, give_up)
    timer.daemon = True
    timer.start()


def store_location(url: str, option_name: str) -> Path | str:
    """A SQLite file, or a PostgreSQL URL with its password."""
    if url.startswith("sqlite:///"):
        try:
            return sqlite_path(url)
        except Refused as error:
            raise click.BadParameter(str(error), param_hint=option_name) from None
    with suppress(Refused):
        if split_scheme(url)[0] == "postgresql":
            return with_password(url, os.environ.get("CDC_STORE_PASSWORD"))
    message = (
        "the store is a SQLite file or a PostgreSQL database, as in sqlite:///hub.db or postgresql://user@host/hub."
    )
    raise click.BadParameter(message, param_hint=option_name)


async def _serve(data_dir: Path, location: Path | str | None, ports: Ports, given: dict[str, Any]) -> bool:
    """Returns whether the hub has to join its store afresh."""
    ending, loop, is_asked = asyncio.Event(), asyncio.get_running_loop(), False

    def stop() -> None:
        nonlocal is_asked
        is_asked = True
        if isinstance(location, str):
            _limit_the_stop(lambda: False)
        with suppress(RuntimeError):  # The loop has ended already.
            loop.call_soon_threadsafe(ending.set)

    # Having a handler in the loop makes a signal wake it, whichever thread receives the signal.
    loop.add_signal_handler(signal.SIGTERM, stop)
    loop.add_signal_handler(signal.SIGHUP, ports.reload_tls)
    when_asked_to_stop(stop, end_with_input=given["end_with_input"])
    async with AsyncExitStack() as stack:
        name = given["hub_name"] or f"{socket.gethostname()}:{ports.numbers()[HTTP.name]}"
        password, new_key = os.environ.get("CDC_ADMIN_PASSWORD"), given["accept_new_key"]
        hub = await stack.enter_async_context(
            open_hub(data_dir, password, location, name, prepare=load_contracts, accepts_new_key=new_key)
        )
        hub.store.loss_listeners.append(ending.set)
        hub.ports = ports.numbers()
        sessions = await stack.enter_async_context(open_sessions(hub))
        await stack.enter_async_context(open_contracts(hub))
        await stack.enter_async_context(open_flows(hub, _flow_settings(given)))
        await stack.enter_async_context(hub.retention.running())
        bridges = await stack.enter_async_context(open_bridges(hub, sessions, given["max_packet_size"]))
        await stack.enter_async_context(open_monitor(hub, sessions, bridges))
        # MQTT comes first, so that /healthz answers only when both accept.
        mqtt = await stack.enter_async_context(
            serve_mqtt(
                hub,
                sessions,
                allow_anonymous=given["allow_anonymous_mqtt"],
                max_packet_bytes=given["max_packet_size"],
                origins=given["allow_origin"],
            )
        )
        for service, listener in ports.sockets.items():
            if service is not HTTP:
                mqtt.listen(listener, ports.tls_of(service), websocket=service.websocket)
        http = ports.sockets[HTTP]
        listen_http = await stack.enter_async_context(
            serve_http(hub, sessions, bridges, http, ports.tls, mqtt.route_websocket, console.routes)
        )
        url = local_url(http, secure=ports.tls is not None)
        door = _open_agent_door(hub.data_dir, listen_http) if ports.tls else AgentDoor(url)
        await stack.enter_async_context(hub.connections.running_agents(door))
        await hub.cluster.members.announce_ready()
        collect_rarely()
        ports.warn_of_plain_text()
        mqtt_ports = {f"{name}_port": port for name, port in hub.ports.items() if name != HTTP.name}
        log.info("the hub is running", url=url, **mqtt_ports, data_dir=str(data_dir))
        await ending.wait()
        loss = hub.store.loss
        hub.store.stop_soon()
        if loss:
            _limit_the_stop(lambda: hub.store.is_dismissed and not is_asked)
    if loss and hub.store.is_dismissed:
        log.error("the hub has lost its place on the store, and starts again", cause=loss)
        return not is_asked
    if loss:
        raise Halt(loss)
    log.info("stopped")
    return False


def _flow_settings(given: dict[str, Any]) -> FlowSettings:
    environment = {name: os.environ[name] for name in given["allow_env"] if name in os.environ}
    return FlowSettings(given["python_nodes"], environment, socket.gethostname())


def _open_agent_door(data_dir: Path, listen_http: Listen) -> AgentDoor:
    """A loopback port that only the hub's own agents can use."""
    files = make_own_certificate(data_dir.absolute() / OWN_CERTIFICATE_FILE, "127.0.0.1")
    listener = socket.create_server(("127.0.0.1", 0))
    listen_http(listener, ServerTls(files))
    return AgentDoor(local_url(listener, secure=True), files.certificate)
