"""Studies on a server, and on a Ray cluster."""

import os
import subprocess
import sys

import pytest
from support.serving import serving
from support.studies import write_study

import spec
from spec.experiments.results import read_run
from spec.experiments.study.server_client import derived_rounds

# It notes each process that it drafts in, and kills the first one in its second prompt.
DYING = """
import os, pathlib, spec

class Dying(spec.Drafter):
    advice, begun = "", 0

    def begin(self, memory, prompt):
        self.begun += 1
        deaths = pathlib.Path(__file__).with_name("death")
        if self.begun == 3 and not deaths.exists():
            deaths.write_text(str(os.getpid()))
            os._exit(1)

    def propose(self, job):
        for draft in job.drafts:
            draft.offer_chain(draft.tokens[-2:])
"""


def counts(folder):
    return {
        (row.prompt_id, row.turn, bool(row.entrant)): (
            row.reply.ids,
            row.reply.drafted,
            row.reply.accepted,
            row.reply.rounds,
        )
        for row in read_run(folder).rows
    }


def test_a_server_gives_the_counts_of_a_local_run(cli, tmp_path, gguf_file, draft_folder, monkeypatch):
    grid = {"depth": 3, "temperature": 0.5, "concurrency": 2}
    local = write_study(
        tmp_path / "a.toml",
        "",
        {"d": draft_folder},
        "limit = 4",
        target=gguf_file,
        drafter="d",
        controller="fixed",
        **grid,
    )
    cli("experiment", "run", local, "-o", tmp_path / "a")
    engine = spec.load(gguf_file, draft_folder, spec_type="draft", controller="fixed", slots=2)
    with serving(engine, api_keys=["sesame"]) as api:
        grid["server"] = str(api.base_url)
        study = write_study(tmp_path / "b.toml", workload="limit = 4", **grid)
        assert "set api_key_variable" in cli("experiment", "run", study, "-o", tmp_path / "b").err
        monkeypatch.setenv("KEY", "sesame")
        study = write_study(tmp_path / "b.toml", 'api_key_variable = "KEY"', workload="limit = 4", **grid)
        assert cli("experiment", "run", study, "-o", tmp_path / "b").status == 0

        monkeypatch.setattr(engine._drafting, "_lane", ignoring_depth(engine._drafting._lane))
        assert "name it as plain_server" in cli("experiment", "run", study, "-o", tmp_path / "c").err
        top, grid["plain_server"] = 'api_key_variable = "KEY"\nplain_is_rival = true', grid["server"]
        del grid["depth"]
        cli(
            "experiment",
            "run",
            write_study(tmp_path / "d.toml", top, workload="limit = 2", **grid),
            "-o",
            tmp_path / "d",
        )
    assert all(row.reply.drafted for row in read_run(tmp_path / "d").rows)
    assert "a rival server" in (tmp_path / "d" / "report.md").read_text()
    assert counts(tmp_path / "b") == counts(tmp_path / "a")
    assert not any(b"sesame" in path.read_bytes() for path in (tmp_path / "b").glob("*.*"))
    assert "holds no traces" in cli("experiment", "replay", tmp_path / "b").error


def ignoring_depth(lane):
    from dataclasses import replace

    return lambda sequence: lane(sequence._replace(request=replace(sequence.request, draft_max=3)))


def test_rounds_are_derived_where_a_server_counts_none():
    assert derived_rounds(tokens=13, accepted=8) == 4


@pytest.mark.slow
def test_ray_survives_a_lost_worker(cli, tmp_path, gguf_file):
    pytest.importorskip("ray")
    (tmp_path / "dying.py").write_text(DYING)
    study = write_study(
        tmp_path / "s.toml",
        "threads = 1\ntrace = false",
        None,
        "limit = 6",
        target=gguf_file,
        drafter="dying.py",
        controller="fixed",
    )
    command = [
        sys.executable,
        "-m",
        "spec",
        "experiment",
        "run",
        study,
        "-o",
        tmp_path / "ray",
        "--executor",
        "ray",
    ]
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=240, env=environment, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "death").exists()
    assert cli("experiment", "run", study, "-o", tmp_path / "local").status == 0
    assert counts(tmp_path / "ray") == counts(tmp_path / "local")
