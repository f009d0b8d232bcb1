"""EAGLE-3 heads beside plain torch, from every kind of file."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import heads, tiny
from support.eagle3 import ROWS, TAPS, VARIANTS, Head, Target, side_by_side
from support.studies import EXAMPLES

import spec
from spec.drafters.eagle3.kind import KIND
from spec.kernels import create_backend
from spec.kernels.operations import F16_CACHE
from spec.target.model import Model

PROMPTS = [list(range(10, 40)), [7, 300, 8]]  # the first is too long to ride with the first step
PLAIN = Head()
WITH_EVERY_KEY = Head(
    speculator=True, embeds=True, norm_before_residual=True, fc_norm=True, recycles_normed=True, window=5
)
Q, K, V = (f"midlayer.self_attn.{part}_proj.weight" for part in "qkv")


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return Target(tmp_path_factory.mktemp("deep"))


@pytest.fixture(scope="module")
def models(target):
    return functools.cache(lambda backend: Model(tiny.open_model(target.folder), create_backend(backend, 1)))


def build(model, path, backend=None):
    KIND.require_fit(file := tiny.open_model(path), model.file)
    return KIND.build(file, model, F16_CACHE, backend or model.backend)


def one_chain(model, drafter):
    """What it offers in one round, to depth 3."""
    engine = spec.Engine(model, [drafter := heads.watched(drafter)], "fixed", draft_max=heads.DEPTH)
    engine.generate(PROMPTS[0], max_tokens=2 + heads.DEPTH, temperature=0, ignore_eos=True)
    assert [len(drafted) for _, drafted, _ in drafter.seen[: heads.DEPTH]] == [0, 1, 2]
    return drafter.seen[: heads.DEPTH]


def assert_drafts_as(head, target, seen, tolerance=0.02):
    heads.assert_like(seen, functools.partial(head.logits, target), tolerance)


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_logits_to_depth_3_after_acceptances_and_rejections(target, models, tmp_path, name, backend):
    model, head = models(backend), VARIANTS[name]
    assert_drafts_as(head, target, heads.drafts_along(model, build(model, head.save(tmp_path)), PROMPTS, 9))


@pytest.mark.parametrize(
    ("head", "backend"), [(Head(norm_before_fc=True), "reference"), (WITH_EVERY_KEY, "cpu")]
)
def test_logits_from_llama_cpps_layout(target, models, tmp_path, head, backend):
    drafter = build(models(backend), head.save_gguf(tmp_path / "head.gguf"))
    assert_drafts_as(head, target, heads.drafts_along(models(backend), drafter, PROMPTS, 9))


@pytest.mark.gpu
def test_logits_from_the_gpus_kernels(target, models, tmp_path):
    pytest.importorskip("triton")
    # With tables of its own it can run apart from its target, which spares the interpreter eight layers.
    drafter = build(models("cpu"), WITH_EVERY_KEY.save(tmp_path), create_backend("triton", 1))
    assert_drafts_as(WITH_EVERY_KEY, target, one_chain(models("cpu"), drafter))


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        (Head(taps=None), {"eagle_config": {TAPS: [], "use_last_layernorm": True}}),
        (
            Head(taps=None, norm_before_fc=True),
            {"norm_before_fc": None, "eagle_config": {"norm_before_fc": True}},
        ),
        (Head(taps=(0, 1, 6)), {"eagle_config": None, TAPS: [1, 2, 7]}),
        (Head(width=32, embeds=True), {"target_hidden_size": None}),
        (Head(recycles_normed=True), {}),
        (Head(window=4), {"layer_types": None}),
        (PLAIN, {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 28}),
    ],
)
def test_other_ways_to_write_a_config(target, models, tmp_path, head, settings):
    drafter = build(models("cpu"), head.save(tmp_path, **settings))
    assert_drafts_as(head, target, one_chain(models("cpu"), drafter))


def test_a_window_that_no_layer_uses(target, models, tmp_path):
    keys = {"eagle3.attention.sliding_window": 4, "eagle3.attention.sliding_window_pattern": [False]}
    drafter = build(models("cpu"), PLAIN.save_gguf(tmp_path / "head.gguf", keys=keys))
    assert_drafts_as(PLAIN, target, one_chain(models("cpu"), drafter))


@pytest.mark.parametrize("tied", [False, True])
def test_without_an_output_it_takes_the_targets_or_its_tied_embedding(target, models, tmp_path, tied):
    head = Head(scored=ROWS, embeds=True)
    output = head.weights["embed_tokens.weight"].clone() if tied else target.output
    folders = (
        head.save(tmp_path / "own", {"lm_head.weight": output}),
        head.save(tmp_path / "none", {"lm_head.weight": None, "d2t": None}, tie_word_embeddings=tied),
    )
    own, without = ([row for *_, row in one_chain(models("cpu"), build(models("cpu"), f))] for f in folders)
    np.testing.assert_array_equal(own, without)


@pytest.mark.parametrize(("controller", "kind"), [("adaptive", "eagle3"), ("fixed", "draft-eagle3")])
@pytest.mark.parametrize(("temperature", "clients"), [(0, 1), (0, 2), (0.9, 1), (0.9, 2)])
def test_the_same_tokens(target, tmp_path, controller, kind, temperature, clients):
    draft, prompts = f"{PLAIN.save(tmp_path)}:Q8_0", PROMPTS[:clients]
    engine = spec.load(
        target.folder, draft, spec_type=kind, controller=controller, draft_max=3, slots=clients, threads=1
    )
    assert [each.name for each in engine.drafters] == ["eagle3"]
    options = {"temperature": temperature, "seed": 2, "max_tokens": 16, "ignore_eos": True}
    replies = [engine.stream(prompt, **options) for prompt in prompts]
    for reply in replies:
        engine.submit(reply)
    while engine.step():
        pass
    for prompt, reply in zip(prompts, replies, strict=True):
        assert reply.ids == spec.Engine(engine.model).generate(prompt, **options).ids
        assert controller == "adaptive" or reply.statistics.drafted > 16


def test_quantize_writes_llama_cpps_layout_and_inspect_and_plan_read_it(cli, target, models, tmp_path):
    head, path = WITH_EVERY_KEY, tmp_path / "head.gguf"
    assert cli("quantize", head.save(tmp_path / "head"), path, "Q8_0").status == 0
    file, wanted = tiny.open_model(path), head.gguf_tensors()
    assert {name: each.shape for name, each in file.tensors.items()} == {
        n: t.shape for n, t in wanted.items()
    }
    assert [file.tensors[name].type for name in ("d2t", "enc.output_norm.weight")] == ["I64", "F32"]
    for key, value in head.gguf_keys().items():
        assert np.allclose(file.metadata.values[key], value), key
    assert_drafts_as(head, target, one_chain(models("cpu"), build(models("cpu"), path)), 0.15)

    facts = json.loads(cli("inspect", path, "--json").out)
    assert [facts[key] for key in ("architecture", "layers", "problem")] == ["eagle3", 1, None]
    machine = EXAMPLES / "machines/7950x-rtx4080.toml"
    planned = json.loads(cli("plan", "-m", target.folder, "-md", path, "--machine", machine, "--json").out)
    assert planned["devices"]["CUDA0"]["drafter"] > path.stat().st_size
    assert "is an EAGLE-3 head, which cannot run alone" in cli("generate", "Hi", "-m", path).error


LOW = Head(taps=(1, 2, 5))
FEW = Head(spaced=True)  # its table is possible by either convention, so it loads
DAMAGES = {
    "taps one lower": (LOW, lambda path: replace(LOW, taps=(2, 3, 6)).save(path)),
    "taps one higher": (LOW, lambda path: replace(LOW, taps=(0, 1, 4)).save(path)),
    "the usual taps": (Head(taps=None), PLAIN.save),
    "d2t as token ids": (FEW, lambda path: FEW.save(path, {"d2t": FEW.ids})),
    "d2t as offsets": (FEW, lambda path: FEW.save_gguf(path, {"d2t": FEW.published()["d2t"]})),
    "a normed residual": (Head(norm_before_residual=True), PLAIN.save),
    "an unnormed residual": (PLAIN, Head(norm_before_residual=True).save),
    "its own states after its norm": (Head(recycles_normed=True), PLAIN.save),
    "its own states before its norm": (PLAIN, Head(speculator=True, recycles_normed=True).save),
    "a norm before the logits": (PLAIN, Head(norm_before_logits=False).save),
    "q and k permuted": (
        PLAIN,
        lambda path: PLAIN.save_gguf(
            path, {"blk.0.attn_q.weight": PLAIN.weights[Q], "blk.0.attn_k.weight": PLAIN.weights[K]}
        ),
    ),
    "q and k permuted back": (
        PLAIN,
        lambda path: PLAIN.save(path, {name: side_by_side(PLAIN.weights[name]) for name in (Q, K)}),
    ),
    "swapped halves": (
        PLAIN,
        lambda path: PLAIN.save(path, {name: PLAIN.weights[name].roll(64, 1) for name in (Q, K, V)}),
    ),
}


@pytest.mark.parametrize("change", DAMAGES)
def test_each_of_the_doctors_changes_undoes_its_damage(target, models, tmp_path, change):
    model, (trained, save_damaged) = models("cpu"), DAMAGES[change]
    damaged = build(model, save_damaged(tmp_path / "head"))
    seen = one_chain(model, damaged)
    with pytest.raises(AssertionError):
        assert_drafts_as(trained, target, seen, 0.05)
    (fault,) = (each for each in KIND.faults(damaged, model) if each.change == change)
    assert_drafts_as(trained, target, one_chain(model, fault.mended))


def test_the_doctor_tries_them_on_a_head_that_guesses_nothing(cli, target, tmp_path):
    report = cli("doctor", "-m", target.folder, "-md", LOW.save(tmp_path), "-n", 7, "-t", 1).out
    for finding in (
        f"drafts 96 of the {tiny.TOKENS} tokens",
        "taps one lower",
        "swapped halves",
        "no known fault",
    ):
        assert finding in report


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"kv_lora_rank": 512, "model_type": "kimi_k2"}, {}, "has latent attention, which spec does not run"),
        ({"num_hidden_layers": 2}, {}, "has 2 layers"),
        ({"model_type": "gemma2"}, {}, "has a layer of the type gemma2"),
        ({"layer_types": ["linear_attention"]}, {}, "has a layer of the type linear_attention"),
        ({"speculators_model_type": "eagle"}, {}, "has the algorithm eagle,"),
        ({"eagle_config": {"use_aux_hidden_state": False}}, {}, "has use_aux_hidden_state set to False"),
        ({"logit_scale": 0.5}, {}, "has logit_scale set to 0.5"),
        ({"partial_rotary_factor": 0.25}, {}, "sets partial_rotary_factor to 0.25"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 9}}}, {}, "rope settings for each type"),
        ({"fc_norm": True, "norm_before_fc": True}, {}, "which exclude each other"),
        ({"norm_output": False, "recycles_normed": True}, {}, "a final norm that it does not apply"),
        ({"eagle_config": None, TAPS: [0, 2, 4]}, {}, "has a tap on the target's embedding"),
        ({"eagle_config": {TAPS: [1, 2, 9]}}, {}, "it taps layer 9, and the target's taps are 0 to 8"),
        ({"vocab_size": 32000}, {}, "its vocabulary has 32000 tokens"),
        ({"fc_norm": True}, {}, "lacks the tensor enc.output_norm.weight"),
        ({}, {"input_norm.weight": torch.ones(192)}, "has the unknown tensor enc.output_norm.weight"),
        ({}, {"mask_hidden": torch.ones(1, 192)}, "has parallel drafting"),
        ({}, {"fc.weight": torch.ones(64, 96)}, "reads states of the width 32, and the target's is 64"),
        ({}, {"fc.weight": None}, "lacks the tensor fc.weight"),
        ({}, {Q: torch.ones(64, 64)}, "attn_q.weight in the shape [64, 64], not [64, 128]"),
        ({}, {"midlayer.self_attn.q_proj.bias": torch.arange(64)}, "has integers in blk.0.attn_q.bias"),
        ({}, {"d2t": torch.arange(0)}, "has an empty d2t"),
        ({}, {"d2t": None}, "there is no tensor d2t"),
        ({}, {"d2t": PLAIN.ids}, "holds token ids where offsets belong"),
        ({}, {"d2t": torch.full([96], -500)}, "values in d2t that are not different tokens"),
        ({}, {"d2t": torch.ones(96)}, "values in d2t that are not different tokens"),
    ],
)
def test_refused_folders(models, tmp_path, settings, tensors, message):
    with pytest.raises(spec.SpecError) as refusal:
        build(models("cpu"), PLAIN.save(tmp_path, tensors, **settings))
    assert message in str(refusal.value)


def test_other_refusals(cli, target, folder, tmp_path):
    pickled = PLAIN.save(tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    early = PLAIN.save_gguf(tmp_path / "early.gguf", keys={"eagle3.extract_layers": [2, 4, 5]})
    offsets = PLAIN.save_gguf(tmp_path / "offsets.gguf", {"d2t": PLAIN.published()["d2t"]})
    integers = PLAIN.save_gguf(tmp_path / "integers.gguf", {"fc.weight": torch.ones(64).long()})
    for model, head, message in (
        (target.folder, integers, "has integers in fc.weight"),
        (target.folder, pickled, "never loads pickles; save its tensors as model.safetensors"),
        (target.folder, early, "an early version of llama.cpp's EAGLE-3; convert it again"),
        (target.folder, offsets, "holds offsets where a GGUF needs token ids"),
        (target.folder, Head(width=32).save(tmp_path / "narrow"), "cannot borrow the target's embedding"),
        (folder, Head(taps=None).save(tmp_path / "usual"), "2 layers are too few for the usual"),
    ):
        assert message in cli("generate", "Hi", "-m", model, "-md", head).error


def test_options_that_have_no_effect_are_named(cli, tmp_path):
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3]}
    notes = cli("inspect", PLAIN.save(tmp_path, eagle_config={"new_trick": 1}, rope_scaling=rope)).err
    assert "ignoring new_trick in eagle_config" in notes
    assert "ignoring mrope_section" in notes
