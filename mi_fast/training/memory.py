"""Measures how many tokens a micro-batch may hold on this GPU, and captures its graphs within that."""

import math

import torch

from mi_fast.models.ofa.batches.buckets import rounded
from mi_fast.models.ofa.batches.loader import Loader
from mi_fast.models.ofa.batches.packing import Shape
from mi_fast.runtime.devices import is_out_of_memory
from mi_fast.runtime.graphs import Graphed
from mi_fast.training.engine import Engine
from mi_fast.training.recovery import free_after_failure

_FP32_BYTES = 4
_USABLE_SHARE = 0.9  # Of free memory. The rest is for fragments, the next steps' pictures, and the graphs' inputs.
_MOST_TRIALS = 4
_ROWS_PLAYED = 1000  # A trial needs a large micro-batch of the data's usual proportions, and not the very largest.
_CLOSE_ENOUGH = 1.15
# For each token, layer and unit of width, a pass keeps about 20 values. The first trial allows for three times that.
_CAUTIOUS_VALUES = 64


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


def _peak_bytes(engine: Engine, loader: Loader, shape: Shape) -> float:
    """Of one pass. Infinite if it does not fit."""
    batch = loader.blank(shape)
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


def _dearest_shape(loader: Loader, token_budget: float) -> Shape:
    loader.cutter.token_budget = token_budget
    return max(map(rounded, loader.cutter.expected_shapes(_ROWS_PLAYED)), key=loader.cutter.cost)


def settle_token_budget(engine: Engine, loader: Loader, step_end_bytes: int) -> None:
    """Sets the loader's budget, the same on every rank. `step_end_bytes` is what the optimizer's step borrows.

    Each trial's memory is scaled up in proportion to its tokens. Part of that memory does not grow with them, so the
    estimate errs on the safe side, and the next trial, which is larger, improves it.
    """
    cutter, ranks, size = loader.cutter, engine.ranks, engine.model.size
    if not cutter.forecasts:  # No row can be used, and training will say so.
        return
    usable = min(ranks.gather(_USABLE_SHARE * _free_bytes() - _bytes_kept_aside(engine, step_end_bytes)))
    value_bytes = engine.model.embed_tokens.element_size()
    budget = usable / (_CAUTIOUS_VALUES * size.width * size.encoder_layers * value_bytes)

    tried = 0.0
    for _ in range(_MOST_TRIALS):
        shape = _dearest_shape(loader, budget)
        tokens = cutter.cost(shape)
        if tokens < _CLOSE_ENOUGH * tried:
            break
        peak = max(ranks.gather(_peak_bytes(engine, loader, shape)))
        if math.isinf(peak):
            budget = tokens / 4
        else:
            budget, tried = usable * tokens / peak, tokens
    cutter.token_budget = max(budget, 1)
    torch.cuda.empty_cache()


def capture_planned_graphs(graphs: Graphed, loader: Loader) -> None:
    """At the start, while all ranks do so: one that captures in the middle of a run keeps the others waiting."""
    cutter = loader.cutter
    shapes = cutter.plan_buckets()
    while True:
        try:
            graphs.prepare((loader.blank(shape),) for shape in shapes)
            return
        except RuntimeError as error:
            if not is_out_of_memory(error) or shapes[0].samples == 1:
                raise
        free_after_failure(graphs)
        cutter.lower_budget(shapes)
        shapes = cutter.plan_buckets()
