"""How many kernels a layer launches on a GPU, in a pass of decoding."""

from collections.abc import Mapping

from spec.kernels.operations import (
    AttentionSpec,
    DeltaSpec,
    ExpertsSpec,
    LatentSpec,
    MlpSpec,
    Operation,
)
from spec.target.placement.sizes import ATTENTION, EXPERTS, FFN, Group, ModelSizes

# As experiments/gpu_budget.py counts them. A mixer's has the products around it.
LAUNCHES: Mapping[type[Operation], int] = {
    AttentionSpec: 6,  # norm, qkv product, position, attend, merge, output product
    DeltaSpec: 6,
    LatentSpec: 12,
    MlpSpec: 4,
    ExpertsSpec: 6,  # norm, router, choice, and the routed experts' three
}
SHARED_EXPERT_LAUNCHES = 2  # its first product is part of the router's


def launches_of(sizes: ModelSizes, group: Group) -> int:
    """The few of the embedding and the output are left out."""
    if group.kind == ATTENTION:
        if not (store := sizes.config.cache_of(group.layer)):
            return LAUNCHES[DeltaSpec]
        return LAUNCHES[LatentSpec if store.latent_rank else AttentionSpec]
    if group.kind == FFN and Group(group.layer, EXPERTS) not in sizes.groups:
        return LAUNCHES[MlpSpec]
    if group.kind != EXPERTS:
        return 0
    shared = any("_shexp" in name for name in sizes.groups.get(Group(group.layer, FFN), ()))
    return LAUNCHES[ExpertsSpec] + SHARED_EXPERT_LAUNCHES * shared
