"""Text-to-image attention: the share of its attention that a prompt's text gives to the picture, in the encoder."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mi_fast.data.dataset import Dataset
from mi_fast.data.drawings import is_drawing, to_png
from mi_fast.data.fingerprints import input_files
from mi_fast.data.pictures import decode_picture, open_picture
from mi_fast.evaluation.descriptions import Description, describe_data, describe_predictor, differences
from mi_fast.evaluation.evaluate import every_instruction, written_prompt
from mi_fast.evaluation.files import ANALYSIS_FORMAT_VERSION, ATTENTION_FILE, HEAT_MAPS_FOLDER, heat_map_file
from mi_fast.evaluation.heat_maps import draw_layers, overlay
from mi_fast.models.ofa.batches.batch import Prompts
from mi_fast.models.ofa.decoding.predictor import Predictor, Request
from mi_fast.models.ofa.network.encoder import EncoderLayer
from mi_fast.models.ofa.network.ofa import OFA
from mi_fast.runtime.console import print_table, progress
from mi_fast.runtime.devices import explaining_memory
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic, read_json_object, replacing_last, sole_user
from mi_fast.runtime.outputs import Guard, check_all_ours
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.rows import Row

_HEAT_MAP_NAME = re.compile(r"\d+(-layers)?\.png")
_ROUNDING = 1e-4


def patch_attention(model: OFA, features: Tensor, prompts: Prompts) -> Tensor:
    """fp32 [prompts, layers, heads, patches]: each patch's weight, averaged over the prompt's text tokens.

    Every prompt must have a picture. The fused op never holds its weights, so the text queries' rows are computed
    again here, for one prompt and layer at a time.
    """
    patches, spans = prompts.grid**2, list(pairwise(prompts.starts.tolist()))
    projected: list[Tensor] = []
    by_layer: list[Tensor] = []

    def measure(layer: EncoderLayer, inputs: tuple[Any, ...], _: object) -> None:
        _, _, absolute, _ = inputs
        attention, bias = layer.self_attn, layer.bias(absolute, prompts.grid)
        queries, keys, _ = projected.pop().unflatten(1, (3, attention.heads, -1)).permute(1, 2, 0, 3)
        weights = []
        for first, end in spans:
            scores = attention.scale * queries[:, first + patches : end].float() @ keys[:, first:end].float().mT
            scores += bias[:, patches : end - first, : end - first]
            weights.append(scores.softmax(-1)[:, :, :patches].mean(1))
        by_layer.append(torch.stack(weights))

    with ExitStack() as hooks, torch.inference_mode():
        for layer in model.parts(EncoderLayer):
            hooks.enter_context(layer.self_attn.qkv_proj.register_forward_hook(lambda _, __, y: projected.append(y)))
            hooks.enter_context(layer.register_forward_hook(measure))
        model.encode(features, prompts)
        return torch.stack(by_layer, 1)


@dataclass
class _Sums:
    """Over a task's prompts."""

    prompts: int = 0
    uniform: float = 0.0
    per_head: Any = 0.0  # [layers, heads]

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.prompts + other.prompts, self.uniform + other.uniform, self.per_head + other.per_head)


def _request(row: Row, instructions: int | None = None) -> Request:
    return Request(row, every_instruction(row)[:instructions], 0, False, False)


def _measured(predictor: Predictor, requests: Iterator[Request]) -> Iterator[tuple[Row, np.ndarray, float]]:
    """For each prompt: its row, `patch_attention`, and the patches' share of its tokens."""
    with explaining_memory(f"lower the batch size from {predictor.batch_size}"):
        for batch, features, prompts in predictor.encoder_inputs(requests):
            weights = patch_attention(predictor.model, features, prompts).cpu().numpy()
            if not np.isfinite(weights).all():
                raise UserError("the attention weights are not finite; try --precision fp32")
            shares = (prompts.grid**2 / prompts.starts.diff()).tolist()
            yield from zip((request.row for request in batch), weights, shares)


def _summary(tasks: Sequence[_Sums]) -> dict[str, Any]:
    """Each task counts once, however many rows it has."""
    per_head = np.mean([task.per_head / task.prompts for task in tasks], axis=0)
    uniform = float(np.mean([task.uniform / task.prompts for task in tasks]))
    described = {"prompts": sum(task.prompts for task in tasks), "uniform": uniform}
    return described | {"per_layer": per_head.mean(1).tolist(), "per_head": per_head.tolist()}


def _example_rows(dataset: Dataset, rows: np.ndarray, count: int) -> list[int]:
    """The tasks take turns."""
    by_task = dataset.rows_by_task(rows).values()
    return [int(own[turn]) for turn in range(count) for own in by_task if turn < len(own)][:count]


