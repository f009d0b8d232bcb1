import numpy as np
import pytest
import safetensors.numpy
from support import tiny
from support.dflash import BLOCK, ROWS, WIDTH, block_hidden, make_drafter
from support.scripted import Bushy, Everything, Oracle, random_reply

import spec
from spec import ROOT, Engine, SpecError
from spec.adaptive.controller import FixedController
from spec.drafters import tap_ring
from spec.drafters.dflash.drafter import DFlashDrafter
from spec.drafters.ngram import NgramDrafter
from spec.kernels import create_backend
from spec.kernels.operations import CacheTypes
from spec.kernels.stored import StoredTensor
from spec.loading.description import describe
from spec.target.conversion.quantize import write_quantized
from spec.target.model import Model

SAMPLING = {"seed": 2, "max_tokens": 30, "ignore_eos": True}
PROMPT = random_reply(150)
SLIDING = {
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 20,
    "use_sliding_window": True,
}


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A target's folder, and the same model in transformers."""
    path = tmp_path_factory.mktemp("deep")
    return path, tiny.make_folder(path, num_hidden_layers=4)


@pytest.fixture(scope="module")
def target(deep, backend):
    return Model(tiny.open_model(deep[0]), backend)


@pytest.fixture(scope="module")
def plain_drafter(tmp_path_factory):
    make_drafter(path := tmp_path_factory.mktemp("dflash"))
    return path


class Watched(DFlashDrafter):
    """Keeps each block's text, logits, positions and tree."""

    def __init__(self, name, target, *more):
        super().__init__(tiny.open_model(name), target, *more)
        self.blocks = []

    def _grow(self, draft, positions):
        logits = np.stack([position.logits.numpy() for position in positions])
        self.blocks.append((list(draft.tokens), logits, positions, draft.tree))
        super()._grow(draft, positions)


def head_of(model):
    return model.lm_head.weight.detach().numpy()[: tiny.TOKENS]


def first_logits(name, target, *more):
    drafter = Watched(name, target, *more)
    Engine(target, [drafter], "fixed").generate(PROMPT, **SAMPLING)
    return drafter.blocks[0][1]


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("layout", ["", "model-llamacpp.gguf", "model-beellama.gguf", "model-ik.gguf"])
def test_two_rounds_of_z_lab_s_implementation(shared, layout, device):
    folder = shared / "reference" / "dflash"
    expected = safetensors.numpy.load_file(folder / "expected.safetensors")
    target = Model(tiny.open_model(shared / "reference" / "qwen3"), create_backend(device, 2))
    prompt, drafter = expected["input_ids"].ravel().tolist(), Watched(folder / layout, target)
    # As in the reference run, the first round's first three drafts are right.
    helper = Oracle(prompt + expected["round1.verify_ids"].ravel().tolist(), confidence=1)
    reply = Engine(target, [helper, drafter], "fixed", draft_max=7).generate(
        prompt, temperature=0, max_tokens=16
    )
    for number, (text, logits, _, _) in enumerate(drafter.blocks[:2], 1):
        assert len(text) == len(prompt) + 4 * number - 3
        wanted = expected[f"round{number}.draft_logits"].reshape(7, -1)[:, : len(target.vocabulary)]
        np.testing.assert_allclose(logits, wanted, atol=0.02 if device == "cpu" else 1e-3)
    assert reply.ids == Engine(target).generate(prompt, temperature=0, max_tokens=16).ids


def everything(layer, query, key):
    return key >= 0


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("options", "visible"),
    [
        ({}, everything),
        ({"is_causal": True}, lambda layer, q, k: k <= q),
        (SLIDING, lambda layer, q, k: (k <= q) & (q - k < 20) | (layer == 1)),
        (SLIDING | {"is_causal": False}, lambda layer, q, k: (q - k < 20) | (layer == 1)),
    ],
    ids=["full", "causal", "sliding", "sliding both ways"],
)
def test_every_round_equals_a_block_made_from_nothing(deep, tmp_path, device, options, visible):
    """Whatever was rejected, and with a prompt many windows long."""
    weights = make_drafter(tmp_path, **options)
    target = Model(tiny.open_model(deep[0]), create_backend(device, 2))
    text, drafter = PROMPT + Engine(target).generate(PROMPT, **SAMPLING).ids, Watched(tmp_path, target)
    reply = Engine(target, [Bushy(0, text), drafter], Everything(), draft_max=5).generate(PROMPT, **SAMPLING)
    assert 0 < reply.statistics.accepted < reply.statistics.drafted
    head = head_of(deep[1])
    for tokens, logits, _, _ in drafter.blocks:
        wanted = block_hidden(weights, deep[1], tokens, len(logits) + 1, visible)[1:] @ head.T
        np.testing.assert_allclose(logits, wanted, atol=0.02 if device == "cpu" else 1e-3)


