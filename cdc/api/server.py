"""The HTTP server, on the hub's own event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from functools import partial

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cdc.api import agents, metrics, websocket
from cdc.api.admin_topics import serve_admin_topics
from cdc.api.bodies import Allowance
from cdc.api.envelope import serve_action, serve_forwarded
from cdc.api.faxe import door as faxe
from cdc.api.faxe.temporary import TemporaryTasks
from cdc.api.forwarding import Forwarding
from cdc.api.grace import GRACE_SECONDS, Grace, Stopping
from cdc.api.inboxes import Inboxes
from cdc.api.mq_census import answer_census
from cdc.api.replies import Reply, describe_error
from cdc.api.sessions import Sessions
from cdc.api.shared_sessions import SharedSessions
from cdc.api.topic_subscribers import answer_subscribers
from cdc.hub.core import Hub
from cdc.mqtt.bridges.manager import Bridges
from cdc.mqtt.sessions import Sessions as MqSessions
from cdc.network.accepting import accepting
from cdc.network.http_connection import HttpConnection
from cdc.network.plain_http import HTTPS_ONLY
from cdc.network.tls import ServerTls
from cdc.network.tls_layer import secured
from cdc.network.websocket import Router, WebSocket
from cdc.store.queries.pool import QueryPool
from cdc.support.logs import log

SCRATCH_DIR = "query-scratch"
KEEP_ALIVE_SECONDS = 120
SPARE_FILES = 128
"""For the store, the queries, the outputs and the child agents."""
_SWEEP_SECONDS = 2

Listen = Callable[[socket.socket, ServerTls | None], None]


@asynccontextmanager
async def serve_http(
    hub: Hub,
    mq: MqSessions,
    bridges: Bridges,
    listener: socket.socket,
    tls: ServerTls | None = None,
    mqtt: Router | None = None,
    pages: Sequence[Route] = (),
) -> AsyncIterator[Listen]:
    """Serves on a bound socket, and on those given later. Leaving closes them, and ends the running requests."""
    pool = QueryPool(hub.store.path or hub.store.url or "", hub.data_dir / SCRATCH_DIR, hub.store.schema)
    with closing(pool) as queries, ExitStack() as listening:
        answer_subscribers(hub, mq)
        sessions, grace = await _open_sessions(hub), Grace()
        app = _make_app(hub, sessions, mq, bridges, queries)
        app.router.routes.extend(pages)
        app.state.inboxes = listening.enter_context(closing(Inboxes(mq)))
        listening.enter_context(serve_admin_topics(hub, mq))
        listening.enter_context(answer_census(hub, mq))
        app.state.grace, app.state.allowance, app.state.sockets = grace, Allowance(), set()
        forwarding = Forwarding(hub.cluster.mail, hub.data_dir, partial(serve_forwarded, app.state))
        app.state.forwarding = listening.enter_context(closing(forwarding))
        server = _Server(partial(_answer_in_time, app, grace), partial(websocket.route, app.state, mqtt))

        def listen(listener: socket.socket, tls: ServerTls | None) -> None:
            make_protocol = secured(server.make_connection, tls, HTTPS_ONLY)
            listening.enter_context(accepting(listener, make_protocol, spare_files=SPARE_FILES))

        serving = asyncio.create_task(server.serve(sockets=[]))
        sweeping = asyncio.create_task(_sweep(sessions, queries))
        expiring = asyncio.create_task(TemporaryTasks(hub).keep_deleting())
        try:
            while not server.started and not serving.done():
                await asyncio.sleep(0.001)
            if serving.done():
                serving.result()
            listen(listener, tls)
            yield listen
        finally:
            listening.close()
            sweeping.cancel()
            expiring.cancel()
            server.should_exit = True
            queries.stop_soon()
            grace.begin()
            farewells = asyncio.gather(*(each.stop() for each in app.state.sockets))
            await asyncio.wait([serving], timeout=2 * GRACE_SECONDS)
            # A client that does not read its reply would keep its connection open.
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await serving
            await farewells


async def _open_sessions(hub: Hub) -> Sessions:
    if not hub.store.is_shared:
        return Sessions(hub.access.is_current)
    sessions = SharedSessions(hub)
    await sessions.load()
    return sessions


def _make_app(hub: Hub, sessions: Sessions, mq: MqSessions, bridges: Bridges, queries: QueryPool) -> Starlette:
    app = Starlette(
        routes=[
            Route("/healthz", _health),
            *agents.routes,
            *metrics.routes,
            *faxe.routes,
            Route("/api", serve_action, methods=["POST"]),
            Route("/api/{below:path}", serve_action, methods=["POST"]),
        ]
    )
    app.state.hub, app.state.sessions, app.state.mq, app.state.queries = hub, sessions, mq, queries
    app.state.bridges = bridges
    return app


async def _health(request: Request) -> Response:
    cluster = request.app.state.hub.cluster
    if cluster.is_shared and not cluster.members.all[cluster.me].is_ready:
        return JSONResponse({"status": "starting"}, 503)
    if not cluster.is_sure:
        return JSONResponse({"status": "out of touch with the store"}, 503)
    return JSONResponse({"status": "ok"})


async def _sweep(sessions: Sessions, queries: QueryPool) -> None:
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        queries.retire_idle()
        try:
            await sessions.sweep()
        except Exception:
            log.exception("ended sessions could not be closed")


class _Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, route: Router) -> None:
        config = uvicorn.Config(
            app,
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)
        self._route = route

    def make_connection(self) -> HttpConnection:
        connection = HttpConnection(self.config, self.server_state, {})
        connection.ws_protocol_class = lambda **_: WebSocket(self._route)  # type: ignore[assignment]
        return connection

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the command that runs the hub."""
        yield


async def _answer_in_time(app: ASGIApp, grace: Grace, scope: Scope, receive: Receive, send: Send) -> None:
    """Ends a request with an answer when the hub stops. uvicorn would cancel it too, but with a traceback."""
    answering = False

    async def send_and_note(message: Message) -> None:
        nonlocal answering
        answering = True
        await send(message)

    try:
        async with grace.bounded():
            await app(scope, receive, send_and_note)
    except Stopping as error:
        if not answering:
            status = 200 if scope.get("endpoint") is serve_action else 503
            await Reply(describe_error(error)).response(status)(scope, receive, send)
