"""Finds what a model name stands for: a run, a model folder, a checkpoint file or a hub repository."""

import re
from collections.abc import Sequence
from pathlib import Path

from mi_fast.models.ofa.checkpoints import upstream
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.folder import SETTINGS_FILE, read_folder, write_folder
from mi_fast.models.ofa.checkpoints.scratch import PREFIX
from mi_fast.models.ofa.tokens.vocabulary import TOKENIZER_FILES
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic

DEFAULT_TOKENIZER = "facebook/bart-base"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def _local_or_downloaded(name: str, patterns: Sequence[str]) -> Path:
    path = Path(name).expanduser()
    if path.exists():
        return path
    # A mistyped local path is not sent to the hub as a name.
    looks_local = path.parent.is_dir() or path.suffix in (".pt", ".bin", ".safetensors")
    if looks_local or not _HUB_NAME.fullmatch(name):
        raise UserError(f"{name}: no such file or folder")
    from huggingface_hub import snapshot_download

    say(f"Fetching {name} from the Hugging Face hub, or its cache.")
    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # Which exceptions arrive depends on the HTTP client of the library's version.
        raise UserError(
            f"{name}: no such folder, and the Hugging Face hub did not provide it ({type(error).__name__}); "
            "check the name and the connection, or give the path of a downloaded copy"
        ) from None


def find_tokenizer(name: str) -> Path:
    return _local_or_downloaded(name, TOKENIZER_FILES)


def _has_settings(folder: Path) -> bool:
    """Ours, or those of the Hugging Face layout."""
    return (folder / SETTINGS_FILE).exists() or (folder / upstream.CONFIG_FILE).exists()


def find_model(name: str) -> Path:
    if name.startswith(PREFIX):
        raise UserError(f"{name} has no weights; it only serves as the start of training")
    path = _local_or_downloaded(name, ["*.json", "*.yaml", "*.safetensors", *upstream.WEIGHT_FILES, *TOKENIZER_FILES])
    if path.is_file() or _has_settings(path):
        is_part_of_a_folder = path.name in upstream.WEIGHT_FILES and _has_settings(path.parent)
        return path.parent if is_part_of_a_folder else path
    if (path / "model" / SETTINGS_FILE).exists():
        return path / "model"
    if checkpoints := sorted(path.glob("checkpoints/step-*")):
        raise UserError(f"{path}: this run has not finished; resume it, or name a checkpoint such as {checkpoints[-1]}")
    raise UserError(f"{path}: not a model: it has no {SETTINGS_FILE}, {upstream.CONFIG_FILE} or model/ folder")


def read_model(name: str, tokenizer: str | None = None) -> Bundle:
    path = find_model(name)
    if path.is_file():
        return upstream.read_file(path, find_tokenizer(tokenizer or DEFAULT_TOKENIZER))
    if tokenizer and (path / SETTINGS_FILE).exists():
        raise UserError(f"{path}: has its own tokenizer, which {tokenizer} cannot replace")
    if (path / upstream.CONFIG_FILE).exists():
        return upstream.read_hugging_face(path, find_tokenizer(tokenizer) if tokenizer else path)
    return read_folder(path)


def export_model(bundle: Bundle, output: Path, *, hugging_face: bool) -> None:
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise UserError(f"{output}: already exists; name a new folder")
    write = upstream.write_hugging_face if hugging_face else write_folder
    with atomic(output) as partial:
        write(bundle, partial)
