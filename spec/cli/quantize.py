"""`spec quantize`"""

import logging
from pathlib import Path

import click

from spec.cli.command import Command
from spec.support.errors import SpecError
from spec.support.text import byte_size

log = logging.getLogger(__name__)


@click.command(cls=Command)
@click.argument("model")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("type_name", metavar="[TYPE]", default="Q4_0")
@click.option("--force", is_flag=True, help="Replace OUTPUT if it exists.")
def quantize(model: str, output: Path, type_name: str, force: bool) -> None:
    """Write MODEL as a GGUF in Q4_0 (the default) or Q8_0.

    MODEL is an unquantized GGUF file, Hugging Face folder or hub name.
    """
    from spec.drafters.registry import kind_of
    from spec.loading.sources import downloaded, find_model
    from spec.target.conversion.quantize import quant_type, stored_types, write_quantized
    from spec.target.conversion.shipped_head import with_head_within

    type_name = quant_type(type_name)
    if output.suffix.lower() != ".gguf":
        raise SpecError(
            f"the output's name must end in .gguf; try `spec quantize MODEL model.gguf {type_name}`"
        )
    if output.exists() and not force:
        raise SpecError(f"{output} exists; choose another name, or add --force to replace it")
    if not output.parent.is_dir():
        raise SpecError(f"the folder {output.parent} does not exist; create it first")
    source = find_model(model)
    if source.quantize:
        raise SpecError(f"leave :{source.quantize} off the model's name, and give the type after the output")
    if output.exists() and any(output.samefile(path) for path in source.stored.paths):
        raise SpecError(f"{output} is the model being read; choose another name")
    stored_types(source.stored, type_name)  # refuses a model that is quantized already
    kind_of(source.stored).operations(source.stored)
    write_quantized(with_head_within(downloaded([source])[0].stored), type_name, output)
    log.info("Wrote %s (%s)", output, byte_size(output.stat().st_size))
