"""`export`, `vq` and `doctor`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from mi_fast.cli import options
from mi_fast.models.families import ModelChoice, family_of
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.extras import require_extra

app = typer.Typer()
vq = typer.Typer(help="Turn pictures into VQ-GAN codes and back.", no_args_is_help=True)
app.add_typer(vq, name="vq")

Checkpoint = Annotated[Path, Option("--vqgan", help="A taming-transformers checkpoint, with its YAML file beside it.")]


@app.command()
def export(
    model: options.Model,
    output: Annotated[Path, Option(help="A new folder.")],
    layout: Annotated[Literal["huggingface", "mi_fast"], Option(help="For OFA: the layout to write.")] = "huggingface",
    tokenizer: options.Tokenizer = None,
    image_size: options.ImageSize = None,
    bin_span: options.BinSpan = None,
    missing_image: options.MissingImage = None,
    revision: options.Revision = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write a model for other programs: OFA in its Hugging Face layout or ours, any other with its adapters merged."""
    from mi_fast.models.exporting import exporting
    from mi_fast.models.ofa.family import OfaFamily

    choice = ModelChoice(
        name=model,
        tokenizer=tokenizer,
        image_size=image_size,
        bin_span=bin_span,
        missing_image=missing_image,
        revision=revision,
    )
    is_ofa = isinstance(family_of(model, revision), OfaFamily)
    if not is_ofa:
        _check_is_plain_export(choice, layout)
    with exporting(output, model, tokenizer, overwrite=overwrite) as folder:
        if is_ofa:
            from mi_fast.models.ofa.checkpoints.sources import read_chosen, write_model

            write_model(read_chosen(choice), folder, hugging_face=layout == "huggingface")
        else:
            from mi_fast.models.transformers.training.export import write_export

            write_export(model, revision, folder)


def _check_is_plain_export(choice: ModelChoice, layout: str) -> None:
    from mi_fast.models.transformers.family import TransformersFamily

    family = family_of(choice.name, choice.revision)
    if not isinstance(family, TransformersFamily):
        raise UserError(f"{choice.name} is {family.kind}, which has no weights to export")
    if layout != "huggingface" or choice != ModelChoice(choice.name, revision=choice.revision):
        raise UserError(f"{choice.name} is {family.kind}, whose export takes only --revision and --overwrite")
    require_extra("transformers", choice.name)


@app.command()
def doctor(
    gpus: Annotated[int | None, Option(min=2, help="Also compare a step on this many ranks with one rank's.")] = None,
) -> None:
    """Show versions and back ends, and check each kernel on this machine."""
    from mi_fast.runtime.console import print_table, say
    from mi_fast.runtime.devices import local_device

    device = local_device()

    from mi_fast.doctor import checks

    say("Checking...")
    findings = [
        *checks.versions(),
        *checks.hardware(device),
        *checks.image_decoder(device),
        *checks.kernels(device),
    ]
    if gpus:
        findings += checks.ranks_agree(gpus)
    print_table(("check", "state", "detail"), findings)
    if any(finding.state == "FAILED" for finding in findings):
        raise typer.Exit(1)


@vq.command()
def encode(
    images: Annotated[list[Path], typer.Argument(help="Picture files.")],
    checkpoint: Checkpoint,
    output: Annotated[Path, Option(help="A JSONL file, with a line of `image` and `codes` for each picture.")],
    size: Annotated[int, Option(min=1, max=2048, help="The side that pictures are resized to.")] = 256,
    overwrite: options.Overwrite = False,
) -> None:
    """Pictures to codes."""
    from mi_fast.models.ofa.tokens.codes import encode_files

    encode_files(checkpoint, images, output, size, overwrite=overwrite)


@vq.command()
def decode(
    codes: Annotated[Path, typer.Argument(help="A file as `vq encode` writes it.")],
    checkpoint: Checkpoint,
    output: Annotated[Path, Option(help="A folder, which gets <line>.png for each line.")],
    overwrite: options.Overwrite = False,
) -> None:
    """Codes to pictures."""
    from mi_fast.models.ofa.tokens.codes import decode_file

    decode_file(checkpoint, codes, output, overwrite=overwrite)
