"""`spec inspect`"""

import json
from typing import Any

import click

from spec.cli.command import Command
from spec.support.text import byte_size, one_line


@click.command(cls=Command)
@click.argument("model")
@click.option("--tensors", is_flag=True, help="Also list every tensor.")
@click.option("--metadata", is_flag=True, help="Also list every setting in the header.")
@click.option("--json", "as_json", is_flag=True, help="Print one object.")
def inspect(model: str, tensors: bool, metadata: bool, as_json: bool) -> None:
    """Describe MODEL, and say whether spec can run it. A model on the hub is not downloaded."""
    from spec.loading.description import describe, plain
    from spec.loading.sources import find_model

    source = find_model(model)
    remote = source.origin if source.stored.header_only else None
    file = source.header() if remote else source.open()
    facts = describe(file, sum(remote.sizes.values()) if remote else 0)
    listings: dict[str, dict[str, Any]] = {}
    if metadata:
        listings["metadata"] = {key: plain(value) for key, value in file.metadata.values.items()}
    if tensors:
        listings["tensor_list"] = {name: [t.type, list(t.shape)] for name, t in file.tensors.items()}
    if as_json:
        print(json.dumps(facts | listings))
        return
    for label, text in _summary(facts):
        print(f"{label:<15}{one_line(text)}")
    for key, value in listings.get("metadata", {}).items():
        print(one_line(f"{key} = {value!s:.200}"))
    for name, (type_name, shape) in listings.get("tensor_list", {}).items():
        print(one_line(f"{name:<40}{type_name:<8}{shape}"))


def _summary(facts: dict[str, Any]) -> list[tuple[str, str]]:
    total = facts["parameters"]
    types = ", ".join(
        f"{name} {count / max(total, 1):.1%}" for name, count in facts["parameters_by_type"].items()
    )
    lines = [
        ("name", str(facts["name"])),
        ("architecture", str(facts["architecture"])),
        ("size", f"{byte_size(facts['bytes'])}: {total:,} parameters in {facts['tensors']} tensors"),
        ("types", types or "none"),
    ]
    if "layers" in facts:
        heads = "{query_heads} query and {key_value_heads} key/value heads of {head_size}".format_map(facts)
        cache = byte_size(facts["cache_bytes_per_token"] * 1000)
        lines += [
            ("layers", f"{facts['layers']} of width {facts['width']}, with {heads}"),
            ("context", f"{facts['context_length']} tokens; each 1000 in use take {cache}"),
            ("vocabulary", f"{facts['vocabulary']} tokens"),
        ]
        if facts["recurrent_layers"]:
            size = byte_size(facts["recurrent_bytes"])
            lines.append(
                ("recurrent", f"{facts['recurrent_layers']} layers; a sequence or a checkpoint takes {size}")
            )
        if facts["sliding_window"]:
            size = byte_size(facts["window_bytes"])
            lines.append(
                ("window", f"{facts['sliding_window']} tokens; a sequence or a checkpoint takes {size} more")
            )
        if facts["latent_rank"]:
            lines.append(("attention", f"latent, of rank {facts['latent_rank']}"))
        if facts["experts"]:
            lines.append(("experts", f"{facts['experts_used']} of {facts['experts']} for each token"))
    if head := facts["head"]:
        size = f"{byte_size(head['bytes'])}, with {head['parameters']:,} more parameters"
        use = f"it cannot draft: {head['problem']}" if head["problem"] else "it drafts with no flags"
        lines.append(("head", f"{head['description']} of {size}; {use}"))
    return [
        *lines,
        (
            "tokenizer",
            ", ".join(str(facts[key]) for key in ("tokenizer", "pretokenizer") if facts[key]) or "none",
        ),
        ("chat template", "yes" if facts["chat_template"] else "no"),
        ("runs", f"no: {facts['problem']}" if facts["problem"] else "yes"),
    ]
