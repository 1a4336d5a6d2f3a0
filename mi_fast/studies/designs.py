"""What each study compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from mi_fast.benchmark.registry import CLUSTERS
from mi_fast.models.ofa.checkpoints.scratch import PREFIX
from mi_fast.models.ofa.network.architecture import SIZES
from mi_fast.runtime.errors import UserError
from mi_fast.training.config import read_config

STRATEGIES = ("TaskName", "MultiInstruct", "NaturalInstruct", "MixedInstruct", "SeqInstruct")
STRATEGY_KEYS = ("mixture", "prompt_mode")
UNTUNED = "Untuned"
MOST_TEMPLATES = 5
_HUB_PREFIX = "OFA-Sys/ofa-"


@dataclass(frozen=True)
class Arm:
    """One of the things compared."""

    label: str
    keys: dict[str, Any] | None  # None: the model before tuning.
    published: str | None = None  # Its name among the paper's figures.
    point: str | None = None  # Its place along the study's axis.
    series: str = ""
    model: str | None = None  # Instead of the recipe's.


@dataclass(frozen=True)
class Design:
    title: str
    arms: Sequence[Arm]
    varied: Sequence[str] = STRATEGY_KEYS  # Keys that the user cannot set.
    axis: str | None = None
    analyses: frozenset[str] = field(default_factory=frozenset)


def _keys_of(strategy: str) -> dict[str, Any]:
    """What sets a strategy's recipe apart from the others."""
    return read_config(strategy.lower(), {}).model_dump(include=set(STRATEGY_KEYS))


def _strategy_arms(strategies: Sequence[str]) -> list[Arm]:
    return [Arm(UNTUNED, None, "OFA"), *(Arm(name, _keys_of(name), name) for name in strategies)]


def strategies() -> Design:
    return Design("Tuning strategies", _strategy_arms(STRATEGIES), analyses=frozenset({"probe"}))


def attention() -> Design:
    return Design("Text-to-image attention", _strategy_arms(STRATEGIES[1:]), analyses=frozenset({"attention"}))


def instructions() -> Design:
    labels = {count: f"{count} instruction{'s' * (count > 1)}" for count in range(1, MOST_TEMPLATES + 1)}
    arms = [
        Arm(label, _keys_of("MultiInstruct") | {"templates_per_task": count}, label, str(count))
        for count, label in labels.items()
    ]
    return Design("Instructions per task", arms, (*STRATEGY_KEYS, "templates_per_task"), "instructions per task")


def clusters() -> Design:
    steps = {
        name: _keys_of("MultiInstruct") | {"clusters": [cluster for cluster in CLUSTERS if cluster <= last]}
        for last, name in CLUSTERS.items()
    }
    steps["Natural Instructions"] = _keys_of("MixedInstruct") | {"clusters": list(CLUSTERS)}
    arms = [
        Arm(f"{step}. {'+ ' * (step > 1)}{name}", keys, f"+ {name}", name)
        for step, (name, keys) in enumerate(steps.items(), 1)
    ]
    return Design("Task clusters", arms, (*STRATEGY_KEYS, "clusters"), "last cluster added")


def sizes(model: str, names: Sequence[str] | None) -> Design:
    """A size's name stands for the model of that size in the family of `model`; anything else is a model itself."""
    prefix = next((prefix for prefix in (PREFIX, _HUB_PREFIX) if model.startswith(prefix)), None)
    names = names or (("pico", "nano") if prefix == PREFIX else ("tiny", "medium", "base", "large"))
    if prefix is None and any(name in SIZES for name in names):
        raise UserError(f"the other sizes of model={model} are unknown; list the models in --sizes")
    arms = [
        Arm(f"{name}, {series}", keys, None, name, series, f"{prefix}{name}" if name in SIZES else name)
        for name, (series, keys) in product(
            dict.fromkeys(names), (("untuned", None), ("MultiInstruct", _keys_of("MultiInstruct")))
        )
    ]
    return Design("Model sizes", arms, axis="model size")


FIXED_DESIGNS: dict[str, Callable[[], Design]] = {
    design.__name__: design for design in (strategies, instructions, clusters, attention)
}
