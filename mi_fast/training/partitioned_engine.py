"""ZeRO-3. DeepSpeed gets the model itself, and gathers one layer's weights at a time."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from mi_fast.models.ofa.batches.batch import Batch
from mi_fast.models.ofa.network.decoder import DecoderInputs
from mi_fast.models.ofa.network.layers import FinalNorm, Layer, Positions
from mi_fast.models.ofa.network.ofa import OFA
from mi_fast.models.ofa.network.resnet import ResNet
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.engine import WEIGHT, Engine


class PartitionedEngine(Engine):
    """Gathering is collective, so all ranks run equally many micro-batches, each of which holds an image."""

    def __init__(self, model: OFA, config: TrainConfig, plan: DeepSpeedPlan, ranks: Ranks) -> None:
        super().__init__(model, config, plan, ranks)
        model.absorbed_queries = 0  # Ranks must take the same path, whatever the lengths of their targets.
        # These hand their children's weights straight to fused ops. DeepSpeed's "leaf modules" are not used for that:
        # where no input needs a gradient, as in the ResNet, they reduce the gradients before those exist.
        for module in model.modules():
            if isinstance(module, Layer | ResNet | Positions | DecoderInputs | FinalNorm):
                for parameter in (parameter for child in module.children() for parameter in child.parameters()):
                    self.deepspeed.zero.register_external_parameter(module, parameter)
        # A layer's last bias is added by the layer after it.
        for stack in (model.encoder, model.decoder):
            for layer in (module for module in stack.modules() if isinstance(module, Layer)):
                self.deepspeed.zero.register_external_parameter(stack, layer.fc2.bias)
        groups = [[p for p in self.trained.values() if (p.ndim > 1) == decayed] for decayed in (True, False)]
        extra = {"managed_gradient_accumulation": False, "data_types": {"grad_accum_dtype": "fp32"}}
        self._initialize(model, groups, extra)

    def try_out(self, batch: Batch) -> None:
        self._backward([batch], 1, 0, batch)  # The zeros that it leaves add nothing to the next step's gradient.

    def _backward(self, batches: Sequence[Batch], most_batches: int, weight: float, filler: Batch) -> Tensor:
        total = torch.zeros((), device=self.ranks.device)
        for batch in (*batches, *[filler] * (max(most_batches, 1) - len(batches))):
            loss = self.engine(batch, self.config.label_smoothing)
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
            yield name, self._gathered(self._shard(parameter, key), self.shapes[name].numel()).view(self.shapes[name])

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
