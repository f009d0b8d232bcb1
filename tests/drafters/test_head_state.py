"""After any kind of cache hit, a head offers what it would have offered from cold."""

import functools
import io

import numpy as np
import pytest
import torch
from PIL import Image
from support import heads, tiny
from support.families import picture
from support.scripted import random_reply
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

import spec
from spec.drafters import tap_ring
from spec.engine.slot_file import SlotFiles
from spec.target.vision.encoder import MARKER
from spec.target.vision.places import position

OPTIONS = {"max_tokens": 6, **heads.SAMPLING}
TEXT = random_reply(90)
both_memories = pytest.mark.parametrize("name", ["qwen35", "deepseek2"])


@pytest.fixture(scope="module")
def engine(headed):
    load = functools.cache(lambda name: spec.load(headed(name).folder, spec_type="mtp", image_min_tokens=6))

    def make(name, **options):
        (head := heads.watched(load(name).drafters[0])).advice = ""
        return spec.Engine(load(name).model, [head], "fixed", draft_max=2, checkpoint_min_step=8, **options)

    return make


def offers(engine, prompt, **options):
    """The reply, and the head's logits along it."""
    (seen := engine.drafters[0].seen).clear()
    return engine.generate(prompt, **OPTIONS | options), np.array([row for *_, row in seen])


def assert_as_cold(warm, cold, prompt, least_cached, **options):
    (reply, logits), (right, wanted) = (offers(each, prompt, **options) for each in (warm, cold))
    assert reply.statistics.cached_tokens >= least_cached
    assert reply.ids == right.ids
    assert len(wanted) >= 4
    np.testing.assert_array_equal(logits, wanted)


@both_memories
@pytest.mark.parametrize("slots", [1, 2])
def test_a_chat_that_goes_on_is_edited_and_comes_back(engine, name, slots):
    warm = engine(name, slots=slots)
    first = warm.generate(TEXT[:40], **OPTIONS)
    second = [*TEXT[:40], *first.ids, *TEXT[40:]]
    for prompt, least_cached in (
        (second, 40),
        (second, 90),
        ([*second[:46], 7, 8], 32),  # a hybrid goes back to a checkpoint
        (random_reply(30, 1), 0),
        ([*second, 9], 90),  # from another slot, or a parked text
    ):
        assert_as_cold(warm, engine(name), prompt, least_cached)


def test_a_hit_whose_next_token_differs_at_every_length(engine):
    """The last shared row was made with the token after it."""
    for length in (1, 2, 19, 20, 21):
        (warm := engine("deepseek2")).generate(TEXT[:20], **OPTIONS)
        held = warm.slots[0].state.tokens
        assert_as_cold(warm, engine("deepseek2"), [*held[:length], 6], length)


def test_a_hit_before_the_taps_that_are_kept_loses_one_row_only(engine, monkeypatch):
    monkeypatch.setattr(tap_ring, "ring_tokens", lambda _: 95)
    warm, prompt = engine("deepseek2"), [*TEXT[:60], 6, 7, 8]
    long = [*TEXT, *warm.generate(TEXT, **OPTIONS).ids, *random_reply(80, 2)]
    warm.generate(long, **OPTIONS)
    (_, logits), (_, wanted) = offers(warm, prompt), offers(engine("deepseek2"), prompt)
    assert warm.slots[0].memories["mtp"].skipped == 0
    assert 0 < abs(logits[0] - wanted[0]).max() < 0.3 * wanted[0].std()


@both_memories
def test_a_saved_slot(engine, tmp_path, name):
    before, after = engine(name), engine(name)
    prompt = [*TEXT, *before.generate(TEXT, **OPTIONS).ids, 7]
    SlotFiles(before.model, before.drafters).save(before.slots[0], tmp_path / "slot")
    text, _ = SlotFiles(after.model, after.drafters).restore(tmp_path / "slot", 512)
    after.prompt_cache.replace(after.slots[0], text)
    assert_as_cold(after, engine(name), prompt, 90)


@both_memories
def test_a_slot_that_was_saved_without_the_head(engine, tmp_path, name):
    plain, after = spec.Engine((cold := engine(name)).model), engine(name)
    prompt = [*TEXT, *plain.generate(TEXT, **OPTIONS).ids, 7]
    SlotFiles(plain.model).save(plain.slots[0], tmp_path / "slot")
    text, _ = SlotFiles(after.model, after.drafters).restore(tmp_path / "slot", 512)
    after.prompt_cache.replace(after.slots[0], text)
    reply = after.generate(prompt, **OPTIONS)
    assert reply.ids == cold.generate(prompt, **OPTIONS).ids
    assert reply.statistics.cached_tokens >= 90
    assert reply.statistics.drafted >= 4


def test_a_shifted_context(engine):
    options = OPTIONS | {"max_tokens": 50}
    drafting = engine("deepseek2", context_size=48, context_shift=True)
    reply = drafting.generate(TEXT[:30], **options)
    plain = spec.Engine(drafting.model, context_size=48, context_shift=True)
    assert reply.ids == plain.generate(TEXT[:30], **options).ids
    assert reply.statistics.drafted > 80


def test_images_are_placed_as_the_target_places_them(engine, headed):
    model, warm, file = headed("qwen35"), engine("qwen35"), picture(0)
    reply, logits = offers(warm, f"The quick {MARKER} brown fox", images=[file])
    text, ((place, _),) = tuple(reply.request.prompt + reply.ids[:1]), reply.request.images
    limits = {"shortest_edge": 6 * 64, "longest_edge": 64 * 64}
    processor = Qwen2VLImageProcessorPil(patch_size=4, size=limits, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    inputs, ids = processor([Image.open(io.BytesIO(file))], return_tensors="pt"), torch.tensor([text[:-1]])
    with torch.no_grad():
        kinds = (ids == tiny.IMAGE_TOKENS["<|image_pad|>"]).int()
        states = model.judge.model(ids, mm_token_type_ids=kinds, **inputs).last_hidden_state
    places = torch.tensor([position([place], at) for at in range(len(text))]).T[:, None]
    right, flat = (model.logits(text, (), states, each)[: logits.shape[1]] for each in (places, None))
    assert abs(logits[0] - right).max() < 0.02 * right.std() < abs(logits[0] - flat).max()

    ending = f"The quick {MARKER} brown fox jumps"
    assert_as_cold(warm, engine("qwen35"), ending, place.start, images=[file])
    assert_as_cold(warm, engine("qwen35"), ending, 0, images=[picture(1)])


def test_a_head_that_is_off_runs_nothing(engine, monkeypatch):
    off = engine("deepseek2")
    network = off.drafters[0].network
    for method in "read", "step":
        monkeypatch.setattr(network, method, lambda *_: pytest.fail("the head ran"))
    monkeypatch.setattr(off.controller, "admit", lambda *_: 0)
    assert off.generate(TEXT, **OPTIONS).statistics.drafted == 0
