"""A dirty record costs that record, and is counted. A file is malformed if its structure is, or every record."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from mi_fast.runtime.errors import UserError

JSON_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


@dataclass
class DirtyRecords:
    count: int = 0
    first: str | None = None  # Its file, its place there, and what is wrong with it.

    def add(self, fault: object) -> None:
        self.count += 1
        self.first = self.first or str(fault)

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """For the work on one record. A UserError ends that work, and is counted."""
        try:
            yield
        except UserError as error:
            self.add(error)


def as_strict_json(content: bytes) -> bytes:
    """The datasets' own loaders use Python's `json`, which also reads NaN and halves of surrogate pairs.

    NaN becomes null. Broken text becomes bytes that are not UTF-8, which matters only in a field that is read.
    """
    document = json.loads(content.decode(errors="surrogateescape"), parse_constant=lambda _: None)
    return json.dumps(document, ensure_ascii=False).encode(errors="surrogatepass")


def _is_struct(shape: Any) -> bool:
    kind = get_origin(shape) or shape
    return isinstance(kind, type) and issubclass(kind, Struct)


def _holds_records(shape: Any) -> bool:
    """Records are the structs in a list or dict. A tuple of structs stands or falls as a whole."""
    return get_origin(shape) in (list, dict) and _is_struct(get_args(shape)[-1])


def _sound_records(records: dict[Any, Raw], shape: Any, place: str, faults: list[str]) -> dict[Any, Raw]:
    sound = {}
    found: list[str] = []
    for key, record in records.items():
        try:
            sound[key] = without_dirty_records(record, shape, f"{place}[{key}]", found)
        except UserError as error:
            found.append(str(error))
    if not sound:
        raise UserError(found[0])
    faults += found
    return sound


def without_dirty_records(content: Raw, shape: Any, place: str, faults: list[str]) -> Raw:
    """JSON that fits `shape`. What is left out is added to `faults`. Raises UserError if nothing can be saved."""
    try:
        msgspec.json.decode(content, type=shape)
        return content
    except JSON_FAULTS as error:
        fault = UserError(f"{place}: {error}")

    found: list[str] = []
    cleaned: object
    try:
        if _holds_records(shape) and get_origin(shape) is list:
            items = dict(enumerate(msgspec.json.decode(content, type=list[Raw])))
            cleaned = list(_sound_records(items, get_args(shape)[-1], place, found).values())
        elif _holds_records(shape):
            cleaned = _sound_records(
                msgspec.json.decode(content, type=dict[str, Raw]), get_args(shape)[-1], place, found
            )
        elif _is_struct(shape):
            cleaned = _cleaned_members(content, shape, place, found)
        else:
            raise fault
        result = Raw(msgspec.json.encode(cleaned))
        msgspec.json.decode(result, type=shape)
    except JSON_FAULTS:
        raise fault from None
    faults += found
    return result


def _cleaned_members(content: Raw, shape: Any, place: str, faults: list[str]) -> dict[str, Raw]:
    members = msgspec.json.decode(content, type=dict[str, Raw])
    for field in msgspec.structs.fields(shape):
        name = field.encode_name
        if name in members:
            members[name] = without_dirty_records(members[name], field.type, f"{place}.{name}", faults)
    return members
