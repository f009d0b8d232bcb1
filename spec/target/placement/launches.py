"""How many kernels a layer launches on a GPU, in a pass of decoding."""

from collections.abc import Mapping

from spec.kernels.operations import (
    AttentionSpec,
    DeltaShape,
    DeltaSpec,
    ExpertsSpec,
    LatentSpec,
    MlpSpec,
    Operation,
)
from spec.target.placement.sizes import ATTENTION, EXPERTS, FFN, Group, ModelSizes

# A mixer's count has the products around it, and that of experts has the router and the shared expert.
LAUNCHES: Mapping[type[Operation], int] = {
    AttentionSpec: 6,  # norm, qkv product, position, attend, merge, output product
    DeltaSpec: 6,
    LatentSpec: 12,
    MlpSpec: 4,
    ExpertsSpec: 5,
}


def launches_of(sizes: ModelSizes, group: Group) -> int:
    """The few of the embedding and the output are left out."""
    if group.kind == ATTENTION:
        store = sizes.config.stores[group.layer]
        if isinstance(store, DeltaShape):
            return LAUNCHES[DeltaSpec]
        return LAUNCHES[LatentSpec if store.latent_rank else AttentionSpec]
    if group.kind == FFN and Group(group.layer, EXPERTS) not in sizes.groups:
        return LAUNCHES[MlpSpec]
    return LAUNCHES[ExpertsSpec] if group.kind == EXPERTS else 0
