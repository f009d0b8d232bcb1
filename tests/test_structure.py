"""The layering, and that architectures and kinds of drafter are known only to their own files."""

import ast
import dataclasses
import graphlib
import inspect
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import spec
from spec.cli.engine_options import ENGINE_OPTIONS
from spec.drafters.registry import KINDS
from spec.experiments.study.definition import Definition
from spec.experiments.study.engine_keys import IN_THE_GRID
from spec.loading.settings import EngineSettings
from spec.target.architectures.registry import ARCHITECTURES

SOURCE = Path(__file__).parents[1] / "spec"
# Each imports only from those before it. The folders of one line do not import each other.
LAYERS = [
    "support",
    "kernels",
    "target",
    "drafters",
    "adaptive",
    "engine",
    "loading",
    "chat",
    "experiments doctor bench training",
    "server",
    "cli",
    "testing __init__ __main__",
]
MODULES = {
    path.relative_to(SOURCE).with_suffix("").parts: ast.parse(path.read_bytes())
    for path in SOURCE.rglob("*.py")
}


def module_named(parts):
    """The module that a dotted name is, or is in."""
    return next((each for each in (parts, (*parts, "__init__")) if each in MODULES), None) or module_named(
        parts[:-1]
    )


def imports(module):
    """Those inside functions, and those for types alone, count too."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{module} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in ((prefix + alias.name).split(".") for alias in node.names):
                if name[0] == "spec" and name[-1] != "_native":
                    yield module_named(tuple(name[1:]))


def test_imports_point_down():
    level = {name: index for index, line in enumerate(LAYERS) for name in line.split()}
    upward = [
        (module, other)
        for module in MODULES
        for other in imports(module)
        if other[0] != module[0] and level[other[0]] >= level[module[0]]
    ]
    assert upward == []


def test_there_is_no_cycle_among_the_files_and_folders_of_any_folder():
    needs = defaultdict(set)
    for module in MODULES:
        for other in set(imports(module)) - {module}:
            depth = next(
                index
                for index, (ours, theirs) in enumerate(zip(module, other, strict=False), 1)
                if ours != theirs
            )
            needs[module[:depth]].add(other[:depth])
    assert needs["target", "architectures"] >= {("target", "files")}
    graphlib.TopologicalSorter(needs).prepare()  # its error names the cycle


def words_of_code(tree):
    """Names, and texts of one word. Comments, docstrings and messages may mention anything."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
            yield node.value
        elif isinstance(node, ast.Name | ast.Attribute | ast.alias | ast.ImportFrom):
            yield (
                getattr(node, "id", None)
                or getattr(node, "attr", None)
                or getattr(node, "module", None)
                or node.name
            )


def test_no_other_code_knows_an_architecture_by_name():
    names = {name for each in ARCHITECTURES.values() for name in (each.name, *each.model_types)}
    knowing = {
        module
        for module, tree in MODULES.items()
        if module[:-1] != ("target", "architectures")
        for word in words_of_code(tree)
        if word in names or any(word.endswith(f"architectures.{name}") for name in names)
    }
    # GGUF calls some tokenizers llama and qwen2. The toy model and drafters have layers of such types.
    allowed = [
        ("target", "tokenizer"),
        ("testing", "drafters"),
        ("drafters", "dflash"),
        ("drafters", "eagle3"),
    ]
    assert {module for module in knowing if module[:2] not in allowed} == set()
    assert ("testing", "drafters") in knowing


def test_no_other_code_knows_a_kind_of_drafter_by_name():
    own_words = [word for kind in KINDS.values() for word in kind.file_prefixes]
    pattern = re.compile("|".join([*own_words, r"^DraftModel", r"\.draft_model"]), re.IGNORECASE)
    knowing = {
        module[:2]
        for module, tree in MODULES.items()
        if module[-1] != "checkpoint_tensors"  # Qwen's checkpoints have a kind's name in their tensors'
        and any(map(pattern.search, words_of_code(tree)))
    }
    assert knowing == {
        ("drafters", name) for name in ("dflash", "mtp", "eagle3", "assistant", "draft_model", "registry")
    }


def test_every_setting_is_a_keyword_a_flag_and_a_key():
    fields = {field.name for field in dataclasses.fields(EngineSettings)}
    placing = {field.name for field in dataclasses.fields(spec.Placement)}
    assert fields == set(inspect.signature(spec.load).parameters)
    assert fields <= Definition.model_fields.keys() | IN_THE_GRID.keys()
    # The commands differ in what -np means, and they work the planned context out themselves.
    assert (fields | placing) - {"placement", "slots", "context"} == {each.name for each in ENGINE_OPTIONS}


def test_help_imports_nothing_heavy():
    code = "import sys; from spec.cli.main import run; run(['--help']); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"numpy", "torch", "huggingface_hub"}.isdisjoint(loaded)
