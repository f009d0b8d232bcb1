import json
import shutil

import pytest
import safetensors.torch
import torch
from support import training

import spec
from spec.doctor.forecast import forecast
from spec.doctor.replay import Trial, replay
from spec.engine.generation import Request
from spec.engine.recording import record


@pytest.fixture
def doctor(cli, trained):
    def call(drafter, *more, thinking=training.NO_THINKING):
        flags = ["--prompts", trained.prompts, "-n", training.REPLY_TOKENS, *thinking, *more]
        result = cli("doctor", "-m", trained.target, "-md", drafter, *flags)
        verdict = result.out.splitlines()[-1].removeprefix("verdict").strip()
        assert result.status == (verdict != "fit")
        return verdict

    return call


def planted(trained, folder, weights=None, **own):
    folder.mkdir()
    config = json.loads((trained.drafter / "config.json").read_text())
    config["dflash_config"] |= own
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(trained.drafter / "model.safetensors", folder)
    if weights:
        stored = safetensors.torch.load_file(trained.drafter / "model.safetensors")
        safetensors.torch.save_file(
            {n: weights(n, w) for n, w in stored.items()}, folder / "model.safetensors"
        )
    return folder


def test_a_sound_drafter_is_fit_with_either_cache(doctor, trained):
    assert doctor(trained.drafter) == doctor(trained.drafter, "-ctkd", "q8_0", "-ctvd", "q8_0") == "fit"


@pytest.mark.parametrize(
    ("own", "cure"),
    [
        ({"target_layer_ids": [2, 3]}, "off by one; set target_layer_ids to [1, 2]"),
        ({"target_layer_ids": [0, 1]}, "off by one; set target_layer_ids to [1, 2]"),
        ({"sample_from_anchor": True}, "set sample_from_anchor to false"),
    ],
)
def test_it_names_a_fault_in_the_settings(doctor, trained, tmp_path, own, cure):
    assert cure in doctor(planted(trained, tmp_path / "d", **own))


def test_it_names_a_cache_too_coarse_for_outliers(doctor, trained, tmp_path):
    def with_outliers(name, weight):
        # One rope pair grows in the keys as it shrinks in the queries, so exact scores stay as they were.
        scale = torch.ones(16).index_fill(0, torch.tensor([7, 15]), 256)
        return weight * scale if "k_norm" in name else weight / scale if "q_norm" in name else weight

    drafter = planted(trained, tmp_path / "d", with_outliers)
    assert doctor(drafter) == "fit"
    assert "leave out -ctkd" in doctor(drafter, "-ctkd", "q4_0")


def test_it_names_the_thinking_mode(doctor, trained):
    assert "serve with --reasoning off" in doctor(trained.drafter, thinking=[])


@pytest.mark.parametrize(
    ("factor", "finding"), [(-1, "no known fault explains that"), (torch.nan, "not finite")]
)
def test_it_blames_no_setting_for_damaged_weights(doctor, trained, tmp_path, factor, finding):
    name = "norm.weight" if factor == -1 else "layers.0.mlp.down_proj.weight"
    assert finding in doctor(planted(trained, tmp_path / "d", lambda n, w: w * factor if n == name else w))


def test_draft_models_and_drafters_for_other_targets(cli, folder, draft_folder, trained):
    result = cli("doctor", "-m", folder, "-md", draft_folder, "-ctkd", "q8_0")
    assert result.status == 0
    labels = [line[:12].strip() for line in result.out.splitlines()]
    assert labels == ["files", "acceptance", "by position", "tried", "break-even", "speed-up", "verdict"]
    assert "acceptance  100%" in cli("doctor", "-m", folder, "-md", folder).out
    assert (
        "trained on 5 layers, and the target has 2"
        in cli("doctor", "-m", folder, "-md", trained.drafter).error
    )
    assert "has no head to examine; name a drafter with -md" in cli("doctor", "-m", folder).error
    assert "raise -n" in cli("doctor", "-m", folder, "-md", folder, "-n", 2).err


@pytest.mark.parametrize("dflash", [False, True])
def test_a_replay_has_the_rounds_of_a_real_reply(trained, folder, draft_folder, dflash):
    names = (trained.target, trained.drafter) if dflash else (folder, draft_folder)
    engine = spec.load(*names, spec_type="dflash" if dflash else "draft", controller="fixed", draft_max=3)
    prompt = trained.prompts.read_text().splitlines()[0]
    reply = engine.generate(prompt, temperature=0, max_tokens=120, ignore_eos=True)
    (drafter,), request = engine.drafters, Request(reply.request.prompt, reply.request.sampling)
    trial = replay(
        drafter, engine.model, list(record(engine.model, [request], drafter.taps, 1)), drafter.taps, 3
    )
    assert 1.02 < trial.tokens_per_round(3) == pytest.approx(reply.statistics.tokens_per_round, rel=0.02)


def test_the_forecast_for_a_known_curve():
    trial = Trial([[2, 1, 0] * 10], fixed_seconds=[0.1], step_seconds=[0.1])
    # The depths cost 1.4, 1.7 and 2 passes. The first needs 1 + p = 1.4; the second gets 3 tokens a round.
    assert forecast(trial, {1: 1.0, 4: 1.599}, 3) == pytest.approx((0.4, 2, 3, 3 / 1.7), rel=1e-3)
    assert forecast(trial, {1: 1.0, 4: 4.0}, 3).break_even is None
