"""`import folder`: pictures with a class, a caption or an answer each, as rows of one task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from mi_fast.benchmark.registry import TASKS
from mi_fast.data.record_values import MAX_OPTIONS
from mi_fast.importers import metadata
from mi_fast.importers.class_folders import read_class_folders
from mi_fast.importers.holding_out import HoldOut, assign_splits
from mi_fast.importers.metadata import Answered
from mi_fast.importers.notes import Notes
from mi_fast.importers.output import ImportFolder
from mi_fast.importers.pictures import Labelled, Parts, is_picture_name, readable, walk
from mi_fast.runtime.errors import UserError, brief, brief_list
from mi_fast.schema.templates import OPTIONS, Template

Answers = Literal["classes", "text"]

_CAPTION_TASK = "image_caption"
_CLASS_WORDINGS = (
    "Which class does the picture belong to?",
    "Classify this image.",
    "What does the image show? Answer with the name of its category.",
    "Give the label that fits the picture best.",
    "Look at the picture, and say what kind it is.",
)
_QUESTION_WORDINGS = (
    "<QUESTION>",
    "Answer the question about the picture: <QUESTION>",
    "Look at the image. <QUESTION>",
    "Question: <QUESTION>\nAnswer it from what the picture shows.",
    "<QUESTION>\nUse the image to answer.",
)
# A token holds at least a byte, so this much fits any prompt. More options are ranked without being shown.
_MOST_OPTION_BYTES_SHOWN = 900
_MOST_CLASSES_PER_ROW = 0.5  # A column of an unknown name is taken for classes if its values recur this much.


@dataclass(frozen=True, kw_only=True)
class FolderTask:
    """What the user says about the task. The rest follows from the folder."""

    name: str | None = None
    instructions: Sequence[str] = ()
    answers: Answers | None = None
    columns: Mapping[str, str] = field(default_factory=dict)


def _slots(instructions: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(slot for text in instructions for slot in Template.parse(text).slots))


def _from_class_folders(root: Path, files: Sequence[Parts], task: FolderTask, notes: Notes) -> list[Labelled[Answered]]:
    if task.columns or set(_slots(task.instructions)) - {OPTIONS}:
        raise UserError(
            f"{root}: has no metadata.csv or metadata.jsonl, so there are no columns to name or fill a slot"
        )
    for parts in files:
        if not is_picture_name(parts[-1]):
            notes.left_out("file", "of another kind than a picture", root.joinpath(*parts))
    found: list[Any] = read_class_folders(root, [parts for parts in files if is_picture_name(parts[-1])], notes)
    classes = {picture.label for picture in found}
    if len(classes) < 2 or classes <= {"train", "valid", "val", "test"}:
        has_json = any(parts[-1].endswith(".json") for parts in files)
        hint = "; a COCO export goes to `mi-fast import coco`" if has_json else ""
        raise UserError(
            f"{root}: has neither a metadata.csv or metadata.jsonl, nor pictures in a folder for each of two or more "
            f"classes{hint}"
        )
    return [replace(picture, label=Answered((picture.label,), {})) for picture in found]


def _kind_of_answers(column: str, pictures: Sequence[Labelled[Answered]], task: FolderTask) -> Answers:
    if column in metadata.TEXT_COLUMNS:
        return "text"
    different = len({picture.label.answers for picture in pictures})
    recur = different <= min(_MOST_CLASSES_PER_ROW * len(pictures), MAX_OPTIONS)
    return "classes" if column in metadata.CLASS_COLUMNS or recur or OPTIONS in _slots(task.instructions) else "text"


def _from_metadata(
    root: Path, files: Sequence[Parts], task: FolderTask, notes: Notes
) -> tuple[list[Labelled[Answered]], FolderTask]:
    """Also returns the task with what the table tells about it."""
    table = metadata.Table(root, files, task.columns)
    if not task.instructions and table.has("question") and table.target_column != "question":
        task = replace(task, name=task.name or "question_answering", instructions=_QUESTION_WORDINGS)
    pictures = table.pictures([slot for slot in _slots(task.instructions) if slot != OPTIONS], notes)
    if not pictures:
        raise UserError(f"{root.joinpath(*files[0])}: no row has a {table.target_column}")
    if task.answers is None:
        task = replace(task, answers=_kind_of_answers(table.target_column, pictures, task))
        notes.say(f"The column {brief(table.target_column)} is read as {task.answers}; --answers changes that.")
    return pictures, task


def _classes(pictures: Sequence[Labelled[Answered]]) -> list[str]:
    """Also makes each picture's class its stratum."""
    for picture in pictures:
        if len(picture.label.answers) > 1:
            raise UserError(
                f"{picture.path}: has the classes {brief_list(picture.label.answers)}, and a picture is put in one; "
                "with --answers text, any of them counts as right"
            )
        picture.stratum = picture.label.answers[0]
    classes = sorted({picture.stratum for picture in pictures})
    if not 2 <= len(classes) <= MAX_OPTIONS:
        raise UserError(f"a choice takes 2 to {MAX_OPTIONS:,} classes, not {len(classes):,}; see --answers text")
    return classes


