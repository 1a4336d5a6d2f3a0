"""Remembers the trials of kernels, for one card and one set of versions."""

import hashlib
import json
import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch
from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from mi_fast.kernels import backend
from mi_fast.kernels.trials import Trial
from mi_fast.runtime.console import say
from mi_fast.runtime.files import write_text

_DRIVER_FILE = Path("/proc/driver/nvidia/version")
_TRIALS = TypeAdapter(dict[str, Trial])


def describe_setup(device: torch.device) -> dict[str, object]:
    """Everything that may change whether a kernel is right, or how fast it is."""
    sources = hashlib.sha256()
    for path in sorted(Path(backend.__file__).parent.glob("*.py")):
        sources.update(path.read_bytes())
    triton = next(iter(metadata.distributions(name="triton")), None)
    setup: dict[str, object] = {
        "torch": torch.__version__,
        "triton": triton.version if triton else None,
        "kernels": sources.hexdigest(),
    }
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        setup["card"] = card.name, card.major, card.minor, card.multi_processor_count
        setup["cuda"] = torch.version.cuda, torch.backends.cudnn.version()
        setup["driver"] = _DRIVER_FILE.read_text() if _DRIVER_FILE.exists() else None
    return setup


class TrialCache:
    def __init__(self, device: torch.device) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        name = hashlib.sha256(json.dumps(describe_setup(device)).encode()).hexdigest()[:16]
        self.path = home / "mi-fast" / "trials" / f"{name}.json"
        self.trials = self._read()
        self._is_writable = True

    def _read(self) -> dict[str, Trial]:
        with suppress(OSError, ValidationError):  # What is missing or damaged is tried again.
            return _TRIALS.validate_json(self.path.read_bytes())
        return {}

    def add(self, key: str, trial: Trial) -> None:
        if not self._is_writable:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock")):  # Other ranks and jobs add theirs too.
                write_text(self.path, _TRIALS.dump_json(self._read() | {key: trial}).decode())
        except OSError as error:
            self._is_writable = False
            say(f"{self.path} cannot be written ({error.strerror}), so the kernels will be tried again next time.")
