import contextlib
import itertools
import json
import re

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.grammars import accepts
from support.tiny import END

from spec import Engine, Sampling, SpecError
from spec.engine.candidates import Candidates
from spec.engine.grammar.gbnf import MAX_RULES
from spec.engine.grammar.matcher import Matcher, constraint_of
from spec.engine.grammar.schema import note_unenforced


def follows(model, text, **settings):
    return accepts(model.tokenizer, constraint_of(Sampling(**settings), model.vocabulary), text)


# Pairs of the same language in GBNF and in Python's re.
ATOMS = st.sampled_from(
    [('"a"', "a"), ('"ab"', "ab"), ('"abb"', "abb"), ("[^a]", "b"), (".", "."), ('""', "")]
)
LANGUAGES = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds(lambda a, b: (f"{a[0]} {b[0]}", a[1] + b[1]), inner, inner),
        st.builds(lambda a, b: (f"({a[0]} |\n {b[0]})", f"({a[1]}|{b[1]})"), inner, inner),
        st.builds(
            lambda a, n: (f"({a[0]}){n}", f"({a[1]}){n}"),
            inner,
            st.sampled_from([*"*+?", "{2}", "{0,2}", "{1,}", "{0}"]),
        ),
    ),
    max_leaves=6,
)


@given(LANGUAGES)
def test_gbnf_accepts_what_the_same_regex_does(model, language):
    for text in ("".join(each) for size in range(6) for each in itertools.product("ab", repeat=size)):
        assert follows(model, text, grammar=f"root ::= {language[0]}") == bool(
            re.fullmatch(language[1], text)
        )


ARITHMETIC = r"""# A comment, then Windows line ends.
root ::= (sum "=" gap term "\n")+
sum  ::= term ([-+*/] term)*
term ::= my-name | [0-9]+ gap
       | "(" gap sum ")" gap  # another
my-name ::= [a-z] [a-z0-9_]* gap
gap  ::= [ \t\n]*
""".replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (ARITHMETIC, "a+1=2\n((b)*c)=d\n", "(a+1=2\n"),
        (r'root ::= "\u00e9\x41\U0001F9A9\"\\" [\]\[^/-] .', 'éA🦩"\\]\n', 'éA🦩"\\a\n'),
        ('root ::= [一-龥]+ "#" [a&&b]', "漢字#&", "漢a#&"),
        ("root ::= <|im_start|> !<[0]>", "<|im_start|>a", "<|im_start|><|im_start|>"),
        ('root ::= start Start\nstart ::= "a"\nStart ::= "b" |', "ab", "aa"),
    ],
)
def test_gbnf_syntax(model, grammar, good, bad):
    assert follows(model, good, grammar=grammar)
    assert not follows(model, bad, grammar=grammar)


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ("", "has no rule 'root'"),
        ("root ::= missing", "has no rule 'missing'"),
        ('root ::= "a"\nx ::= "b', "unclosed.* on line 2"),
        ('root ::= ("a"', r"needs a `\)`"),
        ('root ::= "a")', "needs a rule"),
        ("root ::= [z-a]", "backwards range"),
        (r'root ::= "\ud800"', "not a character"),
        ('root ::= "a"{3,2}', "counts that rise"),
        ('root ::= "a"{999999999}', "counts that rise"),
        ("root ::= line{0,999}\nline ::= gap [a-z]*\ngap ::= [ ]?", "may be empty"),
        ("root ::= (([a-z]{0,20}){0,20}){0,20}", "may be empty"),
        ("root ::= <[999]>", "which this model lacks"),
        ("root ::= " + "(" * 5000, "nested over"),
        ('root ::= "a"' + "?" * 5000, "nested over"),
        ("root ::= " + '"a" ' * 300_000, "over the limit"),
        ("".join(f"r{i} ::= r{i + 1}\n" for i in range(MAX_RULES + 1)), f"over {MAX_RULES} rules"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_grammar_is_refused_by_name(model, grammar, message):
    with pytest.raises(SpecError, match=f"^grammar .*{message}"):
        Engine(model).stream([5], grammar=grammar)


def test_the_longest_chains_and_deepest_nesting_do_not_crash(model):
    rules = "".join(f'r{i} ::= r{i + 1} | "b"\n' for i in range(MAX_RULES - 2))
    assert follows(model, "a", grammar=f'root ::= r0\n{rules}r{MAX_RULES - 2} ::= "a"')
    assert follows(model, "a", grammar="root ::= " + "(" * 24 + '"a"' + ")+" * 24)
    links = {f"d{i}": {"$ref": f"#/$defs/d{i + 1}"} for i in range(20_000)} | {"d20000": {"const": 1}}
    with contextlib.suppress(SpecError):
        assert follows(model, "1", json_schema={"$ref": "#/$defs/d0", "$defs": links})


@pytest.mark.parametrize(
    "grammar", ['root ::= [^x]* "x"', 'root ::= [a-e]{2,9} " "?', 'root ::= "the quick"']
)
def test_trying_the_best_tokens_equals_masking_all(model, grammar):
    matcher = Matcher(constraint_of(Sampling(grammar=grammar), model.vocabulary), model.vocabulary)
    for step in range(12):
        logits = np.float32(np.random.default_rng(step).normal(size=len(model.vocabulary)))
        logits[END] = 2.5
        if matcher.forced_ends():
            break
        masked = matcher.allowed(Candidates.of(logits))
        for count in (1, 5, 40):
            tried = matcher.first_allowed(np.argsort(-logits).tolist(), count)
            assert tried == masked.top_k(count).tokens.tolist()
        matcher.accept(int(masked.top_k(2).tokens[-1]))


SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 5, "format": "nickname"},
        "size": {"$ref": "#/$defs/size"},
        "tags": {"type": "array", "items": {"enum": ["é", 2, None]}, "maxItems": 3},
        "format": {"oneOf": [{"type": "boolean"}, {"type": "string", "pattern": "^[a-c]{2}$"}]},
    },
    "required": ["name", "size", "format"],
    "$defs": {"size": {"type": "integer", "minimum": 3, "maximum": 40}},
}


