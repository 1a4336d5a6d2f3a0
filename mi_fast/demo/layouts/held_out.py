"""The datasets of the tasks that the demo holds out."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

from mi_fast.demo import sentences
from mi_fast.demo.layouts.writing import thing_id, write_document, write_jsonl, write_pictures, xywh
from mi_fast.demo.scenes import Scene


def write_held_out_layouts(raw: Path, scenes: Sequence[Scene]) -> None:
    _write_nlvr(raw, scenes, Random("_nlvr"))
    _write_vsr(raw, scenes, Random("_vsr"))
    _write_visual7w(raw, scenes, Random("_visual7w"))
    _write_visdial(raw, scenes, Random("_visdial"))


def _write_nlvr(raw: Path, scenes: Sequence[Scene], rng: Random) -> None:
    folder = raw / "nlvr/nlvr/nlvr/test"
    write_pictures(folder / "images/0", "test-{}-0-0.png", scenes)
    lines = []
    for scene in scenes:
        claim = sentences.existence_claim(scene, rng)
        label = "true" if claim.holds else "false"
        lines.append({"sentence": claim.text, "label": label, "identifier": f"{scene.id}-0", "directory": "0"})
    write_jsonl(folder / "test.json", lines)


def _write_vsr(raw: Path, scenes: Sequence[Scene], rng: Random) -> None:
    folder = raw / "visual_spatial_reasoning/visual-spatial-reasoning/data"
    picture_name = "{:012d}.jpg"
    write_pictures(folder / "images", picture_name, scenes)
    lines = []
    for scene in scenes:
        claim = sentences.spatial_claim(scene, rng)
        lines.append({"image": picture_name.format(scene.id), "caption": claim.text, "label": int(claim.holds)})
    write_jsonl(folder / "splits/zeroshot/test.jsonl", lines)


def _write_visual7w(raw: Path, scenes: Sequence[Scene], rng: Random) -> None:
    folder = raw / "visual7w"
    write_pictures(folder / "images", "v7w_{}.jpg", scenes)
    images = []
    boxes = []
    for scene in scenes:
        things = {thing_id(scene, index): thing for index, thing in enumerate(scene.things)}
        for box_id, thing in things.items():
            boxes.append({"box_id": box_id, "name": thing.name} | xywh(thing.box))
        right_id, *wrong_ids = rng.sample(list(things), len(things))
        question = sentences.pointing_question(things[right_id], rng)
        pair = {"qa_id": scene.id, "question": question, "answer": right_id, "multiple_choices": wrong_ids}
        images.append({"image_id": scene.id, "split": "test", "qa_pairs": [pair]})
    write_document(folder / "dataset_v7w_pointing.json", {"images": images, "boxes": boxes})


def _write_visdial(raw: Path, scenes: Sequence[Scene], rng: Random) -> None:
    """Each dialogue has one turn, which refers to its question and answer by their number."""
    folder = raw / "visdial"
    write_pictures(folder / "VisualDialog_val2018", "VisualDialog_val2018_{:012d}.jpg", scenes)
    questions = []
    answers = []
    dialogs = []
    for number, scene in enumerate(scenes):
        turn = sentences.chat_question(rng.choice(scene.things), rng)
        questions.append(turn.question.removesuffix("?"))
        answers.append(turn.answer)
        dialogs.append({"image_id": scene.id, "dialog": [{"question": number, "answer": number}]})
    data = {"questions": questions, "answers": answers, "dialogs": dialogs}
    write_document(folder / "visdial_1.0_val.json", {"data": data})
