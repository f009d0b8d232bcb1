"""On a hybrid model: what is computed again, why, and that the reply is that of a cold run."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import families, tiny
from support.scripted import random_reply

from spec import Engine, Sampling, SpecError
from spec.drafters.draft_model import DraftModel
from spec.engine.generation import Request
from spec.engine.slot_file import SlotFiles
from spec.target.model import Model

SAMPLING = {"seed": 1, "max_tokens": 14, "ignore_eos": True, "logprobs": 1}
DATA = Path(__file__).parents[1] / "data"


class Chat:
    """ChatML in token ids, so that a reply comes back as it was generated."""

    def __init__(self, family, drafts=True, **options):
        self.family, self.drafts, self.options = family, drafts, options
        self.engine = self.new_engine()
        self.messages = [("system", random_reply(40, 1)), ("user", random_reply(20, 2))]

    def new_engine(self):
        drafters = self.family.drafters() if self.drafts else ()
        return Engine(self.family.model, drafters, "fixed", draft_max=3, **self.options)

    def prompt(self, messages):
        encode, tokens = self.family.model.tokenizer.encode, []
        for role, content in messages:
            tokens += [*encode(f"<|im_start|>{role}\n"), *content, *encode("<|im_end|>\n")]
        return tokens + encode("<|im_start|>assistant\n")

    def start_of(self, index):
        """Where a message's content starts."""
        role, encode = self.messages[index][0], self.family.model.tokenizer.encode
        return len(self.prompt(self.messages[:index])) - len(encode("assistant")) + len(encode(role))

    def ask(self, messages=None):
        prompt = self.prompt(messages or self.messages)
        self.reply, cold = (each.generate(prompt, **SAMPLING) for each in (self.engine, self.new_engine()))
        numbers = self.reply.statistics
        assert (self.reply.tokens, numbers.drafted_by) == (cold.tokens, cold.statistics.drafted_by)
        assert numbers.cached_tokens + numbers.prompt_tokens == len(prompt)
        return numbers

    def go_on(self, length=9):
        """Add the last reply and another message. Returns how many tokens are new."""
        before = len(self.prompt(self.messages)) + len(self.reply.ids)
        self.messages += [("assistant", self.reply.ids), ("user", random_reply(length, len(self.messages)))]
        return len(self.prompt(self.messages)) - before

    def restart(self, path):
        SlotFiles(self.family.model, self.engine.drafters).save(self.engine.slots[0], path)
        self.engine = engine = self.new_engine()
        text, _ = SlotFiles(engine.model, engine.drafters).restore(path, engine.context_size)
        engine.prompt_cache.replace(engine.slots[0], text)


@pytest.fixture(params=[False, True], ids=["plain", "drafted"])
def chat(request, hybrid):
    return Chat(hybrid, request.param)


def test_the_same_prompt_again(chat):
    assert chat.ask().cache_reason == "nothing was cached"
    again = chat.ask()
    assert (again.prompt_tokens, again.matched_tokens) == (1, again.cached_tokens + 1)
    assert "last token is always computed" in again.cache_reason


@pytest.mark.parametrize("length", [1, 2, 20])
def test_even_a_short_one(chat, length):
    replies = [chat.engine.generate(random_reply(length), **SAMPLING) for _ in range(3)]
    assert [reply.statistics.prompt_tokens for reply in replies] == [length, 1, 1]
    assert replies[0].tokens == replies[1].tokens == replies[2].tokens


def test_the_next_message(chat):
    chat.ask()
    for _ in range(3):
        new, numbers = chat.go_on(), chat.ask()
        assert (numbers.prompt_tokens, numbers.cache_reason) == (new + 1, "the rest of the prompt is new")


@pytest.mark.parametrize("opening", [0, 3], ids=["by the model", "by the template"])
def test_the_last_reply_without_its_reasoning(chat, opening):
    prompt = chat.prompt(chat.messages)
    chat.reply = chat.engine.generate(prompt + [77] * opening, **SAMPLING)
    chat.go_on()
    chat.messages[2] = ("assistant", chat.reply.ids[8:])
    numbers = chat.ask()
    assert numbers.cached_tokens >= len(prompt) - (not opening)
    assert "in the last reply" in numbers.cache_reason