@pytest.mark.parametrize("seed", range(6))
def test_a_random_model_writes_valid_json(model, seed):
    reply = Engine(model).generate(
        [5], json_schema=SCHEMA, seed=seed, temperature=2, ignore_eos=seed % 2 == 0
    )
    assert reply.finish_reason == "stop"
    jsonschema.validate(json.loads(reply.text), SCHEMA | {"additionalProperties": False})


def test_objects_are_closed_only_where_that_is_safe(model):
    first, second = ({"type": "object", "properties": {key: {}}, "required": [key]} for key in "ab")
    both = '{"a": 1, "b": 2}'
    assert not follows(model, both, json_schema=first)
    for schema in ({"allOf": [first, second]}, first | {"anyOf": [second]}, first | {"required": ["a", "b"]}):
        assert follows(model, both, json_schema=schema)


def test_a_keyword_that_cannot_be_enforced_is_named_and_costs_only_itself(model, caplog):
    schema = {"items": {"type": "string", "pattern": "^(?=[Sx])", "maxLength": 3}, "uniqueItems": True}
    note_unenforced.cache_clear()
    assert follows(model, '["S\\u00e3o"]', json_schema=schema)
    assert not follows(model, '["Sion"]', json_schema=schema)
    assert ["uniqueItems" in caplog.text, "(?=[Sx])" in caplog.text] == [True, True]
    assert follows(model, '{"k299":1}', json_schema={"properties": {f"k{i}": {} for i in range(300)}})


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "colour"}, "colour"),
        ({"$ref": "other.json"}, "other.json"),
        ({"const": {1, 2}}, "plain JSON"),
        ({"const": float("nan")}, "plain JSON"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(model, schema, message):
    with pytest.raises(SpecError, match=f"^json_schema .*{message}"):
        Engine(model).stream([5], json_schema=schema)


@pytest.mark.parametrize("grammar", ["root ::= root", "root ::= (([a-z]{1,999}){1,999})+"])
def test_a_hopeless_grammar_ends_its_own_reply_only(model, grammar):
    engine = Engine(model, slots=2)
    other = iter(engine.stream([6], max_tokens=500, ignore_eos=True))
    next(other)
    with pytest.raises(SpecError, match=r"^grammar .*(ambiguous|no text can complete it)"):
        engine.generate([5], grammar=grammar, ignore_eos=True)
    assert len(list(other)) == 499
