import base64

import numpy as np
import pytest
import torch
import transformers
from support import tiny
from support.serving import post, reciting, serving

from spec import Engine
from spec.kernels import create_backend
from spec.target.model import Model

PREFIX, SUFFIX, MIDDLE, FILE = range(370, 374)


@pytest.fixture(scope="module")
def coder(gguf_file, backend, tmp_path_factory):
    roles = {"fim_pre": PREFIX, "fim_suf": SUFFIX, "fim_mid": MIDDLE, "fim_sep": FILE}
    keys = {f"tokenizer.ggml.{role}_token_id": np.uint32(token) for role, token in roles.items()}
    path = tiny.rewrite_gguf(gguf_file, tmp_path_factory.mktemp("coder") / "coder.gguf", keys)
    return Model(tiny.open_model(path), backend)


@pytest.mark.parametrize("suffix_first", [False, True])
def test_an_infills_prompt_has_llama_servers_form_and_always_fits(coder, suffix_first):
    def tokens(text):
        return coder.tokenizer.encode(text, add_bos=False)

    engine, extra = Engine(coder), [{"filename": "a.py", "text": "1"}]
    before, after = [PREFIX, *tokens("2"), *tokens("3")], [SUFFIX, *tokens("4")]
    others = [FILE, *tokens("a.py\n"), *tokens("1"), FILE, *tokens("filename\n")]
    engine.context_size = 4096
    with serving(engine, spm_infill=suffix_first) as api:
        post(api, "/infill", input_extra=extra, input_prefix="2", prompt="3", input_suffix="4", n_predict=1)
        around = after + before if suffix_first else before + after
        assert engine.slots[0].state.tokens == [*coder.tokenizer.encode(""), *others, *around, MIDDLE]
        engine.context_size = 400
        reply = post(api, "/infill", input_prefix="1" * 999 + "2", input_suffix="3" + "4" * 999, n_predict=0)
    assert reply["tokens_evaluated"] == 300
    assert "12" in reply["prompt"]
    assert "34" in reply["prompt"]


LINES = "~^|\n  ~\n\n  ^\n |~"


@pytest.mark.parametrize(
    ("fields", "lines"), [({}, 5), ({"n_indent": 2}, 4), ({"t_max_predict_ms": 1e-6}, 1)]
)
def test_an_editors_limits_end_an_infill(coder, fields, lines):
    with serving(reciting(Engine(coder), lambda _: LINES)) as api:
        reply = post(api, "/infill", input_prefix="", input_suffix="", samplers=["top_k", "infill"], **fields)
    assert reply["content"].rstrip() == "\n".join(LINES.split("\n")[:lines])
    assert (reply["stop_type"], reply["truncated"]) == ("limit" if fields else "eos", False)


@pytest.mark.parametrize("pooling", ["none", "mean", "cls", "last"])
def test_embeddings_are_transformers_final_states(folder, pooling):
    prompts = [list(range(10, 50)), [7, 8]]
    judge = transformers.AutoModel.from_pretrained(folder)
    with torch.no_grad():
        states = [judge(torch.tensor([prompt])).last_hidden_state[0].numpy() for prompt in prompts]
    pool = {
        "none": lambda x: x,
        "mean": lambda x: x.mean(0)[None],
        "cls": lambda x: x[:1],
        "last": lambda x: x[-1:],
    }
    engine = Engine(Model(tiny.open_model(folder), create_backend("cpu", 1)), slots=2)
    engine.prompt_rows = 16
    with serving(engine, embeddings=True, pooling=pooling) as api:
        found = post(api, "/embedding", content=prompts, embd_normalize=-1)
        for each, wanted in zip(found, map(pool[pooling], states), strict=True):
            np.testing.assert_allclose(each["embedding"], wanted, atol=0.02)
        response = api.post(
            "/v1/embeddings", json={"input": prompts[1], "encoding_format": "base64", "dimensions": 8}
        )
    assert response.status_code == (400 if pooling == "none" else 200)
    if pooling != "none":
        vector = np.frombuffer(base64.b64decode(response.json()["data"][0]["embedding"]), "<f4")
        np.testing.assert_allclose(vector, wanted[0, :8] / np.linalg.norm(wanted[0, :8]), atol=0.01)
