import numpy as np
import pytest
import torch
from support import families, heads, tiny

import spec
from spec.drafters.eagle3.training.export import export
from spec.drafters.eagle3.training.network import Network, head_sizes
from spec.drafters.eagle3.training.objective import commonest, start
from spec.drafters.eagle3.training.recipe import UnrolledRecipe
from spec.drafters.learning import Survey
from spec.drafters.replies import Reply
from spec.engine.generation import Request
from spec.engine.recording import record
from spec.kernels.operations import Heads
from spec.target.architectures.parts.config import Config
from spec.training.taps import taps_among

TAPS = (1, 0, 2)
PROMPTS = [list(range(10, 40)), [7, 300, 8]]
RECIPE = UnrolledRecipe(unroll=heads.DEPTH, draft_vocab_size=96)


def recorded(model):
    """The replies that `heads.drafts_along` gives, but longer, so that every draft in those has a label."""
    requests = [Request(each, spec.Sampling(max_tokens=16, **heads.SAMPLING)) for each in PROMPTS]
    replies = []
    for prompt, reply, rows in record(model, requests, (*TAPS, model.config.layers), 2):
        taps, final = torch.tensor(rows).split(len(TAPS) * model.config.width, dim=1)
        replies.append(Reply(torch.tensor([*prompt, *reply]), taps, len(prompt), final))
    return replies


def random_head(model, replies):
    """A network and its objective. Its weights and scales are exact in bfloat16, as the folder's are."""
    torch.manual_seed(0)
    network = Network(model.config, len(TAPS), RECIPE)
    counts = replies[0].tokens.bincount(minlength=tiny.TOKENS)
    scales = 2.0 ** torch.randint(-2, 3, network.tap_scales.shape)
    objective = start(network, model.file, RECIPE, Survey(counts, counts, scales))
    with torch.no_grad():
        for weight in network.parameters():
            weight.copy_((weight + (0.3 if weight.ndim == 1 else 0.05) * torch.randn_like(weight)).bfloat16())
    return network, objective


def chains_of(objective, replies):
    """Yield each labelled step: its reply, the anchor's position, the label's, and the logits."""
    chains, logits = objective.draft(replies, np.random.default_rng(0))
    by_reply = logits.detach().split(list(map(len, chains.anchors)))
    for reply, anchors, own in zip(replies, chains.anchors, by_reply, strict=True):
        for anchor, rows in zip(anchors.tolist(), own, strict=True):
            for label, row in zip(range(anchor + 1, len(reply.tokens)), rows, strict=False):
                yield reply, anchor, label, row


@pytest.mark.parametrize(
    ("family", "name", "tolerance"),
    [(None, "", 0.02), (None, "drafter-Q8_0.gguf", 0.15), ("deepseek2", "", 0.02), ("qwen35", "", 0.02)],
)
def test_unrolled_logits_are_the_exported_head_s_at_each_depth(tmp_path, family, name, tolerance):
    """So no chain sees another, or the taps of a token that it has drafted."""
    tiny.make_folder(tmp_path / "m", **families.SETTINGS.get(family, {}) | {"num_hidden_layers": 4})
    model = spec.load(tmp_path / "m", spec_type="none").model
    network, objective = random_head(model, replies := recorded(model))
    (folder := tmp_path / "head").mkdir()
    export(folder, network, model.file, TAPS, RECIPE)
    unrolled = {}
    for reply, anchor, label, row in chains_of(objective, replies):
        text, logits = tuple(reply.tokens.tolist()), np.full(model.config.vocabulary_rows, -np.inf)
        logits[network.token_ids] = row
        unrolled[text[: anchor + 1], text[anchor + 1 : label]] = logits

    drafter = spec.load(tmp_path / "m", folder / name).drafters[-1]
    seen = [each for each in heads.drafts_along(model, drafter, PROMPTS) if each[:2] in unrolled]
    assert {len(drafted) for _, drafted, _ in seen} == {0, 1, 2}
    heads.assert_like(seen, lambda *key: unrolled[key], tolerance)


@pytest.mark.parametrize("distils", [True, False])
def test_the_loss_is_the_cross_entropy_with_the_target_over_the_head_s_tokens(tmp_path, distils):
    judge = tiny.make_folder(tmp_path, num_hidden_layers=4)
    model = spec.load(tmp_path, spec_type="none").model
    replies = [each if distils else each._replace(final=None) for each in recorded(model)]
    network, objective = random_head(model, replies)
    ids, losses, weights = network.token_ids, [], []
    theirs = {reply.start: judge(reply.tokens[None]).logits[0, :, ids].detach() for reply in replies}
    for reply, anchor, label, row in chains_of(objective, replies):
        token = (ids == reply.tokens[label]).float()
        wanted = theirs[reply.start][label - 1].softmax(0) if distils else token
        losses.append(-wanted @ row.log_softmax(0))
        weights.append(token.sum() * 0.8 ** (label - anchor - 1))
    assert min(weights) == 0 < max(weights)
    loss = objective.loss(replies, np.random.default_rng(0))
    assert loss.item() == pytest.approx(np.average(losses, weights=weights), abs=2e-3)


def test_the_vocabulary_is_the_replies_commonest_tokens_and_then_the_prompts():
    survey = Survey(torch.tensor([0, 9, 0, 1, 5, 2]), torch.tensor([0, 0, 0, 1, 0, 2]), None)
    chosen = [commonest(survey, count, 8).tolist() for count in (1, 3, 5, 8)]
    assert chosen == [[5], [1, 3, 5], [0, 1, 3, 4, 5], list(range(8))]


def test_the_number_of_heads_divides_the_width_as_transformers_demands():
    target = Config(5120, 17408, Heads(24, 4, 256), *[None] * 3, stores=[])
    assert head_sizes(target, RECIPE).heads == Heads(20, 4, 256)


@pytest.mark.parametrize(
    ("layers", "stored", "read", "final"),
    [
        (30, (1, 8, 14, 20, 27), (1, 14, 27), None),
        (30, (0, 3, 14, 30), (0, 3, 14), 30),
        (32, range(33), (1, 15, 28), 32),
        (4, range(4), (0, 2, 3), None),
    ],
)
def test_the_stored_taps_nearest_the_usual_ones_are_read(layers, stored, read, final):
    target = Config(*[None] * 6, stores=[None] * layers)
    assert taps_among(tuple(stored), target, RECIPE, None)[1:] == (read, final)
