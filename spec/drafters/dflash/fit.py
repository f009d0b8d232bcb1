"""Whether a DFlash drafter can have been trained for a target, as far as their headers tell."""

from spec.drafters.dflash.header import DFLASH, BlockSettings, block_config
from spec.drafters.draft_model import require_same_vocabulary
from spec.support.errors import SpecError
from spec.target.architectures.registry import config_of
from spec.target.files.model_file import ModelFile
from spec.target.tokenizer.vocabulary import Vocabulary

_MOST_PADDING = 1024  # rows


def require_made_for(target: ModelFile, draft: ModelFile) -> None:
    theirs, ours, block = config_of(target), block_config(draft), BlockSettings.of(draft)
    vocabulary = Vocabulary(target.metadata)
    layers = draft.metadata.integer(f"{DFLASH}.target_block_count", theirs.layers)
    rows = min(ours.vocabulary_rows, theirs.vocabulary_rows)
    for wrong, problem in (
        (ours.width != theirs.width, f"its width is {ours.width} and the target's {theirs.width}"),
        (layers != theirs.layers, f"it was trained on {layers} layers, and the target has {theirs.layers}"),
        (
            max(block.taps) > theirs.layers,
            f"it taps layer {max(block.taps)}, and the target's taps are 0 to {theirs.layers}",
        ),
        (
            not len(vocabulary) <= ours.vocabulary_rows <= theirs.vocabulary_rows + _MOST_PADDING,
            f"its vocabulary has {ours.vocabulary_rows} tokens and the target's {theirs.vocabulary_rows}",
        ),
        (block.mask_token >= rows, f"its mask token is {block.mask_token}, and the last token is {rows - 1}"),
    ):
        if wrong:
            raise SpecError(
                f"{draft.name} was not made for {target.name}: {problem}; "
                "choose a drafter that was trained for this target, or leave out -md"
            )
    if "tokenizer.ggml.tokens" in draft.metadata:
        require_same_vocabulary(vocabulary, Vocabulary(draft.metadata), draft.name)
