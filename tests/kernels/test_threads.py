"""Many cores, on machines that are described in files as Linux describes them."""

import json
import os
import sys

import pytest
from support import tiny

import spec
from spec.kernels.cpu import CpuBackend
from spec.kernels.threads import choose_threads
from spec.support import host, topology
from spec.target.model import Model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux describes its nodes")
SETTINGS = {"seed": 1, "max_tokens": 6, "ignore_eos": True, "logprobs": 0}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def describe(nodes=(8,), siblings=2, allowed=None, **files):
        """`nodes` has each one's cores. A core's other threads are numbered after all the first ones."""
        cores, first = sum(nodes), 0
        for node, count in enumerate(nodes):
            runs = (f"{first + each * cores}-{first + count - 1 + each * cores}" for each in range(siblings))
            files[f"system/node/node{node}/cpulist"], first = ",".join(runs), first + count
        for cpu in range(cores * siblings):
            shared = ",".join(map(str, range(cpu % cores, cores * siblings, cores)))
            files[f"system/cpu/cpu{cpu}/topology/thread_siblings_list"] = shared
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(topology, "SYSTEM", tmp_path)
        monkeypatch.setattr(host, "_CGROUP", tmp_path / "cgroup")
        monkeypatch.setattr(host, "_MEMBERSHIPS", tmp_path / "memberships")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {*(allowed or range(cores * siblings))})

    return describe


CAPACITIES = {f"system/cpu/cpu{cpu}/cpu_capacity": (1024, 870, 870, 400)[cpu // 2] for cpu in range(8)}
NESTED = {"memberships": "0::/a/b", "cgroup/a/b/cpu.max": "max 100000", "cgroup/a/cpu.max": "350000 100000"}
OLD = {"memberships": "3:cpu,cpuacct:/a", "cgroup/cpu/a/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("described", "threads"),
    [
        ({}, 8),
        ({"allowed": [0, 1, 8, 9]}, 2),
        ({"siblings": 1, "cpu_atom/cpus": "2-7"}, 2),
        ({"siblings": 1, "cpu_atom/cpus": "2-7", "allowed": [4, 5, 6]}, 3),
        ({"siblings": 1, **CAPACITIES}, 6),
        (NESTED, 3),
        (OLD | {"cgroup/cpu/a/cpu.cfs_quota_us": 50000}, 1),
        (OLD | {"cgroup/cpu/a/cpu.cfs_quota_us": -1}, 8),
    ],
)
def test_the_default_is_a_thread_for_each_fast_core_that_we_may_use(machine, described, threads):
    machine(**described)
    assert choose_threads(None) == (threads, [])


@pytest.mark.parametrize(
    ("cores", "asked", "mode", "threads", "nodes"),
    [
        ((4, 4), None, "auto", 8, 2),
        ((5, 4), None, "auto", 8, 2),
        ((12, 2), None, "auto", 14, 0),
        ((12, 2), None, "distribute", 4, 2),
        ((4, 4), 2, "auto", 2, 0),
        ((4, 4), None, "isolate", 4, 1),
        ((4, 4), None, "numactl", 8, 0),
    ],
)
def test_nodes_are_used_when_they_are_even_or_asked_for(machine, cores, asked, mode, threads, nodes):
    machine(cores)
    number, chosen = choose_threads(asked, mode)
    assert (number, len(chosen)) == (threads, nodes)
    assert nodes < 2 or chosen[1] == [
        *range(cores[0], sum(cores)),
        *range(sum(cores) + cores[0], 2 * sum(cores)),
    ]


def test_a_mode_that_cannot_work_says_so(machine, gguf_file, caplog):
    with pytest.raises(spec.SpecError, match="numa must be auto, distribute"):
        spec.load(gguf_file, numa="mirror")
    machine()
    choose_threads(None, "distribute")
    assert "only one NUMA node" in caplog.text
    machine((2, 2, 2))
    with pytest.raises(spec.SpecError, match="a thread for each of 3 nodes"):
        choose_threads(2, "distribute")


@pytest.mark.parametrize("name", ["qwen35moe", "deepseek2"])
def test_64_threads_on_several_nodes_give_the_same_tokens(machine, family, name):
    def reply(**settings):
        engine = spec.load(family(name).folder, controller="fixed", draft_max=3, backend="cpu", **settings)
        tokens = engine.generate([5, 6, 7] * 30, **SETTINGS).tokens
        return engine.model.backend, [(token.id, token.logprob) for token in tokens]

    _, wanted = reply(threads=1)
    machine((16, 16, 16, 16))
    backend, tokens = reply()
    assert backend.threads == 64 and "4 NUMA nodes" in backend.name
    assert tokens == wanted == reply(threads=11, weights_ram=0)[1]


def test_a_nodes_workers_keep_to_its_processors(gguf_file):
    last, before = max(os.sched_getaffinity(0)), {*os.listdir("/proc/self/task")}  # noqa: PTH208
    backend = CpuBackend(4, nodes=[[last], [last]])
    Model(tiny.open_model(gguf_file), backend)  # a node's own threads must have loaded its slices
    workers = {*os.listdir("/proc/self/task")} - before  # noqa: PTH208
    assert [os.sched_getaffinity(int(each)) for each in workers].count({last}) >= 2


def test_bench_gives_each_nodes_bandwidth(machine, cli, gguf_file, monkeypatch):
    machine((2, 2))
    monkeypatch.setattr("spec.target.timing._probe_bytes", lambda _: 1 << 22)
    result = cli("bench", "-m", gguf_file, "--backend", "cpu", "-p", 0, "-n", 1, "-r", 1, "-o", "json")
    first, second = json.loads(result.out)[0]["node_bandwidths"]
    assert f"Each NUMA node alone reads at {first / 1e9:.1f}, {second / 1e9:.1f} GB/s" in result.err
