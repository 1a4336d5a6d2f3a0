"""Atomic writes, and JSON and YAML documents whose faults are reported with file and line."""

import errno
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import yaml

from mi_fast.runtime.errors import UserError, brief

MAX_YAML_BYTES = 16 << 20
MAX_YAML_DEPTH = 32
STANDARD_OUTPUT = "standard output"

_STDOUT_DESCRIPTOR = 1
_PRIVATE_MODE = 0o600
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)
_RUST_FAULT = re.compile(r"\(os error (\d+)\)")
_TORCH_FAULT = re.compile(r"PytorchStreamWriter failed|unexpected pos \d+ vs")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_checksum(path: Path, checksum: object) -> bool:
    return checksum_of(path) == checksum


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def naming(path: str | Path) -> Iterator[None]:
    """A failure to write, as on a full disk, becomes an OSError that names `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in _DISK_FAULTS and not error.filename:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    except UserError:
        raise
    except Exception as error:  # Libraries in Rust and C++ raise kinds of their own.
        if found := _RUST_FAULT.search(str(error)):
            number = int(found[1])
            raise OSError(number, os.strerror(number), str(path)) from None
        if _TORCH_FAULT.search(str(error)):
            raise OSError(errno.EIO, "could not be written; is the disk full?", str(path)) from None
        raise


def _copy_permissions(source: Path, to: Path) -> None:
    status = source.stat()
    with suppress(OSError):  # Under another group, the same mode would let others in.
        os.chown(to, -1, status.st_gid)
    shutil.copymode(source, to)


def _put_folder(partial: Path, path: Path) -> None:
    """For when a folder is at `path` already."""
    must_stay = path.is_mount() or path.samefile(".")  # A mount cannot be renamed, and a shell would lose its folder.
    if must_stay and not any(path.iterdir()):
        for entry in partial.iterdir():
            shutil.move(entry, path)
        return
    replaced = path.with_name(f".{path.name}.replaced")  # A rename cannot replace a folder that has files in it.
    remove(replaced)
    _copy_permissions(path, partial)
    path.rename(replaced)
    partial.rename(path)
    remove(replaced)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden sibling to create, as a file or a folder. It becomes `path` once it is whole and on disk.

    A link stays a link, and what it leads to is written. What is replaced keeps its mode.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    remove(partial)
    try:
        with naming(path):
            if target.is_file():
                partial.touch(_PRIVATE_MODE)  # The file that it replaces may be private.
            yield partial
            for written in (*partial.rglob("*"), partial):
                _flush(written)
            if partial.is_dir() and target.is_dir():
                _put_folder(partial, target)
            else:
                if target.is_file():
                    _copy_permissions(target, partial)
                partial.replace(target)
            _flush(target.parent)
    except OSError as error:
        if str(error.filename).startswith(str(partial)):  # Users do not know the hidden name.
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        remove(partial)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def is_standard_output(path: Path) -> bool:
    """As /dev/stdout is, even when the shell has pointed it at a file."""
    try:
        return os.path.samestat(path.stat(), os.fstat(_STDOUT_DESCRIPTOR))
    except OSError:
        return False


def write_lines(path: Path | None, lines: Iterable[bytes]) -> None:
    """To standard output if there is no path. A pipe or device is written to, not replaced."""
    if path is None or is_standard_output(path):
        with naming(STANDARD_OUTPUT):
            sys.stdout.buffer.writelines(lines)
            sys.stdout.buffer.flush()
        return
    is_stream = path.exists() and not path.is_file()
    destination = nullcontext(path) if is_stream else atomic(path)
    with naming(path), destination as target, target.open("wb") as file:
        file.writelines(lines)


def json_bytes(document: object) -> bytes:
    # A file's name need not be valid Unicode. Its odd bytes become escapes, which JSON reads back as they were.
    return (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def write_json(path: Path, document: object) -> None:
    write_bytes(path, json_bytes(document))


@contextmanager
def replacing_last(path: Path, document: object) -> Iterator[None]:
    """For a JSON file that describes other files, which the block writes.

    The old description is removed before them and the new one appears after them, so a crash never leaves a wrong one.
    """
    with atomic(path) as partial:
        partial.write_bytes(json_bytes(document))
        if path.is_file():
            _copy_permissions(path, partial)
            path.resolve().unlink()
        yield


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON: {error}") from None


class _StrictLoader(yaml.CSafeLoader):
    """PyYAML keeps the last of two equal keys, which would drop a setting without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value == "<<":  # Nested merges grow exponentially.
                    raise yaml.MarkedYAMLError(problem="merge keys are not supported", problem_mark=key.start_mark)
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _TextLoader(_StrictLoader):
    """Leaves `no`, `007` and `12:30` as they are written, where YAML would make them false, 7 and 750."""

    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's own attribute)
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in _StrictLoader.yaml_implicit_resolvers.items()
    }


def _check_depth(content: bytes) -> None:
    """The C loader recurses without a limit, and would crash the process."""
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_YAML_DEPTH:
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=f"nested over {MAX_YAML_DEPTH} deep", problem_mark=mark)


def read_yaml(path: Path, *, as_text: bool = False) -> tuple[dict[str, Any], dict[str, str]]:
    """A YAML mapping, and the `file:line` of each of its keys. With `as_text`, it holds no numbers or booleans."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_YAML_BYTES >> 20} MB for a YAML file")
    content = path.read_bytes()
    loader = _TextLoader(content) if as_text else _StrictLoader(content)
    try:
        _check_depth(content)
        root = loader.get_single_node()
        if root is None:
            return {}, {}
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path}:{root.start_mark.line + 1}: expected lines of the form `key: value`")
        document = {str(key): value for key, value in loader.construct_document(root).items()}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}:{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    places = {str(key.value): f"{path}:{key.start_mark.line + 1}" for key, _ in root.value}
    return document, dict.fromkeys(document, str(path)) | places


def read_settings_file(path: Path) -> dict[str, Any]:
    """A JSON object. People edit such files, so a fault is named."""
    try:
        document = read_json(path)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    if not isinstance(document, dict):
        raise UserError(f"{path}: is not a JSON object")
    return document


def read_json_object(path: Path) -> dict[str, Any]:
    """For telling whose a file is: empty if it is absent, unreadable, or anything but a JSON object."""
    try:
        return read_settings_file(path)
    except UserError:
        return {}


def check_format(path: Path, found: object, supported: int) -> None:
    """Refuses stored data whose format version this release does not know."""
    if not isinstance(found, int):
        raise UserError(f"{path}: its format version is {brief(found)}, which is not an integer")
    if found > supported:
        raise UserError(f"{path}: has format version {found}, and this mi_fast reads up to {supported}; upgrade it")
