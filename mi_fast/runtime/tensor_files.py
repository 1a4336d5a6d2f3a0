"""Reads checkpoints without running code from them, and checks their tensors by name."""

import argparse
import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mi_fast.runtime.errors import UserError, first_few
from mi_fast.runtime.files import naming

_TENSORS_NAMED = 3  # In a message.


class _Unused:
    """Stands in for what a checkpoint names and nothing here needs, so that none of its code runs."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


_UNUSED_NAMES = (
    "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint",
    # fairseq's meters may hold NumPy's numbers and arrays. NumPy 2 renamed the module.
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    "numpy.dtype",
    "numpy.ndarray",
)
_ALLOWED: list[Any] = [argparse.Namespace, *((_Unused, name) for name in _UNUSED_NAMES)]


def read_tensors(path: Path) -> dict[str, Any]:
    """A safetensors file, or the mapping in a torch pickle that holds only tensors and plain settings."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_ALLOWED), warnings.catch_warnings(action="ignore"):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(f"{path}: refused: loading it would run {found[1]}, and only tensors are read") from None
        raise UserError(f"{path}: not a checkpoint, or a damaged one (a Git LFS pointer, perhaps)") from None
    except (SafetensorError, RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError) as error:
        raise UserError(f"{path}: not a checkpoint, or a damaged one: {str(error).partition('. ')[0]}") from None
    if not isinstance(stored, dict):
        raise UserError(f"{path}: holds a {type(stored).__name__}, not named tensors")
    return stored


def _with_own_memory(tensor: Tensor) -> Tensor:
    """The library refuses tensors that share memory."""
    fills_its_storage = tensor.nbytes == tensor.untyped_storage().nbytes()
    return tensor.contiguous() if fills_its_storage else tensor.contiguous().clone()


def write_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    with naming(path):
        save_file({name: _with_own_memory(tensor) for name, tensor in tensors.items()}, path)
    path.chmod(path.parent.stat().st_mode & 0o666)  # The library leaves it readable by its owner alone.


def check_tensors(found: Mapping[str, Any], expected: Mapping[str, Tensor]) -> None:
    faults = []
    if missing := [name for name in expected if name not in found]:
        faults.append(f"missing tensor {first_few(missing, _TENSORS_NAMED)}")
    if unexpected := [str(name) for name in found if name not in expected]:
        faults.append(f"unexpected tensor {first_few(unexpected, _TENSORS_NAMED)}")
    if faults:
        raise UserError("; ".join(faults))
    for name, tensor in found.items():
        shape = list(tensor.shape) if isinstance(tensor, Tensor) else None
        if shape != list(expected[name].shape):
            raise UserError(f"tensor {name} has shape {shape}, and the model needs {list(expected[name].shape)}")


class _NoInitialisation(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__module__", None) == "torch.nn.init":
            return None
        return function(*args, **(kwargs or {}))


@contextmanager
def shapes_only() -> Iterator[None]:
    """Modules made inside hold no data. Drawing their random weights would import torch's compiler, for a second."""
    with torch.device("meta"), _NoInitialisation():
        yield
