import pytest

pytest.importorskip("triton")

import triton.language as tl
from support import ptx

import spec
from spec.kernels.gpu_formats import format_of
from spec.kernels.native import native
from spec.kernels.triton import device
from spec.kernels.triton.snippet_check import snippets_agree
from spec.target.placement import backends

pytestmark = pytest.mark.gpu
# Scales and factors do not pass through the snippets.
TYPES = {format_of(name)[:4]: name for name in native.weight_types() if format_of(name).low_bits}


@pytest.fixture
def emulated(monkeypatch):
    """A real GPU runs the PTX itself."""
    if device.INTERPRETED:
        monkeypatch.setattr(tl, "inline_asm_elementwise", ptx.inline_asm)


@pytest.mark.parametrize("name", TYPES.values())
def test_the_ptx_unpacks_as_its_twin_does(gpu, emulated, name):
    assert snippets_agree(gpu.gpu, format_of(name))


@pytest.mark.skipif(not device.INTERPRETED, reason="only emulated PTX can be spoiled")
@pytest.mark.parametrize("spoiled", [False, True])
def test_a_gpu_whose_ptx_is_wrong_falls_back_to_the_twins(folder, emulated, monkeypatch, caplog, spoiled):
    monkeypatch.setattr(backends, "_checked", set())
    monkeypatch.setattr(device.Gpu, "uses_ptx", True)
    if spoiled:
        monkeypatch.setitem(ptx.INSTRUCTIONS, "shr.u32", lambda value, _: value)
    ours, right = (
        spec.load(f"{folder}:Q4_0", backend=name, spec_type="none") for name in ("triton", "reference")
    )
    assert ours.model.backend.gpu.uses_ptx != spoiled
    assert ("without inline PTX" in caplog.text) == spoiled
    assert (
        ours.generate([40], temperature=0, max_tokens=2).ids
        == right.generate([40], temperature=0, max_tokens=2).ids
    )
