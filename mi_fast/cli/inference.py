"""`predict`, `evaluate` and `score`."""

import json
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from mi_fast import DEFAULT_MODEL
from mi_fast.cli import options
from mi_fast.evaluation.files import PREDICTIONS_FILE
from mi_fast.models.decoding import Decoding
from mi_fast.runtime.console import show
from mi_fast.runtime.errors import UserError

if TYPE_CHECKING:
    from numpy import ndarray

    from mi_fast.data.dataset import Dataset
    from mi_fast.models.ofa.decoding.predictor import Predictor
    from mi_fast.runtime.ranks import Ranks

app = typer.Typer()


def _decoding(context: typer.Context) -> Decoding:
    return Decoding(**{field.name: context.params[field.name] for field in fields(Decoding)})


def _use_kernels(mode: options.Kernels) -> None:
    from mi_fast.runtime.devices import local_device, select_kernels

    select_kernels(mode, local_device())


def load_test_rows(context: typer.Context) -> tuple["Predictor", "Dataset", "ndarray", dict[str, str], "Ranks"]:
    """From `evaluate`'s flags: the model, the data, its chosen rows, the model's description, and the ranks."""
    from mi_fast.data.splits import files_for

    flags = context.params
    data, instructions, image_root = (flags[key] and Path(flags[key]) for key in ("data", "instructions", "image_root"))
    files = files_for(data, ["test", "text_test"])
    options.spread_over_ranks(context, flags["gpus"])

    from mi_fast.evaluation.descriptions import describe_model, precision_for
    from mi_fast.evaluation.evaluate import select_rows
    from mi_fast.models.ofa.checkpoints.sources import read_model
    from mi_fast.models.ofa.decoding.predictor import Predictor
    from mi_fast.runtime.ranks import join_ranks

    ranks = join_ranks()
    _use_kernels(flags["kernels"])
    sizes = {key: flags[key] for key in ("image_size", "bin_span")}
    bundle = read_model(flags["model"], flags["tokenizer"]).overridden(flags["vqgan"], **sizes)
    described = describe_model(flags["model"], bundle, flags["tokenizer"], flags["vqgan"])
    output = Path(flags["output"])
    precision = ranks.first(lambda: precision_for(output, flags["precision"], described, overwrite=flags["overwrite"]))
    predictor = Predictor(bundle, ranks.device, precision, flags["decoder"], flags["batch_size"])
    dataset = predictor.open(data, files, instructions, image_root)
    rows = select_rows(dataset, options.names(flags["tasks"]), flags["max_rows_per_task"], flags["seed"])
    return predictor, dataset, rows, described, ranks


@app.command()
def predict(
    context: typer.Context,
    model: options.Model = DEFAULT_MODEL,
    input: Annotated[Path | None, Option(help="A file of rows.")] = None,
    output: Annotated[Path | None, Option(help="The JSONL file to write. [default: standard output]")] = None,
    instruction: Annotated[str | None, Option(help="Ask one question instead of reading rows.")] = None,
    image: Annotated[Path | None, Option(help="That question's picture.")] = None,
    option: Annotated[list[str] | None, Option(help="One of that question's options; repeat it.")] = None,
    instruction_index: Annotated[int, Option(min=0, help="Which of a task's instructions to use.")] = 0,
    top: Annotated[
        int | None,
        Option(min=1, help="List only the N best options. With many options this is much faster, and as exact."),
    ] = None,
    image_root: options.ImageRoot = None,
    instructions: options.Instructions = None,
    decode: options.Decode = "rank",
    beam: options.Beam = 1,
    max_tokens: options.MaxTokens = None,
    min_tokens: options.MinTokens = 1,
    no_repeat_ngram: options.NoRepeatNgram = 0,
    length_penalty: options.LengthPenalty = 1.0,
    renormalise: options.Renormalise = False,
    sample: options.Sample = False,
    temperature: options.Temperature = 1.0,
    top_k: options.TopK = 0,
    top_p: options.TopP = 1.0,
    seed: options.Seed = 0,
    tokenizer: options.Tokenizer = None,
    vqgan: options.Vqgan = None,
    image_size: options.ImageSize = None,
    bin_span: options.BinSpan = None,
    code_image_size: Annotated[int | None, Option(help="8 x the side of a grid of image codes.")] = None,
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = None,
    decoder: options.Decoder = "auto",
    kernels: options.Kernels = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Answer a file of rows, or one question."""
    decoding = _decoding(context)
    if (input is None) == (instruction is None) or (input and (image or option)):
        raise UserError("give either --input, or --instruction with its --image and --option")

    from mi_fast import load
    from mi_fast.data.splits import files_for
    from mi_fast.evaluation.predict import Asking

    asking = Asking(decoding, instruction_index, top)
    files = files_for(input, ["test", "text_test"]) if input else []
    _use_kernels(kernels)
    loaded = load(
        model, tokenizer=tokenizer, vqgan=vqgan, image_size=image_size, bin_span=bin_span,
        code_image_size=code_image_size, precision=precision, decoder=decoder, batch_size=batch_size,
    )  # fmt: skip
    if input:
        dataset = loaded.predictor.open(input, files, instructions, image_root, needs_target=False)
        loaded.answer_file(dataset, asking, output, overwrite=overwrite)
    else:
        row = {"instruction": instruction, "image": image and str(image), "options": option}
        loaded.answer_question(row, image_root, asking, output, overwrite=overwrite)


@app.command()
def evaluate(
    context: typer.Context,
    data: options.TestData,
    output: Annotated[Path, Option(help="The folder for predictions.jsonl and scores.json.")],
    model: options.Model = DEFAULT_MODEL,
    tasks: options.TestTasks = None,
    max_rows_per_task: Annotated[int | None, Option(min=1, help="A seeded sample of each task.")] = None,
    image_root: options.ImageRoot = None,
    instructions: options.Instructions = None,
    gpus: options.Gpus = None,
    decode: options.Decode = "free",
    beam: options.Beam = 1,
    max_tokens: options.MaxTokens = None,
    min_tokens: options.MinTokens = 1,
    no_repeat_ngram: options.NoRepeatNgram = 0,
    length_penalty: options.LengthPenalty = 1.0,
    renormalise: options.Renormalise = False,
    sample: options.Sample = False,
    temperature: options.Temperature = 1.0,
    top_k: options.TopK = 0,
    top_p: options.TopP = 1.0,
    seed: options.Seed = 0,
    tokenizer: options.Tokenizer = None,
    vqgan: options.Vqgan = None,
    image_size: options.ImageSize = None,
    bin_span: options.BinSpan = None,
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = None,
    decoder: options.Decoder = "auto",
    kernels: options.Kernels = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Run every instruction of every task, and score the answers. The same command again resumes."""
    decoding = _decoding(context)
    predictor, dataset, rows, described, ranks = load_test_rows(context)

    from mi_fast.data.rows import say_unused
    from mi_fast.evaluation.evaluate import Evaluation
    from mi_fast.evaluation.scoring import print_scores

    evaluation = Evaluation(dataset, rows)
    say_unused(evaluation.unused_keys)
    print_scores(evaluation.run(predictor, output, decoding, described, ranks, overwrite=overwrite))


@app.command()
def score(
    predictions: Annotated[Path, typer.Argument(help="A predictions file, from any model.")],
    as_json: options.AsJson = False,
) -> None:
    """Score a file of predictions."""
    from mi_fast.evaluation.scoring import print_scores, score_file

    scores = score_file(predictions / PREDICTIONS_FILE if predictions.is_dir() else predictions)
    if as_json:
        show(json.dumps(scores, indent=2))
    else:
        print_scores(scores)
