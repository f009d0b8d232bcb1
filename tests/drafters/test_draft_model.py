import logging

import numpy as np
import pytest
from support import tiny

import spec
from spec import Engine, SpecError
from spec.adaptive.controller import FixedController
from spec.drafters.draft_model import DraftModel
from spec.kernels.stored import StoredTensor
from spec.target.model import Model

SAMPLING = {"seed": 2, "max_tokens": 61, "ignore_eos": True}
PROMPT = list(range(2, 100))


class Counted:
    """A model that counts the rows it is given."""

    def __init__(self, model):
        self.model, self.rows = model, 0

    def __getattr__(self, name):
        return getattr(self.model, name)

    def score(self, segments):
        self.rows += sum(len(segment.tokens) for segment in segments)
        return self.model.score(segments)


@pytest.mark.parametrize(
    "settings",
    [{"temperature": 0, "repeat_penalty": 1.5}, {"temperature": 1, "top_k": 24, "top_p": 1, "min_p": 0}],
)
def test_the_target_is_a_perfect_drafter_for_itself_and_reads_each_token_once(model, settings):
    counted = Counted(model)
    engine = Engine(model, [DraftModel(counted, model.vocabulary)], "fixed", draft_max=5)
    numbers = engine.generate(PROMPT, **SAMPLING, **settings).statistics
    assert numbers.accepted == numbers.drafted == 50
    assert counted.rows == len(PROMPT) + 61 - 2


def test_a_drafter_that_is_off_does_nothing_then_reads_only_its_window(model):
    class Late(FixedController):
        def admit(self, drafter, round):
            return 20 if round.lanes[0].generated == 40 else 0

    counted = Counted(model)
    engine = Engine(model, [DraftModel(counted, model.vocabulary)], Late(), draft_max=1)
    assert engine.generate(PROMPT, **SAMPLING).statistics.drafted == 1
    assert counted.rows == 20


def test_a_drafter_with_a_shorter_context_keeps_drafting(model, backend, tmp_path):
    tiny.make_folder(tmp_path, max_position_embeddings=40)
    short = Model(tiny.open_model(tmp_path), backend)
    engine = Engine(model, [DraftModel(short, model.vocabulary)], "fixed", draft_max=2)
    reply = engine.generate(PROMPT, **SAMPLING)
    assert reply.ids == Engine(model).generate(PROMPT, **SAMPLING).ids
    assert reply.statistics.accepted > 0
    assert len(engine.slots[0].memories["draft"].state.tokens) < 40


def test_padding_may_differ_and_is_never_emitted(folder, tmp_path):
    tiny.make_folder(tmp_path, vocab_size=4096)
    for pair in ((folder, tmp_path), (tmp_path, folder)):
        engine = spec.load(*pair, spec_type="draft", controller="fixed", draft_max=3)
        reply = engine.generate(PROMPT, temperature=5, top_k=0, min_p=0, **SAMPLING)
        assert max(reply.ids) < len(engine.model.vocabulary) <= tiny.TOKENS
        assert reply.statistics.drafted > 0


def test_other_tokens_are_refused_by_the_first_difference(gguf_file, tmp_path):
    tokens = tiny.open_model(gguf_file).metadata.texts("tokenizer.ggml.tokens")
    tokens[40], tokens[41] = tokens[41], tokens[40]
    other = tiny.rewrite_gguf(gguf_file, tmp_path / "a.gguf", {"tokenizer.ggml.tokens": tokens})
    with pytest.raises(SpecError, match="token 40 is 'G' in the target, but 'H' in the drafter"):
        spec.load(gguf_file, other)


@pytest.mark.parametrize("controller", ["fixed", "adaptive"])
@pytest.mark.parametrize("name", ["output_norm.weight", "output.weight"])
def test_a_broken_drafter_changes_no_token(gguf_file, tmp_path, caplog, name, controller):
    values = tiny.open_model(gguf_file).tensors[name].floats() * (-1 if "norm" in name else np.nan)
    broken = tiny.rewrite_gguf(
        gguf_file, tmp_path / "a.gguf", tensors={name: StoredTensor.from_floats(values)}
    )
    engine = spec.load(gguf_file, broken, spec_type="draft", controller=controller)
    reply = engine.generate(PROMPT, **SAMPLING)
    assert reply.ids == Engine(engine.model).generate(PROMPT, **SAMPLING).ids
    assert reply.statistics.accepted == 0
    if controller == "fixed":
        (warning,) = (record for record in caplog.records if record.levelno == logging.WARNING)
        assert ("'draft' guessed 0 of 8 tokens" if "norm" in name else "not finite") in warning.getMessage()
