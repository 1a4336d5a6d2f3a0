"""What both ways of putting the model under DeepSpeed share: the optimizer, DeepSpeed's own step, and whole state."""

import inspect
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from pydantic import ValidationError
from torch import Tensor, nn

from mi_fast.kernels.adamw_update import squared_norm
from mi_fast.models.pass_planner import Batch
from mi_fast.models.trainee import NamedTensors, Recut, Trainee
from mi_fast.runtime.devices import DTYPES
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.ranks import Ranks
from mi_fast.training import internals
from mi_fast.training.config import TrainConfig
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.internals import LossScaler, import_deepspeed

# The masters are the optimizer's fp32 copy of the weights. This key stands for them where a moment's key is expected.
WEIGHT = "weight"


@dataclass
class OptimizerState:
    """Whole fp32 tensors by parameter name, so that they load under any stage and number of ranks."""

    moments: dict[str, NamedTensors]
    counters: dict[str, float]  # Such as Adam's step.
    loss_scaler: dict[str, float]


def clip_divisor(norm: Tensor, clip_norm: float) -> Tensor:
    """What a gradient of that norm is divided by; not finite if the norm is not. A `clip_norm` of 0 clips nothing."""
    return ((norm + 1e-6) / (clip_norm or math.inf)).clamp(min=1)