def _class_instructions(classes: Sequence[str], notes: Notes) -> list[str]:
    if len("||||".join(classes).encode()) <= _MOST_OPTION_BYTES_SHOWN:
        return [f"{wording}\n\n<OPTION>" for wording in _CLASS_WORDINGS]
    notes.say(f"The {len(classes):,} classes are too many for a prompt. The model ranks them all the same.")
    return list(_CLASS_WORDINGS)


def _task_entry(task: FolderTask, classes: Sequence[str], notes: Notes) -> tuple[str, dict[str, Any]]:
    """The task's name, and what instructions.yaml says of it. As text, even an answer that spells a box is one."""
    if classes:
        notes.say(f"The classes are {brief_list(classes)}.")
        instructions = list(task.instructions) or _class_instructions(classes, notes)
        entry = {"instructions": instructions, "options": list(classes), "output": "text", "metric": "accuracy"}
        return task.name or "image_classification", entry
    if OPTIONS in _slots(task.instructions):
        raise UserError("--instruction has <OPTION>, and answers that are text have no options")
    instructions = list(task.instructions or TASKS[_CAPTION_TASK].instructions)
    return task.name or _CAPTION_TASK, {"instructions": instructions, "output": "text"}


def _note_unseen_classes(pictures: Sequence[Labelled[Answered]], notes: Notes) -> None:
    trained = {picture.stratum for picture in pictures if picture.split == "train"}
    if trained and (unseen := sorted({picture.stratum for picture in pictures} - trained)):
        notes.say(f"These classes have no picture to train on: {brief_list(unseen)}")


def _add_rows(name: str, pictures: Sequence[Labelled[Answered]], output: ImportFolder) -> None:
    """Training gets a row for each answer. A held-out picture is asked once, with all of them as references."""
    asked: dict[tuple[str | None, str, str], list[Labelled[Answered]]] = {}
    for picture in pictures:
        asked.setdefault((picture.split, picture.path, repr(picture.label.fields)), []).append(picture)
    for first, *others in asked.values():
        answers = [answer for picture in (first, *others) for answer in picture.label.answers]
        if first.split == "train" or len(answers) == 1:
            for answer in dict.fromkeys(answers):
                output.add(name, first, first.label.fields | {"target": answer})
        else:
            output.add(name, first, first.label.fields | {"target": answers[0], "references": answers})


def import_folder(root: Path, output: ImportFolder, *, task: FolderTask, hold_out: HoldOut, notes: Notes) -> None:
    """Adds the rows to `output`. A metadata file comes before the names of folders."""
    if root.is_file() and root.name.lower() in metadata.NAMES:
        root = root.parent
    if not root.is_dir():
        raise UserError(f"{root}: {'is a file, not a folder of pictures' if root.exists() else 'no such folder'}")
    own_folder = output.path.resolve()
    inside = own_folder.relative_to(root.resolve()).parts if own_folder.is_relative_to(root.resolve()) else None
    files = [parts for parts in walk(root) if parts[:-1] != inside]

    if tables := [parts for parts in files if parts[-1].lower() in metadata.NAMES]:
        pictures, task = _from_metadata(root, tables, task, notes)
    else:
        pictures = _from_class_folders(root, files, task, notes)
        if task.answers == "text" and not task.instructions:
            task = replace(task, name=task.name or "image_classification", instructions=_CLASS_WORDINGS)
    pictures = readable(pictures, notes)
    classes = _classes(pictures) if task.answers != "text" else []
    name, entry = _task_entry(task, classes, notes)

    pictures = assign_splits(pictures, hold_out, notes)
    _note_unseen_classes(pictures, notes)
    output.set_tasks({name: entry})
    _add_rows(name, pictures, output)
