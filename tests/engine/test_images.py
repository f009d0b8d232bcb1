import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from support import tiny
from support.families import picture
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

import spec
from spec import Engine, SpecError
from spec.drafters.draft_model import DraftModel
from spec.engine.slot_file import SlotFiles
from spec.target.model import Segment
from spec.target.vision import pictures
from spec.target.vision.encoder import MARKER
from spec.target.vision.places import position

SAMPLING = {"seed": 1, "max_tokens": 16, "ignore_eos": True, "logprobs": 1}
TWO = f"The quick {MARKER} brown fox {MARKER} jumps."


def embeddings(model, image):
    while (values := model.vision.advance(image)) is None:
        pass
    return values


def logits_of(model, tokens, images):
    state = model.new_state()
    state.images = [place for place, _ in images]
    embedded = [(place.start, embeddings(model, image)) for place, image in images]
    return model.forward([Segment(state, tokens, embedded=embedded)])[0]


@pytest.mark.parametrize(("backend", "tolerance"), [("reference", 1e-3), ("cpu", 0.05)])
@pytest.mark.parametrize(
    "files", [{}, {"model": "model.gguf", "mmproj": "mmproj.gguf"}], ids=["folder", "gguf"]
)
@pytest.mark.parametrize("name", ["square", "wide", "odd"])
def test_outside_reference_images(shared, name, files, backend, tolerance):
    folder = shared / "reference" / "qwen35"
    expected = load_file(folder / f"expected-image-{name}.safetensors")
    paths = {"model": folder} | {key: folder / file for key, file in files.items()}
    model = spec.load(**paths, backend=backend, image_min_tokens=4).model
    tokens, images = model.vision.place(expected["input_ids"].tolist(), [folder / f"image-{name}.png"], 4096)
    ((place, image),) = images
    assert tokens == expected["input_ids"].tolist()
    assert [position([place], at) for at in range(len(tokens))] == list(
        map(tuple, expected["position_ids"].T)
    )
    assert abs(embeddings(model, image) - expected["image_embeds"]).max() < tolerance
    logits = logits_of(model, tokens, images)
    assert abs(logits - expected["logits"][:, : logits.shape[1]]).max() < tolerance


