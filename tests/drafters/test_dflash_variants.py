"""DFlash2, DSpark's other Markov heads, reduced vocabularies, and the layout of vLLM's speculators."""

import numpy as np
import pytest
from support import dflash, tiny
from support.dflash import KEPT, as_speculator, make_drafter
from support.scripted import Bushy, Everything, random_reply

import spec
from spec import Engine, SpecError
from spec.drafters.dflash.drafter import DFlashDrafter
from spec.drafters.ngram import NgramDrafter
from spec.drafters.registry import KINDS
from spec.kernels import create_backend
from spec.target.model import Model

SAMPLING, PROMPT = {"seed": 2, "max_tokens": 12, "ignore_eos": True}, random_reply(30)
GATED, RNN = ({"dspark": True, "markov_head_type": name} for name in ("gated", "rnn"))
VARIANTS = {
    "dflash2": {"dflash2": True},
    "dflash2, reduced": {"dflash2": True, "reduced": True},
    "reduced": {"reduced": True},
    "vanilla, reduced": {"dspark": True, "reduced": True},
    "gated": GATED,
    "rnn": RNN,
    "rnn from the second row, reduced": RNN | {"sample_from_anchor": False, "reduced": True},
}


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    path = tmp_path_factory.mktemp("deep")
    return path, tiny.make_folder(path, num_hidden_layers=4)


@pytest.fixture(scope="module")
def target(deep, backend):
    return Model(tiny.open_model(deep[0]), backend)


def offers(drafter, target, depth=3, tokens=12, clients=1):
    """Each block's text, with the path and the logits of its nodes, after acceptances and rejections."""
    sampling, grow, blocks = SAMPLING | {"max_tokens": tokens}, drafter._grow, []

    def watch(draft, positions):
        offer, nodes = draft.offer_logits, []
        draft.offer_logits = lambda node, row, *more: (
            nodes.append((draft.tree.path(node), row.numpy().copy())),
            offer(node, row, *more),
        )
        blocks.append((list(draft.tokens), len(positions), nodes))
        grow(draft, positions)

    drafter._grow = watch
    wanted = Engine(target).generate(PROMPT, **sampling).ids
    engine = Engine(
        target, [Bushy(0, PROMPT + wanted), drafter], Everything(), draft_max=depth, slots=clients
    )
    for reply in (replies := [engine.stream(PROMPT[cut:], **sampling) for cut in range(clients)]):
        engine.submit(reply)
    while engine.step():
        pass
    assert replies[0].ids == wanted
    assert 0 < replies[0].statistics.accepted < replies[0].statistics.drafted
    assert max(len(path) for _, _, nodes in blocks for path, _ in nodes) == depth - 1
    return blocks


def assert_like(blocks, weights, judge, options, tolerance, visible=lambda layer, q, k: k >= 0):
    head, skipped = (
        judge.lm_head.weight.detach().numpy(),
        not options.get("sample_from_anchor", "dspark" in options),
    )
    for text, depth, nodes in blocks:
        hidden = dflash.block_hidden(weights, judge, text, depth + skipped, visible)
        for path, logits in nodes:
            before = [text[-1]] * (1 + skipped) + list(path)
            wanted = dflash.followed_logits(weights, head, hidden[: len(before)], before)
            if "dflash2" in options:
                chosen = np.isfinite(logits)
                assert chosen.sum() == 9
                assert wanted[chosen].min() > wanted[~chosen].max() - 2 * tolerance
                gains = dflash.selector_gains(weights, hidden[len(before) - 1], before[-1])
                wanted = np.where(chosen, wanted + gains, -np.inf)
            np.testing.assert_allclose(logits, wanted, atol=tolerance)


def drafter_in(path, target):
    return DFlashDrafter(tiny.open_model(path), target)


@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 0.05), ("reference", 2e-3)])
@pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
def test_every_node_of_the_trees_of_two_clients(deep, tmp_path, options, device, tolerance):
    weights, target = (
        make_drafter(tmp_path, **options),
        Model(tiny.open_model(deep[0]), create_backend(device, 2)),
    )
    blocks = offers(drafter_in(tmp_path, target), target, tokens=8, clients=2)
    assert_like(blocks, weights, deep[1], options, tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "placement"), [("dflash2", {}), ("rnn from the second row, reduced", {"gpu_layers": 2})]
)
def test_on_the_gpu_s_kernels(deep, tmp_path, name, placement):
    pytest.importorskip("triton")
    weights = make_drafter(tmp_path, **VARIANTS[name])
    engine = spec.load(deep[0], tmp_path, backend="triton", placement=spec.Placement(**placement))
    assert "triton" in engine.drafters[-1].network.backend.name
    drafter, seen = engine.drafters[-1], []
    after = drafter.network.after
    drafter.network.after = lambda paths, position: (
        seen.append((paths, rows := after(paths, position))) or rows
    )
    reply = Engine(engine.model, [drafter], "fixed", draft_max=3).generate(PROMPT[:6], max_tokens=5)
    nodes = [(paths[0][1:], rows[0][0].numpy()) for paths, rows in seen[:3]]
    assert_like([(PROMPT[:6] + reply.ids[:1], 3, nodes)], weights, deep[1], VARIANTS[name], 0.08)


