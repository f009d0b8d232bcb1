"""Nothing that was released breaks. The stored formats have their samples beside their own tests."""

import json
import platform
from pathlib import Path

import pytest
from support import families, release, tiny
from support.studies import EXAMPLES

DATA = Path(__file__).parent / "data"
RELEASED = json.loads((DATA / "release-53c5032.json").read_text(encoding="utf-8"))
STRENGTH = {"refused": 0, "no effect": 1, "honoured": 2}


@pytest.fixture(scope="module")
def today(folder):
    return release.describe(folder, EXAMPLES / "machines/7950x-rtx4080.toml", DATA / "study-v1")


def lost(released, now, path=()):
    """The released names and values that are gone or changed."""
    if isinstance(released, dict):
        for key, value in released.items():
            yield from lost(value, now[key], (*path, key)) if key in now else [(*path, key)]
    elif path[0] in ("routes", "study keys", "json"):
        yield from ((*path, each) for each in released if each not in now)
    elif STRENGTH[now] < STRENGTH[released] if path[0] == "served" else now != released:
        yield (*path, released, now)


@pytest.mark.parametrize("part", ["python", "takes a value", "served", "routes", "study keys", "json"])
def test_the_released_surface_is_still_there(today, part):
    assert list(lost(RELEASED[part], today[part], (part,))) == []


def test_new_parameters_are_optional(today):
    for name, parameters in RELEASED["python"].items():
        added = today["python"][name].keys() - parameters.keys()
        assert [each for each in added if "_empty" in today["python"][name][each][1]] == []


@pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="the tokens are promised for one processor"
)
@pytest.mark.parametrize("case", RELEASED["replies"])
def test_the_tokens_and_the_drafts_are_the_releases_up_to_a_near_tie(case, family, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEC_ISA", "portable")
    name, _, drafter = case.partition(" + ")
    if name in families.SETTINGS:
        ours = release.replies(family(name).folder, family(name).drafter_folders[drafter])
    else:
        tiny.make_folder(tmp_path, name)
        ours = release.replies(f"{tmp_path}:Q4_0", f"{tmp_path}:Q8_0")
    # Attention rounds otherwise than it did, so a reply may part from the old one at a near-tie.
    changed = [
        (ours[name], reply) for name, reply in RELEASED["replies"][case].items() if ours[name] != reply
    ]
    assert len(changed) <= 1
    assert all(now.split()[:6] == then.split()[:6] for now, then in changed)
