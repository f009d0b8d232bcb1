"""One streamed reply, timed at the client, against the same reply from `spec generate`'s engine.

The two take turns on each prompt. They share one copy of the weights, since two copies can differ in
speed by more than a server costs, and a fixed depth gives both the same rounds.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import statistics
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do

import spec
from spec.server.listener import Server
from spec.server.settings import ServerSettings


def streamed_rate(port: int, prompt: str, tokens: int) -> float:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": tokens, "temperature": 0}
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/chat/completions", json.dumps(body | {"stream": True}))
    chunks = [(time.perf_counter(), line) for line in connection.getresponse() if line.startswith(b"data: {")]
    (first, _), (last, summary) = chunks[0], chunks[-1]
    return (json.loads(summary[6:])["timings"]["predicted_n"] - 1) / (last - first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path, help='JSON Lines with "prompt"')
    parser.add_argument("-m", dest="model", required=True)
    parser.add_argument("-md", dest="draft", required=True)
    parser.add_argument("-n", dest="tokens", type=int, default=32)
    parser.add_argument("--turns", type=int, default=4)
    args = parser.parse_args()

    engine = spec.load(args.model, args.draft, controller="fixed", draft_max=3)
    server = Server(ServerSettings(port=0))
    server.start(spec.Engine(engine.model, engine.drafters, "fixed", draft_max=3))
    port = int(server.url.rpartition(":")[2])
    ratios = []
    with multiprocessing.get_context("spawn").Pool(1) as client:

        def serve(prompt: str) -> float:
            return client.apply(streamed_rate, (port, prompt, args.tokens))

        def generate(prompt: str) -> float:
            reply = engine.generate(prompt, max_tokens=args.tokens, temperature=0)
            return reply.statistics.tokens_per_second

        for line in args.prompts.read_text(encoding="utf-8").splitlines():
            for turn in range(args.turns):
                order = (serve, generate) if turn % 2 else (generate, serve)
                rates = {run: run(json.loads(line)["prompt"]) for run in order}
                ratios.append(rates[serve] / rates[generate])
    server.close()
    low, median, high = statistics.quantiles(ratios)
    print(f"serve / generate: median {median:.3f} of {len(ratios)} pairs; quartiles {low:.3f} and {high:.3f}")


if __name__ == "__main__":
    main()
