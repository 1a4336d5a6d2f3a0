"""`export`, `vq` and `doctor`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from mi_fast.cli import options

app = typer.Typer()
vq = typer.Typer(help="Turn pictures into VQ-GAN codes and back.", no_args_is_help=True)
app.add_typer(vq, name="vq")

Checkpoint = Annotated[Path, Option("--vqgan", help="A taming-transformers checkpoint, with its YAML file beside it.")]


@app.command()
def export(
    model: options.Model,
    output: Annotated[Path, Option(help="A new folder.")],
    layout: Annotated[Literal["huggingface", "mi_fast"], Option(help="The layout to write.")] = "huggingface",
    tokenizer: options.Tokenizer = None,
    image_size: options.ImageSize = None,
    bin_span: options.BinSpan = None,
) -> None:
    """Write a model in OFA's Hugging Face layout, or in ours."""
    from mi_fast.models.ofa.checkpoints.sources import export_model, read_model

    bundle = read_model(model, tokenizer).overridden(image_size=image_size, bin_span=bin_span)
    export_model(bundle, output, hugging_face=layout == "huggingface")


@app.command()
def doctor(
    gpus: Annotated[int | None, Option(min=2, help="Also compare a step on this many ranks with one rank's.")] = None,
) -> None:
    """Show versions and back ends, and check each kernel on this machine."""
    from mi_fast.runtime.console import print_table, say
    from mi_fast.runtime.devices import local_device

    device = local_device()
    if device.type == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.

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
