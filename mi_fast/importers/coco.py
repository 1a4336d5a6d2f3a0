"""`import coco`: a user's boxes and captions as rows of those of the benchmark's tasks that COCO itself feeds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

from mi_fast.benchmark.entries import Entry, Photo
from mi_fast.benchmark.image_tasks import derive_fields
from mi_fast.benchmark.readers import coco
from mi_fast.benchmark.tasks import DERIVATIONS
from mi_fast.importers.coco_files import Annotated, find_files, read_file
from mi_fast.importers.coco_frames import fit_boxes
from mi_fast.importers.coco_paths import default_root, find_pictures
from mi_fast.importers.holding_out import SPLITS, HoldOut, assign_splits
from mi_fast.importers.notes import Notes
from mi_fast.importers.output import ImportFolder
from mi_fast.importers.pictures import Labelled, readable
from mi_fast.runtime.errors import UserError, brief, suggestion
from mi_fast.schema.rows import Dropped, Record

BOX_TASKS = [name for name, derivation in DERIVATIONS.items() if derivation.sources == (coco.objects,)]
CAPTION_TASKS = [name for name, derivation in DERIVATIONS.items() if derivation.sources == (coco.captions,)]
_DETECTION = "region_generation"
_NAMING = "object_grounding"
_CAPTIONING = "image_caption"

Picture = Labelled[Annotated]


def _pictures_of(file: Path, split: str | None, images: Path | None, notes: Notes) -> list[Picture]:
    """Those that have annotations. One without may be empty or not yet labelled, and the file does not tell which."""
    listed = read_file(file, notes)
    root = images or default_root(file)
    paths = find_pictures([label.file_name for label in listed], root, split)
    pictures = []
    labelled = [label for label in listed if label.things or label.captions]
    if labelled and not paths:
        raise UserError(
            f"{file}: none of its pictures, such as {brief(labelled[0].file_name, 200)}, is to be found in {root}; "
            "give their folder as --images (nothing is fetched)"
        )
    for label in listed:
        if not label.things and not label.captions:
            notes.left_out("picture", "without annotations", label.file_name)
        elif path := paths.get(label.file_name):
            pictures.append(Labelled(path=str(path), name=path.name, label=label, split=split))
        else:
            notes.left_out("picture", f"not found in {root}, or not told from another of that name", label.file_name)
    return pictures


def _usable(pictures: Sequence[Picture], notes: Notes) -> list[Picture]:
    """Also makes each picture's rarest category its stratum, so that every category is trained on and scored."""
    pictures = readable(pictures, notes)
    for picture in pictures:
        fit_boxes(picture, notes)
    counts = Counter(thing.category for picture in pictures for thing in picture.label.things)
    for picture in pictures:
        categories = sorted(thing.category for thing in picture.label.things)
        picture.stratum = min(categories, key=counts.__getitem__, default="")
    return [picture for picture in pictures if picture.label.things or picture.label.captions]


def _objects(label: Annotated) -> list[coco.CocoObject]:
    objects = []
    for number, thing in enumerate(label.things):
        x0, y0, x1, y1 = thing.box
        objects.append(coco.CocoObject(thing.category, x0, y0, x1 - x0, y1 - y0, id=number, crowd=thing.is_crowd))
    return objects


def _entry(task: str, picture: Picture) -> Entry[Any]:
    data = _objects(picture.label) if task in BOX_TASKS else picture.label.captions
    return Entry(picture.name, Photo(path=picture.path, key=picture.path, found=True, size=picture.size), data)


def _candidates(task: str, entry: Entry[Any], split: str) -> Iterator[tuple[Entry[Any], int]]:
    """What each row is derived from, and its index there.

    The benchmark has photos to spare, and draws one object from each. Here every category and every box is asked for.
    """
    if task == _DETECTION:
        for category in dict.fromkeys(mark.text for mark in entry.data):
            yield Entry(entry.id, entry.photo, [mark for mark in entry.data if mark.text == category]), 0
    elif task == _NAMING:
        for mark in entry.data:
            if not mark.crowd:
                yield Entry(entry.id, entry.photo, [mark]), 0
    elif task == _CAPTIONING and split != "train":
        yield entry, 0  # Its other captions are this row's references.
    else:
        for index in range(DERIVATIONS[task].rows_in(entry.data)):
            yield entry, index


def _rows(task: str, pictures: Sequence[Picture], split: str, seed: int) -> Iterator[tuple[Picture, Record]]:
    """Takes one split's pictures, so that no held-out caption becomes a wrong option in training."""
    having = [
        picture for picture in pictures if (picture.label.things if task in BOX_TASKS else picture.label.captions)
    ]
    entries = [_entry(task, picture) for picture in having]
    rng = Random(f"{seed}/{task}/{split}")
    for picture, entry in zip(having, entries):
        frame = {"orientation": "stored"} if picture.label.is_as_stored else {}
        for candidate, index in _candidates(task, entry, split):
            try:
                fields = derive_fields(task, candidate, index, all_entries=entries, root=Path(), rng=rng)
            except Dropped:  # This picture does not lend itself to this task, as when it has no second category.
                continue
            yield picture, frame | fields


def _default_tasks(pictures: Sequence[Picture], notes: Notes) -> list[str]:
    categories = {thing.category for picture in pictures for thing in picture.label.things}
    if len(categories) == 1:
        notes.say(f"With one category, {_DETECTION} is the only task on boxes whose answer is not known beforehand.")
        return [_DETECTION, *CAPTION_TASKS]
    return [*BOX_TASKS, *CAPTION_TASKS]


def _check_tasks(tasks: Sequence[str]) -> None:
    known = [*BOX_TASKS, *CAPTION_TASKS]
    for task in tasks:
        if task not in known:
            raise UserError(f"--tasks: {brief(task)} is none of {', '.join(known)}{suggestion(task, known)}")


def _check_rows_are_there(output: ImportFolder, asked_for: Sequence[str], splits: Sequence[str]) -> None:
    for task in asked_for:
        if task not in output.counts:
            raise UserError(f"--tasks: these annotations give no row of {task}")
    for split in splits:
        if split != "valid" and not output.has_split(split):
            raise UserError(f"the pictures of {split} give no row; try other --tasks or another --test-fraction")


def import_coco(
    sources: Sequence[Path],
    output: ImportFolder,
    *,
    images: Path | None,
    tasks: Sequence[str] | None,
    hold_out: HoldOut,
    notes: Notes,
) -> None:
    """Adds the rows to `output`. `sources` are COCO files, or folders that hold them."""
    _check_tasks(tasks or ())
    if images and not images.is_dir():
        raise UserError(f"{images}: no such folder, so it cannot hold the pictures")
    files = find_files(sources)
    listed = [picture for file, split in files.items() for picture in _pictures_of(file, split, images, notes)]
    pictures = _usable(listed, notes)
    if not pictures:
        raise UserError(f"{sources[0]}: has no picture with a usable box or a caption")

    pictures = assign_splits(pictures, hold_out, notes)
    by_split = {split: own for split in SPLITS if (own := [each for each in pictures if each.split == split])}
    for task in dict.fromkeys(tasks or _default_tasks(pictures, notes)):
        for split, own in by_split.items():
            for picture, fields in _rows(task, own, split, hold_out.seed):
                output.add(task, picture, fields)
    if _NAMING in output.counts:
        # By the benchmark's ROUGE-L, "black pawn" would be half right for a "white pawn".
        output.set_tasks({_NAMING: {"metric": "accuracy"}})
    _check_rows_are_there(output, asked_for=tasks or (), splits=list(by_split))
