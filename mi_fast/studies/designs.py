"""What each study compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mi_fast.benchmark.registry import CLUSTERS
from mi_fast.models.families import family_of
from mi_fast.runtime.errors import counted
from mi_fast.training.config import read_config

STRATEGIES = ("TaskName", "MultiInstruct", "NaturalInstruct", "MixedInstruct", "SeqInstruct")
STRATEGY_KEYS = ("mixture", "prompt_mode")
UNTUNED = "Untuned"
MOST_TEMPLATES = 5


@dataclass(frozen=True)
class Arm:
    """One of the things compared."""

    label: str
    keys: dict[str, Any] | None  # None: the model before tuning.
    published: str | None = None  # Its name among the paper's figures.
    point: str | None = None  # Its place along the study's axis.
    series: str = ""  # The line that it is on there.
    model: str | None = None  # Instead of the recipe's.


@dataclass(frozen=True)
class Design:
    title: str
    arms: Sequence[Arm]
    varied: Sequence[str] = STRATEGY_KEYS  # Keys that the user cannot set.
    axis: str | None = None
    analyses: frozenset[str] = frozenset()  # The commands to run on each model, besides `evaluate`.


def _keys_of(strategy: str) -> dict[str, Any]:
    """What sets a strategy's recipe apart from the others."""
    return read_config(strategy.lower(), {}).model_dump(include=set(STRATEGY_KEYS))


def _strategy_arms(strategies: Sequence[str]) -> list[Arm]:
    untuned = Arm(label=UNTUNED, keys=None, published="OFA")
    tuned = [Arm(label=name, keys=_keys_of(name), published=name) for name in strategies]
    return [untuned, *tuned]


def strategies() -> Design:
    return Design("Tuning strategies", _strategy_arms(STRATEGIES), analyses=frozenset({"probe"}))


def attention() -> Design:
    with_instructions = [name for name in STRATEGIES if name != "TaskName"]
    return Design("Text-to-image attention", _strategy_arms(with_instructions), analyses=frozenset({"attention"}))


def instructions() -> Design:
    arms = []
    for count in range(1, MOST_TEMPLATES + 1):
        label = counted(count, "instruction")
        keys = _keys_of("MultiInstruct") | {"templates_per_task": count}
        arms.append(Arm(label=label, keys=keys, published=label, point=str(count)))
    varied = (*STRATEGY_KEYS, "templates_per_task")
    return Design("Instructions per task", arms, varied=varied, axis="instructions per task")


def clusters() -> Design:
    """Each arm adds one cluster of tasks to those before it, and the last adds the text tasks."""
    keys_by_addition = {}
    for newest, name in CLUSTERS.items():
        so_far = [cluster for cluster in CLUSTERS if cluster <= newest]
        keys_by_addition[name] = _keys_of("MultiInstruct") | {"clusters": so_far}
    keys_by_addition["Natural Instructions"] = _keys_of("MixedInstruct") | {"clusters": list(CLUSTERS)}

    arms = []
    for step, (name, keys) in enumerate(keys_by_addition.items(), start=1):
        label = f"{step}. {name}" if step == 1 else f"{step}. + {name}"
        arms.append(Arm(label=label, keys=keys, published=f"+ {name}", point=name))
    return Design("Task clusters", arms, varied=(*STRATEGY_KEYS, "clusters"), axis="last cluster added")


def sizes(model: str, names: Sequence[str] | None) -> Design:
    """A size's name stands for the model of that size in the family of `model`; anything else is a model itself."""
    models = family_of(model).training().for_studies()
    keys_by_series = {"untuned": None, "MultiInstruct": _keys_of("MultiInstruct")}
    arms = []
    for name in dict.fromkeys(names or models.usual_sizes(model)):
        start = models.of_size(model, name)
        for series, keys in keys_by_series.items():
            arms.append(Arm(label=f"{name}, {series}", keys=keys, point=name, series=series, model=start))
    return Design("Model sizes", arms, axis="model size")


# The designs that the user's settings do not change.
FIXED_DESIGNS: dict[str, Callable[[], Design]] = {
    "strategies": strategies,
    "instructions": instructions,
    "clusters": clusters,
    "attention": attention,
}
