"""RefCOCO, RefCOCO+ and RefCOCOg: phrases that single out one of COCO's objects."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.dirt import DirtyRecords
from mi_fast.benchmark.entries import Entry
from mi_fast.benchmark.parsing import look_up, read_pickle
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.readers.coco import CocoObject, read_objects
from mi_fast.benchmark.sources import Source


class Referent(Struct, gc=False):
    """The `sentences` all mean `mark`, which is one of the objects in `scene`."""

    sentences: list[str]
    mark: CocoObject
    scene: list[CocoObject]


class _Sentence(Struct, gc=False):
    raw: str


class _Reference(Struct, gc=False):
    ref_id: int
    ann_id: int
    image_id: int
    split: str
    sentences: list[_Sentence]


def _photos_of_other_tests(references_path: Path) -> set[int]:
    """Results are reported on UNC's and UMD's splits, whose test photos Google's train splits also use."""
    photos = set()
    for path in (references_path.with_name(name) for name in ("refs(unc).p", "refs(umd).p")):
        if path != references_path and path.exists():
            photos |= {each.image_id for each in read_pickle(path, _Reference, DirtyRecords()) if each.split != "train"}
    return photos


def _read(raw: RawFolder, instances_path: Path, references_path: Path) -> Iterator[Entry[Referent]]:
    variant = instances_path.parent.name
    scenes = read_objects(raw, instances_path)
    test_photos = _photos_of_other_tests(references_path)
    for reference in read_pickle(references_path, _Reference, raw.dirty):
        if reference.split not in ("train", "val"):
            continue
        with raw.dirty.skipping():
            scene = look_up(scenes, reference.image_id, what="image", place=references_path)
            marks = {mark.id: mark for mark in scene}
            mark = look_up(marks, reference.ann_id, what="annotation", place=references_path)
            referent = Referent(sentences=[sentence.raw for sentence in reference.sentences], mark=mark, scene=scene)
            is_for_tests = reference.split == "val" or reference.image_id in test_photos
            photo = raw.coco_photo(reference.image_id)
            yield Entry(
                f"{variant}-{reference.ref_id}", photo, referent, official_test="RefCOCO" if is_for_tests else ""
            )


# The three variants' file names follow no one pattern, so `@source` cannot state them.
_PARTS = [
    ("refcoco/refcoco/instances.json", "refcoco/refcoco/refs(google).p"),
    ("refcoco+/refcoco+/instances.json", "refcoco+/refcoco+/refs(unc).p"),
    ("refcocog/refcocog/instances.json", "refcocog/refcocog/refs(google).p"),
]
referents = Source(dataset="RefCOCO", parts=_PARTS, read_part=_read, shares_photos=False)