@pytest.mark.parametrize(
    ("name", "changes", "causal"),
    [
        ("dflash2", {}, False),
        ("dflash2", {"sliding_window_non_causal": False}, True),
        ("reduced", {}, True),
        ("gated", {"sliding_window_non_causal": True}, False),
    ],
)
def test_the_speculators_layout(deep, target, tmp_path, name, changes, causal):
    sliding = {
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 20,
        "model_type": "llama",
    }
    unused = {"verifier_norm.weight": np.ones(64, np.float32)}
    weights = make_drafter(tmp_path, **VARIANTS[name], **sliding, tensors=unused)
    as_speculator(tmp_path, **changes)

    def visible(layer, query, key):
        return ((key <= query) | (not causal)) & (query - key < 20) | (layer == 1)

    assert_like(offers(drafter_in(tmp_path, target), target), weights, deep[1], VARIANTS[name], 0.05, visible)


@pytest.mark.parametrize("name", ["dflash2, reduced", "rnn"])
def test_quantize_writes_llama_cpp_s_names(cli, deep, target, tmp_path, name):
    weights, path = make_drafter(tmp_path / "a", **VARIANTS[name]), tmp_path / "a.gguf"
    assert cli("quantize", tmp_path / "a", path, "Q8_0").status == 0
    file = tiny.open_model(path)
    if "dflash2" in name:
        assert file.tensors["d2t"].integers().tolist() == KEPT.tolist()
        assert (file.tensors["blk.1.ffn_conv_base"].type, file.metadata.integer("dflash.selector_top_k")) == (
            "F32",
            9,
        )
        assert {"blk.0.attn_conv_proj.weight", "selector_successor.weight"} <= file.tensors.keys()
    assert_like(offers(drafter_in(path, target), target), weights, deep[1], VARIANTS[name], 0.4)
    assert cli("plan", "-m", deep[0], "-md", path).status == 0


@pytest.mark.parametrize("temperature", [0, 0.9])
@pytest.mark.parametrize("name", ["dflash2", "rnn from the second row, reduced"])
def test_the_same_tokens_under_the_adaptive_controller(target, tmp_path, name, temperature):
    make_drafter(tmp_path, **VARIANTS[name])
    engine, sampling = (
        Engine(target, [NgramDrafter(), drafter_in(tmp_path, target)], slots=3),
        SAMPLING | {"temperature": temperature},
    )
    prompts = [PROMPT[:size] * 2 for size in (1, 30, 12, 20)]
    for reply in (replies := [engine.stream(prompt, **sampling) for prompt in prompts]):
        engine.submit(reply)
    while engine.step():
        pass
    assert [reply.ids for reply in replies] == [Engine(target).generate(p, **sampling).ids for p in prompts]


def test_the_doctor_reads_d2t_the_other_way(deep, target, tmp_path, monkeypatch):
    monkeypatch.setattr(dflash, "KEPT", low := np.arange(3, 200, 2))
    weights = make_drafter(tmp_path, reduced=True, tensors={"d2t": low})
    faults = {
        change: other for change, _, other in KINDS["dflash"].faults(drafter_in(tmp_path, target), target)
    }
    assert_like(offers(faults["d2t as token ids"], target), weights, deep[1], {}, 0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (RNN | {"tensors": {"markov_head.joint_proj.weight": None}}, "type rnn, whose projection is missing"),
        ({"reduced": True, "tensors": {"lm_head.weight": None}}, "lacks the tensor output.weight"),
        ({"reduced": True, "tensors": {"d2t": KEPT}}, "holds token ids where offsets belong"),
        ({"dflash2": True, "dspark": True}, "both a Markov head and a selector"),
        (
            {"dflash2": True, "tensors": {"layers.1.mlp_conv.base_kernel": None}},
            "lacks the tensor blk.1.ffn_conv_base",
        ),
    ],
)
def test_refusals_name_the_cause(deep, tmp_path, options, message):
    make_drafter(tmp_path, **options)
    with pytest.raises(SpecError, match=message):
        spec.load(deep[0], tmp_path)
