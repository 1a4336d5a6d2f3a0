"""The datasets that the demo trains on.

The number of annotations on a scene sets each task's share of training. The recipe's `weights` cannot do that, because
they would name tasks that a run with another `mixture` lacks.
"""

import pickle
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from mi_fast.demo import sentences
from mi_fast.demo.layouts.writing import JsonObject, thing_id, write_document, write_pictures, xywh
from mi_fast.demo.scenes import SHAPES, SIDE_PX, Scene, Thing
from mi_fast.demo.sentences import Exchange
from mi_fast.schema.geometry import Box

_CAPTIONS_PER_SCENE = 3  # A caption names all that there is to see, so it teaches seeing fastest.
_PRESENCE_QUESTIONS_PER_SCENE = 3


class _Asked(NamedTuple):
    scene: Scene
    question_type: str
    exchange: Exchange


def write_training_layouts(raw: Path, scenes: Sequence[Scene]) -> None:
    _write_coco(raw, scenes)
    _write_refcoco(raw, scenes, Random("_refcoco"))
    _write_vqa(raw, scenes)
    _write_tdiuc(raw, scenes, Random("_tdiuc"))
    _write_visual_genome(raw, _every_other(scenes), Random(0))


def _every_other(scenes: Sequence[Scene]) -> Sequence[Scene]:
    return scenes[::2]


def _coco_instances(scenes: Sequence[Scene]) -> JsonObject:
    annotations = []
    for scene in scenes:
        for index, thing in enumerate(scene.things):
            annotations.append(
                {
                    "id": thing_id(scene, index),
                    "image_id": scene.id,
                    "category_id": SHAPES.index(thing.shape),
                    "bbox": list(xywh(thing.box).values()),
                }
            )
    return {
        "images": [{"id": scene.id, "width": SIDE_PX, "height": SIDE_PX} for scene in scenes],
        "categories": [{"id": number, "name": shape} for number, shape in enumerate(SHAPES)],
        "annotations": annotations,
    }


def _write_coco(raw: Path, scenes: Sequence[Scene]) -> None:
    folder = raw / "MSCOCO2014"
    write_pictures(folder / "train2014", "COCO_train2014_{:012d}.jpg", scenes)
    write_document(folder / "annotations/instances_train2014.json", _coco_instances(scenes))
    captions = [{"image_id": scene.id, "caption": sentences.caption(scene.things)} for scene in scenes]
    write_document(folder / "annotations/captions_train2014.json", {"annotations": captions * _CAPTIONS_PER_SCENE})


def _write_refcoco(raw: Path, scenes: Sequence[Scene], rng: Random) -> None:
    folder = raw / "refcoco/refcoco"
    write_document(folder / "instances.json", _coco_instances(scenes))
    references = []
    for scene in scenes:
        for index, thing in enumerate(scene.things):
            references.append(
                {
                    "ref_id": thing_id(scene, index),
                    "ann_id": thing_id(scene, index),
                    "image_id": scene.id,
                    "split": "train",
                    "sentences": [{"raw": sentences.referring_phrase(thing, rng)}],
                }
            )
    (folder / "refs(google).p").write_bytes(pickle.dumps(references, protocol=2))


def _write_questions(asked: Sequence[_Asked], *, questions_file: Path, annotations_file: Path) -> None:
    """The two files that VQAv2 and TDIUC both have."""
    questions = []
    annotations = []
    for number, (scene, question_type, exchange) in enumerate(asked):
        questions.append({"question_id": number, "image_id": scene.id, "question": exchange.question})
        annotations.append(
            {
                "question_id": number,
                "image_id": scene.id,
                "question_type": question_type,
                "multiple_choice_answer": exchange.answer,
                "answers": [{"answer": exchange.answer}],
            }
        )
    write_document(questions_file, {"questions": questions})
    write_document(annotations_file, {"annotations": annotations})


def _write_vqa(raw: Path, scenes: Sequence[Scene]) -> None:
    asked = []
    for scene in scenes:
        asked += [_Asked(scene, "what", sentences.color_question(thing)) for thing in scene.things]
        asked += [_Asked(scene, "what", sentences.shape_question(thing)) for thing in scene.things]
    _write_questions(
        asked,
        questions_file=raw / "VQA_V2/v2_OpenEnded_mscoco_train2014_questions.json",
        annotations_file=raw / "VQA_V2/v2_mscoco_train2014_annotations.json",
    )


def _write_tdiuc(raw: Path, scenes: Sequence[Scene], rng: Random) -> None:
    asked = []
    for scene in _every_other(scenes):
        asked.append(_Asked(scene, "color", sentences.color_question(rng.choice(scene.things))))
    for scene in _every_other(scenes):
        asked.append(_Asked(scene, "counting", sentences.counting_question(scene)))
    for scene in list(scenes) * _PRESENCE_QUESTIONS_PER_SCENE:
        asked.append(_Asked(scene, "object_presence", sentences.presence_question(scene, rng)))
    _write_questions(
        asked,
        questions_file=raw / "TDIUC/Questions/OpenEnded_mscoco_train2014_questions.json",
        annotations_file=raw / "TDIUC/Annotations/mscoco_train2014_annotations.json",
    )


def _regions(scene: Scene) -> list[JsonObject]:
    """Each thing and each half of the picture, so that some regions overlap."""
    middle = SIDE_PX // 2
    boxes = {thing.name: thing.box for thing in scene.things}
    boxes["top half"] = Box(0, 0, SIDE_PX, middle)
    boxes["bottom half"] = Box(0, middle, SIDE_PX, SIDE_PX)
    return [{"phrase": phrase} | xywh(box) for phrase, box in boxes.items()]


def _entity(thing: Thing) -> JsonObject:
    return {"name": thing.name} | xywh(thing.box, keys=("x", "y", "w", "h"))


def _relationship(scene: Scene, rng: Random) -> JsonObject:
    subject, other = rng.sample(scene.things, 2)
    return {"predicate": sentences.relation(subject, other), "subject": _entity(subject), "object": _entity(other)}


def _write_visual_genome(raw: Path, scenes: Sequence[Scene], rng: Random) -> None:
    folder = raw / "visual_genome"
    write_pictures(folder / "VG_100K", "{}.jpg", scenes)
    # The catalog tells the build that these are COCO's pictures, so that a scene is in one split for all tasks.
    catalog = [{"image_id": scene.id, "coco_id": scene.id, "width": SIDE_PX, "height": SIDE_PX} for scene in scenes]
    write_document(folder / "image_data.json", catalog)
    regions = [{"id": scene.id, "regions": _regions(scene)} for scene in scenes]
    write_document(folder / "region_descriptions.json", regions)
    pairs = [scene for scene in scenes if len(scene.things) == 2]  # A third thing could be a second right answer.
    relationships = [{"image_id": scene.id, "relationships": [_relationship(scene, rng)]} for scene in pairs]
    write_document(folder / "relationships.json", relationships)
