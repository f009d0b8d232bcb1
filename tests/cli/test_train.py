import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import filelock
import gguf
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from support import tiny, training

import spec
from spec.drafters.trainable.files import GGUF_FILE
from spec.training import trainer

SAMPLE = Path(__file__).parents[1] / "data" / "training-v1"
SAMPLE_FLAGS = ["--layers", 1, "--mlp-width", 32, "--taps", 1, "-n", 6, "--epochs", 8, "--save-every", 2]
SHORT = ["--epochs", 2, "--save-every", 3, "--max-prompts", 11]


def failure(result):
    assert result.status != 0
    assert result.out == ""
    return result.err.splitlines()[-1]


def contents(folder):
    return {name: (folder / name).read_bytes() for name in ("checkpoint.safetensors", "model.safetensors")}


@pytest.mark.parametrize(("name", "cache"), [("", "f16"), (GGUF_FILE, "f16"), (GGUF_FILE, "q8_0")])
def test_what_was_learned_is_accepted_at_inference(trained, name, cache):
    caches = {"draft_cache_type_k": cache, "draft_cache_type_v": cache}
    engine = spec.load(
        trained.target, trained.drafter / name, spec_type="dflash", controller="fixed", **caches
    )
    rates = []
    for line in trained.prompts.read_text(encoding="utf-8").splitlines():
        text = engine.model.chat_template.render([{"role": "user", "content": line}], enable_thinking=False)
        settings = {"raw": True, "temperature": 0, "max_tokens": training.REPLY_TOKENS}
        reply = engine.generate(text, **settings)
        assert reply.ids == spec.Engine(engine.model).generate(text, **settings).ids
        rates.append(reply.statistics.acceptance)
    assert np.median(rates) > 0.85


def test_the_gguf_has_llama_cpp_s_keys_and_the_target_s_tokenizer(trained):
    file, target = gguf.GGUFReader(trained.drafter / GGUF_FILE), gguf.GGUFReader(trained.target)
    values = {key: field.contents() for key, field in file.fields.items()}
    config = json.loads((trained.drafter / "config.json").read_text())["dflash_config"]
    assert (config["target_layer_ids"], values["dflash.target_layers"]) == ([1, 2], [2, 3])
    assert (values["general.architecture"], values["dflash.block_size"]) == ("dflash", 4)
    assert values["tokenizer.ggml.mask_token_id"] == config["mask_token_id"]
    assert values["tokenizer.ggml.tokens"] == target.fields["tokenizer.ggml.tokens"].contents()
    assert not {"token_embd.weight", "output.weight"} & {tensor.name for tensor in file.tensors}


def test_the_stored_taps_are_transformers_hidden_states(cli, trained, tmp_path):
    model = tiny.make_folder(tmp_path / "m", num_hidden_layers=5)
    assert (
        cli(*training.command(tmp_path / "m", trained.prompts, tmp_path / "o", *SHORT, "-np", 3)).status == 0
    )
    paths = list((tmp_path / "o" / "replies").iterdir())
    assert len(paths) == 11
    for stored in map(safetensors.torch.load_file, paths):
        tokens = torch.cat([stored["prompt"], stored["reply"]])[None, :-1]
        wanted = torch.cat(model(tokens, output_hidden_states=True).hidden_states[2:4], dim=-1)[0]
        torch.testing.assert_close(stored["taps"].float(), wanted, atol=0.05, rtol=0.01)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bytes(cli, trained, tmp_path):
    flags = ["--epochs", 12, "--save-every", 3, "--temp", 0.5, "--markov-rank", 32, "--negatives", 16]
    killed, whole = (training.command(*trained[:2], tmp_path / name, *flags) for name in ("killed", "whole"))
    with subprocess.Popen([sys.executable, "-m", "spec", *killed], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "killed" / "checkpoint.safetensors").exists():
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "killed" / "model.safetensors").exists()
    next((tmp_path / "killed" / "replies").iterdir()).unlink()
    (stale := tmp_path / "killed" / "checkpoint.safetensors.1234.partial").touch()
    resumed, unbroken = cli(*killed), cli(*whole)
    assert "Resuming after step" in resumed.err
    assert resumed.out.splitlines()[0] == unbroken.out.splitlines()[0]
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")
    assert not stale.exists()


