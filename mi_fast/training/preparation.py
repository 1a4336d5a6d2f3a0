"""From the settings and a trainee to an engine that is ready for the first step."""

import math
from collections.abc import Callable

import torch

from mi_fast.models.trainee import Placement, Trainee
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, counted
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.engine import Engine
from mi_fast.training.flat_engine import FlatEngine
from mi_fast.training.memory import capture_planned_graphs, settle_token_budget
from mi_fast.training.partitioned_engine import PartitionedEngine

_DEFAULT_MICRO_BATCH = {"cuda": 32, "cpu": 8}
_FP8_CAPABILITY = (8, 9)


def uses_graphs(config: TrainConfig, plan: DeepSpeedPlan, device: torch.device) -> bool:
    """Padding would change live statistics, and recomputation reads the generator's state, which a capture forbids."""
    is_possible = plan.stage < 3 and config.batchnorm == "frozen" and not config.activation_checkpointing
    return config.cuda_graphs and device.type == "cuda" and is_possible


def make_placement(config: TrainConfig, plan: DeepSpeedPlan, ranks: Ranks) -> Placement:
    on_gpu = ranks.device.type == "cuda"
    rows_per_step = math.ceil(config.batch_size / ranks.count)
    if isinstance(config.micro_batch, int):
        micro_batch = config.micro_batch
    elif config.micro_batch == "auto" and on_gpu:
        micro_batch = rows_per_step  # The budget of tokens alone limits it.
    else:
        micro_batch = _DEFAULT_MICRO_BATCH[ranks.device.type]
    return Placement(
        ranks=ranks,
        rows_per_step=rows_per_step,
        micro_batch=min(micro_batch, rows_per_step),
        is_partitioned=plan.stage == 3,
        plans_passes=on_gpu or uses_graphs(config, plan, ranks.device),
    )


def _prime(engine: Engine) -> int:
    """Returns how many bytes of a GPU the step's end borrowed."""
    if engine.ranks.device.type != "cuda":
        engine.prime(engine.trainee.filler())
        return 0
    torch.cuda.reset_peak_memory_stats()
    engine.prime(engine.trainee.filler())
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def make_engine(
    config: TrainConfig,
    plan: DeepSpeedPlan,
    trainee: Trainee,
    placement: Placement,
    prove_graphs: Callable[[Engine], None] | None = None,
) -> Engine:
    """If the trainee has a planner, this also settles its budget of tokens and captures its graphs."""
    ranks = placement.ranks
    planner = trainee.planner
    on_gpu = ranks.device.type == "cuda"
    if config.fp8 and on_gpu and torch.cuda.get_device_capability() < _FP8_CAPABILITY:
        raise UserError(f"fp8=true needs a GPU of sm_89 or later, and this is a {torch.cuda.get_device_name()}")

    engine: Engine
    if plan.stage == 3:
        engine = PartitionedEngine(trainee, config, plan, ranks)
    else:
        graph_limit = planner.graph_limit if planner and uses_graphs(config, plan, ranks.device) else 0
        engine = FlatEngine(trainee, config, plan, ranks, graph_limit)
    step_end_bytes = _prime(engine)
    if prove_graphs:
        prove_graphs(engine)

    passes = f"micro-batch {placement.micro_batch}"
    if planner and on_gpu:
        settle_token_budget(engine, planner, step_end_bytes)
        passes += f" within {planner.token_budget:,.0f} tokens"
    if planner and isinstance(engine, FlatEngine) and engine.graphs:
        capture_planned_graphs(engine.graphs, planner)
        passes += f", {counted(engine.graphs.count, 'CUDA graph')}"

    trained = sum(shape.numel() for shape in engine.shapes.values())
    say(
        f"Training {trained:,} parameters on {ranks.count} x {ranks.device.type} in {config.precision} under "
        f"ZeRO-{plan.stage}: batch {config.batch_size}, {passes}."
    )
    return engine
