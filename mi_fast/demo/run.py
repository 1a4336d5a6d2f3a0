"""Makes the data, trains, evaluates with and without the pictures, and prints the scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.pictures import ImageError, Picture
from mi_fast.data.splits import files_for
from mi_fast.demo.chance import chance_scores
from mi_fast.demo.data import make_demo_data
from mi_fast.evaluation.descriptions import describe_model, precision_for
from mi_fast.evaluation.evaluate import Evaluation, select_rows
from mi_fast.evaluation.files import PREDICTIONS_FILE
from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.report.page import write_report
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.ranks import join_ranks
from mi_fast.training.config import read_config
from mi_fast.training.run import train

_SPLITS = {"trained": ["valid"], "held-out": ["test", "text_test"]}
_ROWS_PER_TASK = 150


class Comparison(NamedTuple):
    """Two `scores.json` on the same rows, and chance by task."""

    seen: dict[str, Any]
    blacked_out: dict[str, Any]
    chance: dict[str, float]


class _BlackDecoder(PillowDecoder):
    """Sizes still come from the files, so boxes keep their frame."""

    def decode(self, pictures: Sequence[Picture]) -> tuple[Tensor, dict[int, ImageError]]:
        pixels, faults = super().decode(pictures)
        return pixels.zero_(), faults


def compare(model: Path, data: Path, splits: Sequence[str], output: Path, *, overwrite: bool = False) -> Comparison:
    """Evaluates into `output`, and with the pictures blacked out into `<output>-blacked-out`."""
    ranks, bundle = join_ranks(), read_model(str(model), None)
    described = describe_model(str(model), bundle)
    predictor = Predictor(bundle, ranks.device, precision_for(output, "auto", described, overwrite=overwrite))
    dataset = predictor.open(data, files_for(data, splits))
    evaluation = Evaluation(dataset, select_rows(dataset, None, _ROWS_PER_TASK, seed=0))
    seen = evaluation.run(predictor, output, Decoding("free"), described, ranks, overwrite=overwrite)

    predictor.image_decoder = _BlackDecoder(bundle.settings.image_size, ranks.device)
    blind_output, blind = output.with_name(f"{output.name}-blacked-out"), described | {"images": "blacked out"}
    blacked_out = evaluation.run(predictor, blind_output, Decoding("free"), blind, ranks, overwrite=overwrite)
    return Comparison(seen, blacked_out, chance_scores(output / PREDICTIONS_FILE))


def _figures(*values: float | None) -> list[str]:
    return ["-" if value is None else f"{value:.1f}" for value in values]


def _print_comparisons(comparisons: Mapping[str, Comparison]) -> None:
    by_task, overall = [], []
    for kind, (seen, blacked_out, chance) in comparisons.items():
        for name, task in seen["tasks"].items():
            figures = _figures(task["mean"], task["std"], chance[name], blacked_out["tasks"][name]["mean"])
            by_task.append([kind, name, task["metric"], *figures])
        overall.append([kind, *_figures(seen["aggregate"], blacked_out["aggregate"], seen["sensitivity"])])
    columns = ("tasks", "task", "metric", "score", "std", "chance", "blacked out")
    print_table(columns, by_task, "Scores on unseen scenes, over each task's instructions")
    print_table(("tasks", "aggregate", "blacked out", "Sensitivity"), overall)


def run_demo(output: Path, overrides: Mapping[str, Any], scenes: int | None = None, *, overwrite: bool = False) -> None:
    """`overrides` are training keys. The same call again resumes."""
    places = {"data": output / "data", "output": output / "run"}
    if given := places.keys() & overrides.keys():
        raise UserError(f"the demo sets {min(given)} itself; choose its folder with --output, or use `mi-fast train`")
    config = read_config("demo", {**overrides, **places})
    data = make_demo_data(output, scenes, overwrite=overwrite)
    model = train(config, overwrite=overwrite)
    folder = output / "evaluation"
    _print_comparisons(
        {kind: compare(model, data, splits, folder / kind, overwrite=overwrite) for kind, splits in _SPLITS.items()}
    )
    say(f"The predictions and scores are in {folder}")
    write_report([output], output / "report.html", overwrite=True)  # It only shows the results above.
