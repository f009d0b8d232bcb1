import numpy as np
import pytest
from safetensors.numpy import load_file
from support import families, tiny

pytest.importorskip("triton")

from support.gpus import TapeGpu, tree_logits
from support.scripted import Everything, Oracle

import spec
from spec.kernels import create_backend
from spec.kernels.triton import TritonBackend, rowwise
from spec.kernels.triton.device import INTERPRETED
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


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3", *families.SETTINGS])
def test_outside_reference_models(shared, gpu, name):
    expected = load_file(shared / "reference" / name / "expected.safetensors")
    model = Model(tiny.open_model(shared / "reference" / name / "model.gguf"), gpu)
    prompt, wanted = expected["input_ids"].tolist(), expected["greedy_ids"].tolist()
    engine = spec.Engine(model, [Forked(prompt + wanted)], Everything())
    drafted = engine.generate(prompt, temperature=0, max_tokens=16)
    assert drafted.ids == wanted
    assert drafted.statistics.accepted == 12
    engine.drafters[0].propose = lambda job: None
    # The interpreter takes a second for each pass.
    count = 3 if INTERPRETED else 16
    assert engine.generate(prompt, temperature=0, max_tokens=count).ids == wanted[:count]


@pytest.mark.parametrize("name", ["qwen35moe", "deepseek2"])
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
        ("qwen35moe", "block", {"n_cpu_moe": 2}),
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


def test_only_prompts_copy_weights_and_only_the_active_experts(family, reference, monkeypatch):
    from spec.kernels.triton.weights import Stack

    folder, copied, upload = family("qwen3moe").folder, [], Stack.upload
    flags = spec.Placement(gpu_layers=1, offload_policy="-1,1")
    model, right = (
        spec.load(folder, backend="triton", placement=flags).model,
        Model(tiny.open_model(folder), reference),
    )
    monkeypatch.setattr(
        Stack, "upload", lambda self, some: copied.append((self.count, len(some))) or upload(self, some)
    )
    model.forward([Segment(model.new_state(), range(40))])
    assert not copied
    # One token, over and over, has the same few experts each time.
    ours, wanted = (
        each.forward([Segment(each.new_state(), [7] * 40, scored=1)])[0] for each in (model, right)
    )
    assert abs(ours - wanted).max() < 0.05
    experts = model.config.experts
    assert {*copied} == {(1, 1), (experts.count, experts.routing.used)}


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
