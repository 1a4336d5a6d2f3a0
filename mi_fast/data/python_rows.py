"""Rows that come from a program and not from a file: any iterable of dicts, a `datasets.Dataset` among them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mi_fast.data.class_labels import ClassLabels
from mi_fast.data.columns import check_columns, renamed
from mi_fast.data.conversations import CONVERSATION_KEYS
from mi_fast.data.image_sources import find_image
from mi_fast.data.image_sources.inline import InlinePicture, has_channels, is_array
from mi_fast.data.instructions import Instructions, SavedTasks
from mi_fast.data.picture_forms import PICTURE_KEYS, is_hugging_face_picture
from mi_fast.data.row_settings import RowSettings, parse_columns
from mi_fast.data.rows import RowParser, decide_empty_lists
from mi_fast.runtime.errors import UserError, brief, located
from mi_fast.schema.rows import Dropped, Record, Row
from mi_fast.schema.tasks import BuiltIns

_UNNAMED_TASK = "rows"


def settings_from_keywords(
    *,
    image_root: str | os.PathLike[str] | None = None,
    instructions: str | os.PathLike[str] | None = None,
    instruction: str | None = None,
    columns: Mapping[str, str] | str | None = None,
) -> RowSettings:
    for name, path in (("image_root", image_root), ("instructions", instructions)):
        if not isinstance(path, str | os.PathLike | None):
            raise UserError(f"{name}: expected a path, not {brief(path)}")
    return RowSettings(
        image_root=Path(image_root) if image_root else None,
        instructions=Path(instructions) if instructions else None,
        instruction=instruction,
        columns=parse_columns(columns),
    )


def _is_picture_object(value: Any) -> bool:
    """Outside `image`, an array may as well hold boxes or features, unless it is bytes with a picture's channels."""
    if is_array(value):
        return has_channels(value) and str(value.dtype).endswith("uint8")
    return is_hugging_face_picture(value) or (not isinstance(value, str) and InlinePicture.accepts(value))


def _plain_picture(value: Any) -> Any:
    """pandas holds a list of one picture as an array of objects."""
    return value.tolist() if hasattr(value, "tolist") and not InlinePicture.accepts(value) else value


def _plain_value(value: Any) -> Any:
    """As a file would hold it: a list in place of an array, and {"image": text} in place of a picture."""
    if isinstance(value, str):
        return value
    if _is_picture_object(value):
        return {"image": find_image(value).to_json()}
    if isinstance(value, Mapping):
        if value.keys() == {"image"} and not isinstance(value["image"], str | os.PathLike):
            return {"image": find_image(value["image"]).to_json()}
        return {key: _plain_value(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [_plain_value(item) for item in value] if isinstance(value, list | tuple) else value


def _plain_record(record: Mapping[str, Any]) -> Record:
    """The keys that hold the row's own picture keep it as it is."""
    with_pictures = (*PICTURE_KEYS, *CONVERSATION_KEYS)
    return {
        key: _plain_picture(value) if key in with_pictures else _plain_value(value) for key, value in record.items()
    }


class RowMaker:
    """Makes rows to predict from, one record at a time. `saved` holds the model's own templates."""

    def __init__(
        self, settings: RowSettings, *, built_ins: BuiltIns, saved: SavedTasks | None = None, task_names: bool = False
    ) -> None:
        self._columns = settings.columns
        wording = Instructions(built_ins, settings.instructions, saved=saved)
        self._parser = RowParser(
            wording,
            str(settings.image_root) if settings.image_root else None,
            instruction=settings.instruction,
            task_names=task_names,
            needs_target=False,
        )

    def rows(self, given: object, place: str, labels: ClassLabels | None = None) -> list[Row]:
        """One row, or for a conversation one for each question that it asks."""
        with located(place):
            if not isinstance(given, Mapping):
                raise UserError(f"a row is a dict, not {brief(given)}")
            record = _plain_record(renamed({str(key): value for key, value in given.items()}, self._columns))
            if labels:
                record = labels.shared | labels.named(record)
            try:
                instances = self._parser.instances(record)
            except Dropped as reason:
                raise UserError(str(reason)) from None
            return [self._parser.parse(each, place, folder="", unnamed_task=_UNNAMED_TASK) for each in instances]


def _features_of(records: object) -> dict[str, Any]:
    """Of a `datasets.Dataset` or `IterableDataset`. Nothing for anything else."""
    features: Any = getattr(records, "features", None)
    return features.to_dict() if hasattr(features, "to_dict") else {}


def _with_encoded_pictures(records: Any, features: Mapping[str, Any]) -> Any:
    """A dataset's own bytes take a tenth of the memory of the PIL images that it would make of them."""
    # A Dataset's format or transform may need the images, and so may the `map` of an IterableDataset.
    if not features or not hasattr(records, "__len__") or records.format["type"]:
        return records
    for name, feature in features.items():
        if isinstance(feature, Mapping) and feature.get("_type") == "Image" and not feature.get("mode"):
            records = records.cast_column(name, type(records.features[name])(decode=False))
    return records


def _each_record(records: Any) -> Iterator[object]:
    if hasattr(records, "itertuples"):  # A DataFrame of pandas, which marks what is missing with NaN.
        records = records.astype(object).where(records.notna(), None).to_dict("records")
    if isinstance(records, Mapping):
        is_by_split = bool(records) and all(map(_features_of, records.values()))
        advice = f"give one split, such as rows[{next(iter(records))!r}]" if is_by_split else "put it in a list"
        raise UserError(f"predict takes a list of rows, each a dict, not one {type(records).__name__}; {advice}")
    is_iterable = hasattr(records, "__iter__") or hasattr(records, "__getitem__")
    if not is_iterable or isinstance(records, str | bytes):
        raise UserError(f"predict takes a list of rows, each a dict, not {brief(records)}")
    return iter(records)


def parse_rows(
    records: Iterable[Mapping[str, Any]],
    settings: RowSettings,
    *,
    built_ins: BuiltIns,
    saved: SavedTasks | None = None,
    task_names: bool = False,
) -> list[Row]:
    """Goes through `records` once, so that it may be a generator."""
    maker = RowMaker(settings, built_ins=built_ins, saved=saved, task_names=task_names)
    features = _features_of(records)
    labels = ClassLabels(features, settings.columns)
    rows: list[Row] = []
    names: dict[str, None] = {}
    try:
        for index, record in enumerate(_each_record(_with_encoded_pictures(records, features))):
            names |= dict.fromkeys(map(str, record)) if isinstance(record, Mapping) else {}
            rows += maker.rows(record, f"rows[{index}]", labels)
    except UserError:
        check_columns(settings.columns, [names], needs_target=False)  # A misspelt column is the better message.
        raise
    check_columns(settings.columns, [names], needs_target=False)
    decide_empty_lists(rows)
    return rows