@pytest.mark.parametrize(
    ("name", "sizes"),
    [(name, [(40, 24), (37, 91)]) for name in ("qwen35", "qwen3vl", "qwen3vlmoe")]
    + [("qwen35", [(9, 11), (300, 170)])],
)
def test_two_images_match_transformers(family, name, sizes):
    files = [picture(seed, size) for seed, size in enumerate(sizes)]
    engine = spec.load(family(name).folder, image_min_tokens=6, image_max_tokens=64)
    reply = engine.generate(TWO, images=files, temperature=0, max_tokens=4, logprobs=1)
    limits = {"shortest_edge": 6 * 64, "longest_edge": 64 * 64}
    processor = Qwen2VLImageProcessorPil(patch_size=4, size=limits, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    inputs = processor([Image.open(io.BytesIO(each)) for each in files], return_tensors="pt")
    ids = torch.tensor([reply.request.prompt + reply.ids[:-1]])
    with torch.no_grad():
        kinds = (ids == tiny.IMAGE_TOKENS["<|image_pad|>"]).int()
        wanted = family(name).judge(ids, mm_token_type_ids=kinds, **inputs).logits[0, :, :-1]
    assert abs(logits_of(engine.model, ids[0].tolist(), reply.request.images) - wanted.numpy()).max() < 0.05
    assert reply.ids == wanted[-4:].argmax(dim=1).tolist()


def test_a_projector_with_other_deep_stack_features_is_refused(family):
    with pytest.raises(SpecError, match=r"makes 1 deep-stack features, and .* takes 2"):
        spec.load(family("qwen3vl").folder, mmproj=family("qwen3vlmoe").folder)


@pytest.mark.parametrize(("name", "rows"), [("qwen35", 7), ("qwen35", 256), ("qwen3vl", 7)])
def test_drafting_goes_on_after_an_image(family, name, rows):
    model = family(name).model
    files, engine = [picture(0), picture(1)], Engine(model, family(name).drafters(), "fixed", draft_max=3)
    engine.prompt_rows = rows
    drafted, plain = (each.generate(TWO, images=files, **SAMPLING) for each in (engine, Engine(model)))
    assert [(t.id, t.logprob) for t in drafted.tokens] == [(t.id, t.logprob) for t in plain.tokens]
    assert drafted.statistics.accepted > 0


def test_images_are_matched_by_content(hybrid, tmp_path):
    def engine():
        drafter = DraftModel(hybrid.model, hybrid.model.vocabulary)
        return Engine(hybrid.model, [drafter], "fixed", draft_max=3)

    used = engine()
    first = used.generate(TWO, images=[picture(0), picture(1)], **SAMPLING)
    files = SlotFiles(used.model, used.drafters)
    files.save(used.slots[0], tmp_path / "slot")
    used.clear_cache()
    used.prompt_cache.replace(used.slots[0], files.restore(tmp_path / "slot", 512)[0])
    again = used.generate(TWO, images=[picture(0, kind="BMP"), picture(1)], **SAMPLING)
    assert (again.tokens, again.statistics.prompt_tokens) == (first.tokens, 1)

    warm, cold = (
        each.generate(TWO, images=[picture(0), picture(2)], **SAMPLING) for each in (used, engine())
    )
    start = first.request.images[1].place.start
    assert first.tokens != warm.tokens == cold.tokens
    assert (warm.statistics.matched_tokens, warm.statistics.cached_tokens) == (start, start)
    assert warm.statistics.cache_reason == f"the image at token {start} has changed"


def test_a_photograph_is_turned_upright(hybrid):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was on its side
    request = Engine(hybrid.model).stream("Hi", images=[picture(0, (80, 24), "JPEG", exif=exif)]).request
    assert request.images[0].place[1:3] == (10, 3)


def png_claiming(width, height):
    data = picture(0)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([b""], "image 1 is not a PNG, JPEG, WEBP, GIF or BMP image"),
        ([picture(0), picture(0, kind="TIFF")], "image 2 is not a PNG"),
        ([picture(0)[:999]], "is a damaged image"),
        ([png_claiming(9000, 9000)], "over 67,108,864 pixels"),
        ([png_claiming(90000, 90000)], "over 67,108,864 pixels"),
        ([picture(0, (603, 3))], "times as long as it is wide"),
        ([bytes(pictures.MAX_IMAGE_BYTES + 1)], "over the limit of 32 MiB"),
        ([picture(0)] * 257, "over 256 images"),
        ([picture(0, (600, 600))], "context"),
        (["absent.png"], "absent.png"),
        ("one.png", "is a list"),
        ([7], "not int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_are_refused(hybrid, images, message):
    with pytest.raises(SpecError, match=message):
        Engine(hybrid.model).generate("Hi", images=images)


def test_images_need_their_places_and_an_encoder(hybrid, model, folder, gguf_file):
    with pytest.raises(SpecError, match="1 images, but 2 places"):
        Engine(hybrid.model).generate(TWO, images=[picture(0)])
    with pytest.raises(SpecError, match="name its projector file with --mmproj"):
        Engine(model).generate("Hi", images=[picture(0)])
    with pytest.raises(SpecError, match="is a model, and not a projector"):
        spec.load(hybrid.folder, mmproj=gguf_file)
    with pytest.raises(SpecError, match=r"Qwen3-VL and Qwen3\.5 only"):
        spec.load(folder, mmproj=hybrid.folder)


def test_sizes_keep_within_the_limits():
    sizing = pictures.Sizing(32, 8, 4096)
    for height, width in np.exp(np.random.default_rng(0).uniform(0, 9, (999, 2))).astype(int).tolist():
        if max(height, width) <= pictures.MAX_ASPECT * min(height, width):
            assert 8 <= np.prod(sizing.grid(height, width)) <= 4096
