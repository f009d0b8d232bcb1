"""How each family of byte-level BPE tokenizers splits text before merging.

A GGUF stores only the family's name. The patterns are part of those published tokenizers.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

from spec.support.errors import SpecError, first_line


@dataclass(frozen=True)
class Family:
    patterns: tuple[str, ...]  # each splits the pieces that the one before left
    composes: bool = False  # normalises to NFC
    whole_words: bool = False  # a piece that is in the vocabulary skips the merges
    adds_bos: bool = False  # when the file does not say

    def configure(self, tokenizer: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in self.patterns]
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
        if self.composes:
            tokenizer.normalizer = normalizers.NFC()
        return tokenizer


_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_DEEPSEEK_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
# Letters that have a case, apart from a few ranges.
_DEEPSEEK_LETTER = (
    r"[\p{Lu}\p{Ll}\p{Lt}&&[^"
    "\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8a\u2d00-\u2d2d\ua790-\uab68"
    "\U00010570-\U000105bc\U00010d50-\U00010d85\U00016e40-\U0001dfff]]"
)

_LLAMA3 = Family(
    (rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}|{_SPACES}",), whole_words=True, adds_bos=True
)
_QWEN2 = Family((rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}|{_SPACES}",), composes=True)
_CAPITAL, _SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = rf"{_LEAD}{_CAPITAL}*{_SMALL}+|{_LEAD}{_CAPITAL}+{_SMALL}*"
_SYMBOLS_AND_SLASHES = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_TEKKEN = Family(
    (rf"{_CASED_WORD}|\p{{N}}|{_SYMBOLS_AND_SLASHES}|{_SPACES}",), whole_words=True, adds_bos=True
)
_O200K = Family((rf"(?:{_CASED_WORD}){_SUFFIX}?|\p{{N}}{{1,3}}|{_SYMBOLS_AND_SLASHES}|{_SPACES}",))
_SMOLLM = Family((r"\p{N}", _GPT2))

FAMILIES = {
    "llama-bpe": _LLAMA3,
    "llama3": _LLAMA3,
    "llama-v3": _LLAMA3,
    "smaug-bpe": replace(_LLAMA3, adds_bos=False),  # llama.cpp's converter calls SmolLM3's this
    "glm4": replace(_LLAMA3, adds_bos=False),
    "chatglm-bpe": replace(_LLAMA3, adds_bos=False, whole_words=False),
    "tekken": _TEKKEN,
    "pixtral": _TEKKEN,
    "gpt-4o": _O200K,
    "minimax-m2": replace(_O200K, composes=True),
    "qwen2": _QWEN2,
    "deepseek-r1-qwen": _QWEN2,
    "qwen35": Family(
        (rf"{_SUFFIX}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}",),
        composes=True,
    ),
    "smollm": _SMOLLM,
    "starcoder": _SMOLLM,
    "gpt-2": Family((_GPT2,)),
    "deepseek-llm": Family(
        (
            r"[\r\n]",
            rf"\s?{_DEEPSEEK_LETTER}+",
            "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
            r"\s+$",
            _DEEPSEEK_CJK,
            r"\p{N}+",
        )
    ),
    "deepseek-coder": Family((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_CJK, r"\p{N}")),
    "deepseek-v3": Family(
        (
            r"\p{N}{1,3}",
            "[\u4e00-\u9fa5\u3040-\u30ff]+",
            r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
            + _SPACES,
        )
    ),
    "kimi-k2": Family(
        (
            rf"\p{{Han}}+|{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}?|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}?"
            rf"|\p{{N}}{{1,3}}|{_SYMBOLS}|{_SPACES}",
        ),
        whole_words=True,
    ),
    "default": Family((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", r"[0-9][0-9][0-9]")),
}

# No two families split this alike.
_PROBE = "I'LL say it's camelCase 1234567 +-*/x .\n\n\t  y  \r\n e\u0301 नमस्ते 中文abc カナ 한글 ½ 😀!\n  "


def read_tokenizer_json(path: Path) -> tokenizers.Tokenizer:
    try:
        tokenizer: tokenizers.Tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise SpecError(
            f"{path} is not a valid tokenizer ({first_line(error)}); download it again"
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _split_probe(tokenizer: tokenizers.Tokenizer) -> list[str]:
    text = tokenizer.normalizer.normalize_str(_PROBE) if tokenizer.normalizer else _PROBE
    return (
        [piece for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]
        if tokenizer.pre_tokenizer
        else []
    )


def identify_pretokenizer(tokenizer_json: Path) -> str | None:
    """The GGUF name of the family that splits text as this tokenizer does."""
    wanted = _split_probe(read_tokenizer_json(tokenizer_json))
    for name, family in FAMILIES.items():
        if _split_probe(family.configure(tokenizers.Tokenizer(tokenizers.models.BPE()))) == wanted:
            return name
    return None
