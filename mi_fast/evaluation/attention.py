"""Text-to-image attention: the share of its attention that a prompt's text gives to the picture, in the encoder."""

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
from mi_fast.data.pictures import decode_picture, open_picture
from mi_fast.data.rows import Row
from mi_fast.decoding.predictor import Predictor, Request
from mi_fast.evaluation.evaluate import describe_data, every_instruction, written_prompt
from mi_fast.evaluation.files import ANALYSIS_FORMAT_VERSION, ATTENTION_FILE, HEAT_MAPS_FOLDER, heat_map_file
from mi_fast.evaluation.heat_maps import draw_layers, overlay
from mi_fast.model.encoder import EncoderLayer
from mi_fast.model.ofa import OFA
from mi_fast.runtime.batch import Prompts
from mi_fast.runtime.console import print_table, progress
from mi_fast.runtime.devices import explaining_memory
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic, remove, sole_user, write_json
from mi_fast.runtime.ranks import Ranks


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


def _draw_examples(predictor: Predictor, rows: Sequence[Row], output: Path) -> list[dict[str, Any]]:
    examples, grid = [], predictor.settings.grid
    with atomic(output / HEAT_MAPS_FOLDER) as folder:
        folder.mkdir()
        for number, (row, weights, _) in enumerate(_measured(predictor, (_request(row, 1) for row in rows))):
            assert row.image is not None
            picture = decode_picture(open_picture(row.image, row.upright))
            layers = weights.mean(1).reshape(-1, grid, grid)
            overlay(picture, layers.mean(0)).save(folder / heat_map_file(output, number).name)
            draw_layers(picture, layers, folder / heat_map_file(output, number, by_layer=True).name)
            prompt = written_prompt(row, every_instruction(row)[0])
            examples.append(
                {"task": row.task, "id": row.id, "prompt": prompt, "per_layer": layers.sum((1, 2)).tolist()}
            )
    return examples


def analyse_attention(
    predictor: Predictor,
    dataset: Dataset,
    rows: np.ndarray,
    output: Path,
    model: dict[str, Any],
    ranks: Ranks,
    heat_maps: int,
) -> dict[str, Any]:
    """Measures every instruction of those rows that have a picture, and writes attention.json and the heat maps."""
    rows = rows[[dataset.size_hint(index)[1] for index in rows.tolist()]]
    if not len(rows):
        raise UserError(f"{dataset.files[0].path}: none of the chosen rows has an image to attend to")

    def measure_share() -> dict[str, _Sums]:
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

    def finish(shares: list[dict[str, _Sums]]) -> dict[str, Any]:
        names = sorted({name for share in shares for name in share})
        tasks = {name: sum((share[name] for share in shares if name in share), _Sums()) for name in names}
        remove(output / ATTENTION_FILE)  # Never beside heat maps that it does not describe.
        shown = [dataset[index] for index in _example_rows(dataset, rows, heat_maps)]
        result = {
            "format_version": ANALYSIS_FORMAT_VERSION,
            **_summary(list(tasks.values())),
            "tasks": {name: _summary([task]) for name, task in tasks.items()},
            "examples": _draw_examples(predictor, shown, output),
            "model": model,
            "data": describe_data(dataset, rows),
        }
        write_json(output / ATTENTION_FILE, result)
        return result

    with ExitStack() as stack:
        ranks.first(lambda: stack.enter_context(sole_user(output)))
        shares = ranks.each(measure_share)
        return ranks.first(lambda: finish(shares))


def print_attention(result: dict[str, Any]) -> None:
    layers = [
        [number, *(f"{share:.3f}" for share in (mean, min(heads), max(heads)))]
        for number, (mean, heads) in enumerate(zip(result["per_layer"], result["per_head"]), 1)
    ]
    print_table(
        ("layer", "text-to-image attention", "lowest head", "highest head"),
        [*layers, ["if uniform", f"{result['uniform']:.3f}", "", ""]],
    )
