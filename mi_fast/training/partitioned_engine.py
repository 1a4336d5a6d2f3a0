"""ZeRO-3. DeepSpeed gets the model itself, and gathers one layer's weights at a time."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from mi_fast.models.pass_planner import Batch
from mi_fast.models.trainee import Trainee
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.engine import WEIGHT, Engine


class PartitionedEngine(Engine):
    """Gathering is collective, so all ranks run equally many micro-batches, each through the same weights."""

    def __init__(self, trainee: Trainee, config: TrainConfig, plan: DeepSpeedPlan, ranks: Ranks) -> None:
        super().__init__(trainee, config, plan, ranks)
        trainee.prepare_partitioning(self.model, declare=self.deepspeed.zero.register_external_parameter)
        decayed = [parameter for parameter in self.trained.values() if parameter.ndim > 1]
        undecayed = [parameter for parameter in self.trained.values() if parameter.ndim <= 1]
        extra = {"managed_gradient_accumulation": False, "data_types": {"grad_accum_dtype": "fp32"}}
        self._initialize(self.model, groups=[decayed, undecayed], extra=extra)

    def try_out(self, batch: Batch) -> None:
        # The zeros that this leaves add nothing to the next step's gradient.
        self._backward([batch], most_batches=1, weight=0, filler=batch)

    def _backward(self, batches: Sequence[Batch], most_batches: int, weight: float, filler: Batch) -> Tensor:
        total = torch.zeros((), device=self.ranks.device)
        passes = max(most_batches, 1)
        fillers = [filler] * (passes - len(batches))
        for batch in (*batches, *fillers):
            loss = self.trainee.loss(self.engine, batch)
            self.engine.backward(loss * weight, scale_wrt_gas=False)
            total += loss.detach()
        return total

    def _shard(self, parameter: Tensor, key: str) -> Tensor:
        utils = self.deepspeed.utils
        if key == WEIGHT:
            return utils.safe_get_local_fp32_param(parameter)
        return utils.safe_get_local_optimizer_state(parameter, key)

    def _read(self, key: str) -> Iterator[tuple[str, Tensor]]:
        for name, parameter in self.trained.items():
            shape = self.shapes[name]
            whole = self._gathered(self._shard(parameter, key), shape.numel())
            yield name, whole.view(shape)

    def _write(self, key: str, tensors: Mapping[str, Tensor] | None) -> None:
        utils = self.deepspeed.utils
        for name, parameter in self.trained.items():
            whole = tensors[name] if tensors else None
            shard = self._own_slice(whole, len(self._shard(parameter, key)))
            if key != WEIGHT:
                utils.safe_set_local_optimizer_state(parameter, shard, key)
            elif whole is not None:
                utils.safe_set_local_fp32_param(parameter, shard)
                with self.deepspeed.zero.GatheredParameters(parameter, modifier_rank=0):
                    parameter.data.copy_(whole)
