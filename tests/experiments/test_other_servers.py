"""Studies on stand-ins for vLLM and SGLang, and with requests that arrive at a rate.

The stand-ins use the field and counter names in those projects' source.
"""

import contextlib
import csv
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, Counter, generate_latest
from scipy import stats
from support.serving import serving
from support.studies import write_study

import spec
from spec.experiments.measures import Summary
from spec.experiments.results import read_run
from spec.experiments.study.worker import arrivals

ACCEPTED, DEPTH = [0, 2, 3, 1], 3  # in each reply's rounds


class Counters:
    def __init__(self):
        self.registry = CollectorRegistry()
        names = dict.fromkeys(("drafts", "draft_tokens", "accepted_tokens"), ("engine",))
        self.by_name = {
            name: Counter(f"vllm:spec_decode_num_{name}", "", labels, registry=self.registry)
            for name, labels in (names | {"accepted_tokens_per_pos": ["engine", "position"]}).items()
        }

    def add(self, accepted, engine):
        for name, count in (("drafts", 1), ("draft_tokens", DEPTH), ("accepted_tokens", accepted)):
            self.by_name[name].labels(engine).inc(count)
        for position in range(DEPTH):
            self.by_name["accepted_tokens_per_pos"].labels(engine, position).inc(position < accepted)


@contextlib.contextmanager
def stand_in(program, drafts, bodies):
    counters = Counters()

    def chunks(body):
        tokens = 1 + sum(ACCEPTED) + len(ACCEPTED)
        yield {"choices": [{"delta": {"role": "assistant", "content": ""}}]}
        for token in range(tokens):
            ids = {"token_ids": [token]} if body.get("return_token_ids") else {}
            yield {
                "choices": [
                    {
                        "delta": {"content": "a"},
                        "finish_reason": "length" * (token + 1 == tokens) or None,
                        **ids,
                    }
                ]
            }
        for engine, accepted in enumerate(ACCEPTED * drafts):
            counters.add(accepted, engine % 2)
        if drafts and body.get("return_spec_tokens_details"):
            details = {"spec_verify_ct": 4, "spec_num_proposed_drafts": 12, "spec_num_correct_drafts": 6}
            yield {
                "choices": [],
                "sglext": {"spec_tokens_details": details | {"spec_correct_drafts_histogram": [1] * 4}},
            }
        yield {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": tokens}}

    class Handler(BaseHTTPRequestHandler):
        def send(self, text, kind="application/json"):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

        def do_GET(self):
            models = json.dumps({"data": [{"id": "m", "owned_by": program}]})
            self.send(generate_latest(counters.registry).decode() if self.path == "/metrics" else models)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/tokenize":
                return self.send(json.dumps({"tokens": list(body["prompt"].encode())}))
            bodies.append(body)
            events = "".join(f"data: {each}\n\n" for each in (*map(json.dumps, chunks(body)), "[DONE]"))
            return self.send(events, "text/event-stream")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


@pytest.mark.parametrize("program", ["vllm", "sglang"])
def test_their_counters_become_a_cells_measures(cli, tmp_path, program):
    def run(name, top="preset = 'paper'", **grid):
        study = write_study(tmp_path / "s.toml", top, workload="limit = 4\nturns = 1", **grid)
        return cli("experiment", "run", study, "-o", tmp_path / name)

    bodies = []
    with stand_in(program, True, bodies) as server, stand_in(program, False, bodies) as plain:
        assert run("out", server=server, plain_server=plain, concurrency=2, temperature=1).status == 0
        assert "name it as plain_server" in run("a", server=server).err
        assert "name it as plain_server" in run("b", server=plain, plain_server=server).err
        assert "leave out grid.depth" in run("c", server=server, plain_server=plain, depth=2).err
        assert "no setting like sampling.typical_p" in run("d", "sampling.typical_p = 0.5", server=server).err
    (summary,) = map(Summary, read_run(tmp_path / "out").cells().values())
    values = {name: summary.estimates[name].value for name in ("tokens_per_round", "acceptance", "same_text")}
    assert values == {"tokens_per_round": 2.5, "acceptance": 0.5, "same_text": 1}
    assert [each.of_drafts.value for each in summary.positions] == [3 / 4, 2 / 4, 1 / 4]
    assert [each.conditional.value for each in summary.positions] == [3 / 4, 2 / 3, 1 / 2]
    assert {key: bodies[0][key] for key in ("top_k", "top_p", "min_p")} == {
        "top_k": -1,
        "top_p": 1,
        "min_p": 0,
    }
    assert len({body["cache_salt"] for body in bodies}) == len(bodies)
    assert "Verification rule: the server's own" in (tmp_path / "out/report.md").read_text()


def test_arrivals_are_a_poisson_process():
    assert stats.kstest(np.diff(arrivals(4.0, 2000, 0)), "expon", args=(0, 1 / 4)).pvalue > 0.01


def test_a_sweep_of_rates(cli, tmp_path, gguf_file):
    """Idle time is skipped here, so a request every 100 seconds takes no longer than any other."""
    study = write_study(
        tmp_path / "s.toml",
        "max_tokens = 8",
        workload="limit = 5",
        target=gguf_file,
        rate=[0.01, 1e6],
        concurrency=1,
    )
    assert "from arrival to end" in cli("experiment", "run", study, "-o", tmp_path / "out").out
    calm, crowded = (
        [pair.row.reply for pair in pairs] for pairs in read_run(tmp_path / "out").cells().values()
    )
    last = arrivals(0.01, 5, 0)[-1] + calm[-1].latency_seconds
    assert sum(reply.busy_seconds for reply in calm) == pytest.approx(last)
    # With one slot, each request waits for all before it.
    worked = np.cumsum([0, *(reply.first_token_seconds + reply.decode_seconds for reply in crowded[:-1])])
    assert all(reply.waited_seconds >= before - 1e-4 for reply, before in zip(crowded, worked, strict=True))
    assert "Mean latency" in (tmp_path / "out/plots/latency.svg").read_text()

    write_study(study, "max_tokens = 8", workload="limit = 6", target=gguf_file, rate=0.01, concurrency=1)
    cli("experiment", "run", study, "-o", tmp_path / "out")
    assert len(read_run(tmp_path / "out").units) == 1
    assert len(read_run(tmp_path / "out").rows) == 12


def test_requests_reach_a_server_no_sooner_than_they_arrive(cli, tmp_path, gguf_file):
    with serving(spec.load(gguf_file)) as api:
        study = write_study(
            tmp_path / "s.toml", "max_tokens = 4", workload="limit = 3", server=str(api.base_url), rate=5
        )
        cli("experiment", "run", study, "-o", tmp_path / "out")
    with (tmp_path / "out/replies.csv").open(newline="") as file:
        busy = [float(row["busy_seconds"]) for row in csv.DictReader(file)]
    assert len(busy) == 6
    assert 3 * min(busy) >= arrivals(5, 3, 0)[-1]
