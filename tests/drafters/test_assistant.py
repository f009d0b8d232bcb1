"""Gemma 4's assistant beside transformers', from every kind of file."""

import functools

import numpy as np
import pytest
from support import heads, tiny
from support.assistant import Assisted

import spec
from spec.doctor.replay import replay
from spec.engine.recording import record
from spec.engine.slot_file import SlotFiles
from spec.target.files.gguf_reader import read_gguf

PROMPTS = [list(range(10, 40)), [7, 300, 8]]
LONG = [7 + index * index % 300 for index in range(200)]  # past which the window's start is released


@pytest.fixture(scope="module")
def assisted(tmp_path_factory):
    return functools.cache(lambda *given: Assisted(tmp_path_factory.mktemp("assisted"), *given))


@pytest.fixture
def pair(assisted):
    return assisted("gemma4")


def drafts(*models, prompts=PROMPTS[:1], count=6, **settings):
    engine = spec.load(*models, **settings)
    return heads.drafts_along(engine.model, engine.drafters[-1], prompts, count)


@pytest.mark.parametrize("given", [("gemma4",), ("gemma4, experts", True)], ids=["shared keys", "centroids"])
@pytest.mark.parametrize(("backend", "tolerance"), [("reference", 0.01), ("cpu", 0.2)])
def test_logits_to_depth_3_after_acceptances_and_rejections(assisted, given, backend, tolerance):
    pair = assisted(*given)
    seen = drafts(pair.target, pair.folder, prompts=PROMPTS, count=8, backend=backend)
    heads.assert_like(seen, pair.logits, tolerance)


@pytest.mark.parametrize("swa_full", [False, True])
def test_it_reads_a_window_that_has_slid(pair, swa_full):
    heads.assert_like(drafts(pair.target, pair.folder, prompts=[LONG], swa_full=swa_full), pair.logits, 0.05)


@pytest.mark.parametrize("layout", ["llama.cpp", "ik_llama.cpp"])
def test_a_gguf_drafts_as_its_folder_does_under_the_type_mtp(cli, pair, tmp_path, layout):
    path = tmp_path / "mtp-tiny.gguf"
    assert cli("quantize", pair.folder, path, "Q8_0").status == 0
    file = read_gguf(path)
    assert file.architecture == "gemma4-assistant"
    if layout == "ik_llama.cpp":
        ours = {key: value for key, value in file.metadata.values.items() if key.startswith("gemma4-")}
        theirs = {
            key.replace("-assistant", "_mtp").replace(
                "embedding_length_out", "backbone_embedding_length"
            ): value
            for key, value in ours.items()
        }
        names = {f"nextn.{side}_projection.weight": f"mtp_{side}_proj.weight" for side in ("pre", "post")}
        tensors = dict.fromkeys(names) | {names[name]: file.tensors[name] for name in names}
        keys = dict.fromkeys(ours) | theirs | {"general.architecture": "gemma4_mtp"}
        path = tiny.rewrite_gguf(path, tmp_path / "ik.gguf", keys, tensors)
    ours, wanted = (
        drafts(pair.target, path, spec_type="draft-mtp"),
        drafts(pair.target, f"{pair.folder}:Q8_0"),
    )
    np.testing.assert_array_equal([row for *_, row in ours], [row for *_, row in wanted])


def test_it_drafts_at_once_from_a_restored_slot(pair, tmp_path):
    first, second = (
        spec.load(pair.target, pair.folder, controller="fixed", spec_type="assistant") for _ in "12"
    )
    cold = first.generate(LONG, max_tokens=8, **heads.SAMPLING)
    SlotFiles(first.model, first.drafters).save(first.slots[0], tmp_path / "slot")
    text, *_ = SlotFiles(second.model, second.drafters).restore(tmp_path / "slot", 512)
    second.prompt_cache.replace(second.slots[0], text)
    warm = second.generate(LONG, max_tokens=8, **heads.SAMPLING)
    assert (warm.ids, warm.statistics.drafted) == (cold.ids, cold.statistics.drafted)
    assert cold.statistics.drafted > 8
    assert warm.statistics.prompt_tokens == 1


def test_the_doctor_sees_its_true_chances(pair):
    engine = spec.load(pair.target, pair.folder, backend="reference")
    drafter = engine.drafters[-1]
    (recording,) = record(
        engine.model, [engine.stream(PROMPTS[0], max_tokens=5, **heads.SAMPLING).request], drafter.taps, 1
    )
    text = [*recording.prompt, *recording.reply]
    rows = [pair.logits(text[:end], ()) for end in range(len(recording.prompt) + 1, len(text))]
    wanted = [
        row[token] - np.logaddexp.reduce(row[: tiny.TOKENS])
        for row, token in zip(rows, recording.reply[1:], strict=True)
    ]
    trial = replay(drafter, engine.model, [recording], drafter.taps, 2)
    np.testing.assert_allclose(trial.log_chances, wanted, atol=0.02)


def test_another_models_assistant_is_refused(assisted, pair, folder, tmp_path):
    for target, assistant, cause in (
        (folder, pair.folder, "its model's architecture is gemma4, and the target's llama"),
        (
            assisted("gemma4, experts", True).target,
            pair.folder,
            "layer 2 reads 2 key heads of 32 over the whole text",
        ),
        (pair.target, pair.change(tmp_path / "wide", sliding_window=20), "over a window of 20"),
        (pair.folder, None, "is an assistant, which cannot run alone"),
    ):
        with pytest.raises(spec.SpecError, match=cause):
            spec.load(target, assistant)
