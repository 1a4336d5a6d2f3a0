"""The learning rate, as a function of the step within its stage."""

import math
from collections.abc import Callable

import torch

from mi_fast.runtime.errors import UserError
from mi_fast.training.config import TrainConfig
from mi_fast.training.deepspeed_config import DeepSpeedPlan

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

    def set_rate(rate: float) -> None:
        for group in optimizer.param_groups:
            group["lr"] = rate

    def own(step: int) -> None:
        if step < warmup_steps:
            set_rate(config.lr * (step + 1) / warmup_steps)
        else:
            set_rate(config.lr * _DECAYS[config.schedule]((step - warmup_steps) / (steps - warmup_steps)))

    if plan.scheduler is None:
        return own

    from deepspeed.runtime import lr_schedules

    automatic = {"warmup_min_lr": 0, "warmup_max_lr": config.lr, "warmup_num_steps": max(warmup_steps, 1)}
    automatic["total_num_steps"] = steps
    set_rate(config.lr)  # Some schedulers take their peak from the optimizer.
    try:
        peak = {"warmup_max_lr": "auto"} if plan.scheduler["type"] in ("WarmupLR", "WarmupDecayLR") else {}
        written = peak | plan.scheduler.get("params", {})
        parameters = {key: automatic[key] if value == "auto" else value for key, value in written.items()}
        scheduler = getattr(lr_schedules, plan.scheduler["type"])(optimizer, **parameters)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{plan.path}: scheduler.params: {error}") from None
    return lambda step: scheduler.step(max(step - 1, 0))  # DeepSpeed advances a scheduler after each step.
