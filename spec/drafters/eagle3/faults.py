"""The ways in which an EAGLE-3 head loads, and then drafts badly."""

from collections.abc import Iterator

import numpy as np

from spec.drafters.eagle3.header import (
    EAGLE3,
    TARGET_LAYERS,
    USUAL_TAP_COUNT,
    Variant,
    head_config,
    taps_key,
    usual_taps,
)
from spec.drafters.eagle3.layouts import RECYCLES_NORMED, TAPS, pair_orders
from spec.drafters.heads.kind import Mistake
from spec.drafters.token_table import other_readings
from spec.kernels.stored import StoredTensor
from spec.target.architectures.parts.checkpoint_tensors import reordered_parts
from spec.target.files.model_file import ModelFile
from spec.target.files.tensor_views import swapped_halves


def _of_taps(taps: tuple[int, ...], layers: int) -> Iterator[Mistake]:
    tried = {
        tuple(tap + shift for tap in taps): (f"taps one {side}", "its taps are off by one")
        for shift, side in ((-1, "lower"), (1, "higher"))
    }
    if len(taps) == USUAL_TAP_COUNT and (usual := usual_taps(layers)) != taps:
        tried.setdefault(usual, ("the usual taps", "it was trained on the usual taps, and names others"))
    for other, (change, fault) in tried.items():
        if all(0 <= tap <= layers for tap in other):
            cure = (
                f"{fault}; set {TAPS} to {list(other)} in config.json's eagle_config, "
                f"or {TARGET_LAYERS} to {[tap + 1 for tap in other]} in its GGUF"
            )
            yield Mistake(change, cure, taps_key(other), {})


def _switched(change: str, in_config: str, in_gguf: str, value: bool) -> Mistake:
    key = f"{EAGLE3}.{in_gguf}"
    cure = (
        f"it was trained with {change}; set {in_config} to {str(value).lower()} in config.json, "
        f"or {key} in its GGUF"
    )
    return Mistake(change, cure, {key: value}, {})


def _of_norms(variant: Variant) -> Iterator[Mistake]:
    normed, key = not variant.norm_before_residual, "norm_before_residual"
    yield _switched("a normed residual" if normed else "an unnormed residual", key, key, normed)
    if variant.norm_before_logits:
        normed = not variant.recycles_normed
        change = f"its own states {'after' if normed else 'before'} its norm"
        yield _switched(change, RECYCLES_NORMED, "norm_output", normed)
    else:
        # Only to SpecForge does a false `norm_output` mean that there is no such norm.
        key = f"{EAGLE3}.norm_before_logits"
        cure = (
            f"it was trained with a final norm; remove norm_output from config.json, or {key} from its GGUF"
        )
        yield Mistake("a norm before the logits", cure, {key: True}, {})


def _of_attention(file: ModelFile) -> Iterator[Mistake]:
    forward = pair_orders(file)
    back = {name: np.argsort(order) for name, order in forward.items()}
    for change, fault, orders in (
        ("q and k permuted", "were not permuted as a GGUF needs them", forward),
        (
            "q and k permuted back",
            "were permuted once too often, and a checkpoint needs them as trained",
            back,
        ),
    ):
        cure = f"the rows of its q and k {fault}; convert it again"
        yield Mistake(change, cure, {}, reordered_parts(file.tensors, orders))

    names = [f"blk.0.attn_{part}.weight" for part in "qkv"]
    cure = "the halves of its q, k and v are swapped: the embedding's must come first; convert it again"
    yield Mistake("swapped halves", cure, {}, {name: swapped_halves(file.tensors[name]) for name in names})


def mistakes(file: ModelFile, taps: tuple[int, ...], target_layers: int) -> Iterator[Mistake]:
    yield from _of_taps(taps, target_layers)
    for change, cure, ids in other_readings(file, head_config(file).vocabulary_rows):
        yield Mistake(change, cure, {}, {"d2t": StoredTensor.from_integers(ids)})
    yield from _of_norms(Variant.of(file))
    yield from _of_attention(file)
