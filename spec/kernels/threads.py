"""How many threads the CPU's kernels get, and on which NUMA nodes."""

import logging
from typing import NamedTuple

from spec.support.errors import SettingError
from spec.support.host import default_threads
from spec.support.topology import present_node, usable_nodes

log = logging.getLogger(__name__)

NUMA_MODES = ("auto", "distribute", "isolate", "numactl")


class Threads(NamedTuple):
    number: int
    nodes: list[list[int]]  # each one's processors; with none, the system places threads and memory


def check_numa(mode: str) -> None:
    if mode not in NUMA_MODES:
        raise SettingError("numa", f"must be {', '.join(NUMA_MODES)}, not {mode!r:.40}")


def choose_threads(threads: int | None, numa: str = "auto") -> Threads:
    nodes, most = usable_nodes(), default_threads()
    if len(nodes) == 1 and numa in ("distribute", "isolate"):
        log.warning("--numa %s has no effect: this process may use only one NUMA node", numa)
    if len(nodes) == 1 or numa == "numactl":
        return Threads(threads or most, [])
    if numa == "isolate":
        node = present_node(nodes)
        return Threads(threads or min(most, node.cores), [node.processors])
    # Slices are equal, so the node with the fewest cores sets the pace.
    even = min(min(node.cores for node in nodes), most // len(nodes)) * len(nodes)
    number = threads or even
    unsuited = (not threads and 4 * even < 3 * most) or number < 2 * len(nodes)
    if numa == "auto" and unsuited:
        return Threads(threads or most, [])
    if number < len(nodes):
        raise SettingError("numa", f"distribute needs a thread for each of {len(nodes)} nodes; raise -t")
    return Threads(number, [node.processors for node in nodes])
