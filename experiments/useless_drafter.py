"""A drafter that costs what the default draft model costs, and is always wrong: its final norm is negated."""

from dataclasses import replace

from spec.drafters.draft_model import DraftModel
from spec.kernels.stored import StoredTensor
from spec.loading.settings import DEFAULT_DRAFT
from spec.loading.sources import find_model
from spec.target.model import Model


class Useless(DraftModel):
    advice = ""

    def __init__(self, target: Model) -> None:
        file = find_model(DEFAULT_DRAFT).open()
        negated = {
            "output_norm.weight": StoredTensor.from_floats(-file.tensors["output_norm.weight"].floats())
        }
        model = Model(replace(file, tensors=file.tensors | negated), target.backend, drafts=True)
        super().__init__(model, target.vocabulary)
