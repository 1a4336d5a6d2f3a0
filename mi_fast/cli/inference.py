"""`predict`, `evaluate` and `score`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mi_fast.cli import options
from mi_fast.cli.flag_groups import ComputeFlags, ModelFlags, RowFlags, SearchFlags
from mi_fast.cli.grouping import with_flag_groups
from mi_fast.cli.measuring import TEST_SPLITS, RowChoice, load_setting
from mi_fast.evaluation.files import PREDICTIONS_FILE
from mi_fast.models.families import DEFAULT_MODEL, read_stored_model
from mi_fast.runtime.console import show
from mi_fast.runtime.errors import UserError

app = typer.Typer()


@dataclass(frozen=True)
class QuestionFlags:
    """One row, given on the command line."""

    instruction: Annotated[str | None, Option(help="Ask one question instead of reading rows.")] = None
    image: Annotated[Path | None, Option(help="That question's picture.")] = None
    option: Annotated[list[str] | None, Option(help="One of that question's options; repeat it.")] = None

    def check_goes_with(self, input_file: Path | None) -> None:
        if input_file is None:
            fits = self.instruction is not None
        else:
            fits = self.instruction is None and not self.image and not self.option
        if not fits:
            raise UserError("give either --input, or --instruction with its --image and --option")

    def record(self) -> dict[str, object]:
        image = str(self.image) if self.image else None
        return {"instruction": self.instruction, "image": image, "options": self.option}


@app.command()
@with_flag_groups
def predict(
    *,
    model: options.Model = DEFAULT_MODEL,
    input: Annotated[Path | None, Option(help="A file of rows.")] = None,
    output: Annotated[Path | None, Option(help="The JSONL file to write. [default: standard output]")] = None,
    question: QuestionFlags,
    instruction_index: Annotated[int, Option(min=0, help="Which of a task's instructions to use.")] = 0,
    top: Annotated[
        int | None,
        Option(min=1, help="List only the N best options. With many options this is much faster, and as exact."),
    ] = None,
    row_flags: RowFlags,
    decode: options.Decode = "rank",
    search_flags: SearchFlags,
    model_flags: ModelFlags,
    code_image_size: Annotated[int | None, Option(help="8 x the side of a grid of image codes.")] = None,
    compute_flags: ComputeFlags,
    overwrite: options.Overwrite = False,
) -> None:
    """Answer a file of rows, or one question."""
    decoding = search_flags.decoding(decode)
    question.check_goes_with(input)

    from mi_fast.data.splits import files_for
    from mi_fast.evaluation.predict import Model
    from mi_fast.evaluation.predict_results import Asking
    from mi_fast.runtime.devices import local_device, select_kernels

    asking = Asking(decoding, instruction=instruction_index, top=top)
    files = files_for(input, TEST_SPLITS) if input else []
    device = local_device()
    select_kernels(compute_flags.kernels, device)
    choice = model_flags.choice(model, code_image_size)
    answerer = read_stored_model(choice).answerer(device, compute_flags.compute())
    if input:
        dataset = answerer.open(input, files, row_flags.instructions, row_flags.image_root, needs_target=False)
        Model(answerer).answer_file(dataset, asking, output, overwrite=overwrite)
    else:
        Model(answerer).answer_question(question.record(), row_flags.image_root, asking, output, overwrite=overwrite)


@app.command()
@with_flag_groups
def evaluate(
    context: typer.Context,
    *,
    data: options.TestData,
    output: Annotated[Path, Option(help="The folder for predictions.jsonl and scores.json.")],
    model: options.Model = DEFAULT_MODEL,
    tasks: options.TestTasks = None,
    max_rows_per_task: Annotated[int | None, Option(min=1, help="A seeded sample of each task.")] = None,
    row_flags: RowFlags,
    gpus: options.Gpus = None,
    decode: options.Decode = "free",
    search_flags: SearchFlags,
    model_flags: ModelFlags,
    compute_flags: ComputeFlags,
    overwrite: options.Overwrite = False,
) -> None:
    """Run every instruction of every task, and score the answers. The same command again resumes."""
    decoding = search_flags.decoding(decode)
    rows = RowChoice(data=data, flags=row_flags, tasks=tasks, max_rows_per_task=max_rows_per_task, seed=decoding.seed)
    choice = model_flags.choice(model)
    setting = load_setting(context, choice, rows, compute_flags, gpus=gpus, output=output, overwrite=overwrite)

    from mi_fast.data.rows import say_unused
    from mi_fast.evaluation.evaluate import Evaluation
    from mi_fast.evaluation.score_tables import print_scores

    evaluation = Evaluation(setting.dataset, setting.rows, origin_of=setting.origin_of)
    say_unused(evaluation.unused_keys)
    scores = evaluation.run(setting.answerer, output, decoding, setting.model, setting.ranks, overwrite=overwrite)
    print_scores(scores)


@app.command()
def score(
    predictions: Annotated[Path, typer.Argument(help="A predictions file, from any model.")],
    as_json: options.AsJson = False,
) -> None:
    """Score a file of predictions."""
    from mi_fast.evaluation.score_tables import print_scores
    from mi_fast.evaluation.scoring import score_file

    file = predictions / PREDICTIONS_FILE if predictions.is_dir() else predictions
    scores = score_file(file)
    if as_json:
        show(json.dumps(scores.to_json(), indent=2))
    else:
        print_scores(scores)
