"""Studies on tiny models, and results with figures that a test chooses."""

import json
from pathlib import Path

from spec.experiments.results import Entrant, Facts, Reply, Row, Run, Setting

EXAMPLES = Path(__file__).parents[2] / "examples"
FIXED = Entrant(drafter="d", controller="fixed", depth=5)


def write_study(path, top="", drafters=None, workload="limit = 3", **grid):
    """JSON's texts, numbers and lists are TOML's too."""

    def table(values):
        return "\n".join(f"{key} = {json.dumps(value, default=str)}" for key, value in values.items())

    parts = [top, "" if "max_tokens" in top else "max_tokens = 24", "[drafters]", table(drafters or {})]
    path.write_text("\n".join([*parts, "[workload]", workload, "[grid]", table(grid), ""]), encoding="utf-8")
    return path


def reply(**fields):
    times = {"first_token_seconds": 1.0, "decode_seconds": 1.0, "busy_seconds": 2.0}
    counts = {"tokens": 13, "prompt_tokens": 9, "rounds": 12, "drafted": 0, "accepted": 0}
    return Reply(**{"text": "a", "ids": [], "finish_reason": "stop", **times, **counts, **fields})


def run_of(pairs, entrant=FIXED, name="study", **fields):
    """`pairs` are (plain reply, speculative reply)."""
    rows = []
    for number, pair in enumerate(pairs):
        common = {"unit": f"u{number}", "unit_rows": 2, "setting": Setting(target="t"), "order": 0, "turn": 0}
        common |= {"prompt_id": f"p{number}", "category": "ab"[number % 2], "prompt": "?", "machine": "m"}
        rows += [
            Row(**common | fields, entrant=who, reply=each)
            for who, each in zip((None, entrant), pair, strict=True)
        ]
    return Run(Facts(name=name, started="", units=len(pairs), definition={}, prompts_sha256=""), rows)


def save_run(folder, run):
    folder.mkdir()
    (folder / "run.json").write_text(run.facts.model_dump_json(), encoding="utf-8")
    (folder / "results.jsonl").write_text(
        "".join(row.model_dump_json() + "\n" for row in run.rows), encoding="utf-8"
    )
    return folder
