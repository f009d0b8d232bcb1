"""A decoder's sizes, from GGUF metadata."""

from dataclasses import dataclass

from spec.kernels.backend import DeltaShape, Heads, Routing
from spec.support.errors import SpecError
from spec.target.files.model_file import ModelFile, Settings

# The architecture of a DFlash drafter, whichever layout its file has.
DFLASH = "dflash"
HYBRIDS = ("qwen35", "qwen35moe")
LATENT = "deepseek2"
_WITH_EXPERTS = ("qwen3moe", "qwen35moe", LATENT)
_SOFTMAX, _SIGMOID = 1, 2  # values of expert_gating_func
MOST_LAYERS = 4096


def impossible(source: str, what: str) -> SpecError:
    return SpecError(f"{source} {what}; download or convert it again")


@dataclass(frozen=True)
class ExpertSizes:
    count: int
    width: int
    routing: Routing  # without its bias, which is each layer's own

    @classmethod
    def of(cls, metadata: Settings, name: str) -> "ExpertSizes":
        prefix = f"{name}.expert"
        count = metadata.integer(f"{prefix}_count", most=1 << 14)
        groups = metadata.integer(f"{prefix}_group_count", 1, least=0, most=count) or 1
        if count % groups:
            raise impossible(metadata.source, f"cannot divide {count} experts into {groups} groups")
        groups_used = metadata.integer(f"{prefix}_group_used_count", 0, least=0, most=groups) or groups
        routing = Routing(
            used=metadata.integer(f"{prefix}_used_count", most=count // groups * groups_used),
            sigmoid=metadata.integer(f"{prefix}_gating_func", _SOFTMAX, least=0, most=_SIGMOID) == _SIGMOID,
            normalised=metadata.flag(f"{prefix}_weights_norm", name != LATENT),
            scale=metadata.number(f"{prefix}_weights_scale", 1),
            groups=groups,
            groups_used=groups_used,
        )
        return cls(count, metadata.integer(f"{prefix}_feed_forward_length"), routing)


@dataclass(frozen=True)
class LatentSizes:
    rank: int
    rotated: int  # channels of a key that rope turns, which the heads share
    plain: int  # its other channels
    value: int

    @classmethod
    def of(cls, metadata: Settings) -> "LatentSizes":
        def head_size(part: str) -> int:
            """Older files have only the second key, which in newer ones is the latent's."""
            key = f"{LATENT}.attention.{part}_length"
            return metadata.integer(f"{key}_mla" if f"{key}_mla" in metadata else key, most=2048)

        rotated = metadata.integer(f"{LATENT}.rope.dimension_count", least=2, most=head_size("key") - 1)
        if rotated % 2:
            raise impossible(metadata.source, f"cannot turn {rotated} channels in pairs")
        rank = metadata.integer(f"{LATENT}.attention.kv_lora_rank", most=2048)
        return cls(rank, rotated, head_size("key") - rotated, head_size("value"))


def delta_shape(metadata: Settings, name: str) -> DeltaShape:
    key_heads, value_heads, key_size = (
        metadata.integer(f"{name}.ssm.{key}", most=4096)
        for key in ("group_count", "time_step_rank", "state_size")
    )
    inner = metadata.integer(f"{name}.ssm.inner_size", most=4096 * value_heads)
    if value_heads % key_heads or inner % value_heads:
        raise impossible(
            metadata.source,
            f"cannot have {value_heads} value heads on {key_heads} key heads in {inner} channels",
        )
    taps = metadata.integer(f"{name}.ssm.conv_kernel", most=16)
    return DeltaShape(key_heads, value_heads, key_size, inner // value_heads, taps)


def _recurrent_layers(metadata: Settings, name: str, layers: int) -> tuple[int, ...]:
    if (key := f"{name}.attention.recurrent_layers") in metadata:
        return tuple(index for index, flag in enumerate(metadata.integers(key, 0, 1)[:layers]) if flag)
    interval = metadata.integer(f"{name}.full_attention_interval", 4)
    return tuple(index for index in range(layers) if (index + 1) % interval)


def _heads(model: ModelFile, width: int, latent: LatentSizes | None) -> Heads:
    metadata, prefix = model.metadata, f"{model.architecture}.attention"
    query = metadata.integer(f"{prefix}.head_count", most=4096)
    if latent:
        return Heads(query, query, latent.plain + latent.rotated)
    key_value = metadata.integer(f"{prefix}.head_count_kv", query)
    if query % key_value:
        raise impossible(model.name, f"cannot share {key_value} key heads among {query} query heads")
    return Heads(
        query, key_value, metadata.integer(f"{prefix}.key_length", width // query, least=2, most=4096)
    )


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    mlp_width: int  # if no layer is dense, perhaps that of a row's experts together
    heads: Heads
    epsilon: float
    context_length: int
    vocabulary_rows: int  # padding included
    experts: ExpertSizes | None = None
    latent: LatentSizes | None = None
    delta: DeltaShape | None = None
    recurrent_layers: tuple[int, ...] = ()

    @classmethod
    def of(cls, model: ModelFile) -> "Config":
        name, metadata = model.architecture, model.metadata
        width = metadata.integer(f"{name}.embedding_length")
        layers = metadata.integer(f"{name}.block_count", most=MOST_LAYERS)
        has_experts = name in _WITH_EXPERTS and metadata.integer(f"{name}.expert_count", 0, least=0)
        experts = ExpertSizes.of(metadata, name) if has_experts else None
        latent = LatentSizes.of(metadata) if name == LATENT else None
        recurrent = _recurrent_layers(metadata, name, layers) if name in HYBRIDS else ()
        return cls(
            layers=layers,
            width=width,
            mlp_width=metadata.integer(
                f"{name}.feed_forward_length", experts.width * experts.routing.used if experts else None
            ),
            heads=_heads(model, width, latent),
            epsilon=metadata.number(f"{name}.attention.layer_norm_rms_epsilon"),
            context_length=metadata.integer(f"{name}.context_length"),
            vocabulary_rows=(
                metadata.integer(f"{name}.vocab_size")
                if name == DFLASH and "tokenizer.ggml.tokens" not in metadata
                else len(metadata.texts("tokenizer.ggml.tokens"))
            ),
            experts=experts,
            latent=latent,
            delta=delta_shape(metadata, name) if recurrent else None,
            recurrent_layers=recurrent,
        )

    @property
    def cached_layers(self) -> int:
        return self.layers - len(self.recurrent_layers)

    @property
    def cached_heads(self) -> Heads:
        latent = self.latent
        return Heads(self.heads.query, 1, latent.rank + latent.rotated) if latent else self.heads

    def state_index(self, layer: int) -> int:
        """Its place among the layers that keep its kind of state."""
        before = sum(each < layer for each in self.recurrent_layers)
        return before if layer in self.recurrent_layers else layer - before

    @property
    def cache_bytes_per_token(self) -> int:
        """In float16."""
        heads = self.cached_heads
        return self.cached_layers * heads.key_value * heads.size * (2 if self.latent else 4)

    @property
    def recurrent_bytes(self) -> int:
        return 4 * len(self.recurrent_layers) * self.delta.state_size if self.delta else 0
