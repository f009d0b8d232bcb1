"""What this machine, and the container that we may be in, let us use."""

import contextlib
import math
import os
import platform
import re
import sys
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(*names: str) -> list[int]:
    """The numbers in some control-group files; none if one is absent or sets no limit."""
    try:
        numbers = [int(word) for name in names for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def default_threads() -> int:
    """One thread for each physical core that we may run on."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if quota := _cgroup_numbers("cpu.max") or _cgroup_numbers(
        "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"
    ):
        limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def available_memory() -> int:
    """Bytes that this process can still allocate without swapping or being killed."""
    used = psutil.Process().memory_info()
    limits = [psutil.virtual_memory().available]
    if limit := _cgroup_numbers("memory.max") or _cgroup_numbers("memory/memory.limit_in_bytes"):
        limits.append(limit[0] - used.rss)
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
