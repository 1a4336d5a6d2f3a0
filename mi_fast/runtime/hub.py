"""Models on the Hugging Face hub, for every family. A name stands for one commit for as long as the process lives.

Each public function also takes a path on this machine, and then leaves the hub alone.
"""

import errno
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from http import HTTPStatus
from pathlib import Path

from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json_object, write_text

CONFIG_FILE = "config.json"

_DEFAULT_BRANCH = "main"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_REVISION = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")
_CHECKPOINT_SUFFIXES = (".pt", ".bin", ".safetensors")
_INDEX_SUFFIX = ".index.json"  # Such a file lists the shards of a large model.
# Repositories often hold the same weights several times. Only the first of these that is there is fetched.
_WEIGHT_FORMATS = (
    "model.safetensors",
    f"model.safetensors{_INDEX_SUFFIX}",
    "pytorch_model.bin",
    f"pytorch_model.bin{_INDEX_SUFFIX}",
)
_SMALL_SUFFIXES = (".json", ".yaml", ".txt", ".jinja", ".model", ".tiktoken")  # Settings, tokenizers and templates.
_MORE_CHAT_TEMPLATES = "additional_chat_templates/*.jinja"
_CANNOT_WRITE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR, errno.EEXIST)


def is_hub_name(name: str) -> bool:
    """A path on this machine wins, and one that is only mistyped is not sent to the hub as a name."""
    path = Path(name).expanduser()
    looks_local = path.exists() or path.parent.is_dir() or path.suffix in _CHECKPOINT_SUFFIXES
    return not looks_local and bool(_HUB_NAME.fullmatch(name))


def commit_of(name: str, revision: str | None = None) -> str | None:
    """What to record of a hub model, so that other weights under its name are noticed. It fetches no file.

    None for any other model, and for one that neither the hub nor the cache knows: a resumed run may do without it.
    """
    try:
        return _snapshot(name, revision).commit if is_hub_name(name) else None
    except UserError:
        return None


def find_files(name: str, files: Collection[str], revision: str | None = None) -> Path:
    """The folder, with those of `files` that the model has. It fetches nothing else."""
    if not is_hub_name(name):
        return _local(name, revision)
    snapshot = _snapshot(name, revision)
    snapshot.fetch(file for file in files if file in snapshot.files)
    return snapshot.folder


def find_small_files(name: str, revision: str | None = None) -> Path:
    """The folder, with settings, tokenizer and templates, and without fetching weights."""
    if not is_hub_name(name):
        return _local(name, revision)
    return find_files(name, list(filter(_is_small, _snapshot(name, revision).files)), revision)


def find_whole_model(name: str, revision: str | None = None, *, also: Collection[str] = ()) -> Path:
    """The folder, with settings, tokenizer, the weights in one format, and those of `also` that the model has."""
    if not is_hub_name(name):
        return _local(name, revision)
    snapshot = _snapshot(name, revision)
    weights = _weight_files(snapshot)
    snapshot.fetch(file for file in snapshot.files if _is_small(file) or file in also)
    snapshot.fetch(weights)
    return snapshot.folder


def _local(name: str, revision: str | None) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(f"{name}: no such file or folder")
    if revision:
        raise UserError(f"{name}: is on this machine, and only a model on the hub has a revision")
    return path


@dataclass(frozen=True)
class _Snapshot:
    """One commit of a repository."""

    name: str
    commit: str
    files: tuple[str, ...]
    hub_fault: str | None = None  # Why the hub could not be asked. `files` then holds only those in the cache.

    @property
    def folder(self) -> Path:
        return _cache_of(self.name) / "snapshots" / self.commit

    def fetch(self, files: Iterable[str]) -> None:
        from huggingface_hub import hf_hub_download

        for file in files:
            if (self.folder / file).exists():
                continue
            if self.hub_fault:
                raise UserError(f"{self.name}: {file} is not in the cache, and {self.hub_fault}")
            try:
                hf_hub_download(self.name, file, revision=self.commit)
            except Exception as error:  # Which exceptions arrive depends on the HTTP client of the library's version.
                raise UserError(f"{self.name}: {file} was not fetched: {_fault(error)}") from None