def _draw_examples(predictor: Predictor, rows: Sequence[Row], folder: Path) -> list[dict[str, Any]]:
    examples, grid = [], predictor.settings.grid
    folder.mkdir()
    for number, (row, weights, _) in enumerate(_measured(predictor, (_request(row, 1) for row in rows))):
        assert row.image is not None
        picture = decode_picture(open_picture(row.image))
        layers = weights.mean(1).reshape(-1, grid, grid)
        (folder / heat_map_file(folder, number).name).write_bytes(to_png(overlay(picture, layers.mean(0))))
        draw_layers(picture, layers, folder / heat_map_file(folder, number, by_layer=True).name)
        prompt = written_prompt(row, every_instruction(row)[0])
        examples.append({"task": row.task, "id": row.id, "prompt": prompt, "per_layer": layers.sum((1, 2)).tolist()})
    return examples


def _is_attention(path: Path) -> bool:
    return {"format_version", "per_head", "examples", "model", "data"} <= read_json_object(path).keys()


def _finished_result(output: Path, guard: Guard) -> dict[str, Any]:
    """Empty if there is none. Refuses a folder in which other files are in the way."""
    is_finished = guard.holds_result(output / ATTENTION_FILE, _is_attention)
    stored = read_json_object(output / ATTENTION_FILE) if is_finished else {}
    listed = {
        heat_map_file(output, number, by_layer=by_layer)
        for number in range(len(stored.get("examples", ())))
        for by_layer in (False, True)
    }

    def is_heat_map(path: Path) -> bool:
        guard.check_not_input(path)
        return path in listed or (_HEAT_MAP_NAME.fullmatch(path.name) is not None and is_drawing(path))

    check_all_ours(output / HEAT_MAPS_FOLDER, is_heat_map)
    return stored


def _is_same(stored: dict[str, Any], summary: dict[str, Any]) -> bool:
    """But for rounding, which the batches and the number of ranks decide."""
    before, after = np.array(stored["per_head"]), np.array(summary["per_head"])
    return before.shape == after.shape and np.allclose(before, after, rtol=0, atol=_ROUNDING)


def _measure_share(predictor: Predictor, dataset: Dataset, rows: np.ndarray, ranks: Ranks) -> dict[str, _Sums]:
    share = np.array_split(rows[np.argsort(dataset.image_keys(rows), kind="stable")], ranks.count)[ranks.rank]
    sums: dict[str, _Sums] = {}
    with progress("Measuring attention", len(rows)) as advance:

        def requests() -> Iterator[Request]:
            for index in share.tolist():
                yield _request(dataset[index])
                advance(ranks.count)

        for row, weights, uniform in _measured(predictor, requests()):
            sums[row.task] = sums.get(row.task, _Sums()) + _Sums(1, uniform, weights.sum(-1, np.float64))
    return sums


def analyse_attention(
    predictor: Predictor,
    dataset: Dataset,
    rows: np.ndarray,
    output: Path,
    model: Description,
    ranks: Ranks,
    heat_maps: int,
    *,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measures every instruction of those rows that have a picture, and writes attention.json and the heat maps."""
    rows = rows[[dataset.size_hint(index)[1] for index in rows.tolist()]]
    if not len(rows):
        raise UserError(f"{dataset.files[0].path}: none of the chosen rows has an image to attend to")
    guard = Guard(input_files(dataset), overwrite=overwrite)
    shown = [dataset[index] for index in _example_rows(dataset, rows, heat_maps)]

    def begin() -> Description:
        description = {"model": describe_predictor(model, predictor), "data": describe_data(dataset, rows)}
        if stored := _finished_result(output, guard):
            found = differences(stored, description)
            if len(stored["examples"]) != len(shown):
                found.append("the number of heat maps")
            if found:
                guard.check_may_differ(output, ", ".join(found))
        return description

    def finish(shares: list[dict[str, _Sums]], description: Description) -> dict[str, Any]:
        names = sorted({name for share in shares for name in share})
        tasks = {name: sum((share[name] for share in shares if name in share), _Sums()) for name in names}
        summary = _summary(list(tasks.values()))
        if (stored := _finished_result(output, guard)) and not _is_same(stored, summary):
            guard.check_may_differ(output, "its figures")
        with ExitStack() as last, atomic(output / HEAT_MAPS_FOLDER) as folder:
            result = {
                "format_version": ANALYSIS_FORMAT_VERSION,
                **summary,
                "tasks": {name: _summary([task]) for name, task in tasks.items()},
                "examples": _draw_examples(predictor, shown, folder),
                **description,
            }
            last.enter_context(replacing_last(output / ATTENTION_FILE, result))
        return result

    with ExitStack() as stack:
        ranks.first(lambda: stack.enter_context(sole_user(output)))
        description = ranks.first(begin)
        shares = ranks.each(lambda: _measure_share(predictor, dataset, rows, ranks))
        return ranks.first(lambda: finish(shares, description))


def print_attention(result: dict[str, Any]) -> None:
    layers = [
        [number, *(f"{share:.3f}" for share in (mean, min(heads), max(heads)))]
        for number, (mean, heads) in enumerate(zip(result["per_layer"], result["per_head"]), 1)
    ]
    print_table(
        ("layer", "text-to-image attention", "lowest head", "highest head"),
        [*layers, ["if uniform", f"{result['uniform']:.3f}", "", ""]],
    )
