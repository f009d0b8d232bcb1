"""Headers of published models, with no weights behind them. The sizes are from their config.json files."""

from spec.kernels.stored import StoredTensor
from spec.target.files.model_file import ModelFile, Settings


def _header(architecture, sizes, vocabulary, block, expert_type):
    width = sizes["embedding_length"]
    shapes = {"token_embd": (vocabulary, width), "output": (vocabulary, width)}
    for layer in range(sizes["block_count"]):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in block(layer).items()}

    def kind(name):
        return "F32" if name.endswith("_inp") else expert_type if name.endswith("_exps") else "Q6_K"

    tensors = {f"{name}.weight": StoredTensor(kind(name), shape, None) for name, shape in shapes.items()}
    values = {f"{architecture}.{key}": value for key, value in sizes.items()}
    values |= {f"{architecture}.attention.layer_norm_rms_epsilon": 1e-6, "general.architecture": architecture}
    return ModelFile(
        architecture,
        (),
        Settings(architecture, values | {"tokenizer.ggml.tokens": [""] * vocabulary}),
        tensors,
    )


def _mlp(inner, width, suffix="", *count):
    shapes = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    return {f"ffn_{part}{suffix}": (*count, *shape) for part, shape in shapes.items()}


def _attention(width, queries, keys):
    return {
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
    }


def qwen3_dense(layers=36, width=4096):
    """Qwen3-8B, by default."""
    sizes = {
        "block_count": layers,
        "embedding_length": width,
        "feed_forward_length": 3 * width,
        "context_length": 40960,
    }
    sizes |= {"attention.head_count": width // 128, "attention.head_count_kv": 8, "attention.key_length": 128}
    return _header(
        "qwen3", sizes, 151936, lambda _: _attention(width, width, 1024) | _mlp(3 * width, width), None
    )


def qwen3_30b_a3b():
    sizes = {
        "block_count": 48,
        "embedding_length": 2048,
        "context_length": 40960,
        "attention.key_length": 128,
    }
    sizes |= {"attention.head_count": 32, "attention.head_count_kv": 4}
    sizes |= {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768}
    block = _attention(2048, 4096, 512) | _mlp(768, 2048, "_exps", 128) | {"ffn_gate_inp": (128, 2048)}
    return _header("qwen3moe", sizes, 151936, lambda _: block, "Q4_K")


def deepseek_v3():
    sizes = {
        "block_count": 61,
        "embedding_length": 7168,
        "feed_forward_length": 18432,
        "context_length": 163840,
    }
    sizes |= {"attention.head_count": 128, "attention.kv_lora_rank": 512, "rope.dimension_count": 64}
    sizes |= {"attention.key_length": 192, "attention.value_length": 128}
    sizes |= {"expert_count": 256, "expert_used_count": 8, "expert_feed_forward_length": 2048}
    attention = {"attn_q_a": (1536, 7168), "attn_q_b": (128 * 192, 1536), "attn_kv_a_mqa": (576, 7168)}
    attention |= {"attn_kv_b": (128 * 256, 512), "attn_output": (7168, 128 * 128)}
    experts = _mlp(2048, 7168, "_exps", 256) | _mlp(2048, 7168, "_shexp") | {"ffn_gate_inp": (256, 7168)}
    return _header(
        "deepseek2", sizes, 129280, lambda n: attention | (experts if n >= 3 else _mlp(18432, 7168)), "Q4_K"
    )
