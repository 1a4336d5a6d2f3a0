"""Measures how many tokens a micro-batch may hold on this GPU, and captures its graphs within that."""

import math

import torch

from mi_fast.models.pass_planner import PassPlanner, PlannedPass
from mi_fast.runtime.devices import DTYPES, is_out_of_memory
from mi_fast.runtime.graphs import Graphed
from mi_fast.training.engine import Engine
from mi_fast.training.recovery import free_after_failure

_FP32_BYTES = 4
_USABLE_SHARE = 0.9  # Of free memory. The rest is for fragments, the next steps' pictures, and the graphs' inputs.
_MOST_TRIALS = 4
_LEAST_GROWTH = 1.15  # Another trial is only worth its time if it is this much larger than the last one that fitted.
_SHARE_AFTER_FAILURE = 0.25  # Of the tokens of a trial that did not fit.


def _free_bytes() -> int:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]


def _bytes_kept_aside(engine: Engine, step_end_bytes: int) -> int:
    """What a run needs later, beside the memory of its passes."""
    whole_in_fp32 = _FP32_BYTES * sum(shape.numel() for shape in engine.shapes.values())
    if engine.plan.stage == 3:
        return step_end_bytes
    gathering_to_save = whole_in_fp32 if engine.ranks.count > 1 else 0
    summing_micro_batches = whole_in_fp32
    return summing_micro_batches + max(gathering_to_save, step_end_bytes)


def _peak_bytes(engine: Engine, trial: PlannedPass) -> float:
    """Of one pass. Infinite if it does not fit."""
    batch = trial.make_blank()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    try:
        engine.try_out(batch)
    except RuntimeError as error:
        # Under ZeRO-3 a pass is collective, and cannot be given up half way.
        if engine.plan.stage == 3 or not is_out_of_memory(error):
            raise
        return math.inf
    return torch.cuda.max_memory_allocated() - before


def settle_token_budget(engine: Engine, planner: PassPlanner, step_end_bytes: int) -> None:
    """Sets the planner's budget, the same on every rank. `step_end_bytes` is what the optimizer's step borrows.

    Each trial's memory is scaled up in proportion to its tokens. Part of that memory does not grow with them, so the
    estimate errs on the safe side, and the next trial, which is larger, improves it.
    """
    if not planner.has_rows:  # Training will say that no row can be used.
        return
    own_usable_bytes = _USABLE_SHARE * _free_bytes() - _bytes_kept_aside(engine, step_end_bytes)
    usable_bytes = min(engine.ranks.gather(own_usable_bytes))
    value_bytes = DTYPES[engine.config.precision].itemsize
    budget = usable_bytes / (planner.cautious_values_per_token * value_bytes)

    fitted_tokens = 0.0
    for _ in range(_MOST_TRIALS):
        planner.set_budget(budget)
        trial = planner.dearest_pass()
        if trial.tokens < _LEAST_GROWTH * fitted_tokens:
            break
        peak_bytes = max(engine.ranks.gather(_peak_bytes(engine, trial)))
        if math.isinf(peak_bytes):
            budget = _SHARE_AFTER_FAILURE * trial.tokens
        else:
            budget = usable_bytes * trial.tokens / peak_bytes
            fitted_tokens = trial.tokens
    planner.set_budget(max(budget, 1))
    torch.cuda.empty_cache()


def capture_planned_graphs(graphs: Graphed, planner: PassPlanner) -> None:
    """At the start, while all ranks do so: one that captures in the middle of a run keeps the others waiting."""
    while True:
        passes = planner.plan_passes()
        try:
            graphs.prepare((planned.make_blank(),) for planned in passes)
            return
        except RuntimeError as error:
            if not is_out_of_memory(error) or passes[0].rows == 1:
                raise
        free_after_failure(graphs)
        planner.lower_budget()
