"""A checkpoint is a model folder with the optimizer's state and the run's progress beside it."""

import re
import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from mi_fast.models.families import is_model_file_name
from mi_fast.models.runs import STEP_PATTERN, step_name, step_of
from mi_fast.models.trainee import NamedTensors, Trainee
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic, check_format, read_json, remove, write_json
from mi_fast.runtime.outputs import foreign_entry
from mi_fast.runtime.tensor_files import read_tensors, write_tensors
from mi_fast.training.engine import OptimizerState

FORMAT_VERSION = 1
_STATE_FILE = "state.json"
_OPTIMIZER_FILE = "optimizer.safetensors"
_CHECKSUM_BLOCK_BYTES = 16 << 20
# A sound one, one that was set aside, or a hidden one that is half written or half deleted.
_CHECKPOINT_NAME = re.compile(r"(damaged-)?step-\d{8}|\.step-\d{8}\.\w+")


@dataclass
class Progress:
    step: int = 0
    samples: int = 0
    skipped_rows: int = 0
    skipped_steps: int = 0
    cut_sequences: int = 0


def is_checkpoint_file(path: Path) -> bool:
    """A copy that somebody has made under another name is theirs."""
    name = path.name
    is_ours = name in (_STATE_FILE, _OPTIMIZER_FILE) or name.endswith(".partial") or is_model_file_name(name)
    return is_ours and _CHECKPOINT_NAME.fullmatch(path.parent.name) is not None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _damage(checkpoint: Path) -> str | None:
    try:
        state = read_json(checkpoint / _STATE_FILE)
        version = state["format_version"]
        checksums = state["checksums"]
    except (UserError, OSError, KeyError, TypeError):
        return f"{_STATE_FILE} is unreadable"
    check_format(checkpoint, version, FORMAT_VERSION)
    for name, checksum in checksums.items():
        if not (checkpoint / name).is_file() or _checksum(checkpoint / name) != checksum:
            return f"{name} is missing or has changed"
    return None


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def all(self) -> list[Path]:
        return sorted(self.folder.glob(STEP_PATTERN))

    def newest_sound(self) -> Path | None:
        """Damaged ones are renamed, so that they neither count as kept nor get deleted."""
        checkpoints = self.all()
        damaged = {}
        while checkpoints and (damage := _damage(checkpoints[-1])):
            damaged[checkpoints.pop()] = damage
        if damaged and not checkpoints:
            path, damage = next(iter(damaged.items()))
            raise UserError(
                f"{path}: is damaged ({damage}), and no sound checkpoint is left; delete it to start afresh"
            )
        for path, damage in damaged.items():
            say(f"{path} is damaged ({damage}); it is set aside, and {checkpoints[-1].name} is used.")
            aside = path.with_name(f"damaged-{path.name}")
            remove(aside)
            path.rename(aside)
        return checkpoints[-1] if checkpoints else None

    def write(self, trainee: Trainee, weights: NamedTensors, optimizer: OptimizerState, progress: Progress) -> bool:
        """False if the disk refused it, which costs this checkpoint alone."""
        path = self.folder / step_name(progress.step)
        for leftover in self.folder.glob(".step-*"):
            remove(leftover)
        try:
            with atomic(path) as partial:
                _write_contents(partial, trainee, weights, optimizer, progress)
        except OSError as error:
            say(f"{path} could not be written ({error.strerror or error}); earlier checkpoints are intact.")
            return False
        return True

    def prune(self, keep: int, best_step: int | None) -> None:
        """A checkpoint into which somebody has put files of their own is kept."""
        for path in self.all()[:-keep]:
            if step_of(path) != best_step and not foreign_entry(path, is_checkpoint_file):
                hidden = path.with_name(f".{path.name}.pruned")
                path.rename(hidden)  # So that it is never half deleted under its own name.
                remove(hidden)


def _write_contents(
    folder: Path, trainee: Trainee, weights: NamedTensors, optimizer: OptimizerState, progress: Progress
) -> None:
    trainee.write(weights, folder, is_final=False)
    moments = {}
    for key, tensors in optimizer.moments.items():
        for name, tensor in trainee.to_stored(tensors).items():
            moments[f"{key}/{name}"] = tensor
    write_tensors(moments, folder / _OPTIMIZER_FILE)
    state = {
        "format_version": FORMAT_VERSION,
        "progress": asdict(progress),
        "counters": optimizer.counters,
        "loss_scaler": optimizer.loss_scaler,
        "checksums": {file.name: _checksum(file) for file in sorted(folder.iterdir())},
    }
    write_json(folder / _STATE_FILE, state)


def read_progress(checkpoint: Path) -> Progress:
    return Progress(**read_json(checkpoint / _STATE_FILE)["progress"])


def read_optimizer(checkpoint: Path, trainee: Trainee, names: Collection[str]) -> OptimizerState:
    """For the trained parameters, which have these `names`."""
    by_key: dict[str, NamedTensors] = {}
    for stored, tensor in read_tensors(checkpoint / _OPTIMIZER_FILE).items():
        key, _, name = stored.partition("/")
        by_key.setdefault(key, {})[name] = tensor
    state = read_json(checkpoint / _STATE_FILE)
    moments = {key: trainee.from_stored(tensors, names) for key, tensors in by_key.items()}
    return OptimizerState(moments, state["counters"], state["loss_scaler"])
