import numpy as np
import pytest
import torch
from support import tiny
from support.scripted import Everything, Oracle

import spec
from spec.kernels import create_backend
from spec.target.conversion.quantize import write_quantized
from spec.target.model import Model, Segment

TEXT = np.random.default_rng(0).integers(2, tiny.TOKENS, 40).tolist()
USUAL = {"kind": "smollm3", "num_hidden_layers": 5, "pad_token_id": None}
VARIANTS = {
    "usual": {"tie_word_embeddings": True},
    "every other": {"no_rope_layer_interval": 2},
    "listed": {"no_rope_layers": [0, 1, 1, 1, 0], "attention_bias": True},
}


def logits_of(name, backend):
    model = Model(tiny.open_model(name), create_backend(backend, 2))
    return model.forward([Segment(model.new_state(), TEXT)])[0]


@pytest.mark.parametrize(
    ("backend", "tolerance"),
    [("reference", 1e-3), ("cpu", 0.05), pytest.param("triton", 0.05, marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize("variant", VARIANTS)
def test_it_matches_transformers(tmp_path, variant, backend, tolerance):
    if backend == "triton":
        pytest.importorskip("triton")
    judge = tiny.make_folder(tmp_path, **USUAL | VARIANTS[variant])
    with torch.no_grad():
        wanted = judge(torch.tensor([TEXT])).logits[0, :, : tiny.TOKENS].numpy()
    assert abs(logits_of(tmp_path, backend) - wanted).max() < tolerance


def test_a_gguf_has_no_key_for_the_usual_pattern_and_keeps_any_other(tmp_path):
    for variant, has_key in (("usual", False), ("listed", True)):
        tiny.make_folder(folder := tmp_path / variant, **USUAL | VARIANTS[variant])
        write_quantized(tiny.open_model(folder), "Q8_0", path := tmp_path / f"{variant}.gguf")
        assert ("smollm3.attention.rope_layers" in tiny.open_model(path).metadata) == has_key
        np.testing.assert_array_equal(logits_of(path, "cpu"), logits_of(f"{folder}:Q8_0", "cpu"))
    as_llama_cpp = tiny.rewrite_gguf(path, tmp_path / "other.gguf", {"tokenizer.ggml.pre": "smaug-bpe"})
    assert spec.load(as_llama_cpp).model.tokenizer.encode("12345")[0] != 0  # no first token is added
    short = {"smollm3.attention.rope_layers": np.array([True])}
    with pytest.raises(spec.SpecError, match="says of 1 layers whether they have rope, not 5"):
        spec.load(tiny.rewrite_gguf(path, tmp_path / "short.gguf", short))


def test_trees_give_the_same_tokens(tmp_path):
    tiny.make_folder(tmp_path, **USUAL)
    model, sampling = spec.load(tmp_path).model, {"seed": 3, "max_tokens": 30, "ignore_eos": True}
    plain = spec.Engine(model).generate(TEXT, **sampling).ids
    drafted = spec.Engine(model, [Oracle(TEXT + plain, lambda at: at % 4)], Everything()).generate(
        TEXT, **sampling
    )
    assert (drafted.ids, drafted.statistics.accepted > 10) == (plain, True)
