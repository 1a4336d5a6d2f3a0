"""Reconciles a DeepSpeed file with the recipe. Each setting in it is honoured or refused."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mi_fast.runtime.devices import automatic_precision, resolve_precision
from mi_fast.runtime.errors import UserError, brief, located, suggestion
from mi_fast.runtime.files import read_json
from mi_fast.training.config import TrainConfig, checked_config

DEFAULT_FILE = "zero2.json"

# Element-wise optimizers only: one that works per tensor would see ZeRO's flat partitions as single tensors.
OPTIMIZERS = ("AdamW", "Adam", "SGD", "Adamax", "RMSprop", "Adadelta")
_SCHEDULERS = ("WarmupLR", "WarmupDecayLR", "WarmupCosineLR", "OneCycle", "LRRangeTest")
_TWINS = {
    "train_batch_size": "batch_size",
    "train_micro_batch_size_per_gpu": "micro_batch",
    "gradient_clipping": "clip_norm",
    **{f"optimizer.params.{name}": name for name in ("lr", "betas", "eps", "weight_decay")},
}
_ACCUMULATION = "gradient_accumulation_steps"
_PASSED_ON = (
    "zero_optimization", "bf16", "fp16", "data_types", "communication_data_type", "prescale_gradients",
    "gradient_predivide_factor", "steps_per_print", "wall_clock_breakdown", "memory_breakdown", "comms_logger",
    "dump_state", "log_level", "timers", "zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer", "aio",
)  # fmt: skip
_ZERO_KEYS_OF_OWN_STEP = ("zenflow", "reflow")
_HANDLED_HERE = (*_TWINS, _ACCUMULATION, "optimizer", "scheduler")
_INSTEAD = {
    "activation_checkpointing": "set the training key activation_checkpointing=true",
    "torch_autocast": "use bf16 or fp16",
    "bfloat16": "call it bf16",
    "checkpoint": "the run folder has checkpoints of its own, which load on any number of ranks",
    **dict.fromkeys(
        ("tensorboard", "csv_monitor", "wandb", "comet"), "the run folder gets metrics and TensorBoard events"
    ),
}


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
        return bool(zero.get("cpu_offload")) or (zero.get("offload_optimizer") or {}).get("device", "none") != "none"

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
        for precision in ("bf16", "fp16"):
            if self.engine_config[precision].get(f"{precision}_master_weights_and_grads"):
                obstacles.append(f"{precision}.{precision}_master_weights_and_grads")
        return obstacles[0] if obstacles else None

    def replaced_keys(self, config: TrainConfig) -> set[str]:
        """Training keys whose defaults this file's scheduler or optimizer may leave unused."""
        keys = {"lr", "warmup", "schedule"} if self.scheduler else set()
        return (keys | (set() if "Adam" in self.optimizer else {"betas", "eps"})) - config.model_fields_set

    def describe(self) -> dict[str, Any]:
        """What must stay the same when a run resumes."""
        return {"optimizer": [self.optimizer, self.optimizer_options], "scheduler": self.scheduler}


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
    for key, value in document.items():
        if key in _INSTEAD and isinstance(value, dict) and value.get("enabled") is False:
            continue
        if key not in (*_PASSED_ON, *_HANDLED_HERE):
            advice = f"; {_INSTEAD[key]}" if key in _INSTEAD else suggestion(key, (*_PASSED_ON, *_HANDLED_HERE))
            raise UserError(f"{key} would have no effect in this trainer{advice}")
        if key in ("zero_optimization", "bf16", "fp16", "data_types", "optimizer", "scheduler", "timers"):
            if not isinstance(value, dict) or not isinstance(value.get("params", {}), dict):
                raise UserError(f"{key}: expected an object, not {brief(value)}")
            if key in ("optimizer", "scheduler") and (unknown := value.keys() - {"type", "params"}):
                raise UserError(f"{key}: has a type and params, and no {unknown.pop()!r}")
    if unused := document.get("data_types", {}).keys() - {"grad_accum_dtype"}:
        raise UserError(f"data_types.{unused.pop()} would have no effect in this trainer")
    if document.get("data_types", {}).get("grad_accum_dtype", "fp32") not in ("fp32", "auto"):
        raise UserError("data_types.grad_accum_dtype: micro-batches are always summed in fp32")
    zero = document.get("zero_optimization", {})
    if any((zero.get(key) or {}).get("device") == "nvme" for key in ("offload_optimizer", "offload_param")):
        raise UserError("zero_optimization: offloading to nvme is not supported; offload to cpu")
    if (zero.get("offload_optimizer") or {}).get("ratio", 1) != 1:
        raise UserError("zero_optimization.offload_optimizer.ratio: partial offloading is not supported")


