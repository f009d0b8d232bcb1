"""Random tools, each with a valid call."""

from spec.chat.formats import Tool

NAMES = ["path", "text", "old_text", "Depth", "a-b", "é", "items", "type"]
PIECES = [
    *("a", "b c", "2023", "true", " ", "\n", "\t", "é🦩", '"', "'", "\\", "{", "}", ",", ":", "<b>", "</b>"),
    *("3</parameter> x", "\n</parameter>\n</job>.", "<parameter=zzz>", "</function> x", "</arg_value> x"),
]


def _text(random, tags):
    pieces = [each for each in PIECES if tags or "</" not in each]
    return "".join(random.choices(pieces, k=random.randrange(5)))


def _object(random, depth, definitions, tags):
    names = random.sample(NAMES, random.randrange(1, 5))
    made = {name: _schema_and_value(random, depth, definitions, tags) for name in names}
    required = random.sample(names, random.randrange(len(names) + 1))
    given = [name for name in random.sample(names, len(names)) if name in required or random.random() < 0.6]
    schema = {"type": "object", "properties": {name: made[name][0] for name in names}, "required": required}
    return schema, {name: made[name][1] for name in given}


def _schema_and_value(random, depth, definitions, tags):
    nested = (lambda: _schema_and_value(random, depth + 1, definitions, tags)) if depth < 2 else None
    match random.randrange(14 if nested else 8):
        case 0 | 1:
            # Unindented, these two lines are taken for the end of the call.
            return {"type": "string"}, _text(random, tags).replace(
                "\n</parameter>\n</", "\n </parameter>\n</"
            )
        case 2:
            return {"type": "integer", "minimum": -9, "maximum": 2**63 - 1}, random.randrange(-9, 10**6)
        case 3:
            return {"type": "number"}, random.choice([0, -1.5, 1e-7, 12])
        case 4:
            return {"type": "boolean"}, random.random() < 0.5
        case 5:
            return {"enum": ["a", "ab", "1"]}, random.choice(["a", "ab", "1"])
        case 6:
            return {"type": ["integer", "null"]}, random.choice([None, 3])
        case 7:
            return {"type": "string", "pattern": r"^(?!\.)[a-z]+$"}, "abc"
        case 8:
            schema, value = nested()
            return {"type": "array", "items": schema, "maxItems": 3, "uniqueItems": True}, [value][
                : random.randrange(2)
            ]
        case 9:
            (first, a), (second, b) = nested(), nested()
            return {"type": "array", "prefixItems": [first, second], "minItems": 2}, [a, b]
        case 10:
            schema, value = nested()
            definitions[name := f"d{len(definitions)}"] = schema
            return {"$ref": f"#/$defs/{name}"}, value
        case 11:
            schema, value = nested()
            return {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": schema}, {
                "k": value
            }
    return _object(random, depth + 1, definitions, tags)


def random_call(random, name, tags=True):
    """With `tags`, texts may hold the closing tags of several formats."""
    definitions = {}
    schema, arguments = _object(random, 0, definitions, tags)
    if random.random() < 0.2:
        schema = {"anyOf": [{"properties": {"other": {"type": "integer"}}, "required": ["other"]}, schema]}
    return Tool(name, "", schema | {"$defs": definitions}), arguments
