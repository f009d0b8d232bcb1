"""A decoder's sizes, from GGUF metadata."""

from dataclasses import dataclass

from spec.kernels.operations import CacheShape, DeltaShape, Heads, Routing
from spec.support.errors import SpecError
from spec.target.files.model_file import ModelFile

SOFTMAX, SIGMOID = 1, 2  # values of expert_gating_func
MOST_LAYERS = 4096


def impossible(source: str, what: str) -> SpecError:
    return SpecError(f"{source} {what}; download or convert it again")


@dataclass(frozen=True)
class ExpertSizes:
    count: int
    width: int
    routing: Routing  # without its bias, which is each layer's own

    @classmethod
    def of(cls, model: ModelFile, normalised: bool = True) -> "ExpertSizes | None":
        """Read the experts' sizes, or None if it is dense. `normalised` applies if the file does not say."""
        metadata, prefix = model.metadata, f"{model.architecture}.expert"
        if not (count := metadata.integer(f"{prefix}_count", 0, least=0, most=1 << 14)):
            return None
        groups = metadata.integer(f"{prefix}_group_count", 1, least=0, most=count) or 1
        if count % groups:
            raise impossible(metadata.source, f"cannot divide {count} experts into {groups} groups")
        groups_used = metadata.integer(f"{prefix}_group_used_count", 0, least=0, most=groups) or groups
        routing = Routing(
            used=metadata.integer(f"{prefix}_used_count", most=count // groups * groups_used),
            sigmoid=metadata.integer(f"{prefix}_gating_func", SOFTMAX, least=0, most=SIGMOID) == SIGMOID,
            normalised=metadata.flag(f"{prefix}_weights_norm", normalised),
            scale=metadata.number(f"{prefix}_weights_scale", 1),
            groups=groups,
            groups_used=groups_used,
        )
        return cls(count, metadata.integer(f"{prefix}_feed_forward_length"), routing)


def _heads(model: ModelFile, width: int) -> Heads:
    metadata, prefix = model.metadata, f"{model.architecture}.attention"
    query = metadata.integer(f"{prefix}.head_count", most=4096)
    key_value = metadata.integer(f"{prefix}.head_count_kv", query)
    if query % key_value:
        raise impossible(model.name, f"cannot share {key_value} key heads among {query} query heads")
    return Heads(
        query, key_value, metadata.integer(f"{prefix}.key_length", width // query, least=2, most=4096)
    )


@dataclass(frozen=True)
class Config:
    width: int
    mlp_width: int  # if no layer is dense, perhaps that of a row's experts together
    heads: Heads
    epsilon: float
    context_length: int
    vocabulary_rows: int  # padding included
    stores: tuple[CacheShape | DeltaShape, ...]  # what each layer keeps of a text
    experts: ExpertSizes | None = None

    @property
    def layers(self) -> int:
        return len(self.stores)

    @property
    def caches(self) -> list[CacheShape]:
        return [store for store in self.stores if isinstance(store, CacheShape)]

    @property
    def recurrent_layers(self) -> list[int]:
        return [layer for layer, store in enumerate(self.stores) if isinstance(store, DeltaShape)]

    @property
    def delta(self) -> DeltaShape | None:
        """The shape that the recurrent layers share."""
        return next((store for store in self.stores if isinstance(store, DeltaShape)), None)

    @property
    def latent_rank(self) -> int:
        return max((shape.latent_rank for shape in self.caches), default=0)

    def state_index(self, layer: int) -> int:
        """A layer's place among those that keep its kind of state."""
        return sum(type(store) is type(self.stores[layer]) for store in self.stores[:layer])

    @property
    def cache_bytes_per_token(self) -> int:
        """The size of a token's entries in a float16 cache."""
        return sum(2 * shape.parts * shape.heads * shape.size for shape in self.caches)

    @property
    def recurrent_bytes(self) -> int:
        return sum(4 * store.state_size for store in self.stores if isinstance(store, DeltaShape))


def read_config(
    model: ModelFile,
    *,
    experts: ExpertSizes | None = None,
    heads: Heads | None = None,
    vocabulary_rows: int | None = None,
) -> Config:
    """Read the keys that every architecture has. Each layer caches keys and values of one shape."""
    name, metadata = model.architecture, model.metadata
    width = metadata.integer(f"{name}.embedding_length")
    layers = metadata.integer(f"{name}.block_count", most=MOST_LAYERS)
    heads = heads or _heads(model, width)
    return Config(
        width=width,
        mlp_width=metadata.integer(
            f"{name}.feed_forward_length", experts.width * experts.routing.used if experts else None
        ),
        heads=heads,
        epsilon=metadata.number(f"{name}.attention.layer_norm_rms_epsilon"),
        context_length=metadata.integer(f"{name}.context_length"),
        vocabulary_rows=vocabulary_rows or len(metadata.texts("tokenizer.ggml.tokens")),
        stores=(CacheShape(heads.key_value, heads.size),) * layers,
        experts=experts,
    )
