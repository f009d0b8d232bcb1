"""Tiny random models, made by transformers so that it can judge our results."""

import copy
from pathlib import Path

import gguf
import numpy as np
import tokenizers

from spec.loading.sources import find_model
from spec.target.conversion.quantize import _add_value

CORPUS = [
    "The quick brown fox jumps over the lazy dog, and it's 12345 times as fast.\n\n",
    "def add(first, second):\n    return first + second  # naïve café 漢字 🦩\n",
    "Speculation checks several tokens in one pass, then keeps those that the model would have chosen.",
]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOKENS = 380
END = 1
IMAGE_TOKENS = {"<|vision_start|>": TOKENS, "<|image_pad|>": TOKENS + 1, "<|vision_end|>": TOKENS + 2}


def train_tokenizer(corpus=CORPUS):
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=TOKENS,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return tokenizer


def make_folder(
    folder, kind="llama", noise=0.0, corpus=CORPUS, shard="1GB", dtype="float32", vision=None, **options
):
    """Save a model and return it. With `noise`, it is a disturbed copy: a drafter that is often right.

    `vision` has the settings of an image encoder.
    """
    import torch
    import transformers

    settings = {
        "vocab_size": TOKENS + 4,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "bos_token_id": 0,
        "eos_token_id": END,
        "tie_word_embeddings": False,
    }
    settings, maker = copy.deepcopy(settings | options), transformers.AutoModelForCausalLM
    tokenizer = train_tokenizer(corpus)
    if vision:
        tokenizer.add_special_tokens(list(IMAGE_TOKENS))
        names = "vision_start_token_id", "image_token_id", "vision_end_token_id"
        settings = dict(
            zip(names, IMAGE_TOKENS.values(), strict=True), text_config=settings, vision_config=dict(vision)
        )
        kind, maker = kind.removesuffix("_text"), transformers.AutoModelForImageTextToText
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = maker.from_config(config).eval()
    stored = [pair for pair in model.named_buffers() if pair[0].endswith(("correction_bias", "layer_scalar"))]
    with torch.no_grad():
        for index, (name, weight) in enumerate([*model.named_parameters(), *stored]):
            random = np.random.default_rng(index)
            values, disturbance = np.moveaxis(random.normal(size=(*weight.shape, 2)), -1, 0)
            values = values + noise * disturbance
            if name.endswith(("layer_scalar", "router.scale", "per_expert_scale")):
                values = (values * 0.2 + 1) * (24 if "router.scale" in name else 1)
            elif name.endswith("gate_up_proj_bias"):
                values = values * 4  # so that gpt-oss's clamps matter
            elif "down_proj" in name and kind == "gpt_oss":
                values = values / 100
            elif weight.ndim == 1:
                values = values * 0.2 + ("norm" in name and bool(weight.any()))  # some norms add the 1 later
            elif "patch_embed" in name:
                values = values / weight[0].numel() ** 0.5
            elif "embed" not in name or config.tie_word_embeddings:
                values = values * (2 if "head" in name or "embed" in name else 1) / weight.shape[-1] ** 0.5
            weight.copy_(torch.tensor(values).to(getattr(torch, dtype)))
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=CHATML
    )
    tokenizer.save_pretrained(folder)
    return maker.from_pretrained(folder, dtype=torch.float32, experts_implementation="eager").eval()


def open_model(name):
    return find_model(name).open()


def rewrite_gguf(source, path, metadata=None, tensors=None, **writer_options):
    """Copy a GGUF with some changes, through the gguf package. A value of None removes its key."""
    file = open_model(source)
    values = file.metadata.values | (metadata or {})
    writer = gguf.GGUFWriter(path, values.pop("general.architecture"), **writer_options)
    for key, value in values.items():
        if value is not None:
            _add_value(writer, key, value)
    for name, tensor in (file.tensors | (tensors or {})).items():
        if tensor is not None:
            data = tensor.read(0, tensor.rows).reshape(*tensor.shape[:-1], -1)
            writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[tensor.type])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)
