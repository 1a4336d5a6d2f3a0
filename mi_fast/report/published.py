"""Figures from MultiInstruct (Xu, Shen and Huang, ACL 2023), all for OFA-large, and where they may be shown."""

from typing import NamedTuple

from mi_fast.benchmark.registry import CLUSTERS, is_paper_text_task
from mi_fast.report.results import Comparison

SOURCE = "Xu, Shen and Huang, ACL 2023"
_PAPER_TEXT_TASKS = 20

# For each task and metric: the mean and standard deviation over instructions, under each of these strategies.
_STRATEGIES = ("OFA", "TaskName", "MultiInstruct", "MixedInstruct", "SeqInstruct")
_MEANS_AND_STDS = {
    ("commonsense_VQA", "rouge_l"): ((14.97, 4.30), (48.99, None), (50.60, 1.12), (49.34, 1.04), (50.07, 1.07)),
    ("commonsense_VQA", "accuracy"): ((0.40, 0.29), (29.01, None), (31.17, 1.59), (30.27, 0.94), (31.23, 1.09)),
    ("visual_nli", "accuracy"): ((41.86, 10.99), (55.70, None), (55.06, 0.76), (53.74, 0.97), (52.98, 0.56)),
    ("visual_spatial_reasoning", "accuracy"):
        ((35.29, 22.21), (53.76, None), (53.90, 1.38), (52.61, 1.64), (53.11, 1.45)),
    ("natural_language_visual_reasoning", "accuracy"):
        ((52.10, 3.35), (55.35, None), (56.18, 0.95), (55.96, 0.48), (56.63, 0.66)),
    ("text_vqa", "rouge_l"): ((9.30, 5.42), (23.80, None), (26.46, 0.83), (23.67, 0.47), (26.67, 0.47)),
    ("grounded_VQA", "accuracy"): ((0.00, 0.01), (0.00, None), (47.22, 23.08), (54.99, 18.16), (54.46, 15.96)),
    ("visual_text_extraction", "rouge_l"):
        ((17.62, 16.82), (36.30, None), (62.43, 11.56), (46.56, 14.92), (60.62, 12.31)),
    ("visual_dialog", "rouge_l"): ((28.71, 9.81), (25.18, None), (32.91, 7.59), (38.02, 5.25), (35.10, 6.92)),
    ("medic_disaster_types", "accuracy"): ((9.64, 4.34), (62.65, None), (56.00, 12.96), (64.31, 2.39), (57.89, 9.51)),
}  # fmt: skip
# The same by strategy, then by task and metric.
TASK_SCORES = {
    strategy: {key: figures[column] for key, figures in _MEANS_AND_STDS.items()}
    for column, strategy in enumerate(_STRATEGIES)
}


class Overall(NamedTuple):
    aggregate: float | None = None
    sensitivity: float | None = None
    text_aggregate: float | None = None


# After each cluster is added. These are approximate.
_CLUSTER_NAMES = (*CLUSTERS.values(), "Natural Instructions")
_CLUSTER_STEPS = (
    Overall(aggregate=37.0, sensitivity=36.5),
    Overall(aggregate=43.0, sensitivity=23.0),
    Overall(aggregate=46.5, sensitivity=18.0),
    Overall(aggregate=47.5, sensitivity=15.0),
    Overall(aggregate=48.0, sensitivity=14.0),
    Overall(aggregate=50.0, sensitivity=10.27),
)
_OVERALL = {
    "OFA": Overall(sensitivity=40.58, text_aggregate=2.25),
    "MultiInstruct": Overall(sensitivity=13.84, text_aggregate=12.18),
    "NaturalInstruct": Overall(text_aggregate=43.61),
    "MixedInstruct": Overall(sensitivity=10.27, text_aggregate=43.32),
    "SeqInstruct": Overall(sensitivity=10.45, text_aggregate=30.79),
    "1 instruction": Overall(aggregate=42.81, sensitivity=24.62),
    "5 instructions": Overall(aggregate=47.82, sensitivity=10.45),
    **{f"+ {name}": step for name, step in zip(_CLUSTER_NAMES, _CLUSTER_STEPS)},
}


def names_for(comparison: Comparison) -> list[str]:
    """Whose published figures go beside these results: nobody's, unless all were measured on the real datasets."""
    origins = {scores.data.origin for scores in comparison.all_scores}
    if origins != {"datasets"}:
        return []
    if comparison.study is None:
        return ["OFA", "MultiInstruct"]
    return [contender.published for contender in comparison.scored if contender.published]


def _are_the_papers_multimodal_tasks(tasks: set[str]) -> bool:
    return tasks == {task for task, _ in _MEANS_AND_STDS}


def _are_the_papers_text_tasks(tasks: set[str]) -> bool:
    return len(tasks) == _PAPER_TEXT_TASKS and all(map(is_paper_text_task, tasks))


def overall_for(comparison: Comparison) -> dict[str, Overall]:
    """A mean over tasks is given only where every result is over the paper's tasks, and over all their rows."""
    task_sets = [set(scores.tasks) for scores in comparison.all_scores]
    text_tasks = comparison.text_tasks
    whole = comparison.whole_tasks
    multimodal_tasks_fit = all(
        _are_the_papers_multimodal_tasks(tasks - text_tasks) and tasks - text_tasks <= whole for tasks in task_sets
    )
    text_tasks_fit = all(
        _are_the_papers_text_tasks(tasks & text_tasks) and tasks & text_tasks <= whole for tasks in task_sets
    )

    shown = {}
    for name in names_for(comparison):
        figures = _OVERALL.get(name, Overall())
        if not multimodal_tasks_fit:
            figures = figures._replace(aggregate=None, sensitivity=None)
        if not text_tasks_fit:
            figures = figures._replace(text_aggregate=None)
        if figures != Overall():
            shown[name] = figures
    return shown
