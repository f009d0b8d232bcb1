"""Whether an EAGLE-3 head can have been trained for a target, as far as their headers tell."""

from spec.drafters.draft_model import require_same_vocabulary
from spec.drafters.eagle3.header import Variant, head_config, named_taps, usual_taps
from spec.support.errors import SpecError
from spec.target.architectures.registry import config_of
from spec.target.files.model_file import ModelFile
from spec.target.tokenizer.vocabulary import Vocabulary

_MOST_PADDING = 1024  # rows


def require_made_for(target: ModelFile, head: ModelFile) -> None:
    theirs, ours, width = config_of(target), head_config(head), Variant.of(head).target_width
    vocabulary, taps = Vocabulary(target.metadata), named_taps(head) or usual_taps(theirs.layers)
    tables = {"token_embd.weight": "embedding", "output.weight": "output matrix"}
    borrowed = " and ".join(what for name, what in tables.items() if name not in head.tensors)
    for wrong, problem in (
        (width != theirs.width, f"it reads states of the width {width}, and the target's is {theirs.width}"),
        (
            borrowed and ours.width != theirs.width,
            f"its width is {ours.width}, so it cannot borrow the target's {borrowed} of {theirs.width}",
        ),
        (
            min(taps) < 0,
            f"it names no taps, and the target's {theirs.layers} layers are too few for the usual",
        ),
        (
            max(taps) > theirs.layers,
            f"it taps layer {max(taps)}, and the target's taps are 0 to {theirs.layers}",
        ),
        (
            not len(vocabulary) <= ours.vocabulary_rows <= theirs.vocabulary_rows + _MOST_PADDING,
            f"its vocabulary has {ours.vocabulary_rows} tokens and the target's {theirs.vocabulary_rows}",
        ),
    ):
        if wrong:
            raise SpecError(
                f"{head.name} was not made for {target.name}: {problem}; "
                "choose a head that was trained for this target, or leave out -md"
            )
    if "tokenizer.ggml.tokens" in head.metadata:
        require_same_vocabulary(vocabulary, Vocabulary(head.metadata), head.name)