def _is_small(file: str) -> bool:
    is_top_level = "/" not in file
    is_setting = file.endswith(_SMALL_SUFFIXES) and not file.endswith(_INDEX_SUFFIX)
    return (is_top_level and is_setting) or fnmatch(file, _MORE_CHAT_TEMPLATES)


def _weight_files(snapshot: _Snapshot) -> list[str]:
    chosen = next((file for file in _WEIGHT_FORMATS if file in snapshot.files), None)
    if chosen is None and snapshot.hub_fault:
        raise UserError(f"{snapshot.name}: its weights are not in the cache, and {snapshot.hub_fault}")
    if chosen is None:
        raise UserError(f"{snapshot.name}: has no weights under any of the names {', '.join(_WEIGHT_FORMATS)}")
    if not chosen.endswith(_INDEX_SUFFIX):
        return [chosen]
    snapshot.fetch([chosen])
    shard_of_tensor = read_json_object(snapshot.folder / chosen).get("weight_map")
    if not isinstance(shard_of_tensor, dict):
        raise UserError(f"{snapshot.name}: {chosen} has no weight_map")
    return sorted(set(map(str, shard_of_tensor.values())))


def _cache_root() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser()


def _cache_of(name: str) -> Path:
    """The layout is the one that huggingface_hub documents, so that other programs share the cache."""
    return _cache_root() / f"models--{name.replace('/', '--')}"


@cache
def _snapshot(name: str, revision: str | None) -> _Snapshot:
    revision = revision or _DEFAULT_BRANCH
    if not _REVISION.fullmatch(revision):
        raise UserError(f"{name}: the revision {revision!r} is not a branch, a tag or a commit")
    try:
        snapshot = _on_the_hub(name, revision)
    except Exception as error:  # As in `fetch`.
        snapshot = _in_the_cache(name, revision, hub_fault=_fault(error))
        say(f"Using the cached copy of {name}, at commit {snapshot.commit}, since {snapshot.hub_fault}.")
        return snapshot
    say(f"Using {name} from the Hugging Face hub, at commit {snapshot.commit}.")
    _remember(name, revision, snapshot.commit)
    return snapshot


def _on_the_hub(name: str, revision: str) -> _Snapshot:
    from huggingface_hub import HfApi, constants

    info = HfApi().model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    return _Snapshot(name, str(info.sha), files=tuple(file.rfilename for file in info.siblings or ()))


def _remember(name: str, revision: str, commit: str) -> None:
    """For later use offline. The library does this only for files that are fetched by branch, which may move."""
    if revision != commit:
        with suppress(OSError):  # A read-only cache serves what it has, and other ranks may be writing the same.
            write_text(_cache_of(name) / "refs" / revision, commit)


def _in_the_cache(name: str, revision: str, hub_fault: str) -> _Snapshot:
    reference = _cache_of(name) / "refs" / revision
    commit = reference.read_text().strip() if reference.is_file() else revision
    folder = _cache_of(name) / "snapshots" / commit
    if not commit or not folder.is_dir():
        wanted = name if revision == _DEFAULT_BRANCH else f"{name} at revision {revision}"
        raise UserError(f"{wanted}: no such folder, no copy in the cache, and {hub_fault}") from None
    files = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    return _Snapshot(name, commit, tuple(files), hub_fault)


def _fault(error: BaseException) -> str:
    """Why the hub gave nothing, and what to do about it."""
    from huggingface_hub import constants, errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # The library reports many faults as a file that the cache lacks.
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, which forbids downloads"
    if isinstance(error, errors.GatedRepoError):
        return "the model is gated: accept its terms on its page of the hub, and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the model has no such branch, tag or commit"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the hub has no such model: check the spelling, or set HF_TOKEN if it is private"
    if isinstance(error, errors.HFValidationError):
        return "the hub allows no such name"
    if isinstance(error, errors.HfHubHTTPError) and error.response is not None:
        status = error.response.status_code
        is_refusal = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        advice = "check HF_TOKEN and any proxy" if is_refusal else "try again later"
        return f"{constants.ENDPOINT} answered with status {status}: {advice}"
    if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
        return f"the cache {_cache_root()} cannot be written ({error.strerror}): set HF_HUB_CACHE to another folder"
    return f"{constants.ENDPOINT} could not be reached ({type(error).__name__}): check the connection"
