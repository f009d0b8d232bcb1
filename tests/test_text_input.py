import codecs
import gzip

import pytest

from spec import SpecError
from spec.support.text_input import read_text

TEXT = "naïve\r\n漢字 🦩\n"
ENCODED = [
    TEXT.encode(),
    TEXT.encode("utf-8-sig"),
    codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"),
    codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
]


@pytest.mark.parametrize("name", ["a.txt", "a.gz"])
@pytest.mark.parametrize(
    "data", [*ENCODED, *(gzip.compress(each, mtime=0) for each in ENCODED)], ids=range(8)
)
def test_the_bytes_decide_and_not_the_name(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_text(str(tmp_path / name)) == "naïve\n漢字 🦩\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a" * 101, "over the limit"),
        (gzip.compress(b"a" * 101), "over the limit"),
        (gzip.compress(b"abc")[:-3], "damaged gzip"),
        ("é".encode("latin-1"), "not UTF-8"),
        ("abc".encode("utf-16-le"), "zero bytes"),
    ],
    ids=range(5),
)
def test_refusals(tmp_path, data, message):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(SpecError, match=message):
        read_text(str(tmp_path / "a"), 100)
