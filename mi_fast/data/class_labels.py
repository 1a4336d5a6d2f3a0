"""Hugging Face stores a class label as a number, and the names of the classes among the dataset's features."""

from collections.abc import Mapping
from typing import Any

from mi_fast.data.columns import Columns, renamed
from mi_fast.data.conversations import CONVERSATION_KEYS
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.rows import Record
from mi_fast.schema.templates import OPTIONS

_NO_LABEL = -1  # As in a test split whose answers are withheld.
_KEYS_WITH_ANSWERS = ("target", "references", *CONVERSATION_KEYS)


def _names_of(feature: Any) -> list[str] | None:
    """None for a feature that is no class label."""
    if isinstance(feature, Mapping) and feature.get("_type") == "ClassLabel" and isinstance(feature.get("names"), list):
        return [str(name) for name in feature["names"]]
    return None


def _item_of(feature: Any) -> Any:
    """None for a feature that is no list."""
    if isinstance(feature, list) and feature:
        return feature[0]
    return feature.get("feature") if isinstance(feature, Mapping) else None


class ClassLabels:
    """`features` has every column, as `Features.to_dict` writes them.

    If no column holds an answer, the only column of labels is the target.
    """

    def __init__(self, features: Mapping[str, Any], columns: Columns) -> None:
        features = renamed(features, columns)
        single = {key: names for key, feature in features.items() if (names := _names_of(feature))}
        several = {key: names for key, feature in features.items() if (names := _names_of(_item_of(feature)))}
        self._names = single | several

        free = [key for key in single if key not in columns]
        has_answers = any(key in features for key in _KEYS_WITH_ANSWERS)
        self._target_key = free[0] if len(free) == 1 and not has_answers else "target"
        self.shared: Record = {}  # What holds for every row, and so is kept once.
        if self._target_key in single and OPTIONS not in features:
            self.shared[OPTIONS] = list(dict.fromkeys(single[self._target_key]))

    def _name(self, key: str, label: Any) -> Any:
        if isinstance(label, list):
            return [self._name(key, item) for item in label]
        if not isinstance(label, int):
            return label
        names = self._names[key]
        if not _NO_LABEL <= label < len(names):
            raise UserError(f"{key}: the class label {brief(label)} is not among the {len(names):,} that have names")
        return None if label == _NO_LABEL else names[label]

    def named(self, record: Record) -> Record:
        """Takes a record whose columns are renamed, and changes it."""
        for key in self._names.keys() & record.keys():
            record[key] = self._name(key, record[key])
        if self._target_key != "target" and self._target_key in record:
            record["target"] = record.pop(self._target_key)
        return record
