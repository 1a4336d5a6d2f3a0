"""What both ways of putting the model under DeepSpeed share: the optimizer, the step's end, and whole state."""

import inspect
import logging
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from pydantic import ValidationError
from torch import Tensor, nn

from mi_fast.model.ofa import OFA
from mi_fast.runtime.batch import Batch
from mi_fast.runtime.devices import DTYPES
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.deepspeed_config import DeepSpeedPlan

WEIGHT = "weight"
_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")

Named = dict[str, Tensor]


@dataclass
class OptimizerState:
    """Whole fp32 tensors by parameter name, so that they load under any stage and number of ranks."""

    moments: dict[str, Named]
    counters: dict[str, float]  # Such as Adam's step.
    loss_scaler: dict[str, float]


def import_deepspeed(device: torch.device) -> Any:
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    import deepspeed

    deepspeed.utils.logger.setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)  # Its calls, not ours.
    # On a CPU it would compile a shared-memory extension for a minute, and leave its segments behind.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


class Engine(ABC):
    """Takes an fp32 model on the CPU, equal on all ranks. Every rank calls every method."""

    def __init__(self, model: OFA, config: TrainConfig, plan: DeepSpeedPlan, ranks: Ranks) -> None:
        self.model, self.config, self.plan, self.ranks = model, config, plan, ranks
        self.deepspeed = import_deepspeed(ranks.device)
        self.trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self.shapes = {name: parameter.shape for name, parameter in self.trained.items()}
        self._initial = {name: parameter.data for name, parameter in model.named_parameters()}
        self._frozen = {name: weight for name, weight in self._initial.items() if name not in self.trained}
        model.cast(ranks.device, DTYPES[config.precision])
        # Here DeepSpeed calls the bare optimizer, and would take a step that is not finite.
        self._is_unwrapped = plan.stage == 0 and config.precision == "fp32"
        # DeepSpeed's own clipping and overflow check take several passes over the gradient, and wait for the device.
        self._clips_in_optimizer = (
            plan.stage in (1, 2)
            and plan.optimizer in ("Adam", "AdamW")
            and config.precision != "fp16"
            and not plan.offloads
        )

    def _initialize(self, module: nn.Module, groups: Sequence[Sequence[Tensor]], extra: Mapping[str, Any]) -> None:
        """`groups` are the parameters with and without weight decay."""
        config, plan = self.config, self.plan
        kind = getattr(torch.optim, plan.optimizer)
        accepted = inspect.signature(kind).parameters
        options = {"lr": config.lr, "betas": config.betas, "eps": config.eps, "fused": "Adam" in plan.optimizer}
        options = {key: value for key, value in options.items() if key in accepted or key in config.model_fields_set}
        decays = config.weight_decay, 0.0
        engine_config = {
            "timers": {"throughput": {"enabled": False}},  # It waits for the device twice a step.
            "steps_per_print": None,
            "log_level": "ERROR",
            **plan.engine_config,
            **extra,
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": 0.0 if self._clips_in_optimizer or self._is_unwrapped else config.clip_norm,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # torch's fused CPU Adam needs no compiler.
        }
        if self._clips_in_optimizer:
            engine_config["bf16"] = {"check_grad_overflow": False} | engine_config["bf16"]
            engine_config["zero_optimization"] = {"compute_grad_norm": False} | engine_config["zero_optimization"]
        try:
            listed = [{"params": list(group), "weight_decay": decay} for group, decay in zip(groups, decays) if group]
            self.optimizer = kind(listed, **options | plan.optimizer_options)
            self.engine = self.deepspeed.initialize(model=module, optimizer=self.optimizer, config=engine_config)[0]
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"{plan.path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
        except (TypeError, ValueError, AssertionError, self.deepspeed.runtime.config.DeepSpeedConfigError) as error:
            raise UserError(f"{plan.path}: {' '.join(str(error).split())}") from error
        if any(map(plan.engine_config.get, ("steps_per_print", "wall_clock_breakdown"))):
            self.deepspeed.utils.logger.setLevel(logging.INFO)  # Only now, or it would print 600 lines of set-up.

    def prime(self, filler: Batch) -> None:
        """Creates the optimizer's state with an empty step, and undoes that and DeepSpeed's rounding of the weights."""
        buffers, scaler = {name: b.clone() for name, b in self.model.named_buffers()}, self._scaler_state()
        self.step([], 0, 1, filler)
        self._write(WEIGHT, self._initial)
        self._initial = {}
        self.model.load_state_dict(buffers, strict=False)
        self.load_optimizer(OptimizerState({}, {}, scaler))

    @abstractmethod
    def try_out(self, batch: Batch) -> None:
        """A forward and backward pass that changes nothing, on a batch that adds nothing to the loss."""

    @abstractmethod
    def _backward(self, batches: Sequence[Batch], most_batches: int, weight: float, filler: Batch) -> Tensor:
        """Gives DeepSpeed the gradient of `weight` x the summed loss, and returns that sum."""

    @abstractmethod
    def _read(self, key: str) -> Iterator[tuple[str, Tensor]]:
        """The whole master weights, or one of the optimizer's moments."""

    @abstractmethod
    def _write(self, key: str, tensors: Mapping[str, Tensor] | None) -> None:
        """The inverse of `_read`. None stands for zeros."""

    def step(self, batches: Sequence[Batch], most_batches: int, tokens: int, filler: Batch) -> Tensor:
        """One update. `tokens` counts the global batch's targets, and `most_batches` is the most that any rank has.

        Returns, on the device: the mean loss, the gradient's norm, and 1 if the step was skipped as not finite.
        """
        loss = self._backward(batches, most_batches, self.ranks.count / tokens, filler)  # DeepSpeed averages the ranks.
        if self._clips_in_optimizer:
            gradients = self.engine.optimizer.averaged_gradients.values()
            loss, square = self._summed(loss, _squared_norm(part for group in gradients for part in group))
            norm = square.sqrt()
            skipped = self.optimizer.found_inf = (~norm.isfinite()).float()
            self.optimizer.grad_scale = self._clip_divisor(norm)
            self.engine.step()
            return torch.stack([loss / tokens, norm, skipped])
        (loss,) = self._summed(loss)
        if self._is_unwrapped:
            gradients = [parameter.grad for parameter in self.engine.parameters()]
            size = float(_squared_norm(gradients).sqrt())
            if overflow := not math.isfinite(size):
                self.engine.zero_grad()
            else:
                torch._foreach_div_(gradients, self._clip_divisor(torch.tensor(size)).item())
                self.engine.step()
        else:
            self.engine.step()
            overflow, size = bool(self.engine.optimizer.overflow), float(self.engine.get_global_grad_norm() or 0)
        return torch.stack([loss / tokens, loss.new_tensor(size), loss.new_tensor(overflow)])

    def _clip_divisor(self, norm: Tensor) -> Tensor:
        return ((norm + 1e-6) / (self.config.clip_norm or math.inf)).clamp(min=1)

    def _summed(self, *numbers: Tensor) -> Tensor:
        stacked = torch.stack([number.float() for number in numbers])
        if self.ranks.count > 1:
            dist.all_reduce(stacked)
        return stacked

    @property
    def _scaler(self) -> Any:
        wrapper = self.engine.optimizer
        return getattr(wrapper, "loss_scale_config", None) or getattr(wrapper, "loss_scaler", None)

    @property
    def loss_scale(self) -> float:
        return getattr(self._scaler, "cur_scale", 1.0)

    def _scaler_state(self) -> dict[str, float]:
        return {name: value for name in _SCALER_FIELDS if (value := getattr(self._scaler, name, None)) is not None}

    def _held(self, is_moment: bool) -> dict[str, Tensor]:
        state: dict[str, Tensor | None] = next(iter(self.optimizer.state.values()), {})
        return {key: value for key, value in state.items() if value is not None and bool(value.ndim) == is_moment}

    def _gathered(self, shard: Tensor, size: int) -> Tensor:
        """Rank r holds the r-th slice of the padded whole."""
        if self.ranks.count == 1 or not self.plan.stage:
            return shard.detach()[:size].to("cpu", copy=True)
        whole = torch.empty(self.ranks.count, len(shard), device=self.ranks.device)
        dist.all_gather(list(whole), shard.detach().to(self.ranks.device))
        return whole.flatten()[:size].cpu()

    def _own_slice(self, whole: Tensor | None, size: int) -> Tensor:
        shard, first = torch.zeros(size), self.ranks.rank * size if self.plan.stage else 0
        if whole is not None:
            own = whole.flatten()[first : first + size]
            shard[: len(own)] = own
        return shard

    def weights(self) -> Named:
        """Every parameter and buffer, in fp32 on the CPU."""
        buffers = {name: buffer.to("cpu", copy=True) for name, buffer in self.model.named_buffers()}
        return self._frozen | buffers | dict(self._read(WEIGHT))

    def optimizer_state(self) -> OptimizerState:
        """Only rank 0 keeps the moments."""
        keeps = self.ranks.rank == 0
        moments = {key: {name: whole for name, whole in self._read(key) if keeps} for key in self._held(True)}
        return OptimizerState(moments, {key: float(n) for key, n in self._held(False).items()}, self._scaler_state())

    def load_optimizer(self, state: OptimizerState) -> None:
        """Whatever `state` lacks starts from zero."""
        for key in self._held(True):
            self._write(key, state.moments.get(key))
        for key in self._held(False):
            for held in self.optimizer.state.values():
                held[key].fill_(state.counters.get(key, 0))
        for name, value in state.loss_scaler.items():
            if self.config.precision == "fp16" and hasattr(self._scaler, name):
                setattr(self._scaler, name, value)


def _squared_norm(tensors: Iterable[Tensor]) -> Tensor:
    # A CPU sums in sequence, which in fp32 loses digits over millions of values; a GPU sums as a tree.
    return torch.stack(
        [
            torch.linalg.vector_norm(piece, dtype=torch.float64 if piece.is_cpu else torch.float32).square()
            for tensor in tensors
            for piece in (tensor.flatten().split(1 << 18) if tensor.is_cpu else [tensor])
        ]
    ).sum()
