"""For a head of one's own: the target's parts, subsets of logits, trees and exported replies."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import spec
from spec.adaptive import create_controller
from spec.kernels.scores import HostLogits

SAMPLE = Path(__file__).parent / "data/export-v1"


@pytest.fixture(scope="module")
def reference(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="module")
def target(folder):
    return spec.load(folder, spec_type="none").model


def assert_close(ours, theirs, share=0.02):
    np.testing.assert_allclose(ours, theirs, atol=share * float(np.abs(np.asarray(theirs)).max()))


@pytest.mark.parametrize("given", [torch.as_tensor, np.asarray])
def test_the_targets_parts_are_transformers(target, reference, given):
    config, tokens = reference.config, torch.tensor([[5, 9, 200], [0, 1, 2]])
    assert isinstance(target, spec.Target)
    assert (target.layers, target.width, target.device) == (
        config.num_hidden_layers,
        config.hidden_size,
        "cpu",
    )
    hidden = torch.randn(2, 3, target.width, generator=torch.Generator().manual_seed(0))
    for part, inputs, expected in (
        (target.embed, tokens, reference.model.embed_tokens(tokens)),
        (target.norm, hidden, reference.model.norm(hidden)),
        (target.head, hidden[0, 0], reference.lm_head(hidden[0, 0])[: target.vocabulary_size]),
    ):
        found = part(given(inputs))
        assert type(found) is type(given(inputs))
        assert_close(found, expected)


def test_the_targets_weights_and_wrong_shapes(target, reference):
    size = target.vocabulary_size
    assert torch.equal(target.weights("head", torch=True), reference.lm_head.weight[:size])
    np.testing.assert_array_equal(target.weights("embedding"), reference.model.embed_tokens.weight[:size])
    np.testing.assert_array_equal(target.weights("norm"), reference.model.norm.weight)
    for call, message in (
        (lambda: target.head(np.zeros((2, 3))), f"rows of the width {target.width}"),
        (lambda: target.norm(np.zeros((0, target.width))), "was given the shape"),
        (lambda: target.embed([size]), "token ids run from 0"),
        (lambda: target.weights("heads"), "did you mean head"),
    ):
        with pytest.raises(spec.SpecError, match=message):
            call()


def offered(logits, size=49_152, **more):
    def rank(row, drafted, required):
        return dict.fromkeys(row.best(2), 0.4)

    return [
        *spec.Draft("mine", [1], spec.DraftTree(1, 4, width=2), None, size, rank).offer_logits(
            0, logits, **more
        )
    ]


def test_logits_for_some_tokens_and_padded_ones():
    assert offered([0.0, 3.0, 2.0], ids=[40_000, 7, 815]) == [7, 815]
    trained = torch.tensor([0.0, 3.0, 2.0], dtype=torch.bfloat16, requires_grad=True)
    assert offered(trained, ids=torch.tensor([9, 8, 7])) == [8, 7]
    assert offered(np.arange(49_280.0)) == [49_151, 49_150]
    assert offered(np.arange(151_665.0), 151_936) == offered(HostLogits(np.arange(151_665, dtype="f")))


@pytest.mark.parametrize(
    ("logits", "ids", "message"),
    [
        (np.zeros(815), None, "offered 815 logits for a vocabulary of 49,152; .* ids="),
        (np.zeros(2 * 49_152), None, "98,304 logits"),
        (np.zeros((1, 49_152)), None, "give one row"),
        (np.zeros(3), [1, 2], "3 logits with ids of the shape"),
        (np.zeros(2), [1, -2], "no integers from 0 to 49151"),
        (np.zeros(2), [1.0, 2.0], "no integers"),
        (np.zeros(2), [4, 4], "name a token twice"),
    ],
)
def test_logits_of_a_wrong_size_are_named(logits, ids, message):
    with pytest.raises(spec.SpecError, match=message):
        offered(logits, ids=ids)


def test_the_tree_is_a_beam_search_cut_to_its_likeliest_nodes():
    """Token t is followed by 2t with a chance of 0.6, by 2t + 1 with 0.3, and by 0 with 0.1."""
    controller = create_controller("tree(depth=3, width=2, nodes=5)")
    tree, known, steps = controller.new_tree(1, 16), set(), []
    round = spec.Round([spec.Lane(tree, 1, 1, 99)])
    while nodes := controller.expand("d", round, [known])[0]:
        steps.append([tree.tokens[node] for node in nodes])
        known.update(nodes)
        for node in nodes:
            tree.offer("d", node, {2 * tree.tokens[node]: 0.6, 2 * tree.tokens[node] + 1: 0.3, 0: 0.1})
    assert steps == [[1], [2, 3], [4, 5]]
    assert [tree.tokens[node] for node in controller.select(round)[0]] == [2, 4, 3, 8, 5]


@pytest.fixture(scope="module")
def prompts(tmp_path_factory):
    (path := tmp_path_factory.mktemp("prompts") / "prompts.txt").write_text("One?\nTwo more?\nAnd three?\n")
    return path


def test_an_export_holds_transformers_states_and_best_tokens(cli, folder, reference, prompts, tmp_path):
    layers = reference.config.num_hidden_layers
    common = ["train", "-m", folder, "--prompts", prompts, "-n", 6]
    command = [*common, "--export", "--top-k", 4, "--taps", f"{layers},0"]
    assert "2 replies to train on, and 1 held out" in cli(*command, "-o", tmp_path / "a").out
    replies = spec.ExportedReplies(tmp_path / "a")
    assert (len(replies), replies.taps) == (2, (layers, 0))
    for reply in torch.utils.data.DataLoader(replies, batch_size=None):
        start, tokens = int(reply["start"]), reply["tokens"]
        output = reference(tokens[None, :-1], output_hidden_states=True)
        assert_close(reply["taps"][:, 0], output.hidden_states[-1][0], 0.05)
        assert_close(reply["taps"][:, 1], output.hidden_states[1][0], 0.05)
        logprobs = output.logits[0, start - 1 :].log_softmax(1)
        assert_close(reply["top_logprobs"], logprobs.gather(1, reply["top_ids"]), 0.05)
        assert reply["top_ids"][:, 0].tolist() == tokens[start:].tolist()

    cli(*common, "--taps", f"0,{layers}", "--epochs", 1e-6, "--mlp-width", 32, "-o", tmp_path / "run")
    cli(*command, "--replies", tmp_path / "run", "-o", tmp_path / "b")
    assert torch.equal(spec.ExportedReplies(tmp_path / "b")[0]["taps"], replies[0]["taps"])

    (lost := min((tmp_path / "a/replies").iterdir())).rename(tmp_path / "kept")
    with pytest.raises(spec.SpecError, match="lacks 1 replies"):
        [spec.ExportedReplies(tmp_path / "a", split) for split in ("training", "held_out")]
    cli(*command, "-o", tmp_path / "a")
    assert lost.read_bytes() == (tmp_path / "kept").read_bytes()
    for flags, message in (
        (["--export", "-o", tmp_path / "a"], "holds another export: taps was"),
        (["--export", "-o", tmp_path / "run"], "something else than an export"),
        (["--export", "--epochs", 2, "-o", tmp_path / "c"], "--epochs does not apply with --export"),
        (["--top-k", 2, "-o", tmp_path / "c"], "only with --export"),
        (["--export", "--max-disk", 1e-6, "-o", tmp_path / "c"], "raise --max-disk"),
    ):
        assert message in cli(*common, *flags).err


def test_version_1_of_an_export_opens(tmp_path):
    (reply,) = spec.ExportedReplies(SAMPLE)
    assert reply["taps"].shape == (len(reply["tokens"]) - 1, 1, 64)
    assert reply["top_ids"][:, 0].tolist() == reply["tokens"][reply["start"] :].tolist()
    manifest = json.loads((SAMPLE / "export.json").read_text())
    for change, message in (
        ({"version": 2}, "upgrade spec"),
        ({"training": ["../a"]}, "damaged"),
        ({"width": 8}, "describes"),
    ):
        shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
        (tmp_path / "export.json").write_text(json.dumps(manifest | change))
        with pytest.raises(spec.SpecError, match=message):
            spec.ExportedReplies(tmp_path)[0]


HEAD = """
import spec

class Head(spec.Drafter):
    # It cheats: the target's own logits, from a state that it reads ahead to.
    reads_target = True

    def __init__(self, target, wrong=False):
        self.target, self.wrong = target, wrong

    def propose(self, job):
        from spec.target.model import Segment
        for draft in job.drafts:
            state = draft.target_state.fork(len(draft.tokens) - 1)
            logits = self.target.forward([Segment(state, draft.tokens[-1:])])[0][0]
            draft.offer_logits(spec.ROOT, -logits if self.wrong else logits)
"""


def test_the_doctor_takes_a_plugin(cli, gguf_file, tmp_path):
    (path := tmp_path / "head.py").write_text(HEAD)
    command = ["doctor", "-m", gguf_file, "-n", 10, "--drafter"]
    sound, wrong = cli(*command, path), cli(*command, f"{path}(wrong=True)")
    assert (sound.status, wrong.status) == (0, 1)
    assert "100% at the first position" in sound.out
    assert "unfit: it guesses 0% of first tokens" in wrong.out
    assert "one drafter at a time" in cli(*command, path, "-md", gguf_file).error
