"""Makes the data, trains, evaluates with and without the pictures, and prints the scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.pictures import ImageError, Picture
from mi_fast.data.splits import files_for
from mi_fast.demo.data import make_demo_data
from mi_fast.demo.origin import data_origin
from mi_fast.demo.recipe import DEMO_RECIPE
from mi_fast.evaluation.descriptions import precision_for
from mi_fast.evaluation.evaluate import Evaluation, select_rows
from mi_fast.evaluation.score_tables import whose
from mi_fast.models.decoding import Decoding
from mi_fast.models.families import Compute, ModelChoice
from mi_fast.models.ofa.stored import StoredOFA
from mi_fast.report.page import write_report
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.ranks import join_ranks
from mi_fast.schema.scores import StoredScores
from mi_fast.training.config import read_config
from mi_fast.training.run import train

_SPLITS = {"trained": ["valid"], "held-out": ["test", "text_test"]}
_ROWS_PER_TASK = 150


class Comparison(NamedTuple):
    """Two evaluations of the same rows."""

    seen: StoredScores
    blacked_out: StoredScores


class _BlackDecoder(PillowDecoder):
    """Sizes still come from the files, so boxes keep their frame."""

    def decode(self, pictures: Sequence[Picture]) -> tuple[Tensor, dict[int, ImageError]]:
        pixels, faults = super().decode(pictures)
        return pixels.zero_(), faults


def compare(model: Path, data: Path, splits: Sequence[str], output: Path, *, overwrite: bool = False) -> Comparison:
    """Evaluates into `output`, and with the pictures blacked out into `<output>-blacked-out`."""
    ranks = join_ranks()
    stored = StoredOFA(ModelChoice(str(model)))
    identity = stored.identity()
    precision = precision_for(output, "auto", identity, overwrite=overwrite)
    answerer = stored.answerer(ranks.device, Compute(precision=precision))
    dataset = answerer.open(data, files_for(data, splits))
    rows = select_rows(dataset, tasks=None, cap=_ROWS_PER_TASK, seed=0)
    evaluation = Evaluation(dataset, rows, origin_of=data_origin)
    seen = evaluation.run(answerer, output, Decoding("free"), identity, ranks, overwrite=overwrite)

    answerer.image_decoder = _BlackDecoder(answerer.settings.image_size, ranks.device)
    blind_output = output.with_name(f"{output.name}-blacked-out")
    blind_identity = identity | {"images": "blacked out"}
    blacked_out = evaluation.run(answerer, blind_output, Decoding("free"), blind_identity, ranks, overwrite=overwrite)
    return Comparison(seen=seen, blacked_out=blacked_out)


def _figures(*values: float | None) -> list[str]:
    return ["-" if value is None else f"{value:.1f}" for value in values]


def _print_comparisons(comparisons: Mapping[str, Comparison]) -> None:
    by_task = []
    overall = []
    for kind, (seen, blacked_out) in comparisons.items():
        for name, task in seen.tasks.items():
            baseline = task.baseline.score if task.baseline else None
            figures = _figures(task.mean, task.std, baseline, blacked_out.tasks[name].mean)
            by_task.append([kind, name, task.rows, task.metric, *figures])
        aggregates = _figures(seen.aggregate, seen.baseline_aggregate, blacked_out.aggregate)
        sensitivity = ["meaningless"] if seen.sensitivity_is_meaningless else _figures(seen.sensitivity)
        overall.append([kind, *aggregates, *sensitivity])
    any_scores = next(iter(comparisons.values())).seen
    title = f"Scores on unseen scenes, over each task's instructions. {whose(any_scores.model, any_scores.decoding)}"
    columns = ("tasks", "task", "rows", "metric", "score", "std", "blind", "blacked out")
    print_table(columns, by_task, title=title)
    print_table(("tasks", "aggregate", "blind", "blacked out", "Sensitivity"), overall)


def run_demo(output: Path, overrides: Mapping[str, Any], scenes: int | None = None, *, overwrite: bool = False) -> None:
    """`overrides` are training keys. The same call again resumes."""
    places = {"data": output / "data", "output": output / "run"}
    given = places.keys() & overrides.keys()
    if given:
        raise UserError(f"the demo sets {min(given)} itself; choose its folder with --output, or use `mi-fast train`")
    config = read_config(DEMO_RECIPE, {**overrides, **places})
    data = make_demo_data(output, scenes, overwrite=overwrite)
    model = train(config, overwrite=overwrite, origin_of=data_origin)
    folder = output / "evaluation"
    comparisons = {}
    for kind, splits in _SPLITS.items():
        comparisons[kind] = compare(model, data, splits, folder / kind, overwrite=overwrite)
    _print_comparisons(comparisons)
    say(f"The predictions and scores are in {folder}")
    write_report([output], output / "report.html", overwrite=True)  # It is made again from the results above.
