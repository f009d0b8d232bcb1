"""The doctor on an MTP head that really drafts, with each silent mistake planted in its checkpoint."""

import copy
import shutil
from types import SimpleNamespace

import pytest
import safetensors.torch
from support.mtp import Headed

import spec

PROMPTS, TOKENS = ["The quick brown fox", "One two three", "Why is that so"], 40


@pytest.fixture(scope="module")
def fitted(family, tmp_path_factory):
    # As in real models, a norm's weights differ widely. With ones near 1 it would hardly matter.
    judge = copy.deepcopy(family("qwen35").judge)
    judge.get_decoder().norm.weight.data *= 10
    folder = shutil.copytree(family("qwen35").folder, tmp_path_factory.mktemp("spread") / "bare")
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    weights[next(name for name in weights if name.endswith("model.norm.weight"))] *= 10
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    model = Headed(SimpleNamespace(judge=judge, folder=folder), folder.with_name("headed"))
    for name, weight in model.layer.named_parameters():
        weight.data *= 6 if name.startswith(("enorm", "hnorm", "post_norm")) else 1
    plain = spec.load(model.folder, spec_type="none")
    replies = [plain.generate(each, temperature=0, max_tokens=TOKENS) for each in PROMPTS]
    start = min(len(each.request.prompt) for each in replies) - 1
    return model.fitted([(*each.request.prompt, *each.ids) for each in replies], start)


@pytest.fixture
def verdict(cli, fitted, tmp_path):
    def of(change=lambda name, weight: weight, **settings):
        tensors = {name: change(name, weight).contiguous() for name, weight in fitted.published().items()}
        (prompts := tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
        folder = fitted.save(tmp_path / "model", tensors, **settings)
        result = cli("doctor", "-m", folder, "--prompts", prompts, "-n", TOKENS, "--draft-max", 2)
        return result.out.splitlines()[-1].removeprefix("verdict").strip()

    return of


def test_a_sound_head_is_fit(verdict):
    assert verdict() == "fit"


def test_states_on_the_wrong_side_of_a_norm(verdict):
    assert "states after the final norm; set nextn_reads_normed to true" in verdict(nextn_reads_normed=False)
    recycled = verdict(nextn_recycles_normed=False)
    assert "set nextn_recycles_normed to true" in recycled
    assert "at the second position" in recycled


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda name, w: w.roll(64, 1) if name == "mtp.fc.weight" else w, "eh_proj.weight are swapped"),
        (lambda name, w: w - ("pre_fc_norm" in name) * 1, "enorm and hnorm lack the 1 of 1+w"),
        (lambda name, w: w + ("norm" in name) * 1, "its norms have the 1 of 1+w twice"),
    ],
    ids=["halves", "lacking", "twice"],
)
def test_mistakes_of_conversion(verdict, change, finding):
    assert finding in verdict(change)
