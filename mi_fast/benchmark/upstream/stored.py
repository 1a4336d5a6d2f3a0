"""A row as upstream stores it."""

import math
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from mi_fast.benchmark.fields import EMPTY_BOX
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.geometry import Box
from mi_fast.schema.rows import Dropped, Record

T = TypeVar("T")

# A box is four numbers in a per-task file, and one string of them in an assembled file.
StoredBox = str | list[int | float]


class _Turn(Struct):
    q: str
    a: str


class _Meta(Struct):
    object_regions: dict[str, list[StoredBox | int | float]] = {}
    relation: str | None = None
    method: str | None = None
    answers: list[str] = []
    dialog_hist: list[_Turn] = []
    options: list[str] | None = None


class StoredRow(Struct):
    """A converted row's id holds a hash of these fields, so adding or reordering any changes every id."""

    task_name: str
    image_path: str
    unique_id: str | int = ""
    question: str | None = None
    text: str | None = None
    context: str | list[str] | None = None
    region: list[StoredBox] = []
    options: list[StoredBox] | None = None  # Texts or boxes.
    target_txt: str | int | None = None
    meta_data: _Meta = field(default_factory=_Meta)
    # Only assembled files have these two.
    prompt: str | None = None
    target: str | None = None

    @property
    def answer(self) -> str:
        answer = self.target if self.target_txt is None else self.target_txt
        return str(required(answer, "target_txt"))

    def regions(self, least: int = 1) -> list[Box]:
        if len(self.region) < least:
            raise UserError(f"{self.task_name} needs {least} boxes in `region`, and the row has {len(self.region)}")
        return [parse_box(box) for box in self.region]

    def named_regions(self) -> dict[str, list[StoredBox]]:
        """The boxes of each name that has any."""
        named: dict[str, list[Any]] = {}
        for name, value in self.meta_data.object_regions.items():
            if not value:
                continue
            # VCR's per-task rows map a name to one box, and all others to a list of boxes.
            is_one_box = isinstance(value[0], int | float)
            named[name] = [value] if is_one_box else value
        return named

    def named_region(self, name: str) -> Box:
        boxes = required(self.named_regions().get(name), f"meta_data.object_regions.{name}")
        return parse_box(boxes[0])

    def text_options(self) -> list[str]:
        """MEDIC's rows mix the options of three tasks, and keep their own in `meta_data`."""
        options: list[Any] = self.meta_data.options or required(self.options, "options")
        if not all(isinstance(option, str) for option in options):
            raise UserError(f"the options of {self.task_name} must be texts, not {brief(options)}")
        return options


def read_stored_row(record: Record) -> StoredRow:
    """A field that is null counts as absent."""
    present = {key: value for key, value in record.items() if value is not None}
    try:
        return msgspec.convert(present, StoredRow)
    except msgspec.ValidationError as error:
        raise UserError(f"not a row in MultiInstruct's format: {error}") from None


def required(value: T | None, name: str) -> T:
    if value is None:
        raise UserError(f"the row has no `{name}`, which its task needs")
    return value


def parse_box(stored: StoredBox) -> Box:
    """Clipped at the top and left. The other two edges need the photo's size, which upstream does not store."""
    numbers = stored.split() if isinstance(stored, str) else stored
    try:
        corners = [float(number) for number in numbers]
    except (TypeError, ValueError, OverflowError):
        corners = []
    if len(corners) != 4 or not all(map(math.isfinite, corners)):
        raise UserError(f"{brief(stored)} is not a box of four numbers")
    x0, y0, x1, y1 = (max(corner, 0.0) for corner in corners)
    if x0 >= x1 or y0 >= y1:
        raise Dropped(EMPTY_BOX)
    return Box(x0, y0, x1, y1)


def nonempty_boxes(stored: list[StoredBox]) -> list[Box]:
    boxes = []
    for box in stored:
        with suppress(Dropped):
            boxes.append(parse_box(box))
    return boxes
