"""How replies end, and how they are counted."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny
from support.scripted import PROMPT, Oracle, ScriptedModel, random_reply

from spec import ROOT, Drafter, Engine, Sampling, SpecError
from spec.engine.generation import Request
from spec.engine.reply_text import ReplyText


def spelled(model, text):
    """One token for each byte."""
    ids = {model.vocabulary.piece(token): token for token in range(len(model.vocabulary))}
    return [ids[bytes([byte])] for byte in text.encode()]


@pytest.mark.parametrize(
    ("settings", "text", "count", "reason"),
    [
        ({}, "abc;def", 8, "stop"),
        ({"max_tokens": 8}, "abc;def", 8, "stop"),
        ({"max_tokens": 7}, "abc;def", 7, "length"),
        ({"max_tokens": 6, "stop": ["e", "c;"]}, "ab", 4, "stop"),
        ({"max_tokens": 3, "stop": "c;"}, "abc", 3, "length"),
        ({"stop": "fg"}, "abc;def", 8, "stop"),
        ({"max_tokens": 1}, "a", 1, "length"),
        ({"max_tokens": 0}, "", 0, "length"),
    ],
)
def test_the_earliest_ending_in_a_block_wins(model, settings, text, count, reason):
    target = ScriptedModel(
        model.vocabulary, [*spelled(model, "abc;def"), tiny.END, *spelled(model, "ghijkl")]
    )
    engine = target.engine([Oracle(target.text)], "fixed")
    reply = engine.generate(PROMPT, logprobs=1, **settings)
    assert (reply.text, reply.ids, reply.finish_reason) == (text, target.text[3 : 3 + count], reason)
    assert reply.statistics.tokens == count == sum(token.logprob is not None for token in reply.tokens)
    assert reply.statistics.rounds == (count > 1)
    assert engine.slots[0].state.tokens == target.text[: 3 + max(count - 1, 0)]


def test_a_draft_is_shortened_to_the_context(vocabulary):
    target = ScriptedModel(vocabulary, random_reply(30))
    reply = target.engine([Oracle(target.text)], "fixed", context_size=7, draft_max=15).generate(PROMPT)
    assert (len(reply.ids), reply.finish_reason) == (4, "length")
    assert target.passes == [(0, 3), (3, 3)]


def test_the_report_of_four_rounds(vocabulary):
    target = ScriptedModel(vocabulary, random_reply(30))
    drafter = Oracle(target.text, lambda position: position not in (4, 7, 15))
    engine = target.engine([drafter], "fixed", draft_max=5)
    reply = engine.stream(PROMPT)
    engine.submit(reply)
    for _ in range(5):
        engine.step()
    numbers = reply.statistics
    assert numbers.accepted_lengths == {0: 1, 2: 1, 5: 1, 1: 1}
    assert (numbers.rounds, numbers.acceptance, numbers.tokens_per_round) == (4, 0.4, 3.0)
    assert numbers.acceptance_by_position == [0.75, 0.5, 0.25, 0.25, 0.25]
    assert (numbers.prompt_seconds, numbers.tokens_per_second) == (1, 3)
    assert "".join("d" if token.source else "t" for token in reply.tokens) == "ttddtdddddtdt"


def test_one_request_s_speculation_settings_do_not_reach_the_next(vocabulary):
    target = ScriptedModel(vocabulary, random_reply(30))
    engine = target.engine([Oracle(target.text)], "fixed", draft_max=5)
    depths = []
    for options in ({"drafters": ()}, {}, {"draft_max": 2}, {"draft_max": 0}, {}):
        reply = engine.prepare(Request(PROMPT, Sampling(max_tokens=13), **options))
        list(reply)
        depths.append(reply.statistics.mean_depth)
    assert depths == [0, 5, 2, 0, 5]


def test_a_long_prompt_is_read_in_chunks_while_others_decode(vocabulary):
    target = ScriptedModel(vocabulary, random_reply(2000))
    engine = target.engine(slots=2)
    short = iter(engine.stream(PROMPT))
    next(short)
    long = engine.stream(target.text[:300], max_tokens=1)
    engine.submit(long)
    assert [next(short).id for _ in range(9)] == target.text[4:13]
    # Rows cost nothing here, so each pass takes more of them. One is timed alone, and 3 are borrowed.
    assert [rows - 1 for _, rows in target.passes[1:]] == [16, 0, 20, 25, 31, 39, 49, 61, 56]
    assert long.ids == [target.text[300]]


def test_leaving_a_stream_frees_its_slot(vocabulary):
    engine = ScriptedModel(vocabulary, random_reply(30)).engine()
    reply = engine.stream(PROMPT)
    for _ in reply:
        break
    assert reply.finish_reason == "cancelled"
    assert not engine.step()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_the_engine_survives_a_round_that_raises(model, error):
    class Once(Drafter):
        armed = True

        def propose(self, job):
            if self.armed:
                self.armed = False
                raise error

    engine = Engine(model, [Once()], "fixed")
    with pytest.raises(error):
        engine.generate(PROMPT, seed=1, max_tokens=9)
    assert (
        engine.generate(PROMPT, seed=1, max_tokens=9).ids
        == Engine(model).generate(PROMPT, seed=1, max_tokens=9).ids
    )


def test_a_stray_token_names_its_drafter(model):
    class Stray(Drafter):
        def propose(self, job):
            job.drafts[0].offer(ROOT, {len(model.vocabulary): 0.5})

    with pytest.raises(SpecError, match="the drafter 'custom' proposed the token"):
        Engine(model, [Stray()], "fixed").generate(PROMPT, max_tokens=9, ignore_eos=True)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([], "is empty"),
        ([3, -1], "holds -1"),
        (["text"], "holds 'text'"),
        (7, "not int"),
        ([{"role": "user"}], "needs a role and a content"),
        ([3] * 512, "has 512 tokens, but the context holds 512"),
        ("x" * 10**6, "far more than a context"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_prompts(model, prompt, message):
    with pytest.raises(SpecError, match=message):
        Engine(model).stream(prompt)


letters = st.text("ab🦩é", min_size=1, max_size=4)


@given(text=st.text("ab🦩é", max_size=20), stops=st.lists(letters, max_size=3), size=st.integers(1, 5))
def test_no_part_of_a_character_or_a_stop_string_leaks(text, stops, size):
    data, reply, sent = text.encode(), ReplyText(stops), ""
    for end in range(size, len(data) + size, size):
        sent += reply.add(data[end - size : end], last=end >= len(data))
        seen = data[:end].decode(errors="ignore")
        if starts := [seen.index(stop) for stop in stops if stop in seen]:
            assert (sent, reply.stopped_by in stops) == (seen[: min(starts)], True)
            return
        assert seen.startswith(sent)
        assert sent == seen or any(stop.startswith(seen[len(sent) :]) for stop in stops)
    assert (sent, reply.stopped_by) == (text, None)
