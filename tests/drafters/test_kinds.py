"""A kind of drafter that only its own code and the registry know of."""

import json

import pytest
from support import tiny
from support.studies import EXAMPLES, write_study

import spec
from spec.drafters import registry
from spec.drafters.draft_model import DraftModel, DraftModelKind
from spec.drafters.kind import Fault
from spec.experiments.results import read_run
from spec.target.model import Model


class Mirror(DraftModel):
    """It takes handles on the final norm's taps, and has a fault that keeps it from guessing."""

    name, takes_handles, taps, broken = "mirror", True, (2,), True

    def receive(self, memory, first, taps):
        assert taps.numpy().shape[1] == 64

    def propose(self, job):
        if not self.broken:
            super().propose(job)


class MirrorKind(DraftModelKind):
    name, description, runs_alone = "mirror", "a mirror", False

    def owns(self, file):
        return "mirror.version" in file.metadata

    def owns_checkpoint(self, config):
        return False

    def sizes(self, file, cache_types):
        return super().sizes(file, cache_types)._replace(graph_rows=100_000)

    def build(self, file, target, cache_types, backend):
        return Mirror(Model(file, backend, cache_types), target.vocabulary)

    def faults(self, drafter, target):
        (mended := drafter.with_cache(drafter.cache_types)).broken = False
        yield Fault("a polish", "it is dull; polish it", mended)


@pytest.fixture
def mirror(gguf_file, tmp_path):
    before = dict(registry.KINDS)
    registry.KINDS.clear()
    registry.KINDS.update({"mirror": MirrorKind()} | before)
    yield tiny.rewrite_gguf(gguf_file, tmp_path / "mirror.gguf", {"mirror.version": "1"})
    del registry.KINDS["mirror"]


def test_every_command_asks_the_kind(cli, gguf_file, mirror, tmp_path):
    pair = "-m", gguf_file, "-md", mirror
    assert [each.name for each in spec.load(gguf_file, mirror).drafters] == ["ngram", "mirror"]
    assert "is a mirror, which cannot run alone" in cli("generate", "Hi", "-m", mirror).error
    assert "choose the speculation type mirror" in cli("generate", "Hi", *pair, "--spec-type", "draft").error
    planned = json.loads(
        cli("plan", *pair, "--machine", EXAMPLES / "machines/7950x-rtx4080.toml", "--json").out
    )
    assert planned["devices"]["CUDA0"]["drafter"] > 100_000 * tiny.TOKENS
    assert "unfit: it is dull; polish it" in cli("doctor", *pair, "-n", 16).out
    study = write_study(tmp_path / "s.toml", drafters={"own": mirror}, target=gguf_file, drafter="own")
    assert cli("experiment", "run", study, "-o", tmp_path / "out").status == 0
    assert str(mirror) in read_run(tmp_path / "out").facts.sources
