"""Presents a Hugging Face safetensors folder under GGUF's tensor names and layout."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from spec.errors import SpecError, first_line
from spec.kernels.stored import FLOAT_TYPES, Bytes, Floats, StoredTensor
from spec.target.files.dflash_layouts import checkpoint_name, is_dflash, translate_dflash_config
from spec.target.files.hf_config import translate_config
from spec.target.files.hf_vocabulary import translate_tokenizer
from spec.target.files.model_file import ModelFile, Settings, read_json, tensor_in_file, unreadable

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"

_NAMES = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_IN_LAYER = re.compile(r"model\.layers\.(\d+)\.(.+)")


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


def _gguf_name(name: str) -> str:
    """A name that we do not know stays as it is, and fails the load."""
    module, _, kind = name.rpartition(".")
    if (layer := _IN_LAYER.fullmatch(module)) and layer[2] in _LAYER_NAMES:
        return f"blk.{layer[1]}.{_LAYER_NAMES[layer[2]]}.{kind}"
    return f"{_NAMES[module]}.{kind}" if module in _NAMES else name


def _interleave_halves(tensor: StoredTensor, head_size: int) -> StoredTensor:
    """GGUF's llama keeps each rope pair in adjacent channels; Hugging Face, half a head apart."""
    if head_size % 2 or tensor.shape[0] % head_size:
        return tensor  # its shape fails the load
    if len(tensor.shape) == 1:
        return StoredTensor.from_floats(tensor.floats().reshape(-1, 2, head_size // 2).swapaxes(1, 2).ravel())

    def read(first: int, count: int) -> Bytes:
        skipped = first % head_size
        heads = -(-(skipped + count) // head_size)
        rows = tensor.read(first - skipped, heads * head_size)
        return (
            rows.reshape(heads, 2, head_size // 2, -1)
            .swapaxes(1, 2)
            .reshape(rows.shape)[skipped : skipped + count]
        )

    return replace(tensor, read=read, map=None)


def translate_any_config(config: Settings) -> tuple[dict[str, Any], Floats | None]:
    return translate_dflash_config(config) if is_dflash(config) else translate_config(config)


def read_folder(folder: Path, name: str | None = None) -> ModelFile:
    config = read_json(folder / "config.json")
    metadata, rope_divisors = translate_any_config(config)
    paths, drafts = weight_files(folder), is_dflash(config)
    tensors = {
        _gguf_name(checkpoint_name(key) if drafts else key): tensor
        for path in paths
        for key, tensor in _read_safetensors(path).items()
        if not key.endswith("rotary_emb.inv_freq")  # older checkpoints store this constant
    }
    if "output.weight" not in tensors and not drafts and not config.flag("tie_word_embeddings", False):
        raise SpecError(
            f"{folder} lacks lm_head.weight, and does not tie it to the embeddings; download it again"
        )
    if metadata["general.architecture"] == "llama":
        head_size = int(metadata["llama.attention.key_length"])
        rotated = [key for key in tensors if ".attn_q." in key or ".attn_k." in key]
        tensors |= {key: _interleave_halves(tensors[key], head_size) for key in rotated}
    if rope_divisors is not None:
        tensors["rope_freqs.weight"] = StoredTensor.from_floats(rope_divisors)

    name = name or str(folder)
    metadata["general.name"] = Path(name).name or folder.resolve().name
    all_paths = (*paths, folder / "config.json")
    if drafts and not all((folder / each).is_file() for each in ("tokenizer.json", "tokenizer_config.json")):
        return ModelFile(name, all_paths, Settings(name, metadata), tensors)
    metadata = translate_tokenizer(folder, config) | metadata
    return ModelFile(name, all_paths, Settings(name, metadata), tensors, folder / "tokenizer.json")
