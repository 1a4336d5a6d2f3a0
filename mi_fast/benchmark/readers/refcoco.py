"""RefCOCO, RefCOCO+ and RefCOCOg: phrases that single out one of COCO's objects."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.parsing import look_up, read_pickle
from mi_fast.benchmark.raw import RawFolder, Source
from mi_fast.benchmark.readers.coco import CocoObject, read_objects
from mi_fast.benchmark.records import Entry


class Referent(Struct, gc=False):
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


def _read(raw: RawFolder, instances: Path, references: Path) -> Iterator[Entry[Referent]]:
    scenes = read_objects(raw, instances)
    for each in read_pickle(references, list[_Reference]):
        if each.split in ("train", "val"):
            scene = look_up(scenes, each.image_id, "image", references)
            mark = look_up({mark.id: mark for mark in scene}, each.ann_id, "annotation", references)
            referent = Referent([sentence.raw for sentence in each.sentences], mark, scene)
            yield Entry(f"{instances.parent.name}-{each.ref_id}", raw.coco_photo(each.image_id), referent)


_PARTS = [
    (f"{name}/{name}/instances.json", f"{name}/{name}/refs({splitter}).p")
    for name, splitter in (("refcoco", "google"), ("refcoco+", "unc"), ("refcocog", "google"))
]
referents = Source("RefCOCO", _PARTS, _read, shares_photos=False)
