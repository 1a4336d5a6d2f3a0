"""Reconciles a DeepSpeed file with the recipe. Each setting in it is honoured or refused."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mi_fast.runtime.devices import automatic_precision, resolve_precision
from mi_fast.runtime.errors import UserError, brief, located, suggestion
from mi_fast.runtime.files import read_json
from mi_fast.training.config import TrainConfig, checked_config

DEFAULT_FILE = "zero2.json"

# Element-wise optimizers only: one that works per tensor would see ZeRO's flat partitions as single tensors.
OPTIMIZERS = ("AdamW", "Adam", "SGD", "Adamax", "RMSprop", "Adadelta")
_SCHEDULERS = ("WarmupLR", "WarmupDecayLR", "WarmupCosineLR", "OneCycle", "LRRangeTest")
# Settings of the file that are training keys too, with those keys.
_TWINS = {
    "train_batch_size": "batch_size",
    "train_micro_batch_size_per_gpu": "micro_batch",
    "gradient_clipping": "clip_norm",
    **{f"optimizer.params.{name}": name for name in ("lr", "betas", "eps", "weight_decay")},
}
_ACCUMULATION = "gradient_accumulation_steps"
# Keys that go to DeepSpeed as they are written.
_PASSED_ON = (
    "zero_optimization", "bf16", "fp16", "data_types", "communication_data_type", "prescale_gradients",
    "gradient_predivide_factor", "steps_per_print", "wall_clock_breakdown", "memory_breakdown", "comms_logger",
    "dump_state", "log_level", "timers", "zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer", "aio",
)  # fmt: skip
_ZERO_KEYS_OF_OWN_STEP = ("zenflow", "reflow")  # Only DeepSpeed's own step honours these.
_HANDLED_HERE = (*_TWINS, _ACCUMULATION, "optimizer", "scheduler")
_SECTIONS = ("zero_optimization", "bf16", "fp16", "data_types", "optimizer", "scheduler", "timers")
_HALF_PRECISIONS = ("bf16", "fp16")  # Each has a section of its own.
# What to do in place of a section that this trainer would ignore.
_INSTEAD = {
    "activation_checkpointing": "set the training key activation_checkpointing=true",
    "torch_autocast": "use bf16 or fp16",
    "bfloat16": "call it bf16",
    "checkpoint": "the run folder has checkpoints of its own, which load on any number of ranks",
    **dict.fromkeys(
        ("tensorboard", "csv_monitor", "wandb", "comet"), "the run folder gets metrics and TensorBoard events"
    ),
}


class _Stated(NamedTuple):
    """A value that the file gives to a training key."""

    setting: str  # What the file calls it.
    value: Any


@dataclass(frozen=True)
class DeepSpeedPlan:
    path: Path
    engine_config: dict[str, Any]  # Without batch sizes, clipping, optimizer and scheduler.
    optimizer: str
    optimizer_options: dict[str, Any]  # Beyond those that are training keys.
    scheduler: dict[str, Any] | None

    @property
    def stage(self) -> int:
        return self.engine_config.get("zero_optimization", {}).get("stage", 0)

    @property
    def offloads(self) -> bool:
        zero = self.engine_config.get("zero_optimization", {})
        return bool(zero.get("cpu_offload")) or _offload(zero, "offload_optimizer").get("device", "none") != "none"

    def obstacle_to_fused_step(self) -> str | None:
        """A setting that only DeepSpeed's own step of ZeRO-1 and -2 would honour."""
        if self.optimizer != "AdamW":
            return f"the optimizer {self.optimizer}"
        zero = self.engine_config.get("zero_optimization", {})
        obstacles = [f"optimizer.params.{key}" for key in self.optimizer_options]
        obstacles += [f"zero_optimization.{key}" for key in _ZERO_KEYS_OF_OWN_STEP if zero.get(key)]
        if zero.get("reduce_scatter") is False:
            obstacles.append("zero_optimization.reduce_scatter")
        if self.engine_config.get("prescale_gradients"):
            obstacles.append("prescale_gradients")
        if self.engine_config.get("gradient_predivide_factor", 1) != 1:
            obstacles.append("gradient_predivide_factor")
        for precision in _HALF_PRECISIONS:
            if self.engine_config[precision].get(f"{precision}_master_weights_and_grads"):
                obstacles.append(f"{precision}.{precision}_master_weights_and_grads")
        return obstacles[0] if obstacles else None

    def replaced_keys(self, config: TrainConfig) -> set[str]:
        """Training keys whose defaults this file's scheduler or optimizer may leave unused."""
        keys = set()
        if self.scheduler:
            keys |= {"lr", "warmup", "schedule"}
        if "Adam" not in self.optimizer:
            keys |= {"betas", "eps"}
        return keys - config.model_fields_set

    def describe(self) -> dict[str, Any]:
        """What must stay the same when a run resumes."""
        return {"optimizer": [self.optimizer, self.optimizer_options], "scheduler": self.scheduler}


