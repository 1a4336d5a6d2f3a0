"""`predict` and `evaluate`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from mi_fast.cli import options
from mi_fast.cli.flag_groups import ComputeFlags, ModelFlags, RowFlags, SearchFlags
from mi_fast.cli.grouping import with_flag_groups
from mi_fast.cli.measuring import TEST_SPLITS, RowChoice, load_setting
from mi_fast.models.decoding import Mode
from mi_fast.models.families import DEFAULT_MODEL, ModelChoice, read_stored_model
from mi_fast.models.placement import device_for
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.outputs import Output
from mi_fast.schema.rows import Record

if TYPE_CHECKING:
    from mi_fast.models.answerer import Answerer

STANDARD_INPUT = "-"

app = typer.Typer()


@dataclass(frozen=True)
class QuestionFlags:
    """One row, given on the command line. With `--input -` they hold for every line."""

    image: Annotated[Path | None, Option(help="The question's picture.")] = None
    option: Annotated[list[str] | None, Option(help="One of the question's options; repeat it.")] = None
    region: Annotated[
        str | None, Option(metavar="X0,Y0,X1,Y1", help="The box, in pixels, that <REGION> stands for in the question.")
    ] = None
    answer: Annotated[
        Output | None, Option(help="The kind of answer that the question asks for, as a row's `output` does.")
    ] = None

    def record(self) -> Record:
        """The keys that the flags give."""
        image = str(self.image) if self.image else None
        record = {"image": image, "options": self.option, "region": self._box(), "output": self.answer}
        return {key: value for key, value in record.items() if value}

    def _box(self) -> list[float] | None:
        from mi_fast.data.box_input import boxes_in_text

        if self.region is None:
            return None
        boxes = boxes_in_text(self.region) or []
        if len(boxes) != 1:
            raise UserError(f"--region is four numbers, such as 12,30,250,199, not {brief(self.region)}")
        return boxes[0]


def _answerer_for(choice: ModelChoice, flags: ComputeFlags) -> tuple["Answerer", dict[str, Any]]:
    """The model on this process's device, and its identity if it is a chat model, whose work resumes."""
    stored = read_stored_model(choice, flags.compute())
    device = device_for(choice.name)
    flags.select_kernels(choice.name, device)
    answerer = stored.answerer(device, flags.compute())
    return answerer, stored.identity() if answerer.is_chat else {}


@app.command()
@with_flag_groups
def predict(
    *,
    model: options.Model = DEFAULT_MODEL,
    input: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="A file of rows, or a folder of them. With -, each JSON line of standard input is answered as it "
            "arrives; with --image too, a line may be a plain question. [default: one question, --instruction]",
        ),
    ] = None,
    output: Annotated[Path | None, Option(help="The JSONL file to write. [default: standard output]")] = None,
    question: QuestionFlags,
    draw: Annotated[
        Path | None,
        Option(
            help="Draw each row's boxes on its picture, into this folder or, for one row, this .png file. "
            "The answer is pink, the prompt's boxes are blue and the right ones green."
        ),
    ] = None,
    show_prompt: Annotated[
        bool, Option("--show-prompt", help="Add `prompt` to each result: exactly what the model was given.")
    ] = False,
    instruction_index: Annotated[int, Option(min=0, help="Which of a task's instructions to use.")] = 0,
    top: Annotated[
        int | None,
        Option(min=1, help="List only the N best options. With many options this is much faster, and as exact."),
    ] = None,
    row_flags: RowFlags,
    decode: Annotated[
        Mode | None, Option(help="How a row with options is answered. [default: rank; free for openai:NAME]")
    ] = None,
    search_flags: SearchFlags,
    model_flags: ModelFlags,
    code_image_size: Annotated[int | None, Option(help="8 x the side of a grid of image codes.")] = None,
    compute_flags: ComputeFlags,
    overwrite: options.Overwrite = False,
) -> None:
    """Answer one question, a file of rows, or lines as they arrive."""
    decoding = search_flags.decoding(decode or "rank")
    settings = row_flags.settings()
    record = question.record()
    data = Path(input) if input and input != STANDARD_INPUT else None
    if (data and record) or (not input and settings.instruction is None):
        raise UserError("give either --input, or --instruction with its --image, --option, --region and --answer")

    from mi_fast.data.splits import files_for
    from mi_fast.evaluation.predict import Model
    from mi_fast.evaluation.predict_files import answer_file, answer_question
    from mi_fast.evaluation.predict_results import Asking, Destination, usual_decode
    from mi_fast.evaluation.predict_stream import answer_stream

    asking = Asking(decoding, instruction=instruction_index, top=top, show_prompt=show_prompt)
    destination = Destination(output=output, draw=draw, overwrite=overwrite)
    files = files_for(data, TEST_SPLITS) if data else []
    answerer, identity = _answerer_for(model_flags.choice(model, code_image_size), compute_flags)
    asking = replace(asking, decoding=replace(decoding, decode=decode or usual_decode(answerer)))
    answerer.check_decoding(asking.decoding)
    loaded = Model(answerer)
    if data:
        dataset = answerer.open(data, files, settings, needs_target=False)
        answer_file(loaded, identity, dataset, asking, destination)
    elif input == STANDARD_INPUT:
        if answer_stream(loaded, record, settings, asking, destination):
            raise typer.Exit(1)
    else:
        rows = loaded.row_maker(settings).rows(record | {"instruction": settings.instruction}, "the question")
        answer_question(loaded, rows, asking, destination)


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
