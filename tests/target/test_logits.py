import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from support import families, tiny

from spec import Engine
from spec.kernels import create_backend
from spec.target.model import Model, Segment

TOLERANCES = {"reference": 1e-3, "cpu": 0.05}
TRAINED = {"original_max_position_embeddings": 32, "rope_theta": 10000.0, "factor": 16.0}
VARIANTS = {
    "llama": {},
    "llama, sharded bfloat16": {"shard": "50KB", "dtype": "bfloat16"},
    "llama, biases": {"attention_bias": True, "dtype": "float16"},
    "llama, llama3 rope": {
        "rope_parameters": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
    },
    "llama, linear rope": {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}},
    "qwen2, tied": {"tie_word_embeddings": True},
    "qwen2, yarn": {"rope_parameters": {"rope_type": "yarn", **TRAINED}},
    "qwen3": {"head_dim": 24},
}


def largest_error(name, backend, tokens, wanted):
    model = Model(tiny.open_model(name), create_backend(backend, 2))
    (logits,) = model.forward([Segment(model.new_state(), tokens)])
    return abs(logits - wanted[:, : logits.shape[1]]).max()


def logits_by(judge, tokens):
    with torch.no_grad():
        return judge(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize("variant", VARIANTS)
def test_tiny_models_match_transformers(tmp_path, variant):
    judge = tiny.make_folder(tmp_path, variant.partition(",")[0], **VARIANTS[variant])
    tokens = np.random.default_rng(0).integers(0, tiny.TOKENS, 90).tolist()
    wanted = logits_by(judge, tokens)
    assert wanted.std() > 1
    for backend, tolerance in TOLERANCES.items():
        assert largest_error(tmp_path, backend, tokens, wanted) < tolerance


@pytest.mark.parametrize("backend", TOLERANCES)
@pytest.mark.parametrize(
    ("architecture", "name"),
    [
        (each, each + file)
        for each in ("llama", "qwen2", "qwen3", *families.SETTINGS)
        for file in ("", "/model.gguf")
    ]
    + [("llama", "quants/split/llama-00002-of-00003.gguf")],
)
def test_outside_reference_models(shared, architecture, name, backend):
    expected = load_file(shared / "reference" / architecture / "expected.safetensors")
    tokens, path = expected["input_ids"].tolist(), shared / "reference" / name
    assert largest_error(path, backend, tokens, expected["logits"]) < TOLERANCES[backend]
    engine = Engine(Model(tiny.open_model(path), create_backend(backend, 2)))
    assert engine.generate(tokens, temperature=0, max_tokens=16).ids == expected["greedy_ids"].tolist()


@pytest.mark.hub
def test_a_real_model_matches_transformers(smol):
    judge = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(smol).encode("".join(tiny.CORPUS))
    wanted = logits_by(judge, tokens)
    for backend, tolerance in TOLERANCES.items():
        assert largest_error(smol, backend, tokens, wanted) < tolerance


@pytest.mark.parametrize("name", ["llama-ik-mix", "llama-r4-mix"])
def test_files_of_ik_types_match_transformers(shared, name):
    folder = shared / "reference" / "quants"
    expected = load_file(folder / f"{name}.expected.safetensors")
    # The native kernels round activations to 8 bits. ik_llama.cpp's own error on these files is 0.19 or more.
    for backend, tolerance in {"reference": 1e-3, "cpu": 0.19}.items():
        tokens = expected["input_ids"].ravel().tolist()
        assert largest_error(folder / f"{name}.gguf", backend, tokens, expected["logits"]) < tolerance