def test_an_early_edit_after_many_turns(hybrid):
    chat = Chat(hybrid, drafts=False, ctx_checkpoints=10)
    for _ in range(24):
        chat.reply = chat.engine.generate(chat.prompt(chat.messages), **SAMPLING)
        chat.go_on()
    held, length = sorted(chat.engine.slots[0].state.snapshots), len(chat.prompt(chat.messages))
    assert len(held) == 10
    assert max(after - before for before, after in zip([0, *held], held, strict=False)) < length / 4
    for index in (21, 1):
        chat.messages[index] = ("user", random_reply(9, 99))
        numbers, edit = chat.ask(), chat.start_of(index)
        assert numbers.matched_tokens == edit
        assert numbers.cached_tokens == max(at for at in held if at <= edit)
    assert numbers.cached_tokens == edit


def test_the_minimum_step_spaces_only_the_checkpoints_inside_messages(hybrid):
    held = {}
    for step in (100, 10000):
        chat = Chat(hybrid, drafts=False, checkpoint_min_step=step)
        chat.messages[1] = ("user", random_reply(700))
        chat.ask()
        held[step] = set(chat.engine.slots[0].state.snapshots)
    assert held[10000] >= {start := chat.start_of(1), len(chat.prompt(chat.messages)) - 1}
    assert held[100] - held[10000] == set(range(start + 100, start + 700, 100))


def test_a_changed_timestamp_is_explained(chat):
    chat.ask()
    system = chat.messages[0][1]
    chat.messages[0] = ("system", system[:30] + chat.family.model.tokenizer.encode("12:45") + system[30:])
    report = chat.ask().prompt_cache()
    assert (report["matched"], report["reused"]) == (at := chat.start_of(0) + 30, 0)
    assert f"differs from the cached text at token {at}, where it has '12:45" in report["reason"]
    assert "goes back only to a checkpoint" in report["reason"]


@pytest.mark.parametrize("slots", [1, 2])
def test_side_requests_in_between(hybrid, slots):
    chat = Chat(hybrid, slots=slots)
    chat.ask()
    new = chat.go_on()
    for seed in range(4):
        chat.ask([*chat.messages[: seed % 3], ("user", random_reply(12, 50 + seed))])
    assert chat.ask().prompt_tokens == new + 1


def test_texts_rank_by_what_can_be_restored(hybrid):
    engine, text = Engine(hybrid.model, slots=2), random_reply(200)
    for slot, length in enumerate((200, 51)):
        request = Request(text[:length], Sampling(max_tokens=0), cache_prompt=False, slot=slot)
        list(engine.prepare(request))
    numbers = engine.generate([*text[:150], 5, 5], **SAMPLING).statistics
    assert (numbers.matched_tokens, numbers.cached_tokens) == (150, 51)


def test_reuse_after_a_restart_is_as_before(chat, tmp_path):
    chat.ask()
    chat.restart(tmp_path / "slot")
    assert chat.ask().prompt_tokens == 1
    new = chat.go_on()
    chat.restart(tmp_path / "slot")
    assert chat.ask().prompt_tokens == new + 1
    chat.restart(tmp_path / "slot")
    chat.messages[1] = ("user", [70, 71])
    assert chat.ask().cached_tokens == chat.start_of(1)


def test_a_slot_restores_without_the_drafters_that_it_was_saved_with(hybrid, tmp_path, caplog):
    chat = Chat(hybrid)
    chat.ask()
    chat.drafts = False
    chat.restart(tmp_path / "slot")
    assert chat.ask().prompt_tokens == 1
    assert "a drafter that is not loaded" in caplog.text


