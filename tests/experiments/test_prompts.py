import csv
import gzip
import json

import pytest

from spec import SpecError
from spec.chat.prompt_file import read_prompts
from spec.training.overlap import overlapping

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
        ("a.csv", "id,prompt", "holds no prompts"),
        ("a.csv", "\nid,words\n1,a", "line 2 has the columns id, words"),
        ("a.csv", 'id,prompt\n1,"a\nb"\n\n2,c, d', "line 5 has more cells"),
        ("a.csv", 'id,prompt\n1,a\n2,"b\n3,c', "line 3 is not valid CSV"),
        ("a.csv", "id;prompt\n1;a\n2;", "line 3 has no prompt"),
        ("a.csv", "Prompt,prompt\na,b", "twice"),
        ("a.json", '[\n{"prompt": "a"},\n{"prompt":\n ""}]', "line 3, item 2 has no prompt"),
        ("a.jsonl", '{"prompt": "\\ud83d"}', "line 1 holds half"),
        ("a.jsonl", "[" * 100_000, "too deep"),
        ("a.jsonl", '{"turns": ["a", 2]}', "has no prompt"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2 is not valid JSON"),
        ("a.json", '["a", 7]', "item 2 has no prompt"),
        ("a.txt", '{"words": "a"}', "line 1 has no prompt"),
        ("a.jsonl", '{"prompt": 7}', "has no prompt"),
        ("a.jsonl", '{"messages": [{"role": "assistant", "content": "a"}]}', "has no prompt"),
        ("a.jsonl", '{"messages": [{"role": "user"}]}', "has no prompt"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_line(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(SpecError, match=message):
        read_prompts(str(tmp_path / name))


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tables_as_spreadsheets_save_them(tmp_path, separator, encoding):
    texts = ['Say "hi", twice; or | not', "Two\nlines\tand é", "x" * 200_000]
    with (tmp_path / "a.CSV").open("w", encoding=encoding, newline="") as file:
        file.write(f"sep={separator}\r\n\r\n")
        rows = [
            ["ID", " Prompt ", "CATEGORY"],
            *([n, text, "c"] for n, text in enumerate(texts)),
            [],
            [""] * 3,
        ]
        csv.writer(file, delimiter=separator).writerows(rows)
    prompts = read_prompts(str(tmp_path / "a.CSV"))
    assert [(each.text, each.category) for each in prompts] == [(text, "c") for text in texts]
    assert [each.place.rpartition(" ")[2] for each in prompts] == ["4", "5", "7"]


def test_one_column_needs_no_quotes_and_any_column_can_be_named(tmp_path):
    (tmp_path / "a.csv").write_text("My Ask\nHello, world; again\n")
    assert read_prompts(str(tmp_path / "a.csv"), "my ask")[0].text == "Hello, world; again"


def test_conversations(tmp_path):
    chat = [{"role": "system", "content": "Be brief."}, ASK, {"role": "assistant", "content": "So."}, ASK]
    said = zip(["system", "human", "gpt", "human", "gpt"], [*chat, ASK], strict=True)
    parts = {"role": "user", "content": [{"type": "text", "text": "Why?"}]}
    for whole in (
        [{"id": 1, "conversations": [{"from": who, "value": each["content"]} for who, each in said]}],
        {"Messages": [*chat[:3], parts, {"role": "assistant", "content": None}]},
        {"data": [{"system": "Be brief.", "messages": chat[1:]}]},
        {"custom_id": "1", "body": {"messages": chat}},
        chat,
    ):
        (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(whole, indent=2).encode()))
        assert [each.messages for each in read_prompts(str(tmp_path / "a.json.gz"))] == [chat]


@pytest.mark.parametrize(
    ("name", "count", "two_turns", "categories"),
    [
        ("spec-bench/question.jsonl", 480, 80, 13),
        ("human-eval/HumanEval.jsonl.gz", 164, 0, 1),
        ("gsm8k/train.jsonl", 7473, 0, 1),
    ],
)
def test_public_workloads(shared, name, count, two_turns, categories):
    prompts = read_prompts(str(shared / "workloads" / name))
    assert (len(prompts), sum(len(each.later_turns) for each in prompts)) == (count, two_turns)
    assert len({each.category for each in prompts}) == categories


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
