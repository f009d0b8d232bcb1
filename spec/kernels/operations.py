"""The records that describe a model's operations, and what its layers store.

A field with a default is an option. A back end lists the options that it runs, so a new one is refused by
name until that back end has its kernel.
"""

import dataclasses
from dataclasses import dataclass
from typing import Literal, NamedTuple

from spec.kernels.stored import Floats
from spec.support.errors import SettingError


@dataclass(frozen=True)
class Norm:
    """RMS normalisation."""

    weight: Floats
    epsilon: float


@dataclass(frozen=True)
class Heads:
    query: int
    key_value: int
    size: int


@dataclass(frozen=True)
class Rope:
    """Turns pairs of a head's channels by angles that grow with the position."""

    frequencies: tuple[float, ...]  # radians per position, for each pair
    magnitude: float = 1.0
    axes: tuple[int, ...] = ()  # if rows have three positions: the one that turns each pair
    adjacent_pairs: bool = False  # else a channel's partner is in the other half of those that turn
    first_channel: int = 0


@dataclass(frozen=True)
class Routing:
    """How a router's logits choose a row's experts, and weigh them."""

    used: int
    sigmoid: bool = False  # else scores are a softmax
    normalised: bool = True  # the chosen scores are made to add up to 1, before the scale
    scale: float = 1.0
    # Only the best groups are chosen from. They rank by their best score, or with `sigmoid` their best two.
    groups: int = 1
    groups_used: int = 1
    bias: Floats | None = None  # added to the scores for the choice, but not for the weights


class CacheShape(NamedTuple):
    """What an attention layer stores for each token."""

    heads: int
    size: int  # of a key, and of a value
    latent_rank: int = 0  # if set, there are no values: so many of a key's first channels serve as one
    window: int = 0  # if set, only so many of the latest tokens are ever read, and the rest may be released

    @property
    def parts(self) -> int:
        return 1 if self.latent_rank else 2

    @property
    def values(self) -> int:
        return self.parts * self.heads * self.size


class DeltaShape(NamedTuple):
    """A gated delta net's sizes."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    filter_size: int  # the rows that its convolution spans
    grouped: bool = False  # a key head's value heads are neighbours; else the key heads take turns

    @property
    def channels(self) -> int:
        """The width of the queries, keys and values together."""
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size

    @property
    def state_size(self) -> int:
        return self.value_heads * self.key_size * self.value_size + (self.filter_size - 1) * self.channels


CACHE_BITS = {"f16": 16, "q8_0": 8, "q4_0": 4}


class CacheTypes(NamedTuple):
    """How a cache stores its numbers. The names are those of `CACHE_BITS`."""

    keys: str = "f16"
    values: str = "f16"

    def check(self, setting: str = "cache_type") -> "CacheTypes":
        for suffix, name in zip("kv", self, strict=True):
            if name not in CACHE_BITS:
                raise SettingError(
                    f"{setting}_{suffix}", f"must be {', '.join(CACHE_BITS)}, not {name!r:.40}"
                )
        return self


F16_CACHE = CacheTypes()


class QueryGrowth(NamedTuple):
    """The query at a position is multiplied by `1 + rate * ln(1 + position // period)`."""

    rate: float
    period: int


@dataclass(frozen=True)
class AttentionSpec:
    """A row sees the committed text, its ancestors and itself."""

    heads: Heads
    rope: Rope | None = None
    query_norm: Norm | None = None  # of each head, before rope
    key_norm: Norm | None = None
    scale: float | None = None  # of the scores; None is 1 / sqrt(head size)
    soft_cap: float = 0.0  # scaled scores become cap * tanh(score / cap)
    sinks: Floats | None = None  # a score for each query head, which joins the softmax and has no value
    window: int = 0  # a row sees only this many positions, up to its own
    sees_later: bool = False  # it also sees the rows after it in the pass, which must be a chain
    gated: bool = False  # each query is followed by a sigmoid gate for its head's output
    value_norm: Norm | None = None  # of each head
    norms_span_heads: bool = False  # the query norm takes all the queries at once, and the key norm the keys
    query_growth: QueryGrowth | None = None
    reads_only: bool = False  # rows are queries alone, for keys and values that another layer has stored
    text_only: bool = False  # with `reads_only`: a row sees just the committed text, and not even itself

    @property
    def score_scale(self) -> float:
        return float(self.heads.size**-0.5) if self.scale is None else self.scale


@dataclass(frozen=True)
class LatentSpec:
    """Attention in which all heads read one entry for each token: a latent, and then rope's channels."""

    heads: int
    norm: Norm  # of an entry's latent
    rope: Rope
    scale: float


