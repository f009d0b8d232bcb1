"""The tutorial's commands, with tiny models and a few prompts in place of the real ones."""

import json
import re
import runpy
import shlex
import shutil
import string
import sys
from pathlib import Path

import torch

from spec.testing import check_drafter

ROOT = Path(__file__).parents[1]
MT_BENCH = "writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities"
CATEGORIES = *MT_BENCH, "translation", "summarization", "qa", "math_reasoning", "rag"
SMALLER = {
    "1,8,15,22,28,32": "0,1,2,3,4 -n 12 --mlp-width 32 --epochs 1",
    "-n 192": "-n 12",
    "spec doctor": "spec doctor -n 20",
}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)


def replaced(text, changes):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def lay_out(data):
    tasks = [{"instruction": "Name a fruit.", "instances": [{"input": ""}]}]
    questions = [
        {"question_id": n, "category": name, "turns": [f"On {name}?"]} for n, name in enumerate(CATEGORIES)
    ]
    sums = [{"question": f"What is {n} and {n}?"} for n in range(3)]
    data.mkdir(parents=True)
    for name, records in (("seed_tasks", tasks), ("question", questions), ("train", sums)):
        (data / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))


def test_it_goes_from_an_empty_file_to_the_table(cli, family, tmp_path, monkeypatch):
    target = str(family("qwen3moe").folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(ROOT / "examples", "examples")
    lay_out(Path("experiments/data"))
    shutil.copy(ROOT / "experiments/train_drafters.py", "experiments")
    study = replaced(
        (ROOT / "experiments/spec_bench.toml").read_text(),
        {
            "max_tokens = 96": "max_tokens = 4",
            "per_category = 1": "limit = 1",
            "per_category = 4": "limit = 2",
        },
    )
    Path("experiments/spec_bench.toml").write_text(re.sub(r"HuggingFaceTB/[^\"]*", target, study))
    Path("mine.py").write_text(blocks("python")[0])

    settings, *commands = blocks("sh")
    variables = dict(line.split("=") for line in settings.splitlines()) | {"TARGET": target}
    for line in replaced("".join(commands), SMALLER).splitlines():
        program, *arguments = shlex.split(string.Template(line).substitute(variables))
        if program == "spec":
            result = cli(*arguments)
            # A head that has seen 36 tokens of a random model is rightly found unfit.
            assert result.status == 0 or "verdict     unfit" in result.out, result.err
        elif arguments[0] == "-c":
            exec(arguments[1])
        else:
            monkeypatch.setattr(sys, "argv", arguments)
            with torch.random.fork_rng():
                runpy.run_path(arguments[0], run_name="__main__")

    rows = [
        line for line in Path("spec-bench/spec-bench/table.tex").read_text().splitlines() if "times" in line
    ]
    assert [row.split(", ")[1] for row in rows] == ["ngram", "small", "dflash", "eagle3", "medusa"] * 2
    head = Path("spec-bench/report.md").read_text().partition("| ")[0]
    assert "temperature 0 (greedy) and 1, with no truncation" in head
    assert "rejection sampling" in head
    assert "3 prompts and 2 seeds" in head
    check_drafter("examples/medusa.py(weights='experiments/data/360m/medusa.safetensors')", target)
    assert len((ROOT / "examples/medusa.py").read_text().splitlines()) < 60
