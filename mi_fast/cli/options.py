"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mi_fast.kernels.modes import Mode as KernelMode
from mi_fast.models import training_keys
from mi_fast.models.chat.box_conventions import CONVENTION_HELP, DEFAULT_CONVENTION, ConventionName
from mi_fast.models.decoding import Mode as DecodingMode
from mi_fast.runtime import choices
from mi_fast.runtime.launch import ranks_to_start, run_ranks

Model = Annotated[
    str,
    Option(
        help="OFA or a transformers image-text-to-text model, by hub name or folder; a fairseq .pt; "
        "a run, RUN:best or a run's model folder; or openai:NAME with --endpoint."
    ),
]
Tokenizer = Annotated[
    str | None, Option(help="For a fairseq checkpoint: a hub name or folder. [default: facebook/bart-base]")
]
Vqgan = Annotated[Path | None, Option(help="A taming-transformers checkpoint, for rows with image codes.")]
ImageSize = Annotated[
    int | None,
    Option(
        help="The side that OFA resizes pictures to. For a transformers model, the longest side (for Qwen-VL, the side "
        "of a square of that area); 512 gives SmolVLM one tile. For openai:NAME, the longest side that is sent. "
        "[default: the model's]"
    ),
]
BinSpan = Annotated[int | None, Option(help="The pixels that the location bins cover. [default: the model's]")]
Revision = Annotated[str | None, Option(help="A hub model's commit, tag or branch.")]
MissingImage = Annotated[
    training_keys.MissingImage | None,
    Option(help="What OFA sees for a row without a picture: a black one, or none. [default: the model's]"),
]
BoxConvention = Annotated[
    ConventionName | None, Option(help=f"{CONVENTION_HELP} [default: a tuned model's own, else {DEFAULT_CONVENTION}]")
]
Processor = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE",
        help="A setting of a transformers model's image processor, as in do_image_splitting=false; repeat it.",
    ),
]
Endpoint = Annotated[
    str | None,
    Option(
        metavar="URL",
        help="For openai:NAME: the server's address, such as http://127.0.0.1:8000/v1. "
        "The key comes from OPENAI_API_KEY.",
    ),
]
Concurrency = Annotated[int | None, Option(min=1, help="For openai:NAME: the most requests at a time. [default: 8]")]
Sharing = Annotated[
    bool | None,
    Option(
        "--sharing/--no-sharing",
        help="For a transformers model: whether the prompts on a picture share its work. "
        "[default: where a trial shows that to be exact]",
    ),
]
ImageRoot = Annotated[Path | None, Option(help="Image paths are relative to this. [default: each file's folder]")]
Instructions = Annotated[Path | None, Option(help="A YAML file from task name to a list of templates.")]
Instruction = Annotated[
    str | None, Option(help="The template of every row that has no wording, such as 'What is this? <OPTION>'.")
]
Columns = Annotated[str | None, Option(help="Which column holds each key of a row, such as image=img,target=label.")]
Precision = Annotated[
    choices.Precision,
    Option(help="auto is bf16 on a GPU or a processor with bf16 instructions, fp16 on an older GPU, else fp32."),
]
Decoder = Annotated[choices.DecoderName, Option(help="What decodes images.")]
Kernels = Annotated[KernelMode, Option(help="Which implementation the ops use.")]
BatchSize = Annotated[int | None, Option(min=1, help="Prompts at a time. [default: by device and image size]")]
Gpus = Annotated[
    int | None, Option(min=1, help="Ranks to start; on the CPU if there is no GPU. [default: all visible]")
]
DsConfig = Annotated[
    str | None,
    Option("--ds_config", "--ds-config", "--deepspeed_config", help="A DeepSpeed file. [default: zero2.json]"),
]
TestData = Annotated[Path, Option(help="A file of rows or a folder of them; of a folder with splits, the test split.")]
TestTasks = Annotated[str | None, Option(help="Only these tasks, separated by commas; paper-text is the paper's 20.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Training keys.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a finished result that differs.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]

Decode = Annotated[DecodingMode, Option(help="How a row with options is answered.")]
Seed = Annotated[int, Option(min=0, help="Seeds every random choice.")]


def names(listed: str | None) -> list[str] | None:
    """The items of a flag that separates them by commas. None if the flag is not given."""
    if listed is None:
        return None
    return [name.strip() for name in listed.split(",") if name.strip()]


def command_line(context: typer.Context) -> list[str]:
    """The arguments of this `mi-fast` command, as they were typed. `main` hands them to the context."""
    return list(context.obj)


def spread_over_ranks(context: typer.Context, gpus: int | None) -> None:
    """Returns if this process is to do the work. Otherwise runs the same command as several ranks, and exits."""
    count = ranks_to_start(gpus)
    if count > 1:
        status = run_ranks(count, command_line(context))
        raise typer.Exit(status)
