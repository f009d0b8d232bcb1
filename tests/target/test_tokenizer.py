import random

import numpy as np
import pytest
import tokenizers
import transformers
from hypothesis import example, given
from hypothesis import strategies as st
from support import tiny

from spec import SpecError
from spec.target.conversion.quantize import write_quantized
from spec.target.tokenizer import chunks
from spec.target.tokenizer.chat_template import ChatTemplate
from spec.target.tokenizer.pretokenizers import FAMILIES
from spec.target.tokenizer.tokenizer import Tokenizer

pieces = [
    "<|im_end|>",
    " ",
    "\n",
    "\r\n",
    "'S",
    "'ll",
    "1234",
    "é",
    "e\u0301",
    "漢字",
    "🦩",
    "the",
    "Ab",
    "।्",
]
texts = st.lists(st.sampled_from(pieces) | st.text(max_size=4), max_size=12).map("".join)
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi {{ 7 * 7 }} <b>"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "More"},
]


@pytest.fixture(scope="module")
def from_gguf(gguf_file):
    return Tokenizer(tiny.open_model(gguf_file))


@pytest.fixture(scope="module")
def judge():
    return tiny.train_tokenizer()


@given(text=texts)
def test_a_gguf_alone_tokenizes_like_the_original(from_gguf, judge, text):
    assert from_gguf.encode(text) == judge.encode(text).ids
    assert from_gguf.decode(from_gguf.encode(text), special=True) == text


def test_control_tokens_can_be_kept_as_text(from_gguf, model):
    for tokenizer in (from_gguf, model.tokenizer):
        plain = tokenizer.encode("<|im_end|>", parse_special=False)
        assert tiny.END not in plain
        assert tokenizer.decode(plain) == "<|im_end|>"
        assert tokenizer.encode("<|im_end|>") == [tiny.END]


def test_a_long_text_is_encoded_in_chunks_to_the_same_tokens(from_gguf, model, monkeypatch):
    pieces = [*"".join(tiny.CORPUS).split(" "), *[" "] * 30, "  ", "\n", "123", "'s"]
    text = "".join(random.Random(0).choices(pieces, k=3000))
    whole, lengths = from_gguf.encode(text), []
    monkeypatch.setattr(chunks, "CHUNK", 200)
    assert from_gguf.encode(text) == model.tokenizer.encode(text) == whole

    def with_a_space_in_front(part):
        lengths.append(len(part))
        return [*map(ord, " " + part)]

    assert chunks.in_chunks(with_a_space_in_front, text) == [*map(ord, " " + text)]
    chunks.in_chunks(with_a_space_in_front, "a" * 9000)
    assert max(lengths) < 600


def test_a_lone_surrogate_is_refused(from_gguf):
    with pytest.raises(SpecError, match="not valid Unicode at character 1"):
        from_gguf.encode("a\udc80")


def published_pattern(family):
    from transformers.convert_slow_tokenizer import TikTokenConverter
    from transformers.models.qwen2 import tokenization_qwen2
    from transformers.models.qwen3_5 import tokenization_qwen3_5

    return {
        "llama-bpe": TikTokenConverter().pattern,
        "qwen2": tokenization_qwen2.PRETOKENIZE_REGEX,
        "qwen35": tokenization_qwen3_5.PRETOKENIZE_REGEX,
    }[family]


@pytest.mark.parametrize("family", ["llama-bpe", "qwen2", "qwen35"])
@given(text=texts)
@example(text="I'LL pay 1234567 for नमस्ते!\n\n  x")
def test_splits_match_the_patterns_in_transformers(family, text):
    theirs = tokenizers.pre_tokenizers.Split(tokenizers.Regex(published_pattern(family)), "isolated")
    ours = FAMILIES[family].configure(tokenizers.Tokenizer(tokenizers.models.BPE())).pre_tokenizer
    assert [span for _, span in ours.pre_tokenize_str(text)] == [
        span for _, span in theirs.pre_tokenize_str(text)
    ]


@pytest.mark.parametrize(
    ("family", "wanted"),
    [
        ("kimi-k2", ["camel", "Case's", " ", "123", "45", "漢字", "abc"]),
        ("deepseek-v3", ["camelCase", "'s", " ", "123", "45", "漢字", "abc"]),
        ("smollm", ["camelCase", "'s", " ", "1", "2", "3", "4", "5", "漢字abc"]),
    ],
)
def test_where_families_split(family, wanted):
    text = "".join(wanted)
    splitter = FAMILIES[family].configure(tokenizers.Tokenizer(tokenizers.models.BPE())).pre_tokenizer
    assert [text[start:end] for _, (start, end) in splitter.pre_tokenize_str(text)] == wanted


@pytest.mark.parametrize("name", ["deepseek-llm", "gpt-2", "llama-spm", "starcoder"])
def test_outside_vectors(shared, name):
    path = shared / "reference" / "tokenizers" / f"ggml-vocab-{name}.gguf"
    tokenizer = Tokenizer(tiny.open_model(path))
    inputs = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    outputs = path.with_suffix(".gguf.out").read_text().split("\n")[:-1]
    assert len(inputs) > 40
    for text, ids in zip(inputs, outputs, strict=True):
        assert tokenizer.encode(text, add_bos=False, parse_special=False) == list(map(int, ids.split()))
        assert tokenizer.decode(map(int, ids.split())) == text


def test_exactly_one_first_token(gguf_file, tmp_path):
    changes = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": np.uint32(0)}
    tokenizer = Tokenizer(tiny.open_model(tiny.rewrite_gguf(gguf_file, tmp_path / "a.gguf", changes)))
    assert tokenizer.encode("a") == tokenizer.encode("<|im_start|>a") == [0, *tokenizer.encode("a", False)]


@pytest.mark.hub
def test_a_real_tokenizer_and_template_survive_conversion(smol, tmp_path):
    write_quantized(tiny.open_model(smol), "Q8_0", tmp_path / "smol.gguf")
    file = tiny.open_model(tmp_path / "smol.gguf")
    ours, theirs = Tokenizer(file), transformers.AutoTokenizer.from_pretrained(smol)
    template = ChatTemplate(file.metadata.text("tokenizer.chat_template"), ours.vocabulary)
    text = template.render(MESSAGES[1:])
    assert text == theirs.apply_chat_template(MESSAGES[1:], tokenize=False, add_generation_prompt=True)
    text += "".join(tiny.CORPUS + pieces)
    original = tokenizers.Tokenizer.from_file(str(tiny.open_model(smol).tokenizer_json))
    assert ours.encode(text) == original.encode(text).ids


def test_published_templates_render_as_in_transformers(shared, folder, vocabulary):
    theirs = transformers.AutoTokenizer.from_pretrained(folder, bos_token="<|im_start|>")
    tools = [{"type": "function", "function": {"name": "é", "description": "<x>", "parameters": {}}}]
    paths = list((shared / "reference" / "templates").glob("*.jinja"))
    assert paths
    for path in paths:
        source = path.read_text(encoding="utf-8")
        for options in ({}, {"tools": tools}):
            assert ChatTemplate(source, vocabulary).render(MESSAGES, **options) == theirs.apply_chat_template(
                MESSAGES, chat_template=source, tokenize=False, add_generation_prompt=True, **options
            )


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% if %}", "not valid Jinja"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ 'a' * 10000000000 }}", "too large"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
    ],
)
def test_a_bad_template_is_one_error(vocabulary, source, cause):
    with pytest.raises(SpecError, match=cause):
        ChatTemplate(source, vocabulary).render(MESSAGES)
