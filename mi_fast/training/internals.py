"""Every private name of DeepSpeed that this package relies on. Those of torch are in kernels/internals.py.

A release may drop one without notice. Each is therefore looked up here, and one that is gone stops the run
with its name: a default in its place would train wrongly without a sign.
"""

import logging
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mi_fast.kernels.internals import MissingName, private
from mi_fast.runtime.errors import UserError

_DYNAMIC_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


def _private(owner: Any, dotted_name: str) -> Any:
    try:
        return private(owner, dotted_name, package="deepspeed", needed_by="training")
    except MissingName as error:
        raise UserError(error) from None


def import_deepspeed(device: torch.device) -> Any:
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    import deepspeed

    set_log_level(deepspeed, logging.ERROR)
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)  # Its calls, not ours.
    # On a CPU it would compile a shared-memory extension for a minute, and leave its segments behind.
    _private(deepspeed, "ops.__compatible_ops__")["deepspeed_shm_comm"] = False
    return deepspeed


def set_log_level(deepspeed: Any, level: int) -> None:
    _private(deepspeed, "utils.logger").setLevel(level)


def config_error(deepspeed: Any) -> type[Exception]:
    return _private(deepspeed, "runtime.config.DeepSpeedConfigError")


def schedulers() -> Any:
    """The module that holds DeepSpeed's learning-rate schedulers, by the names that its files use."""
    import deepspeed

    return _private(deepspeed, "runtime.lr_schedules")


def last_step_overflowed(engine: Any) -> bool:
    return bool(_private(engine.optimizer, "overflow"))


class LossScaler:
    """DeepSpeed's loss scaling, for an engine in fp16."""

    def __init__(self, engine: Any, stage: int) -> None:
        self._scaler = _private(engine.optimizer, "loss_scaler" if stage else "loss_scale_config")
        is_dynamic = _private(engine, "dynamic_loss_scale")()
        self._fields = _DYNAMIC_SCALER_FIELDS if is_dynamic else ("cur_scale",)

    @property
    def scale(self) -> float:
        return _private(self._scaler, "cur_scale")

    def update(self, overflowed: bool) -> None:
        """Under ZeRO-1 and -2, for a step that DeepSpeed did not take itself."""
        _private(self._scaler, "update_scale")(overflowed)

    def state(self) -> dict[str, float]:
        return {name: _private(self._scaler, name) for name in self._fields}

    def load(self, state: Mapping[str, float]) -> None:
        """`state` may be empty, or come from a run with a fixed scale."""
        for name in self._fields:
            if name in state:
                setattr(self._scaler, name, state[name])


class Partition(NamedTuple):
    """This rank's part of one parameter group under ZeRO-1 or -2."""

    master: Tensor
    weights: Tensor  # The slice of the model's weights that the master stands for.


class ZeroPartitions:
    """What ZeRO-1 and -2 have set up, for a step that takes the place of theirs."""

    def __init__(self, engine: Any, rank: int) -> None:
        self._zero = engine.optimizer
        masters = _private(self._zero, "single_partition_of_fp32_groups")
        slices = _private(self._zero, "parallel_partitioned_bit16_groups")
        self.own = [Partition(master, by_rank[rank]) for master, by_rank in zip(masters, slices, strict=True)]
        self.whole_weights: list[Tensor] = _private(self._zero, "bit16_groups_flat")
        self.process_group = _private(self._zero, "dp_process_group")
        self.communication_dtype: torch.dtype = _private(self._zero, "communication_data_type")
        self.reduce_bucket_size: int = _private(self._zero, "reduce_bucket_size")

    def replace_step(self, step: Callable[[], None]) -> None:
        """The engine's `step` will call this one."""
        _private(self._zero, "step")
        self._zero.step = step
