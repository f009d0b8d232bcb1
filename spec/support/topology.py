"""The processors that this process may use, by core and by NUMA node."""

import contextlib
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import psutil

SYSTEM = Path("/sys/devices")
# Of the fastest core's capacity. ARM's efficiency cores have under half, and its middle ones more.
_LEAST_CAPACITY = 0.6


class Node(NamedTuple):
    processors: list[int]  # none if the system does not say
    cores: int  # physical, and not the efficiency ones if there are others


def _numbers(path: Path) -> set[int]:
    """Linux's lists look like 0-3,8. A file that is not there lists nothing."""
    try:
        runs = [[*map(int, run.split("-"))] for run in path.read_text().strip().split(",") if run]
    except (OSError, ValueError):
        return set()
    return {number for run in runs for number in range(run[0], run[-1] + 1)}


def _fast(processors: set[int]) -> set[int]:
    """Every thread must finish a task before the next step starts, so a slow core costs more than it adds."""
    capacities = {
        each: max(_numbers(SYSTEM / f"system/cpu/cpu{each}/cpu_capacity"), default=1) for each in processors
    }
    least = _LEAST_CAPACITY * max(capacities.values())
    fast = {each for each in processors if capacities[each] >= least}
    return fast - _numbers(SYSTEM / "cpu_atom/cpus") or fast


def _linux_nodes() -> list[Node]:
    allowed = _fast(os.sched_getaffinity(0))
    node_of = {
        processor: int(folder.name.removeprefix("node"))
        for folder in (SYSTEM / "system/node").glob("node[0-9]*")
        for processor in _numbers(folder / "cpulist")
    }
    members, cores = defaultdict[int, list[int]](list), defaultdict[int, set[int]](set)
    for each in sorted(allowed):
        siblings = _numbers(SYSTEM / f"system/cpu/cpu{each}/topology/thread_siblings_list")
        members[node_of.get(each, 0)].append(each)
        cores[node_of.get(each, 0)].add(min(siblings, default=each))
    return [Node(members[node], len(cores[node])) for node in sorted(members)]


def usable_nodes() -> list[Node]:
    if sys.platform == "linux":
        return _linux_nodes()
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if sys.platform == "darwin":
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            cores = int(subprocess.check_output(["sysctl", "-in", "hw.perflevel0.physicalcpu"]))
    return [Node([], cores)]


def present_node(nodes: list[Node]) -> Node:
    """The one that this process runs on just now."""
    processor = psutil.Process().cpu_num() if sys.platform == "linux" else None
    return next((node for node in nodes if processor in node.processors), nodes[0])
