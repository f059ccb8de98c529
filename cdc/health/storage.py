"""Tables, retention, disks and the hubs themselves."""

import re
import shutil
import time
from collections import defaultdict

from cdc.health.picture import HubHealth, Picture, in_units, make_part
from cdc.hub.cluster.members import Left, Member
from cdc.hub.core import Hub
from cdc.store.extents import Estimate

FULL_BYTES = 1 << 20
NEARLY_FULL_BYTES, NEARLY_FULL_SHARE = 10 << 30, 0.05
"""A disk is nearly full with less free than both."""
LOST_SECONDS = 900
NAMED_TABLES = 3

_HOLDER = re.compile(r'(?:the )?(?:shared )?(\w+) "(.*)"', re.DOTALL)
_LETTING_GO = {
    "output": "Start the output or let it catch up. If its records are not needed, rewind it to the tail or delete it.",
    "flow": "Start the flow or let it catch up. If its rows are not needed, reset it or delete it.",
    "session": "Have its client take and confirm its messages, or delete the session.",
    "subscription": "Have its members take and confirm their messages, or delete their sessions.",
    "contract": "Let it catch up, or turn it off.",
    "hub": "Restart that hub, or stop it.",
}


class Losses:
    """The hubs that were dismissed of late, and have not come back."""

    def __init__(self, hub: Hub) -> None:
        self._members = hub.cluster.members
        self._names = {token: member.name for token, member in self._members.all.items()}
        self._lost_at: dict[str, float] = {}
        hub.store.hear(Member, self._joined)
        hub.store.hear(Left, self._left)

    def names(self) -> list[str]:
        present, since = {each.name for each in self._members.all.values()}, time.monotonic() - LOST_SECONDS
        self._lost_at = {name: at for name, at in self._lost_at.items() if at > since and name not in present}
        return list(self._lost_at)

    def _joined(self, member: Member) -> None:
        self._names[member.token] = member.name
        self._lost_at.pop(member.name, None)

    def _left(self, left: Left) -> None:
        if (name := self._names.pop(left.token, None)) and left.was_dismissed:
            self._lost_at[name] = time.monotonic()


def own_health(hub: Hub) -> HubHealth:
    """With the fuller disk, if the store is not on that of the data directory."""
    directories = {hub.data_dir, hub.store.path.parent if hub.store.path else hub.data_dir}
    disk = min(map(shutil.disk_usage, directories), key=lambda usage: usage.free)
    name = hub.cluster.members.all[hub.cluster.me].name
    return HubHealth(name, "running", disk.free, disk.total, hub.store.disk_full)


def add_hubs(picture: Picture, hub: Hub, answers: dict[str, HubHealth], lost: list[str]) -> None:
    for token, member in hub.cluster.members.all.items():
        health = answers.get(token) or HubHealth(member.name, "offline" if member.is_ready else "starting")
        picture.hubs.append(health)
        _complain_of_disk(picture, health)
        if health.state == "offline":
            cause = "It does not answer. If it stays silent, the others take its work."
            _complain_of_loss(picture, member.name, cause)
    for name in lost:
        picture.hubs.append(HubHealth(name, "offline"))
        _complain_of_loss(picture, name, "It fell silent and was dismissed. The others have taken its work.")
    picture.hubs.sort(key=lambda each: each.name)


def add_tables(picture: Picture, hub: Hub, sizes: dict[int, Estimate]) -> None:
    held = defaultdict[str, list[str]](list)
    for table in hub.store.tables.values():
        part = make_part("table", table.name)
        part.records = table.last_id
        if size := sizes.get(table.id):
            part.figures = {"rows": size.rows, "bytes": size.size}
        if holder := hub.retention.held_back.get(table.id):
            part.message = f"Retention is held back by {holder}."
            held[holder].append(table.name)
        part.figures["heldBack"] = int(bool(holder))
        picture.tables.append(part)
    for holder, tables in held.items():
        kind, name = match.groups() if (match := _HOLDER.fullmatch(holder)) else ("table", tables[0])
        named = ", ".join(f'"{each}"' for each in sorted(tables)[:NAMED_TABLES])
        more = f" and {len(tables) - NAMED_TABLES:,} more tables" if tables[NAMED_TABLES:] else ""
        subject = f"The {holder.removeprefix('the ')} holds back retention"
        cause = f"It still needs rows that are due for deletion in {named}{more}, so the store grows."
        picture.complain("retentionHeldBack", kind, name, subject, cause, _LETTING_GO.get(kind, "Let it catch up."))


def _complain_of_loss(picture: Picture, name: str, cause: str) -> None:
    remedy = "Look at its machine and its log, and start it again."
    picture.complain("hubLost", "hub", name, f'The hub "{name}" is lost', cause, remedy)


def _complain_of_disk(picture: Picture, health: HubHealth) -> None:
    free, size = health.disk_free_bytes, health.disk_bytes
    if free is None or size is None:
        return
    is_full = health.message or free < FULL_BYTES
    if not is_full and free >= min(NEARLY_FULL_BYTES, size * NEARLY_FULL_SHARE):
        return
    code, how = ("diskFull", "full") if is_full else ("diskNearlyFull", "nearly full")
    cause = health.message or f"{in_units(free)} of {in_units(size)} are free. On a full disk it takes no new rows."
    remedy = "Make room on the disk or enlarge it, shorten the retention of the largest tables, or delete some."
    picture.complain(code, "hub", health.name, f'The disk of the hub "{health.name}" is {how}', cause, remedy)
