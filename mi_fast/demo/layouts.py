"""Writes scenes as the raw downloads of real datasets, so that the real readers read them.

The number of annotations on a scene sets each task's share of training. The recipe's `weights` could not: they name
tasks that a run with another `mixture` lacks.
"""

import json
import pickle
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random
from typing import Any

from mi_fast.demo import sentences
from mi_fast.demo.scenes import SHAPES, SIDE_PX, THINGS_PER_SCENE, Scene, draw_scene
from mi_fast.demo.sentences import Exchange
from mi_fast.schema.geometry import Box

Scenes = Sequence[Scene]
Entry = dict[str, Any]

_CAPTION_COPIES = 3  # A caption names all that there is to see, so it teaches seeing fastest.
_JPEG = {"quality": 95, "subsampling": 0}  # Pillow's defaults smear the colour of a thin stroke.


def _in_new_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_document(path: Path, document: object) -> None:
    _in_new_folder(path).write_text(json.dumps(document))


def _write_lines(path: Path, entries: Iterable[Entry]) -> None:
    _in_new_folder(path).write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))


def _write_pictures(folder: Path, name: str, scenes: Scenes) -> None:
    """`name` has a field for the scene's id."""
    folder.mkdir(parents=True, exist_ok=True)
    for scene in scenes:
        draw_scene(scene).save(folder / name.format(scene.id), None, **_JPEG)


def _xywh(box: Box, keys: Sequence[str] = ("x", "y", "width", "height")) -> Entry:
    left, top, right, bottom = box
    return dict(zip(keys, (left, top, right - left, bottom - top)))


def _thing_id(scene: Scene, index: int) -> int:
    return scene.id * max(THINGS_PER_SCENE) + index


def _instances(scenes: Scenes) -> Entry:
    return {
        "images": [{"id": scene.id, "width": SIDE_PX, "height": SIDE_PX} for scene in scenes],
        "categories": [{"id": number, "name": shape} for number, shape in enumerate(SHAPES)],
        "annotations": [
            {
                "id": _thing_id(scene, index),
                "image_id": scene.id,
                "category_id": SHAPES.index(thing.shape),
                "bbox": list(_xywh(thing.box).values()),
            }
            for scene in scenes
            for index, thing in enumerate(scene.things)
        ],
    }


def _coco(raw: Path, scenes: Scenes, rng: Random) -> None:
    folder = raw / "MSCOCO2014"
    _write_pictures(folder / "train2014", "COCO_train2014_{:012d}.jpg", scenes)
    write_document(folder / "annotations/instances_train2014.json", _instances(scenes))
    captions = [{"image_id": scene.id, "caption": sentences.caption(scene.things)} for scene in scenes]
    captions *= _CAPTION_COPIES
    write_document(folder / "annotations/captions_train2014.json", {"annotations": captions})


def _refcoco(raw: Path, scenes: Scenes, rng: Random) -> None:
    folder = raw / "refcoco/refcoco"
    write_document(folder / "instances.json", _instances(scenes))
    references = [
        dict.fromkeys(("ref_id", "ann_id"), _thing_id(scene, index))
        | {"image_id": scene.id, "split": "train", "sentences": [{"raw": sentences.referring_phrase(thing, rng)}]}
        for scene in scenes
        for index, thing in enumerate(scene.things)
    ]
    (folder / "refs(google).p").write_bytes(pickle.dumps(references, protocol=2))


def _write_questions(questions: Path, annotations: Path, asked: Sequence[tuple[Scene, str, Exchange]]) -> None:
    """The two files of VQAv2 and of TDIUC. Each question comes with its scene and type."""
    texts, answers = [], []
    for number, (scene, kind, (question, answer)) in enumerate(asked):
        ids = {"question_id": number, "image_id": scene.id}
        texts.append(ids | {"question": question})
        answers.append(ids | {"question_type": kind, "multiple_choice_answer": answer, "answers": [{"answer": answer}]})
    write_document(questions, {"questions": texts})
    write_document(annotations, {"annotations": answers})


def _vqa(raw: Path, scenes: Scenes, rng: Random) -> None:
    asked = [
        (scene, "what", ask(thing))
        for scene in scenes
        for ask in (sentences.color_question, sentences.shape_question)
        for thing in scene.things
    ]
    folder = raw / "VQA_V2"
    _write_questions(
        folder / "v2_OpenEnded_mscoco_train2014_questions.json", folder / "v2_mscoco_train2014_annotations.json", asked
    )


def _tdiuc(raw: Path, scenes: Scenes, rng: Random) -> None:
    asked = [(scene, "color", sentences.color_question(rng.choice(scene.things))) for scene in scenes[::2]]
    asked += [(scene, "counting", sentences.counting_question(scene)) for scene in scenes[::2]]
    asked += [(scene, "object_presence", sentences.presence_question(scene, rng)) for scene in 3 * list(scenes)]
    _write_questions(
        raw / "TDIUC/Questions/OpenEnded_mscoco_train2014_questions.json",
        raw / "TDIUC/Annotations/mscoco_train2014_annotations.json",
        asked,
    )


