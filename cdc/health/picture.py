"""The hub's health at one moment: its parts, the links between them, and what is wrong.

A figure that is not known is None, never 0.
"""

from typing import Literal, TypeAlias

from msgspec import Struct, field

Kind: TypeAlias = Literal[
    "connection", "input", "publishers", "table", "output", "session", "sessions", "bridge", "flow", "contract"
]
State: TypeAlias = Literal["running", "starting", "copying", "paused", "retrying", "offline", "failed"]
Severity: TypeAlias = Literal["critical", "warning"]

SHOWN_TROUBLES = 200

TROUBLES: dict[str, Severity] = {
    "storeUnavailable": "critical",
    "diskFull": "critical",
    "spoolFull": "critical",
    "streamFailed": "critical",
    "agentOffline": "critical",
    "captureHung": "critical",
    "inputFailed": "critical",
    "outputFailed": "critical",
    "bridgeFailed": "critical",
    "flowFailed": "critical",
    "hubLost": "warning",
    "diskNearlyFull": "warning",
    "logRetained": "warning",
    "captureRetrying": "warning",
    "inputRetrying": "warning",
    "outputRetrying": "warning",
    "bridgeRetrying": "warning",
    "flowRetrying": "warning",
    "contractRetrying": "warning",
    "retentionHeldBack": "warning",
    "stalled": "warning",
    "fallenBehind": "warning",
    "tagsUnread": "warning",
    "agentNotice": "warning",
}
"""By code, worst first."""


class Traffic(Struct, kw_only=True, rename="camel"):
    id: str
    state: State = "running"
    records: int | None = None
    """A count that rises with each record. The rate comes from it."""
    rate: float | None = None
    lag_records: int | None = None
    lag_seconds: float | None = None


class Part(Traffic, kw_only=True):
    kind: Kind
    name: str
    service: str = ""
    message: str = ""
    figures: dict[str, int] = field(default_factory=dict)
    """Those of its kind."""


class Link(Traffic, kw_only=True):
    source: str = field(name="from")
    target: str = field(name="to")
    stream_id: int | None = None


class Trouble(Struct, rename="camel"):
    code: str
    severity: Severity
    kind: str
    """A part's, or `stream`, `subscription`, `hub` or `store`."""
    name: str
    subject: str
    cause: str
    remedy: str
    stream_id: int | None = None


class HubHealth(Struct, rename="camel"):
    name: str
    state: State
    disk_free_bytes: int | None = None
    disk_bytes: int | None = None
    message: str = ""
    """Why its store takes no new rows."""


class Picture(Struct):
    troubles: list[Trouble] = []
    hubs: list[HubHealth] = []
    sources: list[Part] = []
    tables: list[Part] = []
    consumers: list[Part] = []
    links: list[Link] = []
    store_bytes: int | None = None

    def traffic(self) -> list[Traffic]:
        return [*self.sources, *self.tables, *self.consumers, *self.links]

    def complain(
        self, code: str, kind: str, name: str, subject: str, cause: str, remedy: str, stream_id: int | None = None
    ) -> None:
        self.troubles.append(Trouble(code, TROUBLES[code], kind, name, subject, cause, remedy, stream_id))

    def connect(self, part: Part, tables: list[str], *, is_source: bool = False) -> None:
        """For a part whose figures are not known table by table. Only a sole link has them."""
        for table in tables:
            ends = (part.id, table_key(table)) if is_source else (table_key(table), part.id)
            link = make_link(*ends, part.state)
            if len(tables) == 1:
                link.records, link.lag_records, link.lag_seconds = part.records, part.lag_records, part.lag_seconds
            self.links.append(link)


def make_part(kind: Kind, name: str, state: State = "running", message: str = "", service: str = "") -> Part:
    return Part(id=f"{kind}:{name}", kind=kind, name=name, state=state, message=message, service=service)


def make_link(source: str, target: str, state: State) -> Link:
    return Link(id=f"{source}>{target}", source=source, target=target, state=state)


def table_key(name: str) -> str:
    return f"table:{name}"


def in_units(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"
