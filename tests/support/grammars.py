import json

import numpy as np

from spec.engine.candidates import Candidates
from spec.engine.grammar.matcher import Matcher


def accepts(tokenizer, constraint, text):
    """Whether a model could write this text and then end."""
    vocabulary = tokenizer.vocabulary
    matcher, anything = Matcher(constraint, vocabulary), Candidates.of(np.zeros(len(vocabulary), np.float32))
    for token in [*tokenizer.encode(text, add_bos=False), vocabulary.eos]:
        if token not in (matcher.forced_ends() or matcher.allowed(anything).tokens):
            return False
        matcher.accept(token)
    return True


def forcing(text):
    """A grammar that makes any model write this text."""
    return "root ::= " + json.dumps(text, ensure_ascii=False)


def passes(tokenizer, constraint, text):
    """Like `accepts`, but by trying the tokens, which is quicker than masks."""
    vocabulary = tokenizer.vocabulary
    return Matcher(constraint, vocabulary).allows([*tokenizer.encode(text, add_bos=False), vocabulary.eos])
