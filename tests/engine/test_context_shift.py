import numpy as np
import pytest
from support import families, tiny
from support.scripted import Everything, random_reply

from spec import Engine
from spec.kernels import create_backend
from spec.kernels.operations import CacheTypes
from spec.target.model import Model, Segment

SAMPLING = {"seed": 4, "max_tokens": 150, "ignore_eos": True}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        families.SETTINGS["qwen3moe"],
        families.SETTINGS["deepseek2"],
        {"kind": "smollm3", "no_rope_layers": [0], "pad_token_id": None},
    ],
    ids=["llama", "qwen", "latent", "no rope"],
)
def test_with_one_layer_a_shift_equals_reading_what_is_left(tmp_path, settings):
    """A first layer's keys and values depend on nothing but their own token and position."""
    tiny.make_folder(tmp_path, **settings | {"num_hidden_layers": 1})
    text = random_reply(170)
    for backend, cache, tolerance in (
        ("reference", "f16", 1e-3),
        ("cpu", "f16", 0.02),
        ("cpu", "q8_0", 0.15),
    ):
        model = Model(tiny.open_model(tmp_path), create_backend(backend, 2), CacheTypes(cache, cache))
        state = model.new_state()
        model.forward([Segment(state, text, certain=True)])
        untouched = state.fork(170)
        model.drop(state, 10, 70)
        for each, wanted in ((state, text[:10] + text[80:]), (untouched, text)):
            assert each.tokens == wanted
            (cold,) = model.forward([Segment(model.new_state(), [*wanted, 9], scored=1)])
            np.testing.assert_allclose(model.forward([Segment(each, [9])])[0], cold, atol=tolerance)


@pytest.mark.parametrize("name", ["qwen3moe", "deepseek2"])
def test_a_reply_outgrows_the_context_and_speculation_does_not_change_it(family, name):
    model, prompt = family(name).model, random_reply(30)
    options = {"context_size": 64, "context_shift": True, "keep": -1, "draft_max": 4}
    plain = Engine(model, **options).generate(prompt, **SAMPLING)
    engine = Engine(model, family(name).drafters(), Everything(), **options)
    assert (len(plain.ids), plain.truncated) == (150, True)
    assert plain.ids[:34] == Engine(model, context_size=64).generate(prompt, **SAMPLING).ids
    for reused in (0, 29):
        reply = engine.generate(prompt, **SAMPLING)
        assert (reply.ids, reply.statistics.cached_tokens) == (plain.ids, reused)
    held = engine.slots[0].state.tokens
    assert (held[:30], len(held) <= 64) == (prompt, True)

    # What follows the shift is not what reading those tokens would give, so it is never reused.
    numbers = engine.generate(held[:40], max_tokens=1).statistics
    assert (numbers.cached_tokens, numbers.cache_reason) == (30, "the context was shifted after token 30")


def test_a_hybrid_model_says_why_it_cannot_shift(hybrid, caplog):
    reply = Engine(hybrid.model, context_size=64, context_shift=True).generate(random_reply(30), **SAMPLING)
    assert (len(reply.ids), reply.finish_reason, reply.truncated) == (34, "length", True)
    assert "cannot shift: its recurrent layers" in caplog.text
