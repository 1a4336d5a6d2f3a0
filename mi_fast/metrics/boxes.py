"""Metrics for a box, and for a list of boxes."""

from collections.abc import Sequence

from mi_fast.metrics.metric import Metric
from mi_fast.schema.geometry import Box, iou
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.values import Value

IOU_THRESHOLD = 0.5


def box_accuracy(prediction: Value, references: Sequence[Value], options: Sequence[Value]) -> float:
    """Whether the first box overlaps a right one enough; or, where there is no object, whether none is given."""
    if not prediction.boxes:
        return not prediction.text and any(right.is_empty_list for right in references)
    first = prediction.boxes[0]
    return any(iou(first, box) >= IOU_THRESHOLD for right in references for box in right.boxes)


def _most_matches(found: Sequence[Box], wanted: Sequence[Box]) -> int:
    """The size of the largest one-to-one matching, by augmenting paths, so that the order of boxes has no effect."""
    near = [[index for index, box in enumerate(wanted) if iou(guess, box) >= IOU_THRESHOLD] for guess in found]
    owner: dict[int, int] = {}  # For each wanted box that is taken, the guess that has it.

    def place(guess: int, tried: set[int]) -> bool:
        free_first = sorted(near[guess], key=lambda index: index in owner)
        for index in free_first:
            if index in tried:
                continue
            tried.add(index)
            if index not in owner or place(owner[index], tried):
                owner[index] = guess
                return True
        return False

    return sum(place(guess, set()) for guess in range(len(found)))


def box_f1(prediction: Value, references: Sequence[Value], options: Sequence[Value]) -> float:
    found = prediction.boxes

    def f1(wanted: Sequence[Box]) -> float:
        if not found and not wanted:
            return not prediction.text
        return 2 * _most_matches(found, wanted) / (len(found) + len(wanted))

    return max(f1(right.boxes) for right in references)


BOX_ACCURACY = Metric(name="box_accuracy", title="box accuracy", outputs=BOX_OUTPUTS, score=box_accuracy)
BOX_F1 = Metric(name="box_f1", title="box F1", outputs=BOX_OUTPUTS, score=box_f1)
