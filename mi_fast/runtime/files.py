"""Atomic writes, and JSON and YAML documents whose faults are reported with file and line."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import yaml

from mi_fast.runtime.errors import UserError

MAX_YAML_BYTES = 16 << 20
MAX_YAML_DEPTH = 32
LOCK_FILE = ".lock"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden sibling to create, as a file or a folder. It becomes `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, replaced = (path.with_name(f".{path.name}.{state}") for state in ("partial", "replaced"))
    remove(partial)
    try:
        yield partial
        for written in (*partial.rglob("*"), partial):
            _flush(written)
        if partial.is_dir() and path.is_dir():  # A rename cannot replace a folder that has files in it.
            remove(replaced)
            path.rename(replaced)
        partial.replace(path)
        _flush(path.parent)
        remove(replaced)
    finally:
        remove(partial)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_lines(path: Path | None, lines: Iterable[bytes]) -> None:
    """To standard output if there is no path. A pipe or device is written to, not replaced."""
    if path is None:
        sys.stdout.buffer.writelines(lines)
        return
    with (
        nullcontext(path) if path.exists() and not path.is_file() else atomic(path) as target,
        target.open("wb") as file,
    ):
        file.writelines(lines)


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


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


def _check_depth(content: bytes) -> None:
    """The C loader recurses without a limit, and would crash the process."""
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_YAML_DEPTH:
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=f"nested over {MAX_YAML_DEPTH} deep", problem_mark=mark)


def read_yaml(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """A YAML mapping, and the `file:line` of each of its keys."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_YAML_BYTES >> 20} MB for a YAML file")
    content = path.read_bytes()
    loader = _StrictLoader(content)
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


@contextmanager
def sole_user(folder: Path) -> Iterator[None]:
    """Locks a folder. The system frees the lock when its process ends, however that happens."""
    from filelock import FileLock, Timeout

    if folder.is_file():
        raise UserError(f"{folder}: is a file, and a folder is needed")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(timeout=1)
    except Timeout:
        raise UserError(f"{folder}: another live process is writing to this folder") from None
    with lock:
        yield


def check_format(path: Path, found: object, supported: int) -> None:
    """Refuses stored data whose format version this release does not know."""
    if not isinstance(found, int) or found > supported:
        raise UserError(f"{path}: has format version {found}, and this mi_fast reads up to {supported}; upgrade it")
