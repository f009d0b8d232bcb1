import numpy as np
import pytest
import torch
from support import tiny, training
from support.scripted import random_reply

from spec import Engine, Sampling
from spec.drafters.dflash.drafter import DFlashDrafter
from spec.drafters.dflash.training.export import export
from spec.drafters.dflash.training.network import Network
from spec.drafters.dflash.training.objective import Objective
from spec.drafters.dflash.training.recipe import BlockRecipe
from spec.drafters.replies import Reply
from spec.engine.generation import Request
from spec.engine.recording import record
from spec.target.architectures.parts.config import Config
from spec.target.model import Model
from spec.training.taps import choose_taps

TAPS = (3, 0)


@pytest.fixture(scope="module")
def target(tmp_path_factory, backend):
    return Model(tiny.open_model(training.make_target(tmp_path_factory.mktemp("five"))), backend)


@pytest.fixture(scope="module")
def replies(target):
    requests = [
        Request(random_reply(n, seed=n), Sampling(seed=1, max_tokens=n, ignore_eos=True)) for n in (9, 20)
    ]
    return [
        Reply(torch.tensor([*p, *r]), torch.tensor(taps), len(p))
        for p, r, taps in record(target, requests, TAPS, 2)
    ]


def random_network(target, recipe):
    torch.manual_seed(0)
    network = Network(target.config, len(TAPS), recipe)
    with torch.no_grad():
        for weight in network.parameters():
            weight.copy_((weight + 0.1 * torch.randn_like(weight)).bfloat16())
    network.tap_scales.copy_(2.0 ** torch.randint(-2, 3, network.tap_scales.shape))
    network.mask_token.fill_(7)
    return network


@pytest.mark.parametrize("options", [{}, {"window": 6}, {"markov_rank": 32}], ids=str)
def test_the_loss_is_that_of_the_exported_drafter_s_blocks_one_by_one(target, replies, tmp_path, options):
    """So no block sees another, or its anchor's taps, and rows past the end weigh nothing."""
    recipe = BlockRecipe(block_size=4, negatives=0, **options)
    network = random_network(target, recipe)
    export(tmp_path, network, target.file, TAPS, recipe)
    drafter, losses, weights = DFlashDrafter(tiny.open_model(tmp_path), target), [], []
    for reply in replies:
        text, memory, blocks = reply.tokens.tolist(), drafter.begin(None, []), drafter.network
        for anchor in range(reply.start, len(text) - 1):
            drafter.receive(memory, 0, reply.taps[:anchor].numpy())
            drafter.catch_up(memory, text[: anchor + 1], 999)
            block = blocks.block(text[anchor], recipe.depth)
            (positions,) = blocks([block], [memory.state.span(block, None)])
            for k, label in enumerate(text[anchor + 1 :][: recipe.depth]):
                ((row, _),) = blocks.after([tuple(text[anchor : anchor + k + 1])], positions[k])
                losses.append(np.log(np.exp(row).sum()) - row.numpy()[label])
                weights.append(np.exp(-k / 2.5))
    loss = Objective(network, target.file, recipe, torch.zeros(tiny.TOKENS)).loss(
        replies, np.random.default_rng(0)
    )
    assert loss.item() == pytest.approx(np.average(losses, weights=weights), abs=1e-3)


def test_sampled_negatives_estimate_the_whole_softmax(target, replies):
    def loss(negatives, seed):
        recipe = BlockRecipe(negatives=negatives)
        objective = Objective(random_network(target, recipe), target.file, recipe, torch.zeros(tiny.TOKENS))
        return objective.loss(replies, np.random.default_rng(seed)).item()

    estimates = [loss(64, seed) for seed in range(20)]
    assert np.std(estimates) > 0.01
    assert np.mean(estimates) == pytest.approx(loss(0, 0), abs=0.1)


def test_recording_changes_no_token(target, replies):
    prompt = replies[1].tokens[:20].tolist()
    assert (
        Engine(target).generate(prompt, seed=1, max_tokens=20, ignore_eos=True).ids
        == replies[1].tokens[20:].tolist()
    )


@pytest.mark.parametrize(
    ("layers", "taps"),
    [(24, (1, 6, 11, 16, 21)), (36, (1, 9, 17, 25, 33)), (64, (1, 16, 31, 46, 61)), (3, (0, 1)), (2, (0,))],
)
def test_the_default_taps_are_the_published_ones(layers, taps):
    assert choose_taps(Config(*[None] * 6, stores=[None] * layers), BlockRecipe(), None) == taps


def test_the_schedule_warms_up_and_decays():
    rates = [BlockRecipe(learning_rate=1.0).rate_at(step, 100) for step in (0, 3, 50, 99)]
    assert rates == pytest.approx([0.25, 1, 0.5, 0], abs=0.005)
