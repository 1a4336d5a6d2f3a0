"""`score` and `compare`. Neither needs a model, or torch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mi_fast.cli import options
from mi_fast.cli.flag_groups import RowFlags
from mi_fast.cli.grouping import with_flag_groups
from mi_fast.cli.measuring import TEST_SPLITS
from mi_fast.runtime.console import show
from mi_fast.runtime.errors import UserError
from mi_fast.schema.scores import AnswerRule, StoredScores

if TYPE_CHECKING:
    from mi_fast.evaluation.predictions import Lines

app = typer.Typer()


@dataclass(frozen=True)
class DataFlags:
    """The rows that complete a file's lines."""

    data: Annotated[
        Path | None,
        Option(help="The rows that were answered. Lines then need only task, id, instruction and prediction."),
    ] = None
    tasks: options.TestTasks = None
    max_rows_per_task: Annotated[int | None, Option(min=1, help="The seeded sample that was answered.")] = None
    seed: Annotated[int, Option(min=0, help="That sample's seed.")] = 0
    box_convention: Annotated[
        str | None,
        Option(
            help="Of boxes in text, as given to `render`: 0-1000, 0-1000-yx, 0-100, fractions or pixels. "
            "Boxes that are lists of numbers are in pixels. [default: 0-1000]"
        ),
    ] = None
    output: Annotated[
        Path | None, Option(help="A folder for the completed lines and the scores, which `compare` and `report` take.")
    ] = None


def _check_none_is_set(flags: DataFlags | RowFlags) -> None:
    for name, default in vars(type(flags)()).items():
        if getattr(flags, name) != default:
            raise UserError(f"--{name.replace('_', '-')} needs --data")


def _score_on_data(
    given: "Lines", data: Path, flags: DataFlags, row_flags: RowFlags, *, name: str | None, overwrite: bool
) -> StoredScores:
    from itertools import chain

    from mi_fast.benchmark.built_ins import BUILT_INS
    from mi_fast.data.dataset import open_dataset
    from mi_fast.data.fingerprints import input_files
    from mi_fast.data.splits import files_for
    from mi_fast.demo.origin import data_origin
    from mi_fast.evaluation.completion import CompletedLines
    from mi_fast.evaluation.descriptions import describe_rows
    from mi_fast.evaluation.evaluate import select_rows
    from mi_fast.evaluation.outside import score_lines, store
    from mi_fast.evaluation.text_boxes import TextBoxes
    from mi_fast.runtime.outputs import Guard

    text_boxes = TextBoxes(flags.box_convention)
    dataset = open_dataset(data, files_for(data, TEST_SPLITS), settings=row_flags.settings(), built_ins=BUILT_INS)
    rows = select_rows(dataset, options.names(flags.tasks), flags.max_rows_per_task, flags.seed)
    origin = data_origin(dataset)
    lines = CompletedLines(given, dataset, rows, origin=origin, text_boxes=text_boxes)
    scores = score_lines(lines, name=name, data=describe_rows(dataset, rows, origin))
    if flags.output is None:
        return scores
    guard = Guard(chain([given.path], input_files(dataset)), overwrite=overwrite)
    return store(scores, lines, flags.output, guard)


@app.command()
@with_flag_groups
def score(
    predictions: Annotated[Path, Argument(help="A predictions file from any model, or an evaluation's folder.")],
    *,
    data_flags: DataFlags,
    row_flags: RowFlags,
    answer_rule: Annotated[
        AnswerRule | None,
        Option(
            help="find scores the answer that is found in a chat model's text, and gives the strict score beside it; "
            "strict scores the whole text, as the paper does. [default: an evaluation's own, else find]"
        ),
    ] = None,
    name: Annotated[
        str | None, Option(help="The model's name. [default: an evaluation's own, else the file's]")
    ] = None,
    classes: Annotated[bool, Option("--classes", help="Also print precision, recall and F1 by class.")] = False,
    as_json: options.AsJson = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a file of predictions."""
    from mi_fast.evaluation.outside import score_lines
    from mi_fast.evaluation.predictions import Lines
    from mi_fast.evaluation.results import predictions_file
    from mi_fast.evaluation.score_tables import print_classes, print_scores

    lines = Lines(predictions_file(predictions), answer_rule)
    if data_flags.data:
        scores = _score_on_data(lines, data_flags.data, data_flags, row_flags, name=name, overwrite=overwrite)
    else:
        _check_none_is_set(data_flags)
        _check_none_is_set(row_flags)
        scores = score_lines(lines, name=name)

    if as_json:
        show(json.dumps(scores.to_json(), indent=2))
        return
    print_scores(scores)
    if classes:
        print_classes(scores)


@app.command()
def compare(
    a: Annotated[Path, Argument(metavar="A", help="An evaluation's folder, or a predictions file with references.")],
    b: Annotated[Path, Argument(metavar="B", help="Another of the same rows. Differences are B minus A.")],
    as_json: options.AsJson = False,
) -> None:
    """Test whether B is better than A, and steadier: paired differences, by task and overall."""
    from mi_fast.evaluation import comparison
    from mi_fast.evaluation.comparison_tables import print_comparison
    from mi_fast.evaluation.pairing import Evaluated

    found = comparison.compare(Evaluated.read(a), Evaluated.read(b))
    if as_json:
        show(json.dumps(asdict(found), indent=2))
    else:
        print_comparison(found)
