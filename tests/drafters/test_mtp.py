"""MTP heads beside transformers', from every kind of file."""

import json
import logging

import numpy as np
import pytest
import torch
from support import heads, tiny
from support.mtp import side_file
from support.studies import EXAMPLES, write_study

import spec
from spec.experiments.results import read_run
from spec.kernels.stored import StoredTensor
from spec.target.files.gguf_reader import read_gguf

NAMES = ["qwen35", "qwen35moe", "deepseek2", "glm4moe", "qwen3next"]
PROMPTS = [list(range(10, 40)), [7, 300, 8]]


def head_of(engine):
    return engine.drafters[-1]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("backend", "tolerance"), [("reference", 0.01), ("cpu", 0.02)])
def test_logits_to_depth_3_after_acceptances_and_rejections(headed, name, backend, tolerance):
    engine = spec.load(headed(name).folder, backend=backend)
    assert [each.name for each in engine.drafters] == ["ngram", "mtp"]
    heads.assert_like(
        heads.drafts_along(engine.model, head_of(engine), PROMPTS), headed(name).logits, tolerance
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("controller", ["adaptive", "fixed"])
@pytest.mark.parametrize("temperature", [0, 0.9])
def test_the_same_tokens(headed, name, controller, temperature):
    engine = spec.load(f"{headed(name).folder}:Q8_0", controller=controller, draft_max=4)
    options = {"temperature": temperature, "seed": 2, "max_tokens": 30, "ignore_eos": True}
    reply = engine.generate(PROMPTS[0], **options)
    assert reply.ids == spec.Engine(engine.model).generate(PROMPTS[0], **options).ids
    assert controller == "adaptive" or reply.statistics.drafted > 30


def first_drafts(*models, **settings):
    engine = spec.load(*models, backend="reference", **settings)
    return np.array([row for *_, row in heads.drafts_along(engine.model, head_of(engine), PROMPTS[:1], 6)])


@pytest.fixture
def quantized(cli, headed, tmp_path):
    def write(name):
        path = tmp_path / "whole.gguf"
        assert cli("quantize", headed(name).folder, path, "Q8_0").status == 0
        return path

    return write


@pytest.mark.parametrize("name", NAMES)
def test_a_gguf_and_its_side_files_draft_as_the_checkpoint_does(headed, quantized, tmp_path, name):
    stored = read_gguf(whole := quantized(name))
    assert [stored.metadata.integer(f"{name}.{key}") for key in ("block_count", "nextn_predict_layers")] == [
        5,
        1,
    ]
    own = {each.removeprefix("blk.4.nextn.") for each in stored.tensors if ".nextn." in each}
    assert own == {"eh_proj.weight", "enorm.weight", "hnorm.weight", "shared_head_norm.weight"}

    wanted, bare = (
        first_drafts(f"{headed(name).folder}:Q8_0"),
        tiny.rewrite_gguf(whole, tmp_path / "bare.gguf"),
    )
    assert [each.name for each in spec.load(bare).drafters] == ["ngram"]
    for models, kind in (
        ([whole], "draft-mtp"),
        ([bare, whole], "mtp"),
        ([bare, side_file(whole, tmp_path / "a.gguf")], "auto"),
        ([bare, side_file(whole, tmp_path / "b.gguf", tables=())], "mtp"),
    ):
        np.testing.assert_array_equal(first_drafts(*models, spec_type=kind), wanted)


def test_a_heads_own_tables_are_preferred(headed, tmp_path):
    model, prefix = headed("deepseek2"), "model.layers.4"
    usual = first_drafts(model.folder)
    doubled = {f"{prefix}.shared_head.head.weight": 2 * model.judge.lm_head.weight.detach()}
    np.testing.assert_allclose(first_drafts(model.save(tmp_path / "a", doubled))[0], 2 * usual[0], atol=1e-4)
    negated = {
        f"{prefix}.embed_tokens.weight": -model.judge.get_input_embeddings().weight.detach(),
        f"{prefix}.enorm.weight": -model.published()[f"{prefix}.enorm.weight"],
    }
    np.testing.assert_allclose(first_drafts(model.save(tmp_path / "b", negated)), usual, atol=1e-4)


def test_which_drafters_load(headed, family):
    folder, small = headed("qwen35moe").folder, family("qwen35moe").drafter_folders["small"]
    for draft, kinds, names in (
        (None, "ngram", ["ngram"]),
        (None, "mtp", ["mtp"]),
        (small, "auto", ["ngram", "draft"]),
        (small, "draft,mtp", ["draft", "mtp"]),
    ):
        assert [each.name for each in spec.load(folder, draft, spec_type=kinds).drafters] == names


@pytest.mark.parametrize(("flag", "depth"), [("mtp:n_max=2,p_min=0.0", 2), ("draft-mtp", 16)])
def test_the_peers_spellings(cli, headed, flag, depth):
    flags = "--controller", "fixed", "-n", 40, "--ignore-eos", "--json"
    result = cli("generate", "Hi", "-m", headed("deepseek2").folder, "--spec-type", flag, *flags)
    timings = json.loads(result.out)["timings"]
    assert depth / 2 < timings["draft_n"] / timings["rounds"] <= depth
    assert ("p_min" in result.err) == ("p_min" in flag)


def test_a_broken_head_stops_only_those_who_asked_for_it(headed, tmp_path, caplog):
    folder = headed("qwen35moe").save(tmp_path, {"mtp.fc.weight": torch.ones(64, 64)})
    with caplog.at_level(logging.WARNING, "spec"):
        assert [each.name for each in spec.load(folder).drafters] == ["ngram"]
    assert "without the model's head" in caplog.text
    with pytest.raises(spec.SpecError, match=r"eh_proj.weight in the shape \[64, 64\], not \[64, 128\]"):
        spec.load(folder, spec_type="mtp")


def test_a_head_with_values_that_are_not_finite(headed, tmp_path):
    folder = headed("qwen35moe").save(tmp_path, {"mtp.norm.weight": torch.full([64], torch.nan)})
    assert [each.name for each in spec.load(folder).drafters] == ["ngram"]


def test_refusals(cli, headed, quantized, gguf_file, tmp_path):
    side = side_file(quantized("deepseek2"), tmp_path / "side.gguf")
    for flags, message in (
        (["-m", gguf_file, "--spec-type", "mtp"], "has none; name a side file with -md"),
        (["-m", side], "is an MTP head, which cannot run alone"),
        (["-m", headed("qwen35").folder, "-md", side], "architecture is deepseek2, and the target's qwen35"),
    ):
        assert message in cli("generate", "Hi", *flags).error


def test_only_the_first_of_several_layers_drafts(quantized, tmp_path, caplog):
    whole = quantized("deepseek2")
    second = {n.replace("blk.4.", "blk.5."): t for n, t in read_gguf(whole).tensors.items() if "blk.4." in n}
    second["blk.5.nextn.enorm.weight"] = StoredTensor.from_floats(np.zeros(64))
    side = side_file(whole, tmp_path / "two.gguf", **second)
    with caplog.at_level(logging.WARNING, "spec"):
        np.testing.assert_array_equal(first_drafts(whole, side), first_drafts(whole))
    assert "has 2 layers; the first drafts at every depth" in caplog.text


def test_inspect_shows_the_head(cli, headed, quantized, tmp_path):
    parameters = sum(each.numel() for each in headed("qwen35moe").published().values())
    for model in headed("qwen35moe").folder, quantized("qwen35moe"):
        head = json.loads(cli("inspect", model, "--json").out)["head"]
        assert (head["kind"], head["parameters"], head["problem"]) == ("mtp", parameters, None)
    broken = cli(
        "inspect", headed("qwen35moe").save(tmp_path / "b", {"mtp.fc.weight": torch.ones(64, 64)})
    ).out
    assert "it cannot draft" in broken
    assert broken.splitlines()[-1].split() == ["runs", "yes"]


def test_the_plan_counts_the_head(cli, quantized):
    command = "plan", "-m", quantized("qwen35moe"), "--machine", EXAMPLES / "machines/7950x-rtx4080.toml"
    whole, split, bare = (
        json.loads(cli(*command, "--json", *more).out) for more in ([], ["-cmoe"], ["--spec-type", "ngram"])
    )
    (head,) = whole["drafters"]
    assert (head["kind"], head["device"], head["experts_device"]) == ("mtp", "CUDA0", "CUDA0")
    assert whole["devices"]["CUDA0"]["drafter"] == head["bytes"] > 0
    assert (bare["drafters"], bare["devices"]["CUDA0"]["drafter"]) == ([], 0)
    assert split["devices"]["CPU"]["drafter"] == 8 * 3 * 32 * 64 * 34 // 32  # its experts, in Q8_0
    assert "on CUDA0, with its experts on CPU" in cli(*command, "-cmoe").out


def test_a_study_names_the_head_of_each_target(cli, headed, tmp_path):
    targets = [str(headed(name).folder) for name in NAMES[1:]]
    study = write_study(
        tmp_path / "a.toml", workload="limit = 1", target=targets, drafter="mtp", controller="fixed", depth=2
    )
    assert cli("experiment", "run", study, "-o", tmp_path / "out").status == 0
    run = read_run(tmp_path / "out")
    assert {row.setting.target for row in run.rows if row.reply.drafted > 20} == {*targets}
    assert {f"mtp of {each}" for each in targets} <= run.facts.sources.keys()
