"""Servers on a free loopback port, in this process or in one of their own."""

import contextlib
import json
import re
import subprocess
import sys
import time

import httpx
import numpy as np

from spec.server.listener import Server
from spec.server.settings import ServerSettings


def client(url, **options):
    return httpx.Client(base_url=url, timeout=60, trust_env=False, **options)


@contextlib.contextmanager
def serving(engine, **settings):
    server = Server(ServerSettings(port=0, **settings))
    try:
        server.start(engine)
        with client(server.url) as api:
            yield api
    finally:
        server.close()


@contextlib.contextmanager
def serving_process(log, *flags, **options):
    with log.open("w") as file:
        command = [sys.executable, "-m", "spec", "serve", "--port", "0", *map(str, flags)]
        process = subprocess.Popen(command, stderr=file, stdin=subprocess.DEVNULL, **options)
    try:
        wait_for(lambda: "is listening" in log.read_text() or process.poll() is not None, 120)
        assert process.poll() is None, log.read_text()
        yield process, re.search(r"listening on (\S+)", log.read_text())[1]
    finally:
        process.kill()
        process.wait()


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def post(api, path, **body):
    response = api.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def events(api, path, **body):
    response = api.post(path, json={"stream": True, **body})
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


def busy_slots(api):
    return sum(slot["is_processing"] for slot in api.get("/slots").json())


def reciting(engine, reply_to):
    """Makes the model want to write `reply_to(prompt)` and end. Any grammar may still force it elsewhere."""
    prepare, model = engine.prepare, engine.model

    def prepare_reciter(request):
        generation = prepare(request)
        text = reply_to(model.tokenizer.decode(request.prompt, special=True))
        wanted, draw = iter(model.tokenizer.encode(text, add_bos=False)), generation.sampler.draw

        def draw_wanted(_logits):
            logits = np.zeros(len(model.vocabulary), np.float32)
            logits[next(wanted, model.vocabulary.eos)] = 100
            return draw(logits)

        generation.sampler.draw = draw_wanted
        return generation

    engine.prepare = prepare_reciter
    return engine