def test_scales_and_a_cap_on_the_logits(deep, target, tmp_path):
    weights = make_drafter(
        tmp_path, input_embedding_scale=3.0, output_multiplier=0.5, final_logit_softcapping=2.0
    )
    text = PROMPT + Engine(target).generate(PROMPT, **SAMPLING).ids[:1]
    raw = block_hidden(weights, deep[1], text, BLOCK, everything, 3)[1:] @ head_of(deep[1]).T
    np.testing.assert_allclose(first_logits(tmp_path, target), 2 * np.tanh(raw / 4), atol=0.01)


def test_dspark_s_rows_and_heads(deep, target, tmp_path):
    weights, drafter = make_drafter(tmp_path, dspark=True), Watched(tmp_path, target)
    Engine(target, [drafter], Everything()).generate(PROMPT, temperature=0, **SAMPLING)
    text, logits, positions, tree = drafter.blocks[0]
    normed = block_hidden(weights, deep[1], text, BLOCK, everything)
    assert len(logits) == max(tree.depths) == BLOCK

    siblings = [node for node, depth in enumerate(tree.depths) if depth == 1]
    for node in [ROOT, *siblings]:
        state, previous = (
            normed[tree.depths[node]],
            weights["markov_head.markov_w1.weight"][tree.tokens[node]],
        )
        wanted = weights["lm_head.weight"] @ state + weights["markov_head.markov_w2.weight"] @ previous
        score = (
            weights["confidence_head.proj.weight"] @ np.append(state, previous)
            + weights["confidence_head.proj.bias"]
        )
        ((row, confidence),) = drafter.network.after(
            [(text[-1], *tree.path(node))], positions[tree.depths[node]]
        )
        np.testing.assert_allclose(row, wanted[: tiny.TOKENS], atol=0.02)
        assert confidence == pytest.approx(1 / (1 + np.exp(-score[0])), abs=0.005)
        guesses = tree.offers[node]["dflash"]
        assert max(guesses, key=guesses.get) == wanted[: tiny.TOKENS].argmax()
        assert max(guesses.values()) > confidence / 2
    assert len({frozenset(tree.children[node]) for node in siblings}) == len(siblings) > 1


@pytest.mark.parametrize("dspark", [False, True])
def test_quantized_files_keep_the_window_and_the_heads(target, tmp_path, dspark):
    make_drafter(tmp_path / "a", dspark, **SLIDING)
    make_drafter(tmp_path / "b", dspark)
    write_quantized(tiny.open_model(tmp_path / "a"), "Q8_0", tmp_path / "a.gguf")
    exact, unwindowed = (first_logits(tmp_path / name, target) for name in "ab")
    for rough in (
        first_logits(tmp_path / "a.gguf", target),
        first_logits(f"{tmp_path / 'a'}:Q8_0", target),
        first_logits(tmp_path / "a", target, CacheTypes("q8_0", "q8_0")),
    ):
        assert 0 < abs(rough - exact).mean() < 0.1 * abs(unwindowed - exact).mean()
    assert describe(tiny.open_model(tmp_path / "a.gguf"))["problem"] is None


@pytest.mark.parametrize(
    "controller", ["fixed", "adaptive", Everything()], ids=["fixed", "adaptive", "trees"]
)
def test_requests_that_share_passes_equal_plain_decoding(target, plain_drafter, controller):
    engine = Engine(
        target, [NgramDrafter(), Watched(plain_drafter, target)], controller, slots=3, draft_max=4
    )
    prompts = [PROMPT[:size] * 2 for size in (1, 140, 40, 150)]
    replies = [engine.stream(prompt, **SAMPLING) for prompt in prompts]
    for reply in replies:
        engine.submit(reply)
    while engine.step():
        pass
    assert [reply.ids for reply in replies] == [Engine(target).generate(p, **SAMPLING).ids for p in prompts]


@pytest.mark.parametrize("slots", [1, 2])
def test_drafts_after_a_cache_hit_are_those_of_a_cold_run(target, plain_drafter, slots):
    drafter = Watched(plain_drafter, target)
    engine, runs = Engine(target, [drafter], "fixed", slots=slots), []
    for prompt in (PROMPT, PROMPT[:70] + random_reply(99, seed=1), PROMPT):
        drafter.blocks.clear()
        reply = engine.generate(prompt, **SAMPLING)
        runs.append(np.concatenate([logits for _, logits, _, _ in drafter.blocks]))
    assert reply.statistics.cached_tokens >= 70
    np.testing.assert_array_equal(runs[0], runs[2])


def test_while_off_it_only_fills_a_bounded_ring_and_resumes_from_that(deep, target, tmp_path, monkeypatch):
    class Late(FixedController):
        def admit(self, drafter, round):
            if (generated := round.lanes[0].generated) <= 20:
                assert not engine.slots[0].memories["dflash"].state.tokens
            return 999 * (generated >= 20)

    monkeypatch.setattr(tap_ring, "RING_BYTES", 0)
    monkeypatch.setattr(tap_ring, "LEAST_RING_TOKENS", 33)
    weights, drafter = make_drafter(tmp_path), Watched(tmp_path, target)
    engine = Engine(target, [drafter], Late())
    engine.generate(PROMPT, **SAMPLING)
    ring, (text, logits, _, _) = engine.slots[0].memories["dflash"].ring, drafter.blocks[0]
    assert ring.end - ring.start == 33
    hidden = block_hidden(weights, deep[1], text, BLOCK, lambda layer, q, k: k >= len(text) - 1 - 33)
    np.testing.assert_allclose(logits, hidden[1:] @ head_of(deep[1]).T, atol=0.02)


