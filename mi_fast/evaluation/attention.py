"""Text-to-image attention: the share of its attention that a prompt's text gives to the picture, in the encoder."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.drawings import is_drawing, to_png
from mi_fast.data.fingerprints import input_files
from mi_fast.data.pictures import decode_picture, open_picture
from mi_fast.evaluation.asking import every_instruction, grouped_by_picture, own_share
from mi_fast.evaluation.descriptions import Description, describe_data, differences
from mi_fast.evaluation.files import ANALYSIS_FORMAT_VERSION, ATTENTION_FILE, HEAT_MAPS_FOLDER, heat_map_file
from mi_fast.evaluation.heat_maps import draw_layers, overlay
from mi_fast.evaluation.setting import Setting
from mi_fast.models.answerer import Answerer, PromptAttention, Request, Wording
from mi_fast.runtime.console import print_table, progress
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic, read_json_object, replacing_last
from mi_fast.runtime.locks import sole_user
from mi_fast.runtime.outputs import Guard, check_all_ours
from mi_fast.schema.rows import Row

_HEAT_MAP_NAME = re.compile(r"\d+(-layers)?\.png")
_ROUNDING = 1e-4


@dataclass
class _Sums:
    """Over a task's prompts."""

    prompts: int = 0
    uniform: float = 0.0
    per_head: Any = 0.0  # [layers, heads], once a prompt has been added.

    @staticmethod
    def of(prompt: PromptAttention) -> "_Sums":
        layers, heads = prompt.weights.shape[:2]
        per_head = prompt.weights.reshape(layers, heads, -1).sum(axis=-1, dtype=np.float64)
        return _Sums(prompts=1, uniform=prompt.uniform, per_head=per_head)

    def add(self, other: "_Sums") -> None:
        self.prompts += other.prompts
        self.uniform += other.uniform
        self.per_head += other.per_head


def _request(row: Row, wordings: Sequence[Wording]) -> Request:
    return Request(row, wordings, max_tokens=0, generate=False, rank=False)


def _measure_share(setting: Setting, rows: np.ndarray) -> dict[str, _Sums]:
    """By task, over this rank's share of the rows."""
    share = own_share(grouped_by_picture(setting.dataset, rows), setting.ranks)
    sums: dict[str, _Sums] = defaultdict(_Sums)
    with progress("Measuring attention", len(rows)) as advance:

        def requests() -> Iterator[Request]:
            for index in share.tolist():
                row = setting.dataset[index]
                yield _request(row, every_instruction(row))
                advance(setting.ranks.count)

        for prompt in setting.answerer.attention(requests()):
            sums[prompt.row.task].add(_Sums.of(prompt))
    return sums


def _joined(shares: Sequence[dict[str, _Sums]]) -> dict[str, _Sums]:
    """In the order of the tasks' names."""
    tasks: dict[str, _Sums] = defaultdict(_Sums)
    for share in shares:
        for name, sums in share.items():
            tasks[name].add(sums)
    return {name: tasks[name] for name in sorted(tasks)}


def _summary(tasks: Sequence[_Sums]) -> dict[str, Any]:
    """Each task counts once, however many rows it has."""
    per_head = np.mean([task.per_head / task.prompts for task in tasks], axis=0)
    return {
        "prompts": sum(task.prompts for task in tasks),
        "uniform": float(np.mean([task.uniform / task.prompts for task in tasks])),
        "per_layer": per_head.mean(axis=1).tolist(),
        "per_head": per_head.tolist(),
    }


def _example_rows(dataset: Dataset, rows: np.ndarray, count: int) -> list[Row]:
    """The tasks take turns."""
    by_task = dataset.rows_by_task(rows).values()
    indices = []
    for turn in range(count):
        indices += [int(own[turn]) for own in by_task if turn < len(own)]
    return [dataset[index] for index in indices[:count]]


def _draw_examples(answerer: Answerer, rows: Sequence[Row], folder: Path) -> list[dict[str, Any]]:
    """Draws each row under its first instruction. `folder` will become the heat maps' folder."""
    folder.mkdir()
    requests = [_request(row, every_instruction(row)[:1]) for row in rows]
    examples = []
    for number, measured in enumerate(answerer.attention(requests)):
        row = measured.row
        assert row.image is not None
        picture = decode_picture(open_picture(row.image))
        layers = measured.weights.mean(axis=1)
        overall_file = folder / heat_map_file(folder, number).name
        layers_file = folder / heat_map_file(folder, number, by_layer=True).name
        overall_file.write_bytes(to_png(overlay(picture, layers.mean(axis=0))))
        draw_layers(picture, layers, layers_file)

        prompt = answerer.written_prompt(row, requests[number].wordings[0])
        per_layer = layers.sum(axis=(1, 2)).tolist()
        examples.append({"task": row.task, "id": row.id, "prompt": prompt.to_json(), "per_layer": per_layer})
    return examples