class Engine(ABC):
    """Builds the trainee's model and trains it. Every rank calls every method."""

    def __init__(self, trainee: Trainee, config: TrainConfig, plan: DeepSpeedPlan, ranks: Ranks) -> None:
        model = trainee.build()
        self.trainee = trainee
        self.model = model
        self.config = config
        self.plan = plan
        self.ranks = ranks
        if len(precisions := set(ranks.gather(config.precision))) > 1:
            raise UserError(
                f"the ranks' devices chose {' and '.join(sorted(precisions))}; set precision to one of them"
            )
        self.deepspeed = import_deepspeed(ranks.device)
        self.trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self.shapes = {name: parameter.shape for name, parameter in self.trained.items()}
        self._initial = {name: parameter.data for name, parameter in model.named_parameters()}
        self._frozen = {name: weight for name, weight in self._initial.items() if name not in self.trained}
        trainee.place(model, ranks.device, DTYPES[config.precision])
        # Here DeepSpeed calls the bare optimizer, and would take a step that is not finite.
        self._is_unwrapped = plan.stage == 0 and config.precision == "fp32"

    def _initialize(self, module: nn.Module, groups: Sequence[Sequence[Tensor]], extra: Mapping[str, Any]) -> None:
        """`groups` are the parameters with and without weight decay. `extra` is added to DeepSpeed's settings."""
        plan = self.plan
        engine_config = {
            "timers": {"throughput": {"enabled": False}},  # It waits for the device twice a step.
            "steps_per_print": None,
            "log_level": "ERROR",
            **plan.engine_config,
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": 0.0 if self._is_unwrapped else self.config.clip_norm,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # torch's fused CPU Adam needs no compiler.
            **extra,
        }
        try:
            self.optimizer = self._make_optimizer(groups)
            self.engine, *_ = self.deepspeed.initialize(model=module, optimizer=self.optimizer, config=engine_config)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise UserError(f"{plan.path}: {key}: {fault['msg']}") from None
        except (TypeError, ValueError, AssertionError, internals.config_error(self.deepspeed)) as error:
            raise UserError(f"{plan.path}: {' '.join(str(error).split())}") from error
        self._scaler = LossScaler(self.engine, plan.stage) if self.config.precision == "fp16" else None
        if plan.engine_config.get("steps_per_print") or plan.engine_config.get("wall_clock_breakdown"):
            internals.set_log_level(self.deepspeed, logging.INFO)  # Only now, or it would print 600 lines of set-up.

    def _make_optimizer(self, groups: Sequence[Sequence[Tensor]]) -> torch.optim.Optimizer:
        config = self.config
        plan = self.plan
        kind = getattr(torch.optim, plan.optimizer)
        offered = {"lr": config.lr, "betas": config.betas, "eps": config.eps, "fused": "Adam" in plan.optimizer}
        accepted = inspect.signature(kind).parameters
        # A key that the user has set is passed on regardless, so that an optimizer without it refuses it.
        options = {key: value for key, value in offered.items() if key in accepted or key in config.model_fields_set}
        decays = config.weight_decay, 0.0
        listed = [{"params": list(group), "weight_decay": decay} for group, decay in zip(groups, decays) if group]
        return kind(listed, **(options | plan.optimizer_options))

    def prime(self, filler: Batch) -> None:
        """Undoes DeepSpeed's rounding of the masters, and creates the optimizer's state with an empty step."""
        self._write(WEIGHT, self._initial)
        self._initial = {}  # Before the moments exist, so that set-up needs no more memory than a step.
        buffers = {name: buffer.clone() for name, buffer in self.model.named_buffers()}
        scaler_state = self._scaler_state()
        rates = [group["lr"] for group in self.optimizer.param_groups]
        for group in self.optimizer.param_groups:
            group["lr"] = 0.0
        self.step([], most_batches=0, tokens=1, filler=filler)
        for group, rate in zip(self.optimizer.param_groups, rates):
            group["lr"] = rate
        self.model.load_state_dict(buffers, strict=False)
        self.load_optimizer(OptimizerState(moments={}, counters={}, loss_scaler=scaler_state))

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

    def step(
        self, batches: Sequence[Batch], most_batches: int, tokens: int, filler: Batch, recut: Recut | None = None
    ) -> Tensor:
        """One update. `tokens` counts the global batch's targets, and `most_batches` is the most that any rank has.

        `recut` gives the same rows in smaller batches, for when memory runs out. ZeRO-3 cannot use it: its passes are
        collective.

        Returns, on the device: the mean loss, the gradient's norm, and 1 if the step was skipped as not finite.
        """
        weight = self.ranks.count / tokens  # DeepSpeed averages the ranks.
        loss = self._backward(batches, most_batches, weight, filler)
        return self._take_deepspeeds_step(loss, tokens)

    def _take_deepspeeds_step(self, loss: Tensor, tokens: int) -> Tensor:
        if self.ranks.count > 1:
            dist.all_reduce(loss)
        if self._is_unwrapped:
            norm, skipped = self._clip_and_step()
        else:
            # Under ZeRO-0, DeepSpeed reports the norm with the loss scale still in it.
            scale_in_norm = self.loss_scale if self.plan.stage == 0 else 1
            self.engine.step()
            norm = float(self.engine.get_global_grad_norm() or 0) / scale_in_norm
            skipped = internals.last_step_overflowed(self.engine)
        return torch.stack([loss / tokens, loss.new_tensor(norm), loss.new_tensor(skipped)])

    def _clip_and_step(self) -> tuple[float, bool]:
        """The gradient's norm, and whether the step was skipped."""
        gradients = [parameter.grad for parameter in self.engine.parameters()]
        norm = torch.stack([squared_norm(gradient) for gradient in gradients]).sum().sqrt()
        if not norm.isfinite():
            self.engine.zero_grad()
            return float(norm), True
        for gradient in gradients:
            gradient /= clip_divisor(norm, self.config.clip_norm)
        self.engine.step()
        return float(norm), False

    def release_memory(self) -> None:  # noqa: B027
        """Frees what only makes steps faster, for other work on the device."""

    @property
    def loss_scale(self) -> float:
        return self._scaler.scale if self._scaler else 1.0

    def _scaler_state(self) -> dict[str, float]:
        return self._scaler.state() if self._scaler else {}

    def _state_of_one_group(self) -> dict[str, Tensor]:
        state: dict[str, Tensor | None] = next(iter(self.optimizer.state.values()), {})
        return {key: value for key, value in state.items() if value is not None}

    def _moment_keys(self) -> list[str]:
        return [key for key, value in self._state_of_one_group().items() if value.ndim > 0]

    def _counters(self) -> dict[str, float]:
        return {key: float(value) for key, value in self._state_of_one_group().items() if value.ndim == 0}

    def _gathered(self, shard: Tensor, size: int) -> Tensor:
        """A copy of the whole on the CPU. Rank r holds the r-th slice of the padded whole."""
        if self.ranks.count == 1 or self.plan.stage == 0:
            return shard.detach()[:size].to("cpu", copy=True)
        whole = torch.empty(self.ranks.count, len(shard), device=self.ranks.device)
        dist.all_gather(list(whole), shard.detach().to(self.ranks.device))
        return whole.flatten()[:size].cpu()

    def _first_owned(self, shard_size: int) -> int:
        """Where this rank's shard starts in the whole."""
        return self.ranks.rank * shard_size if self.plan.stage else 0

    def _own_slice(self, whole: Tensor | None, size: int) -> Tensor:
        """This rank's `size` values of `whole`, padded with zeros. None stands for zeros."""
        shard = torch.zeros(size)
        if whole is not None:
            first = self._first_owned(size)
            own = whole.flatten()[first : first + size]
            shard[: len(own)] = own
        return shard

    def weights(self) -> NamedTensors:
        """Every parameter and buffer, in fp32 on the CPU."""
        buffers = {name: buffer.to("cpu", copy=True) for name, buffer in self.model.named_buffers()}
        return self._frozen | buffers | dict(self._read(WEIGHT))

    def optimizer_state(self) -> OptimizerState:
        """Only rank 0 keeps the moments. They may share memory with the optimizer, so use them before the next step."""
        keeps = self.ranks.rank == 0
        moments = {}
        for key in self._moment_keys():
            # The other ranks go through them too, since reading is collective.
            moments[key] = {name: whole for name, whole in self._read(key) if keeps}
        return OptimizerState(moments, self._counters(), self._scaler_state())

    def load_optimizer(self, state: OptimizerState) -> None:
        """Moments and counters that `state` lacks start from zero."""
        for key in self._moment_keys():
            self._write(key, state.moments.get(key))
        for key in self._counters():
            for group_state in self.optimizer.state.values():
                group_state[key].fill_(state.counters.get(key, 0))
        if self._scaler:
            self._scaler.load(state.loss_scaler)
