"""A conversation as ordinary records: one for each answer, with the earlier turns as its context."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from mi_fast.data.literals import parse_literal
from mi_fast.data.turns import Turn, first_present, read_turns
from mi_fast.runtime.errors import UserError, brief, located
from mi_fast.schema.rows import Record, Row

CONVERSATION_KEYS = ("conversations", "messages")
MAX_CONTEXT_CHARS = 64 << 20  # Over all of a conversation's records, each of which repeats the turns before it.

_PICTURE_KEYS = ("image", "images")
_OTHER_MEDIA = ("video", "videos", "audio", "audios")
_REPLACED_KEYS = (*CONVERSATION_KEYS, *_PICTURE_KEYS, *_OTHER_MEDIA, "system", "references")
_MARKER = "<image>"
_MARKER_AND_BREAK = re.compile(rf"{_MARKER}[ \n]?")
_STARTS_AS_TURNS = re.compile(r"\s*\[\s*\{")


class _Exchange(NamedTuple):
    context: str
    question: str
    answer: str | None  # None for a last question that is still open.


def _written_turns(record: Mapping[str, Any]) -> Sequence[Any] | None:
    """None for anything else under these keys, such as a list of texts that fills a slot."""
    written: Any = first_present(record, CONVERSATION_KEYS)
    if isinstance(written, str) and _STARTS_AS_TURNS.match(written):  # A column of JSON texts.
        parsed = parse_literal(written)
        return parsed if isinstance(parsed, list) else None
    if isinstance(written, Mapping) and all(isinstance(column, list) for column in written.values()):
        # `datasets` stores a Sequence of objects as an object of lists.
        return [dict(zip(written, values)) for values in zip(*written.values())] or None
    is_list = isinstance(written, list | tuple) and len(written) > 0
    return written if is_list and isinstance(written[0], Mapping) else None


def is_conversation(record: Mapping[str, Any]) -> bool:
    """A record with a `target` is an ordinary one, whatever else it carries."""
    return record.get("target") is None and _written_turns(record) is not None


def _is_absent(value: object) -> bool:
    return value is None or (isinstance(value, str | list | tuple) and not value)


def _pictures(record: Mapping[str, Any], turns: Sequence[Turn]) -> list[Any]:
    """A path that is named twice, as in `image` and again in a turn, is one picture."""
    written: list[Any] = []
    for key in _PICTURE_KEYS:
        value = record.get(key)
        written += value if isinstance(value, list | tuple) else [value]
    written += [picture for turn in turns for picture in turn.pictures]
    distinct = {item if isinstance(item, str) else id(item): item for item in written if not _is_absent(item)}
    return list(distinct.values())


def _asks_for_a_picture(turn: Turn) -> bool:
    """Inside a sentence of a row without a picture, <image> is more likely a tag that is talked about."""
    has_marker = turn.role == "user" and (turn.text.startswith(_MARKER) or turn.text.endswith(_MARKER))
    return has_marker or turn.placeholders > 0


def _only_picture(record: Mapping[str, Any], turns: Sequence[Turn]) -> Any:
    """None for a conversation of text alone."""
    for key in _OTHER_MEDIA:
        if not _is_absent(record.get(key)):
            raise UserError(f"the row has {brief(key)}, which is not read: a model takes text and one picture")
    pictures = _pictures(record, turns)
    if len(pictures) > 1:
        raise UserError(f"the row has {len(pictures):,} pictures, and a model takes one")
    if not pictures and any(map(_asks_for_a_picture, turns)):
        raise UserError("a turn marks the place of a picture, and the row has none under `image` or `images`")
    return pictures[0] if pictures else None


def _joined(turns: Sequence[Turn]) -> str:
    return "\n".join(turn.text for turn in turns if turn.text)


def _exchanges(turns: Sequence[Turn]) -> Iterator[_Exchange]:
    """Turns that follow each other in one role count as one. An answer to no question is only context."""
    lines: list[str] = []
    asked = None
    for role, group in groupby(turns, lambda turn: turn.role):
        run = list(group)
        text = _joined(run)
        if role == "user":
            asked = _Exchange(context="\n".join(lines), question=text, answer=None)
        elif role == "assistant" and asked:
            if all(turn.is_learnt for turn in run):
                yield asked._replace(answer=text)
            asked = None
        elif asked:  # A system turn between a question and its answer.
            asked = asked._replace(question=f"{asked.question}\nSystem: {text}")
        lines.append(f"{role.capitalize()}: {text}".rstrip())
    if asked:
        yield asked


def _check_size(turns: Sequence[Turn]) -> None:
    repeated_chars = 0
    chars = 0
    for turn in turns:
        repeated_chars += chars if turn.role == "user" else 0
        chars += len(turn.role) + len(turn.text)
    if repeated_chars > MAX_CONTEXT_CHARS:
        raise UserError(
            f"with the earlier turns repeated for each answer, its {len(turns):,} turns pass the limit of "
            f"{MAX_CONTEXT_CHARS >> 20} MB; divide the conversation"
        )


def _worded(system: str, exchange: _Exchange) -> Record:
    """What people wrote goes into fields, where it stays text. So a prompt that is cut also keeps its question."""
    texts = {"user_turn": exchange.question}
    instruction = "<USER_TURN>"
    if exchange.context:
        texts["earlier_turns"] = exchange.context
        instruction = f"<EARLIER_TURNS>\nUser: {instruction}"
    if system:
        texts["system_turn"] = system
        instruction = f"<SYSTEM_TURN>\n\n{instruction}"
    # As parts, even a text that looks like a box is text.
    return {"instruction": instruction} | {key: {"parts": [text]} for key, text in texts.items()}


def opening_of(row: Row) -> str | None:
    """A text that all rows of one conversation share, to hold them out together. None for any other row."""
    if "user_turn" not in row.fields:
        return None
    earlier = row.fields.get("earlier_turns")
    turns = f"{earlier.text if earlier else ''}\nUser: {row.fields['user_turn'].text}".strip()
    return turns.partition("\nAssistant:")[0].strip()


def _all_turns(record: Mapping[str, Any]) -> list[Turn]:
    key = next(key for key in CONVERSATION_KEYS if record.get(key) is not None)
    with located(key):
        turns = read_turns(_written_turns(record) or ())
    if isinstance(system := record.get("system"), str):
        turns.insert(0, Turn("system", system.strip()))
    return turns


def conversation_records(record: Mapping[str, Any], *, needs_target: bool = True) -> list[Record]:
    """Takes what `is_conversation` accepts. Each record has the picture as it was written, and the row's other keys.

    `references` are right answers to the last question. Without `needs_target`, a conversation that ends in a
    question gives that one alone.
    """
    turns = _all_turns(record)
    _check_size(turns)
    picture = _only_picture(record, turns)
    shared = {key: value for key, value in record.items() if key not in _REPLACED_KEYS}
    shared["output"] = record.get("output") or "text"
    if picture is not None:
        shared["image"] = picture
        for turn in turns:
            if turn.role != "assistant":
                turn.text = _MARKER_AND_BREAK.sub("", turn.text).strip()

    opening = next((index for index, turn in enumerate(turns) if turn.role != "system"), len(turns))
    system = _joined(turns[:opening])
    records = []
    for exchange in _exchanges(turns[opening:]):
        records.append(shared | _worded(system, exchange) | {"target": exchange.answer})
    if len(records) > 1 and record.get("id") is not None:
        for number, each in enumerate(records, start=1):
            each["id"] = f"{record['id']}-{number}"

    if records and not _is_absent(record.get("references")):
        records[-1]["references"] = record["references"]
    elif records and records[-1]["target"] is None:
        records = records[:-1] if needs_target else records[-1:]
    if not records:
        raise UserError("the conversation has no answer of the assistant after a turn of the user")
    return records