def _offload(zero: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """That section of `zero_optimization`, which may be missing or null."""
    return zero.get(key) or {}


def _without_auto(section: Any) -> Any:
    if not isinstance(section, dict):
        return section
    return {key: _without_auto(value) for key, value in section.items() if value != "auto"}


def _pop(document: dict[str, Any], dotted: str) -> Any:
    *sections, key = dotted.split(".")
    for section in sections:
        document = document.get(section, {})
    return document.pop(key, None)


def _check_keys(document: object) -> None:
    if not isinstance(document, dict):
        raise UserError("expected a JSON object")
    known = (*_PASSED_ON, *_HANDLED_HERE)
    for key, value in document.items():
        is_switched_off = isinstance(value, dict) and value.get("enabled") is False
        if key in _INSTEAD and is_switched_off:
            continue
        if key not in known:
            advice = f"; {_INSTEAD[key]}" if key in _INSTEAD else suggestion(key, known)
            raise UserError(f"{key} would have no effect in this trainer{advice}")
        if key in _SECTIONS:
            _check_section(key, value)
    _check_data_types(document.get("data_types", {}))
    _check_offloading(document.get("zero_optimization", {}))


def _check_section(key: str, section: object) -> None:
    if not isinstance(section, dict) or not isinstance(section.get("params", {}), dict):
        raise UserError(f"{key}: expected an object, not {brief(section)}")
    unknown = section.keys() - {"type", "params"}
    if key in ("optimizer", "scheduler") and unknown:
        raise UserError(f"{key}: has a type and params, and no {unknown.pop()!r}")


def _check_data_types(data_types: dict[str, Any]) -> None:
    if unused := data_types.keys() - {"grad_accum_dtype"}:
        raise UserError(f"data_types.{unused.pop()} would have no effect in this trainer")
    if data_types.get("grad_accum_dtype", "fp32") not in ("fp32", "auto"):
        raise UserError("data_types.grad_accum_dtype: micro-batches are always summed in fp32")


def _check_offloading(zero: Mapping[str, Any]) -> None:
    if any(_offload(zero, key).get("device") == "nvme" for key in ("offload_optimizer", "offload_param")):
        raise UserError("zero_optimization: offloading to nvme is not supported; offload to cpu")
    if _offload(zero, "offload_optimizer").get("ratio", 1) != 1:
        raise UserError("zero_optimization.offload_optimizer.ratio: partial offloading is not supported")


def _stated_precision(document: Mapping[str, Any], config: TrainConfig, device: torch.device) -> _Stated | None:
    """The file states one by switching it on, or fp32 by switching off the one that would be used."""
    switches = {name: document.get(name, {}).get("enabled") for name in _HALF_PRECISIONS}
    if all(switches.values()):
        raise UserError("bf16.enabled and fp16.enabled are both true")
    for name, is_enabled in switches.items():
        if is_enabled:
            return _Stated(f"{name}.enabled", name)
    wanted = config.precision
    if wanted == "auto":
        wanted, _ = automatic_precision(device)
    if switches.get(wanted) is False:
        return _Stated(f"{wanted}.enabled", "fp32")
    return None


def _optimizer(section: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The name of torch's optimizer, and its options."""
    written = str(section.get("type", "AdamW"))
    options = dict(section.get("params", {}))
    name = {known.lower(): known for known in OPTIMIZERS}.get(written.lower())
    if name is None:
        raise UserError(f"optimizer.type {written} is not supported; choose from {', '.join(OPTIMIZERS)}")
    if name in ("Adam", "AdamW"):
        options.pop("torch_adam", None)  # It is always torch's.
        if options.pop("adam_w_mode", True):  # DeepSpeed's "Adam" decays weights as AdamW does unless told otherwise.
            name = "AdamW"
    return name, options


def _settle_batch(stated: dict[str, _Stated], accumulation: Any, config: TrainConfig, ranks: int) -> None:
    """Any two of the three batch settings give the third, which is added to `stated`."""
    if not isinstance(accumulation, int) or accumulation < 1:
        raise UserError(f"{_ACCUMULATION}: expected a positive whole number, not {brief(accumulation)}")
    passes = accumulation * ranks
    micro = stated.get("micro_batch", _Stated("micro_batch", config.micro_batch))
    if isinstance(micro.value, int):
        product = _Stated(f"{micro.setting} x {_ACCUMULATION} x {ranks} ranks", micro.value * passes)
        batch = stated.setdefault("batch_size", product)
        if batch.value != product.value:
            raise UserError(f"train_batch_size is {batch.value}, but {product.setting} is {product.value}")
        return
    batch_size = stated["batch_size"].value if "batch_size" in stated else config.batch_size
    if not isinstance(batch_size, int) or batch_size % passes:
        raise UserError(f"batch_size={batch_size} is not a multiple of {_ACCUMULATION} {accumulation} x {ranks} ranks")
    stated["micro_batch"] = _Stated(_ACCUMULATION, batch_size // passes)


def _take_stated(document: dict[str, Any], config: TrainConfig, device: torch.device, ranks: int) -> dict[str, _Stated]:
    """What the file says of training keys, by key. Their twins are removed from `document`."""
    stated = {}
    for twin, key in _TWINS.items():
        value = _pop(document, twin)
        if value is not None:
            stated[key] = _Stated(twin, value)
    if precision := _stated_precision(document, config, device):
        stated["precision"] = precision
    if _ACCUMULATION in document:
        _settle_batch(stated, document[_ACCUMULATION], config, ranks)
    return stated


def _with_stated(config: TrainConfig, stated: Mapping[str, _Stated]) -> TrainConfig:
    """Refuses a value that contradicts one which the recipe has set."""
    checked = checked_config(
        values={key: own.value for key, own in stated.items()},
        places={key: own.setting for key, own in stated.items()},
    )
    for key, (setting, value) in stated.items():
        in_recipe = getattr(config, key)
        if key in config.model_fields_set and in_recipe not in ("auto", getattr(checked, key)):
            raise UserError(
                f'{setting} gives {key}={value}, and the recipe has {key}={in_recipe}; drop one, or write "auto"'
            )
    return config.model_copy(update={key: getattr(checked, key) for key in stated})


def plan_deepspeed(
    path: Path, config: TrainConfig, device: torch.device, ranks: int
) -> tuple[DeepSpeedPlan, TrainConfig]:
    """The plan, and the recipe with the file's values in it."""
    written = read_json(path)
    with located(path):
        _check_keys(written)
        document = _without_auto(written)
        config = _with_stated(config, _take_stated(document, config, device, ranks))
        config = config.model_copy(update={"precision": resolve_precision(config.precision, device)})
        scheduler = copy.deepcopy(written.get("scheduler"))
        if scheduler:
            _check_scheduler(scheduler, config)
        optimizer, optimizer_options = _optimizer(document.get("optimizer", {}))

    engine_config = {key: value for key, value in document.items() if key in _PASSED_ON and key != "data_types"}
    for name in _HALF_PRECISIONS:
        engine_config[name] = engine_config.get(name, {}) | {"enabled": config.precision == name}
    return DeepSpeedPlan(path, engine_config, optimizer, optimizer_options, scheduler), config


def _check_scheduler(scheduler: Mapping[str, Any], config: TrainConfig) -> None:
    if scheduler.get("type") not in _SCHEDULERS:
        raise UserError(f"scheduler.type {scheduler.get('type')} is not one of {', '.join(_SCHEDULERS)}")
    parameters = scheduler.get("params", {})
    clashes = {"schedule": "type"}  # From a training key to the part of the scheduler that does the same.
    if parameters.get("warmup_num_steps") != "auto":
        clashes["warmup"] = "params.warmup_num_steps"
    for peak in ("warmup_max_lr", "cycle_max_lr", "lr_range_test_min_lr"):
        if parameters.get(peak, "auto") not in ("auto", config.lr):
            clashes["lr"] = f"params.{peak}"
    for key, twin in clashes.items():
        if key in config.model_fields_set:
            raise UserError(
                f"scheduler.{twin} and the recipe's {key}={getattr(config, key)} both set the learning rate; drop one"
            )
