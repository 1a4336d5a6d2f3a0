"""A table that lists each picture of a folder with its label or caption, as Hugging Face's ImageFolder has it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mi_fast.data import formats
from mi_fast.data.image_sources.file import find_path
from mi_fast.importers.holding_out import split_named
from mi_fast.importers.notes import Notes
from mi_fast.importers.pictures import Labelled, Parts
from mi_fast.runtime.errors import UserError, brief, brief_list, located, suggestion
from mi_fast.schema.rows import Record
from mi_fast.schema.values import scalar_text

NAMES = ("metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.parquet")
CLASS_COLUMNS = ("label", "class", "category", "labels")
TEXT_COLUMNS = ("answer", "answers", "caption", "captions", "text", "description")
_USUAL_COLUMNS = {
    "image": ("file_name", "filename", "image", "image_path", "path", "file"),
    "target": ("target", *CLASS_COLUMNS, *TEXT_COLUMNS),
}


class Answered(NamedTuple):
    answers: tuple[str, ...]  # Each is right.
    fields: Record  # By the slot that each fills.


class Table:
    """The rows of all the metadata files, each of which names its pictures from its own folder.

    `columns` says which column holds a key, where that is not the usual one.
    """

    def __init__(self, root: Path, files: Sequence[Parts], columns: Mapping[str, str]) -> None:
        self._root = root
        self._first_file = root.joinpath(*files[0])
        self._rows: list[tuple[Parts, int, Record]] = []
        for parts in files:
            for number, record in formats.records(root.joinpath(*parts)):
                self._rows.append((parts, number, {key.lower(): value for key, value in record.items()}))
        if not self._rows:
            raise UserError(f"{self._first_file}: has no rows")
        self._names = list(dict.fromkeys(key for _, _, record in self._rows for key in record))
        self._columns = {key: column.lower() for key, column in columns.items()}
        self._image_column = self._column("image")
        self.target_column = self._column("target")

    def has(self, key: str) -> bool:
        return key in self._columns or key in self._names

    def _column(self, key: str) -> str:
        wanted = [self._columns[key]] if key in self._columns else _USUAL_COLUMNS.get(key, [key])
        found = [name for name in wanted if name in self._names]
        if key == "target" and key not in self._columns and not found:
            found = [name for name in self._names if name not in (self._image_column, "split", "id")]
        if len(found) == 1 or (found and found[0] in ("file_name", "target")):
            return found[0]
        doubt = f"any of {brief_list(found)} could be" if found else "no column is"
        hint = suggestion(wanted[0], self._names) if key in self._columns else ""
        raise UserError(
            f"{self._first_file}: {doubt} the {key}; name one of {brief_list(self._names)} "
            f"with --columns {key}=NAME{hint}"
        )

    def _answers(self, written: Any) -> tuple[str, ...]:
        texts = [
            scalar_text(item) for item in (written if isinstance(written, list) else [written]) if item is not None
        ]
        if None in texts:
            raise UserError(
                f"{self.target_column}: {brief(written)} is not a label or a text; for boxes, see `mi-fast import coco`"
            )
        return tuple(text.strip() for text in texts if text and text.strip())

    def _split(self, record: Record, folders: Parts) -> str | None:
        stated = record.get(self._columns.get("split", "split"))
        if stated is None:
            return next(filter(None, map(split_named, reversed(folders))), None)
        if split := split_named(str(stated)):
            return split
        raise UserError(f"split: {brief(stated)} is none of train, valid and test")

    def pictures(self, slots: Sequence[str], notes: Notes) -> list[Labelled[Answered]]:
        """One for each row that has an answer. `slots` are the keys that the instructions need."""
        for key in self._columns.keys() - {"image", "target", "split", *slots}:
            raise UserError(f"--columns: {key} is not image, target, split or a slot of the instructions")
        slot_columns = {slot: self._column(slot) for slot in slots}
        pictures = []
        for parts, number, record in self._rows:
            file = self._root.joinpath(*parts)
            with located(f"{file}:{number}"):
                name = record.get(self._image_column)
                if not isinstance(name, str):
                    raise UserError(f"{self._image_column}: expected the path of one picture, not {brief(name)}")
                answers = self._answers(record.get(self.target_column))
                fields = {slot: record.get(column) for slot, column in slot_columns.items()}
                if not answers or None in fields.values():
                    lacking = next((slot for slot in slots if fields[slot] is None), self.target_column)
                    notes.left_out("row", f"with no {lacking}", f"{file}:{number}")
                    continue
                path = find_path(name, str(file.parent))
                inner = (*parts[:-1], *name.replace("\\", "/").split("/"))
                split = self._split(record, parts[:-1]) or self._split_in_path(inner, answers)
            pictures.append(Labelled(path=path, name="/".join(inner), label=Answered(answers, fields), split=split))
        return pictures

    @staticmethod
    def _split_in_path(parts: Parts, answers: Sequence[str]) -> str | None:
        """For one file that lists train/1.jpg and test/2.jpg. A folder that is named for the row's class is none."""
        return next((split for part in parts[:-1] if part not in answers and (split := split_named(part))), None)
