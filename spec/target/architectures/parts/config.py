"""A decoder's sizes, from GGUF metadata."""

from dataclasses import dataclass
from typing import NamedTuple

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
    def of(cls, model: ModelFile, normalised: bool = True, gating: int = SOFTMAX) -> "ExpertSizes | None":
        """Read the experts' sizes, or None if it is dense. The arguments apply if the file does not say."""
        metadata, prefix = model.metadata, f"{model.architecture}.expert"
        if not (count := metadata.integer(f"{prefix}_count", 0, least=0, most=1 << 14)):
            return None
        groups = metadata.integer(f"{prefix}_group_count", 1, least=0, most=count) or 1
        if count % groups:
            raise impossible(metadata.source, f"cannot divide {count} experts into {groups} groups")
        groups_used = metadata.integer(f"{prefix}_group_used_count", 0, least=0, most=groups) or groups
        routing = Routing(
            used=metadata.integer(f"{prefix}_used_count", most=count // groups * groups_used),
            sigmoid=(metadata.integer(f"{prefix}_gating_func", 0, least=0, most=SIGMOID) or gating)
            == SIGMOID,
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


class SharedCache(NamedTuple):
    """An attention layer that stores nothing, and reads an earlier one's keys and values."""

    layer: int


class TargetCache(NamedTuple):
    """A drafter's attention layer that stores nothing, and reads what its target has committed."""

    shape: CacheShape
    place: int = 0  # among the target's caches


Store = CacheShape | SharedCache | TargetCache | DeltaShape


@dataclass(frozen=True)
class Config:
    width: int
    mlp_width: int  # if no layer is dense, perhaps that of a row's experts together
    heads: Heads
    epsilon: float
    context_length: int
    vocabulary_rows: int  # padding included
    stores: tuple[Store, ...]  # what each layer keeps of a text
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

    @property
    def window(self) -> int:
        """The tokens that its sliding layers hold, or 0 if all its layers hold the whole text."""
        return max((shape.window for shape in self.caches), default=0)

    def owner(self, layer: int) -> int:
        """The layer whose state this one uses."""
        return store.layer if isinstance(store := self.stores[layer], SharedCache) else layer

    def cache_of(self, layer: int) -> CacheShape | None:
        if isinstance(store := self.stores[self.owner(layer)], TargetCache):
            return store.shape
        return store if isinstance(store, CacheShape) else None

    def state_index(self, layer: int) -> int:
        """The place of a layer's state among those of its kind."""
        if isinstance(store := self.stores[layer := self.owner(layer)], TargetCache):
            return store.place
        return sum(type(each) is type(store) for each in self.stores[:layer])

    @property
    def cache_bytes_per_token(self) -> int:
        """What a token adds to a float16 cache, once any window is full."""
        return sum(2 * shape.values for shape in self.caches if not shape.window)

    @property
    def window_bytes(self) -> int:
        """What the sliding layers hold in float16."""
        return sum(2 * shape.values * shape.window for shape in self.caches)

    @property
    def recurrent_bytes(self) -> int:
        return sum(4 * store.state_size for store in self.stores if isinstance(store, DeltaShape))


def read_config(
    model: ModelFile,
    *,
    experts: ExpertSizes | None = None,
    heads: Heads | None = None,
    vocabulary_rows: int | None = None,
    mlp_width: int | None = None,
) -> Config:
    """Read the keys that every architecture has. Each layer caches keys and values of one shape."""
    name, metadata = model.architecture, model.metadata
    width = metadata.integer(f"{name}.embedding_length")
    layers = metadata.integer(f"{name}.block_count", most=MOST_LAYERS)
    heads = heads or _heads(model, width)
    return Config(
        width=width,
        mlp_width=mlp_width
        or metadata.integer(
            f"{name}.feed_forward_length", experts.width * experts.routing.used if experts else None
        ),
        heads=heads,
        epsilon=metadata.number(f"{name}.attention.layer_norm_rms_epsilon"),
        context_length=metadata.integer(f"{name}.context_length"),
        vocabulary_rows=vocabulary_rows or len(metadata.texts("tokenizer.ggml.tokens")),
        stores=(CacheShape(heads.key_value, heads.size),) * layers,
        experts=experts,
    )
