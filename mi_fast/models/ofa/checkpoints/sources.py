"""Finds what a model name stands for: a run, a model folder, a checkpoint file or a hub repository."""

from pathlib import Path

from mi_fast.models.families import ModelChoice
from mi_fast.models.ofa.checkpoints import upstream
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.folder import MODEL_FILES, SETTINGS_FILE, read_folder, write_folder
from mi_fast.models.ofa.checkpoints.scratch import PREFIX
from mi_fast.models.ofa.tokens.vocabulary import TOKENIZER_FILES
from mi_fast.models.runs import resolve_model
from mi_fast.runtime import hub
from mi_fast.runtime.errors import UserError, located

DEFAULT_TOKENIZER = "facebook/bart-base"


def find_tokenizer(name: str) -> Path:
    return hub.find_files(name, TOKENIZER_FILES)


def _has_settings(folder: Path) -> bool:
    """Ours, or those of the Hugging Face layout."""
    return (folder / SETTINGS_FILE).exists() or (folder / upstream.CONFIG_FILE).exists()


def _check_before_fetching(name: str, revision: str | None) -> None:
    """The weights of another kind of model may be many gigabytes."""
    folder = hub.find_files(name, (SETTINGS_FILE, upstream.CONFIG_FILE), revision)
    if not _has_settings(folder):
        raise UserError(f"{name}: not a model: it has no {SETTINGS_FILE} or {upstream.CONFIG_FILE}")
    if not (folder / SETTINGS_FILE).exists():
        with located(name):
            upstream.read_config(folder)


def find_model(name: str, revision: str | None = None) -> Path:
    if name.startswith(PREFIX):
        raise UserError(f"{name} has no weights; it only serves as the start of training")
    if hub.is_hub_name(name):
        _check_before_fetching(name, revision)
    path = hub.find_whole_model(resolve_model(name), revision, also=MODEL_FILES)
    if not (path.is_file() or _has_settings(path)):
        raise UserError(f"{path}: not a model: it has no {SETTINGS_FILE}, {upstream.CONFIG_FILE} or model/ folder")
    is_part_of_a_folder = path.name in upstream.WEIGHT_FILES and _has_settings(path.parent)
    return path.parent if is_part_of_a_folder else path


def read_model(name: str, tokenizer: str | None = None, revision: str | None = None) -> Bundle:
    path = find_model(name, revision)
    if path.is_file():
        return upstream.read_file(path, find_tokenizer(tokenizer or DEFAULT_TOKENIZER))
    if tokenizer and (path / SETTINGS_FILE).exists():
        raise UserError(f"{path}: has its own tokenizer, which {tokenizer} cannot replace")
    if (path / upstream.CONFIG_FILE).exists():
        return upstream.read_hugging_face(path, find_tokenizer(tokenizer) if tokenizer else path)
    return read_folder(path)


def read_chosen(choice: ModelChoice) -> Bundle:
    return read_model(choice.name, choice.tokenizer, choice.revision).overridden(
        choice.vqgan,
        image_size=choice.image_size,
        bin_span=choice.bin_span,
        code_image_size=choice.code_image_size,
        missing_image=choice.missing_image,
    )


def write_model(bundle: Bundle, folder: Path, *, hugging_face: bool) -> None:
    write = upstream.write_hugging_face if hugging_face else write_folder
    write(bundle, folder)
