"""Prefixes that are shared between slots, and slots that are saved."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny
from support.scripted import random_reply

from spec import Engine, Sampling, SpecError
from spec.drafters.draft_model import DraftModel
from spec.drafters.ngram import NgramDrafter
from spec.engine.cached_text import CachedText
from spec.engine.generation import Request
from spec.engine.slot_file import SlotFiles
from spec.kernels import create_backend
from spec.kernels.operations import CacheTypes
from spec.target.model import Model, Segment

GREEDY = {"temperature": 0, "max_tokens": 12, "ignore_eos": True}
DATA = Path(__file__).parents[1] / "data"


def read(model, state, tokens):
    logits = model.forward([Segment(state, tokens)])[0][-1]
    state.commit(range(len(tokens)))
    return logits


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 200), st.booleans()), max_size=8))
def test_forks_never_disturb_each_other(model, steps):
    states = [model.new_state()]
    read(model, states[0], random_reply(150))
    for seed, (which, length, forks) in enumerate(steps, 1):
        state = states[which % len(states)]
        if forks:
            states.append(state := state.fork(length // 16 * 16))
        else:
            state.truncate(length)
        read(model, state, random_reply(20, seed))
    for state in states:
        cold = read(model, model.new_state(), [*state.tokens, 9])
        assert np.array_equal(read(model, state, [9]), cold)


def test_a_busy_slots_prefix_is_borrowed_with_its_drafters(model, draft_model):
    def engine():
        return Engine(model, [NgramDrafter(), DraftModel(draft_model, model.vocabulary)], "fixed", slots=2)

    common, shared = random_reply(100), engine()
    first = iter(shared.stream([*common, 7], **GREEDY | {"max_tokens": 99}))
    started = [next(first).id for _ in range(4)]
    second, cold = (each.generate([*common, 8, 9], **GREEDY) for each in (shared, engine()))
    assert (second.statistics.cached_tokens, second.statistics.prompt_tokens) == (100, 2)
    assert (second.tokens, second.statistics.drafted_by) == (cold.tokens, cold.statistics.drafted_by)
    assert (
        started + [token.id for token in first]
        == engine().generate([*common, 7], **GREEDY | {"max_tokens": 99}).ids
    )


def test_a_side_request_does_not_evict_a_long_chat(model):
    engine, chat = Engine(model, slots=2), random_reply(200)
    engine.generate(chat, **GREEDY)
    for seed in (1, 2):
        side = engine.generate(chat[:40] + random_reply(30, seed), **GREEDY)
        assert side.statistics.cached_tokens == 40
        chat = chat + random_reply(10, seed)
        assert engine.generate(chat, **GREEDY).statistics.prompt_tokens <= 10


def test_choices_read_a_long_prompt_once(model):
    engine, prompt = Engine(model, slots=3), random_reply(400)
    replies = [engine.prepare(Request(prompt, Sampling(max_tokens=4), choice)) for choice in range(3)]
    for reply in replies:
        engine.submit(reply)
    while engine.step():
        pass
    assert sum(reply.statistics.prompt_tokens for reply in replies) < 1.5 * 400


def test_a_request_that_waits_for_its_slot_holds_up_no_other(model):
    engine = Engine(model, slots=2)
    replies = [engine.prepare(Request([5], Sampling(**GREEDY), slot=slot)) for slot in (0, 0, None)]
    for reply in replies:
        engine.submit(reply)
    engine.step()
    assert [reply.slot for reply in replies] == [0, None, 1]


@pytest.mark.parametrize("backend_name", ["cpu", "reference"])
@pytest.mark.parametrize("length", [0, 70])
@pytest.mark.parametrize("types", [CacheTypes(), CacheTypes("q4_0", "q8_0")], ids="/".join)
def test_a_saved_state_comes_back_whole(gguf_file, tmp_path, backend_name, length, types):
    model = Model(tiny.open_model(gguf_file), create_backend(backend_name, 1), types)
    state, files = model.new_state(), SlotFiles(model)
    if length:
        read(model, state, random_reply(length))
    size = files.save(CachedText(state), tmp_path / "slot")
    text, size_read = files.restore(tmp_path / "slot", 512)
    restored = text.state
    assert (restored.tokens, size_read, size) == (state.tokens, size, (tmp_path / "slot").stat().st_size)
    assert np.array_equal(read(model, restored, [9]), read(model, state, [9]))


def test_a_version_1_file_still_opens(folder, backend):
    model = Model(tiny.open_model(folder), backend)
    restored = SlotFiles(model).restore(DATA / "slot-v1.bin", 512)[0].state
    assert restored.tokens == [20, 30, 40]
    assert read(model, restored, [9]) == pytest.approx(
        read(model, model.new_state(), [20, 30, 40, 9]), abs=0.1
    )


def test_bad_files_are_refused(model, draft_model, tmp_path):
    state, path, files = model.new_state(), tmp_path / "slot", SlotFiles(model)
    read(model, state, random_reply(9))
    files.save(CachedText(state), path)
    with pytest.raises(SpecError, match="another model"):
        SlotFiles(draft_model).restore(path, 512)
    with pytest.raises(SpecError, match="holds a f16 cache, not q8_0"):
        SlotFiles(Model(model.file, model.backend, CacheTypes("q8_0", "q8_0"))).restore(path, 512)
    with pytest.raises(SpecError, match="holds 9 tokens, and a slot 8"):
        files.restore(path, 8)
    good = path.read_bytes()
    flipped = [
        good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :]
        for at in [*range(200), 900, -1 % len(good)]
    ]
    for data in [*flipped, *(good[:size] for size in range(0, len(good), 97)), good + b"x"]:
        path.write_bytes(data)
        with pytest.raises(SpecError, match=r"^slot "):
            files.restore(path, 512)


def test_saving_replaces_slot_files_only(model, tmp_path):
    (path := tmp_path / "config.json").write_text(json.dumps({"keep": "me"}))
    with pytest.raises(SpecError, match="is not a saved slot"):
        SlotFiles(model).save(CachedText(model.new_state()), path)
    assert "keep" in path.read_text()


def test_a_prompt_refused_for_memory_leaves_the_cached_text(model, monkeypatch):
    engine = Engine(model)
    engine.generate([5, 6, 7, 8], max_tokens=1)
    monkeypatch.setattr(model, "cache_bytes_per_token", 1 << 50)
    with pytest.raises(SpecError, match="the prompt needs"):
        engine.generate([9] * 40)
    assert engine.slots[0].state.tokens == [5, 6, 7, 8]
