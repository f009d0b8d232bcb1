import numpy as np
import pytest
import torch
from support import heads, tiny
from support.weights import random_tensor

pytest.importorskip("triton")

from support.gpus import TapeGpu

import spec
from spec.drafters.registry import KINDS
from spec.kernels.backend import PANEL_ROWS
from spec.kernels.operations import F16_CACHE
from spec.kernels.scores import AT_HAND
from spec.kernels.triton import TritonBackend
from spec.kernels.triton.device import INTERPRETED
from spec.target.model import Model, Segment

pytestmark = pytest.mark.gpu


def offers(model, head):
    engine = spec.Engine(model, [head := heads.watched(head)], "fixed", draft_max=3)
    engine.generate(list(range(10, 19)), max_tokens=5, temperature=0, ignore_eos=True)
    assert {len(drafted) for _, drafted, _ in head.seen} == {0, 1, 2}
    return head.seen


@pytest.mark.parametrize(
    ("name", "placement"),
    [("qwen35", {}), ("qwen35moe", {"cpu_moe": True}), ("deepseek2", {"gpu_layers": 2})],
)
def test_mtp_matches_transformers(headed, name, placement):
    engine = spec.load(headed(name).folder, backend="triton", placement=spec.Placement(**placement))
    assert "triton" in engine.drafters[-1].network.backend.name
    heads.assert_like(offers(engine.model, engine.drafters[-1]), headed(name).logits, 0.05)


@pytest.mark.skipif(not INTERPRETED, reason="it counts on a stand-in for CUDA")
def test_a_head_is_replayed_and_its_states_stay_on_the_gpu(headed, backend):
    file, taped = tiny.open_model(headed("qwen35").folder), TritonBackend(TapeGpu(), backend)
    head = KINDS["mtp"].build(file.head, model := Model(file, taped), F16_CACHE, taped)
    engine, counts = spec.Engine(model, [head], "fixed", draft_max=2), []
    engine.on_round = lambda *_: counts.append((taped.gpu.waits, taped.gpu.replays))
    engine.generate([40, 41, 42], max_tokens=6, temperature=0, ignore_eos=True)
    assert np.subtract(counts[2], counts[1]).tolist() == [3, 3]  # two steps and the target's pass
    assert max(taped.gpu.downloaded) == AT_HAND


@pytest.mark.parametrize("type_name", ["Q4_K", "Q6_K", "F16"])
def test_some_rows_of_a_matrix(gpu, type_name):
    random, spans = np.random.default_rng(0), [(0, PANEL_ROWS), (3 * PANEL_ROWS, 4 * PANEL_ROWS + 5)]
    matrix = gpu.matrix(random_tensor(random, type_name, spans[-1][1], 256))
    x = gpu.from_numpy(random.normal(size=(2, 256)).astype(np.float32))
    parts = [gpu.matrix_rows(matrix, *span) for span in spans]
    whole, some = (gpu.to_numpy(gpu.projection(each)(x)) for each in ([matrix], parts))
    np.testing.assert_allclose(some, np.hstack([whole[:, slice(*span)] for span in spans]), atol=1e-5)


@pytest.mark.parametrize("placement", [{}, {"gpu_layers": 1}])
def test_a_plugin_gets_the_targets_parts_and_taps_on_its_device(gguf_file, placement):
    target = spec.load(gguf_file, backend="triton", placement=spec.Placement(**placement)).model
    (output,) = target.score([Segment(target.new_state(), [5, 6, 7])], [target.layers - 1])
    logits = target.head(target.norm(output.taps.torch()))
    assert logits.device == torch.device(target.device)
    np.testing.assert_allclose(logits.cpu(), output.scores.numpy(), atol=0.03 * float(logits.abs().max()))
