"""Finds the folder that a model's name stands for, and tells one folder from another. Free of torch."""

import hashlib
from pathlib import Path

from mi_fast.data.fingerprints import file_digests
from mi_fast.models.runs import model_path, resolve_model
from mi_fast.runtime import hub
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_settings_file

ADAPTER_FILE = "adapter_config.json"  # peft's. Such a folder names its base model, and has no config.json.

_OFA_MODEL_TYPE = "ofa"
_WEIGHT_PATTERNS = (("model*.safetensors", "adapter_model.safetensors"), ("pytorch_model*.bin", "adapter_model.bin"))
# What decides the answers, beside the weights.
_SETTING_PATTERNS = ("*config.json", "chat_template.*", "tokenizer.*", "vocab.*", "merges.txt", "mi_fast.json")


def find_config(name: str, revision: str | None = None) -> Path:
    """The model's folder. Of a hub model, only the files that tell its family are fetched."""
    return hub.find_files(resolve_model(name), (hub.CONFIG_FILE, ADAPTER_FILE), revision)


def find_processor(name: str, revision: str | None = None) -> Path:
    """The model's folder, with everything but its weights."""
    return hub.find_small_files(resolve_model(name), revision)


def find_model(name: str, revision: str | None = None) -> Path:
    """The whole folder."""
    if is_adapter(find_config(name, revision)):
        hub.find_files(resolve_model(name), ("adapter_model.safetensors",), revision)
        return find_processor(name, revision)
    return hub.find_whole_model(resolve_model(name), revision)


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_FILE).exists() and not (folder / hub.CONFIG_FILE).exists()


def base_of(adapter: Path) -> tuple[str, str | None]:
    """The name and the revision of the model that an adapter changes."""
    config = read_settings_file(adapter / ADAPTER_FILE)
    name = config.get("base_model_name_or_path")
    if not isinstance(name, str) or not name:
        raise UserError(f"{adapter / ADAPTER_FILE}: has no base_model_name_or_path")
    return name, config.get("revision")


def is_transformers_folder(folder: Path) -> bool:
    if is_adapter(folder):
        return True
    if not (folder / hub.CONFIG_FILE).is_file():
        return False
    return read_settings_file(folder / hub.CONFIG_FILE).get("model_type") not in (None, _OFA_MODEL_TYPE)


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern)})


def _deciding_files(folder: Path) -> list[Path]:
    safetensors, pickles = (_matching(folder, patterns) for patterns in _WEIGHT_PATTERNS)
    files = [*(safetensors or pickles), *_matching(folder, _SETTING_PATTERNS)]
    if is_adapter(folder):
        files += _deciding_files(find_model(*base_of(folder)))
    return files


def folder_fingerprint(folder: Path) -> str:
    """From the content of its weights and settings, wherever the folder lies."""
    digests = file_digests([str(file) for file in _deciding_files(folder)])
    return hashlib.sha256(digests.astype("<u8").tobytes()).hexdigest()[:16]


def source_fingerprint(name: str | Path | None) -> str | None:
    """None for what is not here: a hub name, or a path that has gone."""
    path = model_path(str(name)) if name else None
    return folder_fingerprint(path) if path and path.is_dir() else None
