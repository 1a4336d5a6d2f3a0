"""The learning rate, as a function of the step within its stage."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from mi_fast.runtime.errors import UserError
from mi_fast.training import internals
from mi_fast.training.config import TrainConfig
from mi_fast.training.deepspeed_config import DeepSpeedPlan

# The share of the peak rate that is left when a share `done` of the steps after the warm-up has passed.
_DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1,
}


def make_schedule(
    config: TrainConfig, plan: DeepSpeedPlan, optimizer: torch.optim.Optimizer, steps: int
) -> Callable[[int], None]:
    """A function that sets the optimizer's rate for a step, counted from 0."""
    warmup_steps = int(config.warmup * steps)
    if plan.scheduler is None:
        return lambda step: _set_rate(optimizer, _rate_at(step, config, warmup_steps, steps))

    automatic = {
        "warmup_min_lr": 0,
        "warmup_max_lr": config.lr,
        "warmup_num_steps": max(warmup_steps, 1),
        "total_num_steps": steps,
    }
    _set_rate(optimizer, config.lr)  # Some schedulers take their peak from the optimizer.
    try:
        scheduler = _deepspeeds_scheduler(plan.scheduler, optimizer, automatic)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{plan.path}: scheduler.params: {error}") from None
    return lambda step: scheduler.step(max(step - 1, 0))  # DeepSpeed advances a scheduler after each step.


def _set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate


def _rate_at(step: int, config: TrainConfig, warmup_steps: int, steps: int) -> float:
    if step < warmup_steps:
        return config.lr * (step + 1) / warmup_steps
    done = (step - warmup_steps) / (steps - warmup_steps)
    return config.lr * _DECAYS[config.schedule](done)


def _deepspeeds_scheduler(
    section: Mapping[str, Any], optimizer: torch.optim.Optimizer, automatic: Mapping[str, float]
) -> Any:
    """`section` comes from the DeepSpeed file, and `automatic` says what "auto" means in it."""
    written = section.get("params", {})
    if section["type"] in ("WarmupLR", "WarmupDecayLR"):
        written = {"warmup_max_lr": "auto"} | written
    parameters = {key: automatic[key] if value == "auto" else value for key, value in written.items()}
    kind = getattr(internals.schedulers(), section["type"])
    return kind(optimizer, **parameters)
