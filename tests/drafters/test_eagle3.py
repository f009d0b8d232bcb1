"""EAGLE-3 heads beside plain torch, from every kind of file."""

import pytest
from support import eagle3, heads

import spec

PROMPTS = [list(range(10, 40)), [7, 300, 8]]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return eagle3.Target(tmp_path_factory.mktemp("deep"))


@pytest.mark.parametrize("name", eagle3.VARIANTS)
@pytest.mark.parametrize(("backend", "tolerance"), [("reference", 0.01), ("cpu", 0.02)])
def test_logits(target, tmp_path, name, backend, tolerance):
    head = eagle3.VARIANTS[name]
    engine = spec.load(target.folder, head.save(tmp_path), backend=backend)
    seen = heads.drafts_along(engine.model, engine.drafters[-1], PROMPTS)
    heads.assert_like(seen, lambda *a: head.logits(target, *a), tolerance)
