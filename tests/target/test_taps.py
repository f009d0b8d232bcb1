import numpy as np
import pytest
import torch
from support import tiny
from support.scripted import Bushy, Everything, Silent

import spec
from spec.kernels import create_backend
from spec.target.model import Model, Segment

TEXT = list(range(20, 45))
SAMPLING = {"seed": 1, "max_tokens": 12, "ignore_eos": True}


class Listener(Silent):
    def __init__(self, taps, takes_handles=False):
        self.taps, self.takes_handles, self.rows, self.logits = taps, takes_handles, [], []

    def receive(self, memory, first, taps):
        assert isinstance(taps, np.ndarray) != self.takes_handles
        self.rows[first:] = taps.numpy() if self.takes_handles else taps

    def learn(self, draft, nodes, logits):
        assert isinstance(logits, np.ndarray) != self.takes_handles
        self.logits.append(np.asarray(logits).shape == (len(nodes), tiny.TOKENS))


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """A folder, and what leaves each of its two layers and its final norm for some tokens."""
    judge = tiny.make_folder(folder := tmp_path_factory.mktemp("tapped"))

    def outputs(tokens):
        seen = []
        hooks = [
            each.register_forward_hook(lambda *call: seen.append(call[2][0]))
            for each in (*judge.model.layers, judge.model.norm)
        ]
        with torch.no_grad():
            judge(torch.tensor([tokens]))
        for hook in hooks:
            hook.remove()
        return [each.numpy() for each in seen]

    return folder, outputs


@pytest.mark.parametrize("name", ["reference", "cpu", pytest.param("triton", marks=pytest.mark.gpu)])
def test_every_layer_and_the_final_norm_match_transformers(judged, name):
    if name == "triton":
        pytest.importorskip("triton")
    model = Model(tiny.open_model(judged[0]), backend := create_backend(name, 2))
    segments = [Segment(model.new_state(), [7, 8]), Segment(model.new_state(), TEXT, scored=1)]
    _, (scores, taps) = model.score(segments, [0, 1, 2])
    for layer, wanted in enumerate(judged[1](TEXT)):
        own = taps.select([layer], range(len(TEXT)))
        assert abs(own.numpy() - wanted).max() < 0.02
        np.testing.assert_array_equal(backend.to_numpy(own.on_device()[0]), own.numpy())
    untapped = model.forward([Segment(model.new_state(), TEXT, scored=1)])[0]
    np.testing.assert_allclose(scores.numpy(), untapped, atol=0 if name == "cpu" else 0.01)


@pytest.mark.parametrize("takes_handles", [False, True])
def test_a_drafter_gets_the_committed_rows_and_the_text_stays_the_same(judged, takes_handles):
    model = spec.load(judged[0]).model
    plain, listener = spec.Engine(model).generate(TEXT, **SAMPLING).ids, Listener((2, 1), takes_handles)
    assert (
        spec.Engine(model, [Bushy(0, TEXT + plain), listener], Everything()).generate(TEXT, **SAMPLING).ids
        == plain
    )
    _, last, normed = judged[1](TEXT + plain[:-1])
    assert abs(np.stack(listener.rows) - np.hstack([normed, last])).max() < 0.02
    assert set(listener.logits) == {True}


@pytest.mark.parametrize("taps", [(3,), (-1,), (0.5,), 1, "1"])
def test_other_taps_are_refused_when_the_engine_is_made(model, taps):
    with pytest.raises(spec.SpecError, match="layers, from 0 to 1, or 2 for its final norm"):
        spec.Engine(model, [Listener(taps)])
