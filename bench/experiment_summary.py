"""What bench/experiment.py keeps of the commands' output, and its tables."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bench.reporting import Table

Document = Mapping[str, Any]

_OVERALL_KEYS = (
    "aggregate",
    "sensitivity",
    "strict_aggregate",
    "baseline_aggregate",
    "sensitivity_is_meaningless",
    "sensitivity_above_baseline",
    "tasks_above_baseline",
    "intervals",
)
_TASK_KEYS = ("metric", "rows", "per_instruction", "mean", "interval", "sensitivity", "baseline", "blind", "unmatched")
_MEASURES = {"aggregate": "score", "sensitivity": "Sensitivity"}
_DIGITS = 4


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(value, _DIGITS) if isinstance(value, float) else value


def of_scores(scores: Document) -> dict[str, Any]:
    tasks = {name: {key: task[key] for key in _TASK_KEYS} for name, task in scores["tasks"].items()}
    return _rounded({key: scores[key] for key in _OVERALL_KEYS} | {"tasks": tasks})


def of_comparison(comparison: Document) -> dict[str, Any]:
    return _rounded({measure: comparison[measure] for measure in _MEASURES})


def _by(entries: Iterable[Document], *keys: str) -> dict[tuple[Any, ...], list[Document]]:
    groups: dict[tuple[Any, ...], list[Document]] = {}
    for entry in entries:
        groups.setdefault(tuple(entry[key] for key in keys), []).append(entry)
    return groups


def _with_interval(value: float, interval: Sequence[float], sign: str = "") -> str:
    low, high = interval
    return f"{value:{sign}.1f} [{low:{sign}.1f}, {high:{sign}.1f}]"


def _overall(models: Sequence[Document], group: str) -> Table:
    rows = []
    for (arm,), seeds in _by(models, "arm").items():
        scores = [model["scores"][group] for model in seeds]
        cells = [arm]
        for measure in _MEASURES:
            cells.append(f"{statistics.mean(own[measure] for own in scores):.1f}")
            cells.append("; ".join(_with_interval(own[measure], own["intervals"][measure]) for own in scores))
        cells.append(f"{statistics.mean(own['strict_aggregate'] for own in scores):.1f}")
        cells.append(f"{scores[0]['baseline_aggregate']:.1f}")
        rows.append(cells)
    by_seed = "by seed, with 95% intervals"
    return Table(["model", "score", by_seed, "Sensitivity", by_seed, "strict score", "blind baseline"], rows)


def _tasks(models: Sequence[Document], group: str) -> Table:
    arms = _by(models, "arm")
    rows = []
    for name, task in models[0]["scores"][group]["tasks"].items():
        baseline = f"{task['baseline']['score']:.1f} ({task['baseline']['name']})" if task["baseline"] else ""
        cells = [name, task["metric"], str(task["rows"]), baseline]
        for seeds in arms.values():
            scores = [model["scores"][group]["tasks"][name] for model in seeds]
            score, sensitivity = (statistics.mean(own[key] for own in scores) for key in ("mean", "sensitivity"))
            is_blind = any(own["blind"] for own in scores)
            cells.append(f"{score:.1f} ({sensitivity:.1f}{'*' if is_blind else ''})")
        rows.append(cells)
    return Table(["task", "metric", "rows", "blind baseline", *(arm for (arm,) in arms)], rows)


def _differences(comparisons: Iterable[Document], group: str) -> Table:
    rows = []
    for (first, second), seeds in _by((own for own in comparisons if own["group"] == group), "a", "b").items():
        cells = [f"{second} minus {first}"]
        for measure in _MEASURES:
            found = [own[measure] for own in seeds]
            cells.append(f"{statistics.mean(own['difference'] for own in found):+.1f}")
            cells.append("; ".join(_with_interval(own["difference"], own["interval"], sign="+") for own in found))
        rows.append(cells)
    by_seed = "by seed, with paired 95% intervals"
    return Table(["difference", "score", by_seed, "Sensitivity", by_seed], rows)


def markdown(results: Document) -> str:
    models = results["models"]
    measured_on = ", ".join(f"{name} {value}" for name, value in results["environment"].items())
    photos = " and ".join(f"{count} {use}" for use, count in results["photos"].items())
    parts = [
        f"# Instructions per task, on {results['model']['name']}",
        f"Measured on: {measured_on}. Pictures: {photos}.",
        "The data is small, and the model had been instruction-tuned before.",
        "Figures without an interval are means over seeds. A task's cell has its score and, in brackets, its "
        "Sensitivity. With a *, that says nothing: under some seed, the task was answered no better than blind.",
    ]
    if not results["is_complete"]:
        parts.append(f"**Unfinished: {len(models)} models so far.**")
    for group in models[0]["scores"]:
        tables = [_overall(models, group), _differences(results["comparisons"], group), _tasks(models, group)]
        parts += [f"## {group.capitalize()}", *(table.markdown() for table in tables if table.rows)]
    return "\n\n".join(parts) + "\n"