def test_it_drafts_after_a_restored_prefix_that_it_never_saw(target, plain_drafter):
    plain = Engine(target)
    wanted = plain.generate(PROMPT, **SAMPLING).ids
    engine = Engine(target, [Watched(plain_drafter, target)], "fixed")
    engine.slots[0].state = plain.slots[0].state
    reply = engine.generate(PROMPT, **SAMPLING)
    assert (reply.ids, reply.statistics.prompt_tokens) == (wanted, 1)
    assert reply.statistics.drafted > 0


def test_md_detects_the_kind(deep, plain_drafter):
    assert [each.name for each in spec.load(deep[0], plain_drafter).drafters] == ["ngram", "dflash"]
    assert [each.name for each in spec.load(deep[0], plain_drafter, spec_type="draft-dflash").drafters] == [
        "dflash"
    ]
    for names, kind, message in (
        ((deep[0], plain_drafter), "draft", "is a DFlash drafter; choose the speculation type dflash"),
        ((deep[0], deep[0]), "dflash", "is a draft model; choose the speculation type draft"),
        ((deep[0],), "dflash", "name one with -md"),
        ((plain_drafter,), "auto", "cannot run alone"),
    ):
        with pytest.raises(SpecError, match=message):
            spec.load(*names, spec_type=kind)


def own(**changes):
    return {"dflash_config": {"block_size": 6, "mask_token_id": 9, "target_layer_ids": [0, 1]} | changes}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_target_layers": 36}, "trained on 36 layers, and the target has 4"),
        (own(target_layer_ids=[0, 5]), "taps layer 5, and the target's taps are 0 to 4"),
        (own(target_layer_ids=[0]), r"fc.weight in the shape \[64, 128\], not \[64, 64\]"),
        (own(target_layer_ids=[-1, "x"]), "target_layer_ids is"),
        (own(mask_token_id=248070), "its mask token is 248070"),
        (own(mask_token_id=None), "has no mask_token_id"),
        (own(block_size=1), "block_size is 1"),
        ({"vocab_size": 151936}, "vocabulary has 151936 tokens"),
        ({"tensors": {"hidden_norm.weight": None}}, "lacks the tensor enc.output_norm.weight"),
        ({"tensors": {"norm.weight": np.full(WIDTH, np.nan, np.float32)}}, "not finite"),
        ({"tensors": {"layers.0.self_attn.extra": np.ones(4, np.float32)}}, "unknown tensor"),
        ({"architectures": ["DFlash2DraftModel"]}, "has no conv_kernel_size"),
        ({"draft_vocab_size": 99}, "drafts 99 of 384 tokens, but there is no tensor d2t"),
        ({"markov_head_type": "gru"}, "a Markov head of the type gru"),
        ({"model_type": "gemma4"}, "layers of the type gemma4"),
        ({"use_sliding_window": True}, "no layer_types"),
        (SLIDING | {"layer_types": ["sliding_attention"]}, "says of 1 layers whether they slide"),
    ],
)
def test_refusals_name_the_cause(deep, tmp_path, options, message):
    make_drafter(tmp_path, **options)
    with pytest.raises(SpecError, match=message):
        spec.load(deep[0], tmp_path)


def test_another_width_and_the_variants_of_gguf_files_are_refused(deep, plain_drafter, tmp_path):
    tiny.make_folder(tmp_path / "wide", hidden_size=96, num_hidden_layers=4)
    with pytest.raises(SpecError, match="its width is 64 and the target's 96"):
        spec.load(tmp_path / "wide", plain_drafter)
    write_quantized(tiny.open_model(plain_drafter), "Q8_0", whole := tmp_path / "a.gguf")
    extra = StoredTensor.from_floats(np.ones(4, np.float32))
    for metadata, tensors, message in (
        ({"dflash.laguna": True}, {}, "Laguna"),
        ({}, {"blk.0.attn_sinks.weight": extra}, "attention sinks"),
        ({}, {"selector_hidden.weight": extra}, "unknown tensor selector_hidden"),
    ):
        with pytest.raises(SpecError, match=message):
            spec.load(deep[0], tiny.rewrite_gguf(whole, tmp_path / "b.gguf", metadata, tensors))


def test_drafts_that_are_not_finite_are_dropped_with_a_warning(deep, target, tmp_path, caplog):
    make_drafter(tmp_path, tensors={"lm_head.weight": np.full((ROWS, WIDTH), np.nan, np.float32)})
    reply = spec.load(deep[0], tmp_path, spec_type="dflash", controller="fixed").generate(PROMPT, **SAMPLING)
    assert (reply.ids, reply.statistics.drafted) == (Engine(target).generate(PROMPT, **SAMPLING).ids, 0)
    assert "'dflash' gives logits that are not finite" in caplog.text
