"""A long run in which the hub and its agents stay alive, and must not grow."""

from collections import defaultdict
from statistics import median

import psutil

from chaos.campaign import Campaign
from chaos.checker import Violation
from chaos.faults import CHILDREN
from chaos.rig import RETENTION, Rig

ALLOWED_GROWTH = {"MiB": 4, "file handles": 3, "threads": 3}
"""From the middle third of the run to the last. In the first, caches fill."""
FEWEST_SAMPLES = 6


def soak(rig: Rig, campaign: Campaign, minutes: float) -> None:
    samples: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    lasting = {each.name: psutil.Process(each.pid) for each in (rig.hub, *rig.agents.values())}
    lasting["child agent"] = rig.hub.child(CHILDREN["child agent"])
    while campaign.seconds < 60 * minutes or campaign.rounds < FEWEST_SAMPLES:
        campaign.play_round(4, calm_seconds=8)
        for name, process in (lasting | {"flow worker": rig.hub.child(CHILDREN["flow worker"])}).items():
            if process is None or not process.is_running():
                raise Violation(f"ended: the {name}")
            memory = process.memory_info()
            # Without the pages of files, which the system takes back as it likes, and which could so hide growth.
            measured = (memory.rss - memory.shared) / (1 << 20), process.num_fds(), process.num_threads()
            rig.evidence.note("sample", name, *measured)
            for unit, value in zip(ALLOWED_GROWTH, measured, strict=True):
                samples[name, unit].append(value)
    print("The medians of each third of the run:")
    for (name, unit), values in samples.items():
        print(f"  {name:15} {unit:13}" + "".join(f"{each:8.1f}" for each in _thirds(values)))
    check_flat(samples)
    is_due = campaign.seconds > 60 * (RETENTION["retentionPeriod"] + 1)
    if is_due and rig.hub.sql("SELECT min(id) FROM plant_two") == [(1,)]:
        raise Violation("stuck: retention has deleted nothing")


def check_flat(samples: dict[tuple[str, str], list[float]]) -> None:
    for (name, unit), values in samples.items():
        _, middle, last = _thirds(values)
        if last - middle > ALLOWED_GROWTH[unit]:
            raise Violation(f"growth: the {name} went from {middle:.1f} to {last:.1f} {unit}")


def _thirds(values: list[float]) -> list[float]:
    return [median(values[len(values) * part // 3 : len(values) * (part + 1) // 3]) for part in range(3)]
