"""Writes a model as a quantized GGUF."""

import logging
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from spec.kernels.stored import FLOAT_TYPES, Bytes, StoredTensor, row_bytes, to_floats
from spec.support.atomic import atomic_path
from spec.support.errors import SpecError, unknown_choice
from spec.support.host import default_threads
from spec.support.progress import progress_bar
from spec.support.text import byte_size
from spec.target.files.gguf_reader import NUMBER_TYPES
from spec.target.files.model_file import ModelFile
from spec.target.tokenizer.pretokenizers import identify_pretokenizer

log = logging.getLogger(__name__)

QUANT_TYPES = ("Q4_0", "Q8_0")
# They are small, a router's errors change its choice, and llama.cpp convolves in float32 only.
_UNQUANTIZED = (".ffn_gate_inp.weight", ".ssm_conv1d.weight", "_conv_base", "_norm.weight", ".bias")
_KEPT_TYPES = ("MXFP4",)  # a model is published in it, with the rest of its weights in floats
_VALUES_PER_TASK = 1 << 18
_VALUE_TYPES = {dtype: gguf.GGUFValueType(kind) for kind, dtype in NUMBER_TYPES.items()}


def quant_type(name: str) -> str:
    if name.upper() not in QUANT_TYPES:
        raise unknown_choice("type to quantize to", name, QUANT_TYPES)
    return name.upper()


def stored_types(model: ModelFile, type_name: str) -> dict[str, str]:
    head = "output.weight" if "output.weight" in model.tensors else "token_embd.weight"

    def choose(name: str, tensor: StoredTensor) -> str:
        if tensor.is_table or tensor.type in _KEPT_TYPES:
            return tensor.type
        if tensor.type not in FLOAT_TYPES:
            raise SpecError(
                f"{model.name} is already quantized ({tensor.type}); start from F16, BF16 or F32 weights"
            )
        if tensor.rows == 1 or name.endswith(_UNQUANTIZED):
            return "F32"
        if tensor.shape[-1] % 32:
            return tensor.type
        # The output head's errors reach the logits undiluted.
        return "Q8_0" if name == head else type_name

    return {name: choose(name, tensor) for name, tensor in model.tensors.items()}


def _add_value(writer: gguf.GGUFWriter, key: str, value: Any) -> None:
    if isinstance(value, str):
        writer.add_key_value(key, value, gguf.GGUFValueType.STRING)
    elif isinstance(value, bool | np.generic):
        writer.add_key_value(key, np.asarray(value).item(), _VALUE_TYPES[np.asarray(value).dtype])
    elif len(value) and isinstance(value, np.ndarray):
        writer.add_key_value(key, value.tolist(), gguf.GGUFValueType.ARRAY, _VALUE_TYPES[value.dtype])
    elif len(value) and isinstance(value[0], str):
        writer.add_key_value(key, value, gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.STRING)
    elif len(value):
        log.warning("leaving out %s: llama.cpp does not read nested arrays", key)


def _metadata(model: ModelFile, type_name: str) -> dict[str, Any]:
    layout_keys = ("general.architecture", "general.alignment", "split.")
    values = {key: value for key, value in model.metadata.values.items() if not key.startswith(layout_keys)}
    if model.tokenizer_json and "tokenizer.ggml.pre" not in values:
        if (pretokenizer := identify_pretokenizer(model.tokenizer_json)) is None:
            raise SpecError(
                f"spec knows no GGUF name for how {model.name} splits text; use llama.cpp's converter"
            )
        values["tokenizer.ggml.pre"] = pretokenizer
    return values | {
        "general.file_type": np.uint32(gguf.LlamaFileType[f"MOSTLY_{type_name}"]),
        "general.quantization_version": np.uint32(gguf.GGML_QUANT_VERSION),
    }


def _converted(name: str, tensor: StoredTensor, type_name: str, pool: ThreadPoolExecutor) -> Iterator[Bytes]:
    step = max(1, _VALUES_PER_TASK // tensor.shape[-1])

    def convert(first: int) -> Bytes:
        data = tensor.read(first, min(step, tensor.rows - first))
        if tensor.is_table or tensor.type in _KEPT_TYPES:
            return data
        values = to_floats(data, tensor.type)
        if not np.isfinite(values).all():
            raise SpecError(f"the tensor {name} holds NaN or infinity; download the model again")
        if type_name == tensor.type:
            return data
        return gguf.quantize(values, gguf.GGMLQuantizationType[type_name]).view(np.uint8)

    return pool.map(convert, range(0, tensor.rows, step))


def write_quantized(model: ModelFile, type_name: str, path: Path, weights_only: bool = False) -> None:
    """Write `model` to `path`, atomically. With `weights_only`, the metadata is left out."""
    type_name = quant_type(type_name)
    types = stored_types(model, type_name)
    sizes = {name: t.rows * row_bytes(types[name], t.shape[-1]) for name, t in model.tensors.items()}
    with atomic_path(path) as partial, ThreadPoolExecutor(default_threads()) as pool:
        if (free := shutil.disk_usage(path.parent).free) < (total := sum(sizes.values())):
            raise SpecError(
                f"{path} needs {byte_size(total)}, but its disk has {byte_size(free)} free; make room"
            )
        writer = gguf.GGUFWriter(partial, model.architecture)
        for key, value in ({} if weights_only else _metadata(model, type_name)).items():
            _add_value(writer, key, value)
        for name, tensor in model.tensors.items():
            stored = gguf.GGMLQuantizationType[types[name]]
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), sizes[name], stored)
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        finally:
            writer.close()
        # The library would want each tensor whole.
        with partial.open("ab") as file, progress_bar(f"Quantizing to {type_name}", total) as advance:
            for name, tensor in model.tensors.items():
                writer.write_padding(file, file.tell())
                for chunk in _converted(name, tensor, types[name], pool):
                    advance(file.write(chunk.tobytes()))
            writer.write_padding(file, file.tell())