def test_a_version_2_file_still_opens(backend, tmp_path):
    sizes = {"linear_key_head_dim": 4, "linear_num_key_heads": 1, "linear_num_value_heads": 1}
    tiny.make_folder(tmp_path, "qwen3_5_text", **families.HYBRID | sizes)
    model = Model(tiny.open_model(tmp_path), backend)
    warm, cold = (Engine(model, [DraftModel(model, model.vocabulary)], "fixed") for _ in range(2))
    text, _ = SlotFiles(model, warm.drafters).restore(DATA / "slot-v2.bin", 64)
    assert text.state.tokens[:3] == text.memories["draft"].state.tokens[:3] == [20, 30, 40]
    warm.prompt_cache.replace(warm.slots[0], text)
    replies = [each.generate([20, 30, 40], temperature=0, max_tokens=3, logprobs=1) for each in (warm, cold)]
    assert replies[0].statistics.cached_tokens == 2
    assert [token.logprob for token in replies[0].tokens] == pytest.approx(
        [token.logprob for token in replies[1].tokens], abs=0.02
    )


@pytest.mark.skipif(os.name != "posix", reason="this needs SIGKILL")
def test_a_kill_during_a_save_leaves_the_old_file_whole(hybrid, tmp_path):
    chat, path = Chat(hybrid, drafts=False), tmp_path / "slot"
    chat.ask()
    chat.restart(path)
    old = path.read_bytes()
    code = """
import itertools, os, pathlib, signal, sys, spec
from spec.engine.slot_file import SlotFiles

class Killed(SlotFiles):
    def _parts(self, text):
        yield from itertools.islice(super()._parts(text), 4)
        os.kill(os.getpid(), signal.SIGKILL)

engine = spec.load(sys.argv[1])
engine.generate([5] * 99, max_tokens=1)
Killed(engine.model).save(engine.slots[0], pathlib.Path(sys.argv[2]))
"""
    assert subprocess.run([sys.executable, "-c", code, hybrid.folder, path]).returncode == -signal.SIGKILL
    assert (path.read_bytes(), len(list(tmp_path.iterdir()))) == (old, 2)
    chat.restart(path)
    assert list(tmp_path.iterdir()) == [path]


def held_bytes(engine):
    """Counted from the objects, and not by the cache's own accounts."""
    cache = engine.prompt_cache
    states = [state for text in (*engine.slots, *cache.parked) for state in text.states()]
    snapshots = {id(each): each.numpy().nbytes for state in states for each in state.snapshots.values()}
    parked = [state for text in cache.parked for state in text.states()]
    return sum(snapshots.values()) + sum(len(s.tokens) * s.token_bytes + s.snapshot_bytes for s in parked)


@settings(max_examples=20)
@given(
    steps=st.lists(st.tuples(st.sampled_from("aagges"), st.integers(0, 99)), min_size=3, max_size=8),
    budget=st.sampled_from([0, 50_000, 200_000, 1 << 20]),
    slots=st.integers(1, 2),
)
def test_any_history_stays_within_the_budget_and_equals_cold_runs(hybrid, steps, budget, slots):
    chat = Chat(hybrid, slots=slots, checkpoint_min_step=16)
    chat.engine.prompt_cache.budget = budget
    chat.ask()
    for action, seed in steps:
        index = seed % len(chat.messages)
        role, content = chat.messages[index]
        if action == "g":
            chat.go_on(seed)
        elif action == "e":
            chat.messages[index:] = [(role, content[: seed % 40] + random_reply(5, seed))]
        chat.ask([*chat.messages[:index], ("user", random_reply(8, seed))] if action == "s" else None)
        assert held_bytes(chat.engine) <= budget


@pytest.mark.parametrize(
    ("options", "words"),
    [({"ctx_checkpoints": 0}, "--ctx-checkpoints is 0"), ({"cache_ram": 0}, "--cache-ram")],
)
def test_without_checkpoints_it_names_the_flag(hybrid, options, words):
    chat = Chat(hybrid, **options)
    chat.ask()
    numbers = chat.ask()
    assert (numbers.cached_tokens, words in numbers.cache_reason) == (0, True)
    assert chat.go_on() + 1 == chat.ask().prompt_tokens


@pytest.mark.parametrize("setting", ["cache_ram", "ctx_checkpoints", "checkpoint_min_step", "keep"])
def test_limits_are_checked(model, setting):
    with pytest.raises(SpecError, match=f"{setting} must be"):
        Engine(model, **{setting: -2})
