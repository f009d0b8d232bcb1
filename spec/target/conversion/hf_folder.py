"""Presents a Hugging Face safetensors folder under GGUF's tensor names and layout."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from spec.kernels.stored import FLOAT_TYPES, Floats, StoredTensor
from spec.support.errors import SpecError, first_line
from spec.target.files.dflash_layouts import checkpoint_name, is_dflash, translate_dflash_config
from spec.target.files.hf_config import text_settings, translate_config
from spec.target.files.hf_tensors import rearranged, renamed
from spec.target.files.model_file import ModelFile, Settings, read_json, tensor_in_file, unreadable
from spec.target.files.variants import standardised
from spec.target.tokenizer.from_checkpoint import translate_tokenizer

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"


def weight_files(folder: Path) -> list[Path]:
    if (folder / SINGLE_FILE).is_file():
        return [folder / SINGLE_FILE]
    if not (folder / INDEX_FILE).is_file():
        raise SpecError(
            f"{folder} has no {SINGLE_FILE}; download it (spec never loads pickled .bin or .pt files)"
        )
    index = read_json(folder / INDEX_FILE).section("weight_map")
    names = sorted({index.text(tensor) for tensor in index.values})
    for name in names:
        if Path(name).name != name or not (folder / name).is_file():
            raise SpecError(f"{folder} lacks {name[:80]!r}, which its index lists; download the model again")
    return [folder / name for name in names]


def _read_safetensors(path: Path) -> dict[str, StoredTensor]:
    try:
        # The library checks the header. It does not give the offsets, which we need to read in chunks.
        with path.open("rb") as file, safe_open(path, framework="numpy") as checked:
            header_bytes = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(header_bytes))
            names = checked.keys()
    except SafetensorError as error:
        raise SpecError(
            f"{path} is damaged or incomplete ({first_line(error)}); download it again"
        ) from error
    except OSError as error:
        raise unreadable(path, error) from error
    tensors = {}
    for name in names:
        entry = header[name]
        if entry["dtype"] not in FLOAT_TYPES:
            raise SpecError(
                f"{path} holds {entry['dtype']} weights; use a checkpoint in {', '.join(FLOAT_TYPES)}"
            )
        offset = 8 + header_bytes + entry["data_offsets"][0]
        tensors[name] = tensor_in_file(path, offset, entry["dtype"], tuple(entry["shape"]) or (1,))
    return tensors


def checkpoint_tensors(folder: Path) -> dict[str, StoredTensor]:
    return {name: tensor for path in weight_files(folder) for name, tensor in _read_safetensors(path).items()}


def translate_any_config(config: Settings) -> tuple[dict[str, Any], Floats | None]:
    return translate_dflash_config(config) if is_dflash(config) else translate_config(config)


def read_folder(folder: Path, name: str | None = None) -> ModelFile:
    whole = read_json(folder / "config.json")
    metadata, rope_divisors = translate_any_config(whole)
    config, drafts, stored = text_settings(whole), is_dflash(whole), checkpoint_tensors(folder)
    tensors = renamed({checkpoint_name(key) if drafts else key: each for key, each in stored.items()}, config)
    if "output.weight" not in tensors and not drafts and not config.flag("tie_word_embeddings", False):
        raise SpecError(
            f"{folder} lacks lm_head.weight, and does not tie it to the embeddings; download it again"
        )
    if rope_divisors is not None:
        tensors["rope_freqs.weight"] = StoredTensor.from_floats(rope_divisors)

    name = name or str(folder)
    metadata["general.name"] = Path(name).name or folder.resolve().name
    paths = (*weight_files(folder), folder / "config.json")
    if drafts and not all((folder / each).is_file() for each in ("tokenizer.json", "tokenizer_config.json")):
        return ModelFile(name, paths, Settings(name, metadata), tensors)
    metadata = translate_tokenizer(folder, config) | metadata
    model = ModelFile(name, paths, Settings(name, metadata), tensors, folder / "tokenizer.json")
    return standardised(replace(model, tensors=rearranged(model, config)))