@pytest.mark.slow
def test_two_ranks_share_the_prompts_and_learn_them_all(cli, trained, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m spec"
    )
    arguments = training.command(
        *trained[:2], tmp_path / "o", "--epochs", 40, "--batch", 2, "--device", "cpu"
    )
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    done = subprocess.run(
        [sys.executable, *launcher.split(), *arguments],
        capture_output=True,
        text=True,
        env=environment,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Held-out acceptance") == 1
    flags = ["--prompts", trained.prompts, "-n", training.REPLY_TOKENS, *training.NO_THINKING]
    report = cli("doctor", "-m", trained.target, "-md", tmp_path / "o", *flags).out
    # One rank's half would give under 75%.
    assert int(report.partition("acceptance ")[2].partition("%")[0]) > 85
    assert "ranks was 2, and is now 1" in failure(cli(*arguments))


def test_overlap_is_reported_before_any_score_and_left_out(cli, trained, tmp_path):
    lines = trained.prompts.read_text(encoding="utf-8").splitlines()
    (tmp_path / "eval.jsonl").write_text(json.dumps({"turns": [lines[2].upper() + "?", "More."]}))
    result = cli(
        *training.command(
            *trained[:2], tmp_path / "o", "--epochs", 1, "--eval-prompts", tmp_path / "eval.jsonl"
        )
    )
    assert result.err.startswith("warning: 1 of 20 training prompts equal an evaluation prompt")
    assert "prompts.txt, line 3" in result.err
    assert len(list((tmp_path / "o" / "replies").iterdir())) == 19


def test_the_estimate_bounds_the_disk(cli, trained, tmp_path, monkeypatch):
    used = sum(path.stat().st_size for path in trained.drafter.rglob("*"))
    arguments = training.command(*trained[:2], tmp_path / "o")
    assert "raise --max-disk" in failure(cli(*arguments, "--max-disk", used / 1e9))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=used))
    assert "make room" in failure(cli(*arguments))
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize("fault", ["No space left", "not finite at step 5"])
def test_a_failure_leaves_the_last_checkpoint_whole(cli, trained, tmp_path, monkeypatch, fault):
    arguments = training.command(*trained[:2], tmp_path / "o", *SHORT, "--save-every", 2)
    step = trainer.Trainer._step

    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    def sabotaged(self, index, optimizer):
        if index == 4 and "space" in fault:
            patch.setattr(Path, "write_bytes", write_half)
        elif index == 4:
            self.network.norm.weight.data[0] = torch.inf
        return step(self, index, optimizer)

    with monkeypatch.context() as patch:
        patch.setattr(trainer.Trainer, "_step", sabotaged)
        assert fault in failure(cli(*arguments))
    assert not list((tmp_path / "o").glob("*.partial"))
    assert "Resuming after step 4 of 5" in cli(*arguments).err


def test_a_folder_of_another_run_is_left_as_it_is(cli, trained, tmp_path):
    folder = shutil.copytree(trained.drafter, tmp_path / "o")
    before, arguments = contents(folder), training.command(*trained[:2], folder, "--epochs", 50)
    for more, message in (
        (["-m", training.make_target(tmp_path / "other", noise=0.1)], "holds other replies: target was"),
        (["--taps", "0,1"], "taps was [1, 2], and is now [0, 1]"),
        (["--layers", 1], "belongs to another run: layers was 2, and is now 1"),
        (["--max-prompts", 9], "prompts was"),
        (["-o", tmp_path / "other"], "holds something else"),
    ):
        assert message in failure(cli(*arguments, *more))
    with filelock.FileLock(folder / "rank0.lock"):
        assert "another run is using" in failure(cli(*arguments))
    assert contents(folder) == before


def test_damaged_files_are_named(cli, trained, tmp_path):
    folder = shutil.copytree(trained.drafter, tmp_path / "o")
    arguments, path = (
        training.command(*trained[:2], folder, "--epochs", 50),
        folder / "checkpoint.safetensors",
    )
    with safetensors.safe_open(path, "numpy") as file:
        header, tensors = file.metadata(), safetensors.numpy.load_file(path)
    for changed, metadata, message in (
        (
            {name: value for name, value in tensors.items() if name != "fc.weight"},
            header,
            "lacks the tensor fc",
        ),
        (
            tensors | {"norm.weight": tensors["norm.weight"] * np.nan},
            header,
            "norm.weight that are not finite",
        ),
        (tensors, {"training": '{"version": 2}'}, "upgrade spec"),
    ):
        safetensors.numpy.save_file(changed, path, metadata)
        assert message in failure(cli(*arguments))
    path.write_bytes(b"x")
    assert "is damaged" in failure(cli(*arguments))
    path.unlink()
    for reply in (folder / "replies").iterdir():
        reply.write_bytes(reply.read_bytes()[:-9])
    assert "the reply is generated again" in failure(cli(*arguments))


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("\n \n", [], "holds no prompts"),
        ("One\nOne", [], "at least 2 different prompts, not 1"),
        ("One\nTwo", ["--taps", "1,6"], "--taps must be different layers of the target, from 0 to 5"),
        ("One\nTwo", ["--taps", "x"], "not like 1,9,17"),
        ("One\nTwo", ["--block-size", 1], "--block-size must be a whole number from 2"),
        ("One\nTwo", ["--window", 3], "at least the block size"),
        ("One\nTwo", ["--lr", "nan"], "--learning-rate must be"),
        ("One\nTwo", ["--device", "cuda:99"], "use --device cpu"),
        ("One\nTwo", ["--chat-template-kwargs", '{"messages": 1}'], "not a variable that can be set"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, trained, tmp_path, text, more, message):
    (tmp_path / "p.txt").write_text(text)
    assert message in failure(
        cli(*training.command(trained.target, tmp_path / "p.txt", tmp_path / "o", *more))
    )
    assert not (tmp_path / "o").exists()


def test_a_run_and_a_drafter_of_version_1(cli, tmp_path):
    target = training.make_target(tmp_path / "m", hidden_size=32)
    folder = shutil.copytree(SAMPLE, tmp_path / "o")
    assert (
        spec.load(target, folder, controller="fixed", spec_type="dflash")
        .generate("a", max_tokens=4, ignore_eos=True)
        .statistics.drafted
    )
    stored = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    result = cli(
        *training.command(target, training.write_prompts(tmp_path / "p.txt", 3), folder, *SAMPLE_FLAGS)
    )
    assert "Resuming after step 2 of 4" in result.err
    assert len(list((folder / "replies").iterdir())) == 3
    torch.testing.assert_close(
        safetensors.torch.load_file(folder / "model.safetensors"), stored, atol=2e-3, rtol=0.02
    )