def _stated_precision(
    document: Mapping[str, Any], config: TrainConfig, device: torch.device
) -> dict[str, tuple[str, Any]]:
    switches = {name: document.get(name, {}).get("enabled") for name in ("bf16", "fp16")}
    if all(switches.values()):
        raise UserError("bf16.enabled and fp16.enabled are both true")
    if enabled := next((name for name, switch in switches.items() if switch), None):
        return {"precision": (f"{enabled}.enabled", enabled)}
    wanted = automatic_precision(device)[0] if config.precision == "auto" else config.precision
    return {"precision": (f"{wanted}.enabled", "fp32")} if switches.get(wanted) is False else {}


def _optimizer(section: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    written, options = str(section.get("type", "AdamW")), dict(section.get("params", {}))
    name = next((name for name in OPTIMIZERS if name.lower() == written.lower()), None)
    if name is None:
        raise UserError(f"optimizer.type {written} is not supported; choose from {', '.join(OPTIMIZERS)}")
    if name.startswith("Adam") and name != "Adamax":
        options.pop("torch_adam", None)  # It is always torch's.
        # DeepSpeed's "Adam" decays weights as AdamW does unless told otherwise.
        name = "AdamW" if options.pop("adam_w_mode", True) or name == "AdamW" else "Adam"
    return name, options


def _settle_batch(stated: dict[str, tuple[str, Any]], accumulation: Any, config: TrainConfig, ranks: int) -> None:
    """Any two of the three batch settings give the third."""
    micro = stated["micro_batch"][1] if "micro_batch" in stated else config.micro_batch
    if not isinstance(accumulation, int) or accumulation < 1:
        raise UserError(f"{_ACCUMULATION}: expected a positive whole number, not {brief(accumulation)}")
    if isinstance(micro, int):
        micro_key = stated["micro_batch"][0] if "micro_batch" in stated else "micro_batch"
        product = f"{micro_key} x {_ACCUMULATION} x {ranks} ranks", micro * accumulation * ranks
        if stated.setdefault("batch_size", product)[1] != product[1]:
            raise UserError(f"train_batch_size is {stated['batch_size'][1]}, but {product[0]} is {product[1]}")
        return
    batch = stated["batch_size"][1] if "batch_size" in stated else config.batch_size
    if not isinstance(batch, int) or batch % (accumulation * ranks):
        raise UserError(f"batch_size={batch} is not a multiple of {_ACCUMULATION} {accumulation} x {ranks} ranks")
    stated["micro_batch"] = _ACCUMULATION, batch // (accumulation * ranks)


def plan_deepspeed(
    path: Path, config: TrainConfig, device: torch.device, ranks: int
) -> tuple[DeepSpeedPlan, TrainConfig]:
    """The plan, and the recipe with the file's values in it."""
    written = read_json(path)
    with located(path):
        _check_keys(written)
        document = _without_auto(written)
        stated = {key: (twin, value) for twin, key in _TWINS.items() if (value := _pop(document, twin)) is not None}
        stated |= _stated_precision(document, config, device)
        if _ACCUMULATION in document:
            _settle_batch(stated, document[_ACCUMULATION], config, ranks)
        values = {key: value for key, (_, value) in stated.items()}
        theirs = checked_config(values, {key: twin for key, (twin, _) in stated.items()})
        for key, (twin, _) in stated.items():
            ours = getattr(config, key)
            if key in config.model_fields_set and ours not in ("auto", getattr(theirs, key)):
                raise UserError(
                    f'{twin} gives {key}={values[key]}, and the recipe has {key}={ours}; drop one, or write "auto"'
                )
        config = config.model_copy(update={key: getattr(theirs, key) for key in stated})
        config = config.model_copy(update={"precision": resolve_precision(config.precision, device)})

        scheduler = copy.deepcopy(written.get("scheduler"))
        if scheduler:
            _check_scheduler(scheduler, config)
        engine_config = {key: value for key, value in document.items() if key in _PASSED_ON and key != "data_types"}
        for name in ("bf16", "fp16"):
            engine_config[name] = engine_config.get(name, {}) | {"enabled": config.precision == name}
        return DeepSpeedPlan(path, engine_config, *_optimizer(document.get("optimizer", {})), scheduler), config


def _check_scheduler(scheduler: Mapping[str, Any], config: TrainConfig) -> None:
    if scheduler.get("type") not in _SCHEDULERS:
        raise UserError(f"scheduler.type {scheduler.get('type')} is not one of {', '.join(_SCHEDULERS)}")
    parameters = scheduler.get("params", {})
    clashes = {"schedule": "type"}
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