def _regions(scene: Scene) -> list[Entry]:
    """Each thing and each half of the picture, so that some regions overlap."""
    half = SIDE_PX // 2
    boxes = {thing.name: thing.box for thing in scene.things}
    boxes |= {"top half": Box(0, 0, SIDE_PX, half), "bottom half": Box(0, half, SIDE_PX, SIDE_PX)}
    return [{"phrase": phrase} | _xywh(box) for phrase, box in boxes.items()]


def _relationship(scene: Scene, rng: Random) -> Entry:
    pair = rng.sample(scene.things, 2)
    subject, other = ({"name": thing.name} | _xywh(thing.box, "xywh") for thing in pair)
    return {"predicate": sentences.relation(*pair), "subject": subject, "object": other}


def _visual_genome(raw: Path, scenes: Scenes, rng: Random) -> None:
    folder = raw / "visual_genome"
    _write_pictures(folder / "VG_100K", "{}.jpg", scenes)
    # The catalog tells the build that these are COCO's pictures, so that a scene is in one split for all tasks.
    catalog = [{"image_id": scene.id, "coco_id": scene.id, "width": SIDE_PX, "height": SIDE_PX} for scene in scenes]
    write_document(folder / "image_data.json", catalog)
    write_document(folder / "region_descriptions.json", [{"id": s.id, "regions": _regions(s)} for s in scenes])
    pairs = [scene for scene in scenes if len(scene.things) == 2]  # A third thing could be a second right answer.
    relationships = [{"image_id": scene.id, "relationships": [_relationship(scene, rng)]} for scene in pairs]
    write_document(folder / "relationships.json", relationships)


def _nlvr(raw: Path, scenes: Scenes, rng: Random) -> None:
    folder = raw / "nlvr/nlvr/nlvr/test"
    _write_pictures(folder / "images/0", "test-{}-0-0.png", scenes)
    claims = ((scene, sentences.existence_claim(scene, rng)) for scene in scenes)
    _write_lines(
        folder / "test.json",
        (
            {"sentence": text, "label": "true" if holds else "false", "identifier": f"{scene.id}-0", "directory": "0"}
            for scene, (text, holds) in claims
        ),
    )


def _vsr(raw: Path, scenes: Scenes, rng: Random) -> None:
    folder = raw / "visual_spatial_reasoning/visual-spatial-reasoning/data"
    _write_pictures(folder / "images", "{:012d}.jpg", scenes)
    claims = ((scene, sentences.spatial_claim(scene, rng)) for scene in scenes)
    _write_lines(
        folder / "splits/zeroshot/test.jsonl",
        ({"image": f"{scene.id:012d}.jpg", "caption": text, "label": int(holds)} for scene, (text, holds) in claims),
    )


def _visual7w(raw: Path, scenes: Scenes, rng: Random) -> None:
    folder = raw / "visual7w"
    _write_pictures(folder / "images", "v7w_{}.jpg", scenes)
    images, boxes = [], []
    for scene in scenes:
        things = {_thing_id(scene, index): thing for index, thing in enumerate(scene.things)}
        boxes += [{"box_id": box_id, "name": thing.name} | _xywh(thing.box) for box_id, thing in things.items()]
        right, *wrong = rng.sample(list(things), len(things))
        question = sentences.pointing_question(things[right], rng)
        pair = {"qa_id": scene.id, "question": question, "answer": right, "multiple_choices": wrong}
        images.append({"image_id": scene.id, "split": "test", "qa_pairs": [pair]})
    write_document(folder / "dataset_v7w_pointing.json", {"images": images, "boxes": boxes})


def _visdial(raw: Path, scenes: Scenes, rng: Random) -> None:
    folder = raw / "visdial"
    _write_pictures(folder / "VisualDialog_val2018", "VisualDialog_val2018_{:012d}.jpg", scenes)
    turns = [sentences.chat_question(rng.choice(scene.things), rng) for scene in scenes]
    data = {
        "questions": [turn.question.removesuffix("?") for turn in turns],
        "answers": [turn.answer for turn in turns],
        "dialogs": [
            {"image_id": scene.id, "dialog": [{"question": number, "answer": number}]}
            for number, scene in enumerate(scenes)
        ],
    }
    write_document(folder / "visdial_1.0_val.json", {"data": data})


def write_layouts(raw: Path, training: Scenes, held_out: Scenes) -> None:
    for write in (_coco, _refcoco, _vqa, _tdiuc):
        write(raw, training, Random(write.__name__))
    _visual_genome(raw, training[::2], Random(0))
    for write in (_nlvr, _vsr, _visual7w, _visdial):
        write(raw, held_out, Random(write.__name__))
