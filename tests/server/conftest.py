import numpy as np
import pytest
from support import tiny
from support.serving import serving

from spec import Engine
from spec.drafters.draft_model import DraftModel
from spec.drafters.ngram import NgramDrafter
from spec.target.model import Model


@pytest.fixture(scope="session")
def long_file(gguf_file, tmp_path_factory):
    """A reply that fills this context outlasts any test."""
    path = tmp_path_factory.mktemp("long") / "long.gguf"
    return tiny.rewrite_gguf(gguf_file, path, {"llama.context_length": np.uint32(1 << 20)})


@pytest.fixture(scope="session")
def target(long_file, backend):
    return Model(tiny.open_model(long_file), backend)


@pytest.fixture(scope="session")
def make_engine(target, draft_model):
    def make(slots=2, **options):
        drafters = [NgramDrafter(), DraftModel(draft_model, target.vocabulary)]
        return Engine(target, drafters, "fixed", draft_max=3, slots=slots, **options)

    return make


@pytest.fixture(scope="module")
def api(make_engine):
    with serving(make_engine(), metrics=True) as api:
        yield api