@dataclass(frozen=True)
class DeltaSpec:
    """A gated delta net.

    Queries, keys and values are convolved, and pass through SiLU. A head's matrix decays by
    `exp(rate * softplus(a + bias))`, and moves `sigmoid(b)` of the way to giving the value for the key.
    """

    shape: DeltaShape
    convolution: Floats  # [channels, filter size]
    decay_rates: Floats
    decay_biases: Floats
    norm: Norm  # of each head's output


# GELU is its tanh form. gpt-oss's clamped form is `g * sigmoid(1.702 * g) * (1 + u)`,
# where g is the gate, at most 7, and u is `up`, from -7 to 7.
Activation = Literal["silu", "gelu", "clamped"]


@dataclass(frozen=True)
class MlpSpec:
    """`x + output_norm(down(activation(gate(norm(x))) * up(norm(x))))`"""

    norm: Norm | None
    activation: Activation = "silu"
    output_norm: Norm | None = None
    no_residual: bool = False  # `x` is not added


@dataclass(frozen=True)
class ConvolutionSpec:
    """Row i becomes the sum over lags t of `(base[t] + changes[i][t]) * x[i - t]`.

    A sequence's rows must be a chain, and only those in the pass count. A change serves a group of channels.
    """

    base: Floats  # [filter size, width]
    group_size: int
    first_column: int  # of the changes, from which a row has [filter size, groups]


class ExpertBiases(NamedTuple):
    """Each is [experts, outputs]."""

    gate: Floats
    up: Floats
    down: Floats


@dataclass(frozen=True)
class ExpertsSpec:
    """`x` plus a weighted sum of gated MLPs of `norm(x)`. Shared experts serve every row."""

    norm: Norm
    routing: Routing
    shared_gate: Floats | None = None  # their weight is `sigmoid(shared_gate . norm(x))`, and not 1
    activation: Activation = "silu"
    router_norm: Norm | None = None  # what the router applies to `x`, in place of `norm`
    router_bias: Floats | None = None  # of its logits
    expert_scales: Floats | None = None  # a factor for each routed expert's weight
    biases: ExpertBiases | None = None  # only without shared experts
    no_residual: bool = False  # `x` is not added


@dataclass(frozen=True)
class ScalingSpec:
    """`factor * x`, plus a residual."""

    factor: float
    soft_cap: float = 0.0  # the product becomes cap * tanh(product / cap)


@dataclass(frozen=True)
class LayerInputSpec:
    """A layer's own view of a token: `gelu(gates) * (norm(projected) + table_scale * looked_up)`.

    The last two have every layer's columns, of which this layer's start at `first_column`.
    """

    norm: Norm
    first_column: int
    table_scale: float


Operation = (
    AttentionSpec
    | LatentSpec
    | DeltaSpec
    | MlpSpec
    | ExpertsSpec
    | ConvolutionSpec
    | ScalingSpec
    | LayerInputSpec
)


def options_of(operation: Operation) -> list[str]:
    """The options that are set. One that is a choice is named with it, as in `activation=gelu`."""
    options = []
    for each in dataclasses.fields(operation):
        value, default = getattr(operation, each.name), each.default
        if default is not dataclasses.MISSING and (
            value is not None if default is None else value != default
        ):
            options.append(f"{each.name}={value}" if isinstance(value, str) else each.name)
    return options
