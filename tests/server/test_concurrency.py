import json
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from support.serving import busy_slots, client, events, post, serving, serving_process, wait_for

from spec import Drafter, Engine
from spec.server import logs
from spec.support import progress

ENDLESS = {"prompt": [5], "ignore_eos": True}
SHORT = {"prompt": [20, 30, 40], "n_predict": 40, "ignore_eos": True, "seed": 1}


def sent(api, body):
    """A connection on which a request has gone out. Closing it abandons the request."""
    data, connection = (
        json.dumps(body).encode(),
        socket.create_connection((api.base_url.host, api.base_url.port), 20),
    )
    connection.sendall(
        b"POST /completion HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data)
    )
    return connection


def waiting(api):
    return float(api.get("/metrics").text.partition("\nllamacpp:requests_deferred ")[2].split()[0])


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_frees_its_slot_and_disturbs_no_other(api, stream):
    alone = post(api, "/completion", **SHORT)
    with sent(api, ENDLESS | {"stream": stream}):
        wait_for(lambda: busy_slots(api) == 1)
        beside = post(api, "/completion", **SHORT)
    wait_for(lambda: busy_slots(api) == 0)
    for reply in (beside, *(post(api, "/completion", **SHORT, id_slot=slot) for slot in (0, 1))):
        assert (reply["content"], reply["timings"]["draft_n"]) == (
            alone["content"],
            alone["timings"]["draft_n"],
        )


def test_a_full_queue_answers_at_once_and_a_leaver_makes_room(make_engine):
    with serving(make_engine(slots=1), max_queue=1, metrics=True) as api, sent(api, ENDLESS):
        wait_for(lambda: busy_slots(api) == 1)
        with sent(api, ENDLESS):
            wait_for(lambda: waiting(api) == 1)
            response = api.post("/completion", json=SHORT)
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert api.get("/slots?fail_on_no_slot=1").status_code == 503
        wait_for(lambda: waiting(api) == 0)


def test_a_slot_action_waits_for_its_slot(api):
    with ThreadPoolExecutor() as pool:
        with sent(api, ENDLESS | {"id_slot": 0}):
            wait_for(lambda: busy_slots(api) == 1)
            erasing = pool.submit(post, api, "/slots/0?action=erase")
            post(api, "/completion", **SHORT)
            assert not erasing.done()
        assert erasing.result()["n_erased"] > 1


def test_a_failure_in_mid_stream_is_an_event_and_harms_no_other(api):
    doomed = {"prompt": [5], "grammar": 'root ::= "1111" "~"', "logit_bias": [["~", False]]}
    with sent(api, ENDLESS):
        wait_for(lambda: busy_slots(api) == 1)
        *parts, last = events(api, "/completion", **doomed)
        assert "is banned" in last["error"]["message"]
        assert all(part["content"] for part in parts)
        assert busy_slots(api) == 1
    wait_for(lambda: busy_slots(api) == 0)


def test_the_server_outlives_a_failed_pass(target):
    class Faulty(Drafter):
        def propose(self, job):
            raise RuntimeError("a bug")

    with serving(Engine(target, [Faulty()], "fixed")) as api:
        assert api.post("/completion", json=SHORT).status_code == 500
        assert post(api, "/completion", **SHORT, speculative={"n_max": 0})["tokens_predicted"] == 40


def mixed_request(seed):
    choose = random.Random(seed)
    words = " ".join(choose.choices(["the quick", "lazy dog", "first + second"], k=choose.choice([1, 9, 90])))
    options = [
        {},
        {"temperature": 0},
        {"mirostat": 2},
        {"grammar": "root ::= [a-z ]+"},
        {"speculative.n_max": 0},
    ]
    body = {"seed": seed % 7, "max_tokens": choose.randint(1, 40), **choose.choice(options)}
    body |= {"prompt": words, "messages": [{"role": "user", "content": words}], "input": words}
    return choose.choice(
        ["/completion", "/v1/completions", "/v1/chat/completions", "/v1/messages", "/v1/responses"]
    ), body


def text_of(value):
    """The generated text in a reply or in a stream's events, in any protocol."""
    if isinstance(value, list):
        return "".join(map(text_of, value))
    if not isinstance(value, dict):
        return value or ""
    if value.get("type", "").endswith(".done"):
        return ""
    return text_of([value.get(key) for key in ("choices", "message", "delta", "output", "content", "text")])


@pytest.mark.slow
def test_five_hundred_mixed_requests(long_file, draft_folder, tmp_path):
    log = tmp_path / "log"
    flags = "-m", long_file, "-md", draft_folder, "--controller", "fixed", "--draft-max", 3, "-t", 1
    with serving_process(log, *flags) as (process, url), client(url) as api:
        solo = [
            text_of(post(api, path, **body, cache_prompt=False))
            for path, body in map(mixed_request, range(60))
        ]
        assert len(set(solo)) > 40

        def visit(number):
            path, body = mixed_request(number % 60)
            if number % 11 == 0:
                assert api.post(path, content=json.dumps(body)[:-3]).status_code == 400
            elif number % 11 == 1:
                assert api.post(path, json=body | {"top_k": "x"}).status_code == 400
            elif number % 11 == 2:
                with sent(api, ENDLESS | {"stream": number % 2 == 0}) as connection:
                    connection.recv(1 - number % 2)
            else:
                assert text_of((events if number % 7 < 4 else post)(api, path, **body)) == solo[number % 60]

        sizes = []
        for wave in (range(100), range(100, 600)):
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(visit, wave))
            wait_for(lambda: busy_slots(api) == 0)
            sizes.append(psutil.Process(process.pid).memory_info().rss)
    print(sizes)
    assert sizes[1] - sizes[0] < 20e6
    assert " E " not in log.read_text()


def test_sigterm_drains_and_a_second_cuts_short(long_file, tmp_path):
    with serving_process(tmp_path / "log", "-m", long_file, "-t", 1) as (process, url), client(url) as api:
        with (
            api.stream("POST", "/completion", json=ENDLESS | {"stream": True}) as endless,
            api.stream("POST", "/completion", json=ENDLESS | {"stream": True, "n_predict": 4000}) as finite,
        ):
            process.send_signal(signal.SIGTERM)
            assert '"tokens_predicted":4000' in finite.read().decode()
            wait_for(lambda: "finishing the requests" in (tmp_path / "log").read_text())
            process.send_signal(signal.SIGTERM)
            assert "shutting down" in endless.read().decode().splitlines()[-2]
        assert process.wait(20) == 0
        with pytest.raises(httpx.TransportError):
            api.get("/health")


def test_a_long_load_and_a_long_prompt_log_their_progress(make_engine, monkeypatch, caplog):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(logs, "_PROGRESS_MS", 1e-6)
    with caplog.at_level("INFO", "spec"), progress.progress_bar("Loading", 400) as advance:
        advance(100)
        with serving(make_engine()) as api:
            post(api, "/completion", prompt=[7] * 1024, n_predict=1)
    assert "Loading: 25%" in caplog.text
    assert "n_tokens = 256, progress = 0.25" in caplog.text
