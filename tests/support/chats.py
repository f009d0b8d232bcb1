"""A conversation with tools, and ways to read its replies."""

import random
from dataclasses import replace

import numpy as np

from spec.chat.conversation import Conversation
from spec.chat.formats import Tool
from spec.target.files.model_file import Settings
from spec.target.tokenizer.tokenizer import Tokenizer
from support import tiny

PROPERTIES = {
    "path": {"type": "string"},
    "count": {"type": "integer", "minimum": 0, "maximum": 99},
    "mode": {"enum": ["a", "b"]},
    "lines": {"$ref": "#/$defs/lines"},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}
LINES = {"type": "array", "items": {"type": "boolean"}, "maxItems": 2}
WRITE = Tool(
    "write",
    "Writes.",
    {"type": "object", "properties": PROPERTIES, "required": ["path"], "$defs": {"lines": LINES}},
)
LOOK = Tool("write.all", "", {"type": "object", "properties": {}})
TOOLS = [WRITE, LOOK]
ARGUMENTS = {"path": ' é🦩 "}" \\ <b>\n\n', "count": 7, "mode": "b", "lines": [True], "note": "12"}
QUESTION = [{"role": "user", "content": "Go."}]
ASKED = Conversation(QUESTION, TOOLS, TOOLS, variables={"enable_thinking": True})


def tokenizer_with(gguf_file, markers):
    """`markers` has the type of each further token."""
    file = tiny.open_model(gguf_file)
    values = dict(file.metadata.values)
    values["tokenizer.ggml.tokens"] = [*values["tokenizer.ggml.tokens"][: tiny.TOKENS], *markers]
    types = [*values["tokenizer.ggml.token_type"][: tiny.TOKENS], *markers.values()]
    values["tokenizer.ggml.token_type"] = np.array(types, np.int32)
    return Tokenizer(replace(file, metadata=Settings("test", values)))


def parse(parser, pieces):
    parts = [part for piece in pieces for part in parser.feed(piece)] + parser.feed("", last=True)
    message = {"reasoning": "", "content": "", "calls": []}
    for kind, text in parts:
        if kind == "call":
            message["calls"].append([text, ""])
        elif kind == "arguments":
            message["calls"][-1][1] += text
        else:
            message[kind] += text
    return message


def parse_in_any_pieces(make_parser, text):
    whole = parse(make_parser(), [text])
    assert parse(make_parser(), text) == whole
    for seed in range(5):
        cuts = sorted(random.Random(seed).choices(range(len(text) + 1), k=6))
        assert (
            parse(make_parser(), [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]) == whole
        )
    return whole
