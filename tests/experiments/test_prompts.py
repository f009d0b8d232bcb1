import json

import pytest

from spec import SpecError
from spec.experiments.overlap import overlapping
from spec.experiments.prompt_file import read_prompts

ASK = {"role": "user", "content": "Why?"}
LONG = "a farmer has twelve cows and buys three more at the market each week"


def test_the_forms_of_a_prompt(tmp_path):
    records = [
        {"prompt": "Why?"},
        {"question": "Why?", "answer": "So."},
        {"turns": ["Why?", "And?"]},
        {"messages": [ASK, {"role": "assistant", "content": "So."}]},
        {"instruction": "Add\u2028up", "input": "1 2"},
    ]
    lines = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    (tmp_path / "a.jsonl").write_bytes(lines.encode("utf-8-sig"))
    *same, last = read_prompts(str(tmp_path / "a.jsonl"))
    assert [prompt.messages for prompt in same] == [[ASK]] * 4
    assert (last.text, last.place) == ("Add\u2028up\n\n1 2", f"{tmp_path / 'a.jsonl'}, line 9")
    (tmp_path / "a.json").write_text(json.dumps(records[:4], indent=1))
    assert [prompt.messages for prompt in read_prompts(str(tmp_path / "a.json"))] == [[ASK]] * 4
    (tmp_path / "a.txt").write_text("{braces} are text\n\nTwo\n")
    assert [prompt.text for prompt in read_prompts(str(tmp_path / "a.txt"))] == ["{braces} are text", "Two"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "", "holds no prompts"),
        ("a.csv", "id,prompt", "is a table"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2 is not valid JSON"),
        ("a.json", '["a", 7]', "item 2 has no prompt"),
        ("a.txt", '{"text": "a"}', "line 1 has no prompt"),
        ("a.jsonl", '{"prompt": 7}', "has no prompt"),
        ("a.jsonl", '{"messages": [{"role": "assistant", "content": "a"}]}', "has no prompt"),
        ("a.jsonl", '{"messages": [{"role": "user"}]}', "has no prompt"),
    ],
)
def test_refusals_name_the_line(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(SpecError, match=message):
        read_prompts(str(tmp_path / name))


def test_overlap_is_the_same_words_or_a_run_of_thirteen():
    words, chinese = LONG.split(), "农夫有十二头牛每周在市场再买三头"
    training = [
        "Name a river!",
        "Name a lake",
        f"So {' '.join(words[:13])}",
        " ".join(words[:12]),
        chinese + "吗",
    ]
    assert overlapping(training, ["name  a RIVER", LONG, chinese]) == [0, 2, 4]


def test_a_shared_template_is_no_overlap():
    assert overlapping([f"{LONG} {n}" for n in range(40)], [f"{LONG} 7", f"{LONG} 99"]) == [7]
