import re

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import families, operations, tiny

pytest.importorskip("triton")

from support import heads
from support.assistant import Assisted
from support.dflash import make_drafter
from support.gpus import TapeGpu, tree_logits
from support.scripted import Everything, Oracle

import spec
from spec.drafters.dflash.drafter import DFlashDrafter
from spec.drafters.dflash.header import block_config
from spec.kernels import create_backend
from spec.kernels.backend import Span
from spec.kernels.operations import CacheShape
from spec.kernels.scores import AT_HAND
from spec.kernels.split import Places, SplitBackend
from spec.kernels.split.experts import ExpertsBeside
from spec.kernels.triton import TritonBackend, lending, rowwise
from spec.kernels.triton.device import INTERPRETED, Gpu
from spec.kernels.triton.experts import Experts, SharedExperts
from spec.kernels.triton.lending import Loan
from spec.target.architectures.registry import config_of
from spec.target.model import Model, Segment
from spec.target.placement import backends

pytestmark = pytest.mark.gpu
GREEDY = {"temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def reference():
    return create_backend("reference", 1)


class Forked(Oracle):
    """Six right tokens and a wrong one, with wrong siblings on the way: few rounds, of few rows."""

    def propose(self, job):
        for draft in job.drafts:
            node, start = spec.ROOT, len(draft.tokens)
            for depth in range(min(7, draft.tree.max_depth)):
                right = self.guess(start + depth)
                wrong = {(right + 1) % 300: 0.5} if depth in (0, 3, 6) else {}
                node = draft.offer(node, wrong if depth == 6 else wrong | {right: 0.4}).get(right)


def split_over(gpu, file, on_cpu, configure=config_of):
    """The tensors whose names match are on the CPU, and a layer's state is where its mixer is."""
    config = configure(file)
    place = lambda name: "CPU" if re.search(on_cpu, name) else "CUDA0"  # noqa: E731
    mixers = {
        layer: place(f"blk.{layer}.attn") for layer in range(config.layers) if config.owner(layer) == layer
    }
    recurrent = [mixers.pop(layer) for layer in config.recurrent_layers]
    return SplitBackend({"CPU": gpu.host, "CUDA0": gpu}, Places(place, [*mixers.values()], recurrent), "")


@pytest.mark.slow
@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3", *families.SETTINGS])
def test_outside_reference_models(shared, gpu, name, split):
    expected = load_file(shared / "reference" / name / "expected.safetensors")
    file = tiny.open_model(shared / "reference" / name / "model.gguf")
    model = Model(file, split_over(gpu, file, r"_exps|token_embd|blk\.[04-6]\.") if split else gpu)
    prompt, wanted = expected["input_ids"].tolist(), expected["greedy_ids"].tolist()
    engine = spec.Engine(model, [Forked(prompt + wanted)], Everything())
    drafted = engine.generate(prompt, temperature=0, max_tokens=16)
    assert drafted.ids == wanted
    assert drafted.statistics.accepted == 12
    engine.drafters[0].propose = lambda job: None
    assert engine.generate(prompt, temperature=0, max_tokens=16).ids == wanted


@pytest.mark.parametrize(
    ("name", "on_cpu"),
    [
        ("gemma4", None),
        ("gemma4", r"blk\.[03]\.|per_layer_token"),
        ("gemma4, experts", r"blk\.[23].*_exps"),
        ("gpt-oss", r"blk\.[23].*_exps"),
        ("minimax-m2", None),
        ("mistral3", None),
        ("qwen3next", r"blk\.[23]\."),
    ],
)
def test_the_families_options_match_the_reference(family, gpu, reference, name, on_cpu):
    file = tiny.open_model(family(name).folder)
    model = Model(file, split_over(gpu, file, on_cpu) if on_cpu else gpu)
    errors = abs(tree_logits(model, context=18) - tree_logits(Model(file, reference), context=18)).max(axis=1)
    assert np.quantile(errors, 0.8) < 0.06  # float16 may tip a near-tie between two experts


def test_a_sliding_layers_released_pages_are_never_read(gpu):
    record, shapes = (
        operations.attention(1, 1, 32, window=20),
        [CacheShape(1, 32), CacheShape(1, 32, window=20)],
    )
    attend, x = gpu.attention(1, record), np.random.default_rng(0).standard_normal((530, 96), np.float32)

    def run(cache, first, end):
        batch = gpu.batch([Span(cache, first, [*range(-1, end - first - 1)], end - first)], [record.rope])
        return gpu.to_numpy(attend(gpu.from_numpy(x[first:end]), batch))

    wanted = run(cache := gpu.cache(shapes), 0, 530)[-2:]
    cache.release(0, 500)
    assert [sorted(each.pages) for each in cache.sets] == [[0, 1, 2], [1, 2]]
    cache.read_layer(1, entries := np.empty((28, cache.seat_bytes[1]), np.uint8), 500)
    (restored := gpu.cache(shapes)).write_layer(1, entries, 500)
    for each in (cache.fork(528), restored):
        np.testing.assert_array_equal(run(each, 528, 530), wanted)


@pytest.mark.skipif(not INTERPRETED, reason="a tape stands in for graphs under the interpreter only")
@pytest.mark.parametrize(
    ("name", "on_cpu"),
    [
        ("qwen35moe", r"_exps|blk\.[0-2]\.(attn|ssm)|^output"),
        ("qwen3moe", "_exps|token_embd"),
        ("deepseek2", r"blk\.1|_exps"),
        ("gemma4", r"blk\.[0-2]\.|per_layer_token"),
    ],
)
@pytest.mark.slow
def test_a_split_models_replayed_passes_have_the_bits_of_launched_ones(family, gpu, backend, name, on_cpu):
    file, taped = tiny.open_model(family(name).folder), TritonBackend(TapeGpu(), backend)
    model = Model(file, split_over(taped, file, on_cpu))
    tree_logits(model, context=11)
    assert taped.gpu.replays == 0
    taped.gpu.launches = 0
    again = tree_logits(model, context=10)
    assert taped.gpu.launches <= 2 < taped.gpu.replays  # only the commit is launched
    np.testing.assert_array_equal(again, tree_logits(Model(file, split_over(gpu, file, on_cpu)), context=10))


@pytest.mark.skipif(not INTERPRETED, reason="a tape stands in for graphs under the interpreter only")
@pytest.mark.parametrize(
    ("dspark", "on_cpu"), [pytest.param(False, "token_embd", marks=pytest.mark.slow), (True, None)]
)
def test_a_block_drafter_is_replayed_and_its_taps_stay_on_the_gpu(
    backend, reference, tmp_path, dspark, on_cpu
):
    tiny.make_folder(tmp_path / "target", num_hidden_layers=4)
    make_drafter(tmp_path / "block", dspark)
    target, block = (tiny.open_model(tmp_path / name) for name in ("target", "block"))

    def guesses(of_target, of_drafter):
        """The chance of the best guess after the root, in each round."""
        model, trees = Model(target, of_target), []
        engine = spec.Engine(model, [DFlashDrafter(block, model, backend=of_drafter)], "fixed", draft_max=2)
        engine.on_round = lambda _, round: trees.extend(
            lane.tree for lane in round.lanes if len(lane.tree) > 1
        )
        engine.generate([40, 41, 42], max_tokens=7, **GREEDY)
        return [max(tree.offers[spec.ROOT]["dflash"].values()) for tree in trees]

    taped = TritonBackend(TapeGpu(), backend)
    split = (
        (split_over(taped, target, on_cpu), split_over(taped, block, on_cpu, block_config)) if on_cpu else ()
    )
    assert guesses(*split or [taped] * 2) == pytest.approx(guesses(reference, reference), abs=0.01)
    assert taped.gpu.replays >= 8
    assert max(taped.gpu.downloaded) == AT_HAND


def test_shared_experts_are_launched_before_the_host_waits_for_the_routing(family, gpu, monkeypatch):
    file, order = tiny.open_model(family("qwen35moe").folder), []
    model = Model(file, split_over(gpu, file, "_exps"))

    def note(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: order.append(name) or method(*a, **k))

    for owner, name in (Gpu, "mark"), (SharedExperts, "finish"), (Gpu, "wait"), (ExpertsBeside, "_join"):
        note(owner, name)
    model.score([Segment(model.new_state(), [5])])
    assert order[:8] == 2 * ["mark", "finish", "wait", "_join"]


@pytest.mark.parametrize("name", ["qwen35moe", pytest.param("deepseek2", marks=pytest.mark.slow)])
def test_replayed_passes_match_the_reference(family, gpu, backend, reference, name):
    file = tiny.open_model(family(name).folder)
    device = TritonBackend(TapeGpu(), backend) if INTERPRETED else gpu
    model = Model(file, device)
    first = tree_logits(model, context=11)
    if INTERPRETED:
        device.gpu.waits = 0
    # Other lengths and another state, in the same buckets.
    again = tree_logits(model, context=10)
    for logits, context in (first, 11), (again, 10):
        assert abs(logits - tree_logits(Model(file, reference), context=context)).max() < 0.03
    # One wait for each pass, and one for its whole logits.
    assert not INTERPRETED or (device.gpu.waits, device.gpu.replays) == (8, 4)


def test_rows_do_not_depend_on_what_shares_their_pass(hybrid, gpu):
    model, tokens = Model(tiny.open_model(hybrid.folder), gpu), list(range(20, 29))
    (alone,) = model.forward([Segment(model.new_state(), tokens, certain=True)])
    state, other = model.new_state(), model.new_state()
    model.forward([Segment(state, tokens[:6], certain=True)])
    tree = Segment(state, [5, tokens[6], 7, tokens[7], tokens[8]], [-1, -1, 1, 1, 3])
    _, shared = model.forward([Segment(other, [9, 8, 7], certain=True), tree])
    np.testing.assert_array_equal(shared[[1, 3, 4]], alone[6:])


def test_a_failed_capture_falls_back_and_says_so(gguf_file, gpu, reference, monkeypatch, caplog):
    monkeypatch.setattr(type(gpu.gpu), "captures", True)
    monkeypatch.setattr(gpu.gpu, "capture", lambda *_: 1 / 0)
    ours, right = (tree_logits(Model(tiny.open_model(gguf_file), each)) for each in (gpu, reference))
    assert abs(ours - right).max() < 0.03
    assert caplog.text.count("CUDA graphs are off") == 1


def test_a_failed_self_check_names_the_kernel_and_falls_back(gguf_file, monkeypatch, caplog):
    monkeypatch.setattr(backends, "_checked", set())
    monkeypatch.setattr(rowwise.DeviceNorm, "of", lambda gpu, norm: None)
    engine = spec.load(gguf_file, backend="triton")
    assert "failed its self-check: the kernel for products with" in caplog.text
    assert engine.model.backend.name.startswith("cpu")


@pytest.mark.parametrize(
    ("name", "drafter", "placement"),
    [
        ("qwen35", "small", {"gpu_layers": 3}),
        pytest.param("qwen35moe", "block", {"n_cpu_moe": 2}, marks=pytest.mark.slow),
        ("deepseek2", "block", {"gpu_layers": 2, "override_tensor": ["exps=CPU"]}),
        ("qwen3moe", "block", {}),
    ],
)
def test_split_models_and_drafters(family, name, drafter, placement):
    kin, options = family(name), {"controller": "fixed", "draft_max": 3, "spec_type": "draft,dflash"}
    flags = spec.Placement(offload_policy="-1,0", **placement)
    engines = [
        spec.load(kin.folder, kin.drafter_folders[drafter], **options, **more)
        for more in ({"backend": "triton", "placement": flags}, {"backend": "reference"})
    ]
    assert "triton" in engines[0].model.backend.name
    assert ("+" in engines[0].model.backend.name) == bool(placement)
    ours, right = (each.generate("the quick brown", raw=True, max_tokens=5, **GREEDY) for each in engines)
    assert ours.ids == right.ids
    assert (ours.statistics.drafted, ours.statistics.accepted) == (
        right.statistics.drafted,
        right.statistics.accepted,
    )


@pytest.mark.parametrize("placement", [{}, {"gpu_layers": 4}], ids=["whole", "one cache on each device"])
def test_an_assistant_reads_the_targets_caches(tmp_path, placement):
    pair = Assisted(tmp_path, "gemma4")
    flags = spec.Placement(offload_policy="-1,0", **placement)
    engine = spec.load(
        pair.target, pair.folder, backend="triton", placement=flags, controller="fixed", draft_max=2
    )
    head = heads.watched(engine.drafters[-1])
    spec.Engine(engine.model, [head], engine.controller, draft_max=2).generate(
        [*range(10, 22)], max_tokens=4, temperature=0
    )
    assert {len(drafted) for _, drafted, _ in head.seen} == {0, 1}
    heads.assert_like(head.seen, pair.logits, 0.1)


def test_only_prompts_copy_experts_and_long_ones_copy_a_layer_ahead(family, reference, monkeypatch):
    folder, flags = family("qwen3moe").folder, spec.Placement(cpu_moe=True, offload_policy="-1,1")
    model = spec.load(folder, backend="triton", placement=flags).model
    right, experts, events = Model(tiny.open_model(folder), reference), model.config.experts, []
    start, routed = Loan._start, Experts._routed
    monkeypatch.setattr(Loan, "_start", lambda self, some: events.append(len(some)) or start(self, some))
    monkeypatch.setattr(Experts, "_routed", lambda *given: events.append("used") or routed(*given))
    model.forward([Segment(model.new_state(), range(40))])
    assert not events

    every, few = experts.count, experts.routing.used
    # One token, over and over, has the same few experts each time. The last layer sees only the last row.
    for choices, wanted in (99, 3 * [few, "used"]), (1, [every, every, "used", every, "used", "used"]):
        monkeypatch.setattr(lending, "CHOICES_TO_COPY_ALL", choices)
        events.clear()
        ours, theirs = (
            each.forward([Segment(each.new_state(), [7] * 40, scored=1)])[0] for each in (model, right)
        )
        assert abs(ours - theirs).max() < 0.05
        assert events == wanted


@pytest.mark.parametrize("layers", ["all", 3])
def test_checkpoints_and_saved_slots(hybrid, tmp_path, layers):
    from spec.engine.slot_file import SlotFiles

    engine = spec.load(
        hybrid.folder,
        backend="triton",
        spec_type="none",
        placement=spec.Placement(gpu_layers=layers, op_offload=False),
    )
    cold = engine.generate("Hi", max_tokens=2, logprobs=0, **GREEDY)
    files = SlotFiles(engine.model)
    files.save(engine.slots[0], tmp_path / "slot")
    engine.clear_cache()
    engine.prompt_cache.replace(engine.slots[0], files.restore(tmp_path / "slot", 512)[0])
    warm = engine.generate("Hi", max_tokens=2, logprobs=0, **GREEDY)
    assert warm.statistics.prompt_tokens == 1
    assert warm.tokens == cold.tokens


@pytest.mark.parametrize("kind", ["f16", "q8_0"])
def test_forks_and_shifts(gguf_file, gpu, reference, kind):
    from spec.kernels.operations import CacheTypes

    def logits(backend):
        model = Model(tiny.open_model(gguf_file), backend, CacheTypes(kind, kind))
        model.forward([Segment(state := model.new_state(), range(10, 30), certain=True)])
        fork = state.fork(15)
        model.drop(state, 2, 6)
        return np.vstack(model.forward([Segment(state, [5]), Segment(fork, [6])]))

    assert abs(logits(gpu) - logits(reference)).max() < (0.03 if kind == "f16" else 0.1)
