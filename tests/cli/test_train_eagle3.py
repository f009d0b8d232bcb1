import json
import shutil

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
from support import training

import spec
from spec.cli.main import run
from spec.drafters.trainable.files import GGUF_FILE
from spec.training.trainer import Trainer

VOCABULARY = 300
SHORT = ["--epochs", 2, "--max-prompts", 11]


def command(trained, output, *more, kind="eagle3"):
    files = ["-m", trained.target, "--prompts", trained.prompts, "-o", output]
    own = ["--unroll", 3, "--draft-vocab-size", VOCABULARY] if kind == "eagle3" else []
    flags = ["--kind", kind, "-n", training.REPLY_TOKENS, "--lr", 0.01, "-t", 1, *training.NO_THINKING]
    return list(map(str, ["train", *files, *flags, *own, *more]))


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.fixture(scope="module")
def losses():
    return []


@pytest.fixture(scope="module")
def head(trained, tmp_path_factory, losses):
    def noting(*arguments, step=Trainer._step):
        losses.append(step(*arguments))
        return losses[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_step", noting)
        folder = tmp_path_factory.mktemp("head")
        assert run(command(trained, folder, "--epochs", 30)) == 0
    return folder


def test_the_loss_falls_and_the_folder_and_the_gguf_draft_what_was_learned(trained, head, losses):
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:5])
    accepted, settings = [], {"raw": True, "temperature": 0, "max_tokens": training.REPLY_TOKENS}
    for name in ("", GGUF_FILE):
        engine = spec.load(trained.target, head / name, spec_type="eagle3", controller="fixed", draft_max=3)
        texts = (
            engine.model.chat_template.render([{"role": "user", "content": line}], enable_thinking=False)
            for line in trained.prompts.read_text(encoding="utf-8").splitlines()[:8]
        )
        runs = [engine.generate(text, **settings).statistics for text in texts]
        accepted.append(sum(each.accepted for each in runs) / sum(each.drafted for each in runs))
    assert accepted[0] > 0.35
    assert accepted[1] == pytest.approx(accepted[0], abs=0.05)


def test_the_folder_has_specforge_s_conventions_and_the_gguf_llama_cpp_s(head):
    config, tensors = config_in(head), safetensors.torch.load_file(head / "model.safetensors")
    assert (config["architectures"], config["draft_vocab_size"]) == (["LlamaForCausalLMEagle3"], VOCABULARY)
    assert config["eagle_config"]["eagle_aux_hidden_state_layer_ids"] == [0, 2, 4]
    ids = tensors["t2d"].nonzero().ravel()
    assert torch.equal(tensors["d2t"] + torch.arange(VOCABULARY), ids)
    assert tensors["midlayer.self_attn.q_proj.weight"].shape == (64, 128)
    file = gguf.GGUFReader(head / GGUF_FILE)
    assert file.fields["eagle3.target_layers"].contents() == [1, 3, 5]
    (table,) = (tensor.data for tensor in file.tensors if tensor.name == "d2t")
    assert (table.dtype, table.tolist()) == (np.int64, ids.tolist())


def test_a_run_on_borrowed_replies_resumes_to_the_bytes_of_one_on_its_own(
    cli, trained, head, tmp_path, monkeypatch
):
    def cut_short(self, index, optimizer, step=Trainer._step):
        if index == 3:
            raise KeyboardInterrupt
        return step(self, index, optimizer)

    before = files_in(head)
    broken = command(trained, tmp_path / "broken", *SHORT, "--save-every", 2, "--replies", head)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_step", cut_short)
        assert cli(*broken).status != 0
    assert "Resuming after step 2 of 5" in cli(*broken).err
    assert cli(*command(trained, tmp_path / "whole", *SHORT)).status == 0
    for name in ("checkpoint.safetensors", "model.safetensors"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert not list((tmp_path / "broken" / "replies").iterdir())
    assert files_in(head) == before


def test_each_kind_trains_on_the_other_s_replies(cli, trained, head, tmp_path):
    block, borrowed = tmp_path / "block", tmp_path / "borrowed"
    assert cli(*command(trained, block, *SHORT, "--taps", "0,2,4", kind="dflash")).status == 0
    assert (
        cli(*command(trained, borrowed, *SHORT, "--taps", "4,0", "--replies", head, kind="dflash")).status
        == 0
    )
    assert config_in(borrowed)["dflash_config"]["target_layer_ids"] == [4, 0]
    result = cli(*command(trained, tmp_path / "head", *SHORT, "--replies", block))
    assert result.status == 0
    assert "the labels are tokens" in result.err


def test_what_does_not_fit_is_refused_before_anything_is_written(cli, trained, head, tmp_path):
    (others := tmp_path / "others.txt").write_text("One\nTwo")
    for kind, more, message in (
        ("eagle3", ["--block-size", 4], "--block-size does not apply to an EAGLE-3 head"),
        ("dflash", ["--ttt-length", 4], "--unroll does not apply to a DFlash drafter"),
        ("mtp", [], "dflash, eagle3"),
        ("eagle3", ["--taps", "1,2"], "--taps must be 3 layers"),
        ("eagle3", ["--replies", tmp_path], "--replies must be the folder of an earlier run"),
        ("eagle3", ["--replies", trained.drafter], "has the taps [1, 2], and this kind reads 3"),
        ("eagle3", ["--replies", head, "--taps", "0,1,2"], "--taps must be among"),
        ("eagle3", ["--replies", head, "-n", 9], "max_tokens was 32, and is now 9"),
        ("eagle3", ["--replies", head, "--prompts", others], "has no reply to 2 of 22 prompts"),
        ("eagle3", ["--replies", head, "-np", 2], "--parallel does not apply with --replies"),
    ):
        result = cli(*command(trained, tmp_path / "o", *more, kind=kind))
        assert result.status != 0
        assert message in result.err
    assert not (tmp_path / "o").exists()


def test_a_folder_of_the_other_kind_is_left_as_it_is(cli, trained, head, tmp_path):
    before = files_in(folder := shutil.copytree(head, tmp_path / "o"))
    for more in [], ["--replies", folder]:
        assert "repeat its --kind" in cli(*command(trained, folder, *more, kind="dflash")).err
    assert files_in(folder) == before
