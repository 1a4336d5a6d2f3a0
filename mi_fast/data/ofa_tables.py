"""OFA's own TSV files, which have no header. The number of cells and the picture's place tell their layouts apart."""

import re
from collections.abc import Callable, Sequence

from mi_fast.data.picture_forms import is_picture_text
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.rows import Record

# The prompts that OFA itself was trained with, for rows that have no other wording.
OFA_WORDING = {
    "ofa_caption": "what does the image describe?",
    "ofa_vqa": "<QUESTION>",
    "ofa_grounding": 'which region does the text " <TEXT> " describe?',
    "ofa_entailment": 'does the image describe " <TEXT> "?',
    "ofa_classification": "what does the image describe?",
}

_NEXT_ITEM = "&&"
_AFTER_CONFIDENCE = "|!+"
_NUMBER = r"\s*-?\d+(\.\d*)?([eE][-+]?\d+)?\s*"
_BOX = re.compile(",".join([_NUMBER] * 4))
_ENTAILMENT_ANSWERS = {"entailment": "yes", "contradiction": "no", "neutral": "maybe"}
_VOTERS = 10
_CONFIDENCE_PER_VOTE = 0.3  # VQA's soft accuracy is 0.3, 0.6, 0.9 and 1 for one, two, three and more votes of ten.
_ENOUGH_VOTES = 4
_UNLISTED_VOTE = "an answer that the file does not list"

Layout = Callable[[Sequence[str]], Record]


def _caption(row_id: str, picture: str, captions: str) -> Record:
    references = [caption.strip() for caption in captions.split(_NEXT_ITEM) if caption.strip()]
    answers = {"references": references, "output": "text", "metric": "cider"}
    return {"task": "ofa_caption", "id": row_id, "image": picture, **answers}


def _confidences(cell: str) -> dict[str, float]:
    try:
        pairs = [item.split(_AFTER_CONFIDENCE, 1) for item in cell.split(_NEXT_ITEM)]
        return {answer: min(max(0.0, float(confidence)), 1.0) for confidence, answer in pairs}
    except ValueError:
        raise UserError(f"expected answers such as 1.0|!+yes&&0.3|!+no, not {brief(cell)}") from None


def _question(row_id: str, picture: str, question: str, answers: str) -> Record:
    """An answer's confidence is its soft accuracy. The votes are made to give each answer that again."""
    confidences = _confidences(answers)
    votes = []
    for answer, confidence in confidences.items():
        votes += [answer] * (_ENOUGH_VOTES if confidence == 1 else round(confidence / _CONFIDENCE_PER_VOTE))
    votes += [_UNLISTED_VOTE] * (_VOTERS - len(votes))
    return {
        "task": "ofa_vqa",
        "id": row_id,
        "image": picture,
        "question": question,
        "target": max(confidences, key=confidences.__getitem__),
        "output": "text",
        "metric": "vqa_accuracy",
        "scoring": {"votes": votes},
    }


def _grounding(row_id: str, picture: str, text: str, box: str) -> Record:
    if not _BOX.fullmatch(box):
        raise UserError(f"expected a box such as 230.8,121.7,423.6,463.1, not {brief(box)}")
    corners = [float(number) for number in box.split(",")]
    # OFA does not heed EXIF rotation, so that is the frame of its boxes.
    answers = {"target": corners, "orientation": "stored"}
    return {"task": "ofa_grounding", "id": row_id, "image": picture, "text": text, **answers}


def _caption_line(cells: Sequence[str]) -> Record:
    row_id, _image_id, captions, _objects, picture = cells
    return _caption(row_id, picture, captions)


def _grounding_line(cells: Sequence[str]) -> Record:
    row_id, _image_id, text, box, picture = cells
    return _grounding(row_id, picture, text, box)


def _question_line(cells: Sequence[str]) -> Record:
    row_id, _image_id, question, answers, _objects, picture = cells
    return _question(row_id, picture, question, answers)


def _entailment_line(cells: Sequence[str]) -> Record:
    row_id, _image_id, picture, hypothesis, premise, label = cells
    if label not in _ENTAILMENT_ANSWERS:
        raise UserError(f"the label is one of {', '.join(_ENTAILMENT_ANSWERS)}, not {brief(label)}")
    answers = {"options": list(_ENTAILMENT_ANSWERS.values()), "target": _ENTAILMENT_ANSWERS[label]}
    return {"task": "ofa_entailment", "id": row_id, "image": picture, "text": hypothesis, "caption": premise, **answers}


def _classification_line(cells: Sequence[str]) -> Record:
    picture, _number, name = cells
    return {"task": "ofa_classification", "image": picture, "target": name, "output": "text", "metric": "accuracy"}


def _pretraining_line(cells: Sequence[str]) -> Record:
    row_id, picture, caption, question, answer, _objects, _source, kind = cells
    if kind == "caption":
        return _caption(row_id, picture, caption)
    if kind == "qa":
        return _question(row_id, picture, question, answer)
    if kind == "visual_grounding":
        return _grounding(row_id, picture, caption, answer)
    raise UserError(f"the kind of row is caption, qa or visual_grounding, not {brief(kind)}")


def picture_place(cells: Sequence[str]) -> int | None:
    """In a first line, a picture shows that the file has no header."""
    return next((place for place, cell in enumerate(cells) if is_picture_text(cell)), None)


def layout_of(cells: Sequence[str]) -> Layout:
    """Takes the first line of a file without a header."""
    place = picture_place(cells)
    match len(cells), place:
        case 5, 4:
            return _grounding_line if _BOX.fullmatch(cells[3]) else _caption_line
        case 6, 5 if _AFTER_CONFIDENCE in cells[3]:
            return _question_line
        case 6, 2 if cells[5] in _ENTAILMENT_ANSWERS:
            return _entailment_line
        case 3, 0 if cells[1].isdecimal():
            return _classification_line
        case 8, 1:
            return _pretraining_line
    raise UserError(
        f"the file has no header, and its {len(cells)} cells are in none of OFA's layouts; name the columns by their "
        f"numbers, such as --columns image={(place or 0) + 1},target={2 if place == 0 else 1}"
    )
