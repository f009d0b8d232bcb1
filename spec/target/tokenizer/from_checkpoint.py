"""Translates a Hugging Face folder's tokenizer files into GGUF metadata."""

from pathlib import Path
from typing import Any

import numpy as np
from gguf import TokenType

from spec.support.errors import SpecError
from spec.target.files.model_file import Settings, read_json, unreadable
from spec.target.files.sampling_keys import from_generation_config
from spec.target.tokenizer.vocabulary import BYTE_TOKEN, SPACE_MARK


def _steps(node: Any, kind: str) -> list[dict[str, Any]]:
    """The steps of one type in a normalizer, pre-tokenizer, post-processor or decoder."""
    if isinstance(node, list):
        return [step for child in node for step in _steps(child, kind)]
    if not isinstance(node, dict):
        return []
    return [node] if node.get("type") == kind else _steps(list(node.values()), kind)


def _with_configs_tokens(tokenizer: dict[str, Any], options: Settings) -> dict[str, Any]:
    """Some added tokens are listed only in tokenizer_config.json."""
    added = tokenizer.get("added_tokens") or []
    known = {*tokenizer["model"]["vocab"].values(), *(each["id"] for each in added)}
    listed = options.section("added_tokens_decoder").values.items()
    more = [{"special": False, **each, "id": int(token)} for token, each in listed if token.isdecimal()]
    return tokenizer | {"added_tokens": added + [each for each in more if each["id"] not in known]}


def _token_table(tokenizer: dict[str, Any], rows: int, byte_level: bool) -> tuple[list[str], list[int]]:
    tokens, types = [f"[PAD{i}]" for i in range(rows)], [TokenType.UNUSED.value] * rows
    for text, token in tokenizer["model"]["vocab"].items():
        is_byte = not byte_level and BYTE_TOKEN.fullmatch(text)
        tokens[token], types[token] = text, (TokenType.BYTE if is_byte else TokenType.NORMAL).value
    for added in tokenizer.get("added_tokens") or []:
        # Some tokenizers list tokens that the text model has no row for.
        if added["id"] < rows:
            tokens[added["id"]] = added["content"]
            types[added["id"]] = (TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED).value
    return tokens, types


def _vocabulary(tokenizer: dict[str, Any], rows: int) -> dict[str, Any]:
    byte_level = bool(_steps([tokenizer.get("pre_tokenizer"), tokenizer.get("decoder")], "ByteLevel"))
    tokens, types = _token_table(tokenizer, rows, byte_level)
    keys: dict[str, Any] = {"tokens": tokens, "token_type": np.array(types, np.int32)}
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in tokenizer["model"]["merges"]]
    if byte_level:
        return keys | {"model": "gpt2", "merges": [" ".join(pair) for pair in merges]}
    # SentencePiece makes the piece with the highest score first, and BPE the earliest merge.
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    prefixed = any(
        step["prepend"] == SPACE_MARK for step in _steps(tokenizer.get("normalizer"), "Prepend")
    ) or any(
        step.get("prepend_scheme") != "never" for step in _steps(tokenizer.get("pre_tokenizer"), "Metaspace")
    )
    scores = np.array([-ranks.get(text, len(merges)) for text in tokens], np.float32)
    return keys | {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": prefixed}


def _special_ids(tokens: list[str], options: Settings, configs: list[Settings]) -> dict[str, Any]:
    def ids_for(role: str) -> list[int]:
        named = options.values.get(f"{role}_token")
        text = named.get("content") if isinstance(named, dict) else named
        ids: list[Any] = [tokens.index(text)] if text in tokens else []
        for config in configs:
            listed = config.values.get(f"{role}_token_id")
            ids += listed if isinstance(listed, list) else [listed]
        return list(dict.fromkeys(i for i in ids if type(i) is int and 0 <= i < len(tokens)))

    roles = {"bos": ["bos"], "eos": ["eos", "eot", "eom"], "unk": ["unknown"], "pad": ["padding"]}
    return {
        f"{name}_token_id": np.uint32(token)
        for role, names in roles.items()
        for name, token in zip(names, ids_for(role), strict=False)
    }


def _chat_template(folder: Path, options: Settings) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        try:
            return path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise unreadable(path, error) from error
    template = options.values.get("chat_template")
    if isinstance(template, list):
        return next((str(each["template"]) for each in template if each["name"] == "default"), None)
    return options.text("chat_template", "") or None


def translate_tokenizer(folder: Path, config: Settings) -> dict[str, Any]:
    def optional(name: str) -> Settings:
        return read_json(folder / name) if (folder / name).is_file() else Settings(name, {})

    path = folder / "tokenizer.json"
    if not path.is_file():
        raise SpecError(
            f"{folder} has no tokenizer.json; download it, or save the tokenizer with transformers"
        )
    tokenizer, options = read_json(path), optional("tokenizer_config.json")
    if (kind := tokenizer.section("model").text("type", "BPE")) != "BPE":
        raise SpecError(f"{path} holds a {kind} tokenizer; spec runs models with BPE and SentencePiece BPE")
    try:
        keys = _vocabulary(_with_configs_tokens(tokenizer.values, options), config.integer("vocab_size"))
        processors = _steps(tokenizer.values.get("post_processor"), "TemplateProcessing")
        adds_bos = any("SpecialToken" in processor["single"][0] for processor in processors)
        template = _chat_template(folder, options)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise SpecError(
            f"the tokenizer files in {folder} are damaged or another model's ({error!r:.80}); "
            "download them again"
        ) from error
    keys |= _special_ids(keys["tokens"], options, [config, generation := optional("generation_config.json")])
    keys["add_bos_token"] = options.flag("add_bos_token", adds_bos)
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | from_generation_config(
        generation
    )
    return metadata | ({"tokenizer.chat_template": template} if template else {})