def _is_attention(path: Path) -> bool:
    return {"format_version", "per_head", "examples", "model", "data"} <= read_json_object(path).keys()


def _finished_result(output: Path, guard: Guard) -> dict[str, Any]:
    """Empty if there is none. Refuses a folder in which other files are in the way."""
    is_finished = guard.holds_result(output / ATTENTION_FILE, _is_attention)
    stored = read_json_object(output / ATTENTION_FILE) if is_finished else {}
    listed = set()
    for number in range(len(stored.get("examples", ()))):
        listed.add(heat_map_file(output, number))
        listed.add(heat_map_file(output, number, by_layer=True))

    def is_heat_map(path: Path) -> bool:
        guard.check_not_input(path)
        return path in listed or (_HEAT_MAP_NAME.fullmatch(path.name) is not None and is_drawing(path))

    check_all_ours(output / HEAT_MAPS_FOLDER, is_heat_map)
    return stored


def _is_same(stored: dict[str, Any], summary: dict[str, Any]) -> bool:
    """But for rounding, which the batches and the number of ranks decide."""
    before = np.array(stored["per_head"])
    after = np.array(summary["per_head"])
    return before.shape == after.shape and np.allclose(before, after, rtol=0, atol=_ROUNDING)


def analyse_attention(setting: Setting, output: Path, heat_maps: int, *, overwrite: bool = False) -> dict[str, Any]:
    """Measures every instruction of those rows that have a picture, and writes attention.json and the heat maps."""
    dataset = setting.dataset
    ranks = setting.ranks
    hints = (dataset.size_hint(index) for index in setting.rows.tolist())
    rows = setting.rows[[has_picture for _, has_picture in hints]]
    if not len(rows):
        raise UserError(f"{dataset.files[0].path}: none of the chosen rows has an image to attend to")
    guard = Guard(input_files(dataset), overwrite=overwrite)
    shown = _example_rows(dataset, rows, heat_maps)

    def begin() -> Description:
        description = {
            "model": setting.model | setting.answerer.describe(),
            "data": describe_data(dataset, rows, setting.origin_of(dataset)),
        }
        if stored := _finished_result(output, guard):
            found = differences(stored, description)
            if len(stored["examples"]) != len(shown):
                found.append("the number of heat maps")
            if found:
                guard.check_may_differ(output, ", ".join(found))
        return description

    def finish(tasks: dict[str, _Sums], description: Description) -> dict[str, Any]:
        summary = _summary(list(tasks.values()))
        stored = _finished_result(output, guard)
        if stored and not _is_same(stored, summary):
            guard.check_may_differ(output, "its figures")
        # attention.json marks a finished result, so it is put in place only after the heat maps are.
        with ExitStack() as after_heat_maps, atomic(output / HEAT_MAPS_FOLDER) as folder:
            result = {
                "format_version": ANALYSIS_FORMAT_VERSION,
                **summary,
                "tasks": {name: _summary([task]) for name, task in tasks.items()},
                "examples": _draw_examples(setting.answerer, shown, folder),
                **description,
            }
            after_heat_maps.enter_context(replacing_last(output / ATTENTION_FILE, result))
        return result

    with ExitStack() as stack:
        # Only the first rank writes, so the others need not even see the folder.
        ranks.first(lambda: stack.enter_context(sole_user(output)))
        description = ranks.first(begin)
        shares = ranks.each(lambda: _measure_share(setting, rows))
        return ranks.first(lambda: finish(_joined(shares), description))


def print_attention(result: dict[str, Any]) -> None:
    rows = []
    for number, (mean, heads) in enumerate(zip(result["per_layer"], result["per_head"]), start=1):
        rows.append([number, f"{mean:.3f}", f"{min(heads):.3f}", f"{max(heads):.3f}"])
    rows.append(["if uniform", f"{result['uniform']:.3f}", "", ""])
    print_table(("layer", "text-to-image attention", "lowest head", "highest head"), rows)
