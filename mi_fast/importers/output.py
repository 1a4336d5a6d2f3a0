"""The folder that an import writes: a file of rows for each split. The pictures stay where they are."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml

from mi_fast.importers.holding_out import SPLITS
from mi_fast.importers.pictures import Labelled
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, checksum_of, read_json_object, write_bytes, write_json
from mi_fast.runtime.locks import LOCK_FILE, sole_user
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.rows import Record

_LEDGER = ".import.json"  # The checksums of what was written. It is hidden, so that nothing takes it for rows.
_FORMAT_VERSION = 1
_INSTRUCTIONS = "instructions.yaml"
_FILES = (*(f"{split}.jsonl" for split in SPLITS), _INSTRUCTIONS)

Ledger = dict[str, list[str]]  # By a file's name. There are two while one content is replacing another.


class _Dumper(yaml.SafeDumper):
    """Keeps each instruction on one line, to be edited there."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style='"' if "\n" in value else style)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class ImportFolder:
    """Collects the rows, and then writes them under the rule of `mi_fast.runtime.outputs`."""

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self.path = path
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)  # Rows, by task and split.
        self._guard = Guard(overwrite=overwrite)
        self._contents: dict[str, bytearray] = defaultdict(bytearray)
        self._rows_so_far: Counter[tuple[str, str]] = Counter()
        self._way_to = cache(self._find_way_to)
        self._check_is_ours()  # Before any picture is read.

    def _check_is_ours(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path}: is a file, and a folder is to be written there; choose another output")
        if not self.path.is_dir() or (self.path / _LEDGER).is_file():
            return
        if any(not child.name.startswith(".") and child.name != LOCK_FILE for child in self.path.iterdir()):
            raise UserError(f"{self.path}: holds files that no import wrote; choose a new or empty folder")

    def _find_way_to(self, folder: Path) -> Path:
        """Relative, so that rows and pictures can move together. `..` leads up from where a link really is."""
        return Path(os.path.relpath(folder.resolve(), self.path.resolve()))

    def add(self, task: str, picture: Labelled[Any], fields: Record) -> None:
        path = Path(picture.path)
        self._rows_so_far[task, picture.name] += 1
        number = self._rows_so_far[task, picture.name]
        record = {
            "task": task,
            "id": picture.name if number == 1 else f"{picture.name}#{number}",
            "image": (self._way_to(path.parent) / path.name).as_posix(),
        }
        self._contents[f"{picture.split}.jsonl"] += msgspec.json.encode(record | fields) + b"\n"
        self.counts[task][str(picture.split)] += 1

    def set_tasks(self, tasks: Mapping[str, Any]) -> None:
        """Takes what instructions.yaml is to hold."""
        text = yaml.dump(dict(tasks), Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=1000)
        self._contents[_INSTRUCTIONS] = bytearray(text.encode())

    def has_split(self, split: str) -> bool:
        return any(by_split[split] for by_split in self.counts.values())

    def _read_ledger(self) -> Ledger:
        path = self.path / _LEDGER
        if not path.is_file():
            return {}
        stored = read_json_object(path)
        check_format(path, stored.get("format_version"), _FORMAT_VERSION)
        try:
            return msgspec.convert(stored.get("sha256"), Ledger)
        except msgspec.ValidationError as error:
            raise UserError(f"{path}: is damaged ({error}); choose another output") from None

    def _write_ledger(self, ledger: Ledger) -> None:
        write_json(self.path / _LEDGER, {"format_version": _FORMAT_VERSION, "sha256": ledger})

    def _changed_files(self, earlier: Ledger, new: Ledger) -> list[str]:
        """Those to write or to remove. Refuses if the rule forbids that for any."""
        changed = []
        for name in _FILES:
            path = self.path / name
            known = earlier.get(name, [])

            def is_ours(file: Path, known: list[str] = known) -> bool:
                return checksum_of(file) in known

            if name == _INSTRUCTIONS and path.is_file() and new.get(name, []) == known:
                continue  # It is there to be edited, and this import has nothing new for it.
            if name in new:
                if self._guard.needs_writing(path, bytes(self._contents[name]), is_ours, called=self.path):
                    changed.append(name)
            elif self._guard.holds_result(path, is_ours):
                self._guard.check_may_differ(self.path)
                changed.append(name)
        return changed

    def write(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with sole_user(self.path, when_taken="another import is writing to it", remove_file=True):
            earlier = self._read_ledger()
            new = {name: [_checksum(bytes(content))] for name, content in self._contents.items()}
            changed = self._changed_files(earlier, new)
            self._write_ledger({name: earlier.get(name, []) + new.get(name, []) for name in earlier | new})
            # All old files go first: after a crash, a new train beside an old test would leak.
            for name in changed:
                (self.path / name).unlink(missing_ok=True)
            for name in changed:
                if name in new:
                    write_bytes(self.path / name, bytes(self._contents[name]))
            self._write_ledger(new)
