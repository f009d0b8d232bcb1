"""What this machine, and the container that we may be in, let us use."""

import contextlib
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from spec.support.topology import usable_nodes

_CGROUP, _MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _cgroup_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in some files of our control group and of each above it, where they set a limit.

    Version 2 has one tree, whose `controller` is empty.
    """
    own = Path("/")
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path) if controller in controllers.split(",") else own
    for group in (own, *own.parents):
        with contextlib.suppress(OSError, ValueError):
            folder = _CGROUP / controller / group.relative_to("/")
            numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
            if numbers and min(numbers) > 0:
                yield numbers


def default_threads() -> int:
    """One thread for each physical core that we may run on, as far as our quota goes."""
    quotas = *_cgroup_limits("", "cpu.max"), *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    cores = sum(node.cores for node in usable_nodes())
    # Threads spin between jobs, so one more than the quota pays for would have them all stopped in turns.
    return min([cores, *(max(quota // period, 1) for quota, period in quotas)])


def available_memory() -> int:
    """Bytes that this process can still allocate without swapping or being killed."""
    used, limits = psutil.Process().memory_info(), [psutil.virtual_memory().available]
    # Pages of a mapped file are given up when memory is short.
    ours = used.rss - getattr(used, "shared", 0)
    for (limit,) in (*_cgroup_limits("", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")):
        limits.append(limit - ours)
    if sys.platform == "linux":
        import resource

        for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
            ceiling, _ = resource.getrlimit(kind)
            if ceiling != resource.RLIM_INFINITY:
                limits.append(ceiling - taken)
    return max(0, min(limits))


def processor_name() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()
