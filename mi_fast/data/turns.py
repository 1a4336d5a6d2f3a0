"""The turns of a conversation, in whichever way LLaVA, ShareGPT or a `messages` format spells them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mi_fast.runtime.errors import UserError, brief, brief_list, located
from mi_fast.schema.values import scalar_text

Role = Literal["system", "user", "assistant"]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "bard": "assistant",
    "bing": "assistant",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_PICTURE_PARTS = ("image", "image_url", "input_image")
_PICTURE_KEYS = ("image", "image_url", "url", "path")  # Of such a part. With none, it stands for the row's picture.
_NAMED_IN_TEXT = re.compile(r"(?:Picture \d+: ?)?<img>([^<>\n]+\.\w{3,4})</img>")  # Qwen-VL's way.


@dataclass
class Turn:
    role: Role
    text: str = ""
    pictures: list[Any] = field(default_factory=list)  # As a row's `image` would hold them.
    placeholders: int = 0  # Parts that say "a picture goes here".
    is_learnt: bool = True  # An answer with `"weight": 0` is only context.


def first_present(mapping: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """Parquet gives every object the keys of all the others, as nulls."""
    return next((mapping[key] for key in keys if mapping.get(key) is not None), None)


def _picture_of(part: Mapping[str, Any]) -> Any:
    picture = first_present(part, _PICTURE_KEYS)
    if isinstance(picture, Mapping) and "url" in picture:
        picture = picture["url"]
    source = part.get("source")
    if picture is None and isinstance(source, Mapping):
        picture = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
    return (picture.removeprefix("file://") or None) if isinstance(picture, str) else picture


def _add_text(turn: Turn, written: object) -> None:
    text = scalar_text(written)
    if text is None:
        raise UserError(f"expected text or a list of parts, not {brief(written)}")
    if turn.role == "user" and "<img>" in text:
        turn.pictures += _NAMED_IN_TEXT.findall(text)
        text = _NAMED_IN_TEXT.sub("", text)
    turn.text = "\n".join(filter(None, (turn.text, text.strip())))


def _add_part(turn: Turn, part: object) -> None:
    if not isinstance(part, Mapping):
        _add_text(turn, part)
        return
    kind = part.get("type") or next((key for key in part if part[key] is not None), None)  # As in {"text": "..."}.
    if kind in _TEXT_PARTS:
        _add_text(turn, part.get("text"))
    elif kind not in _PICTURE_PARTS:
        raise UserError(f"a part of the type {brief(kind)} is not read, only text and a picture")
    elif turn.role == "assistant":
        raise UserError("an answer holds a picture, and only text is read there")
    elif (picture := _picture_of(part)) is not None:
        turn.pictures.append(picture)
    else:
        turn.placeholders += 1


def _turn(speaker: object, content: object, *, is_learnt: bool = True) -> Turn:
    role = _ROLES.get(str(speaker).lower())
    if role is None:
        raise UserError(f"the role {brief(speaker)} is not read, only system, user or human, and assistant or gpt")
    turn = Turn(role, is_learnt=is_learnt)
    for part in content if isinstance(content, list | tuple) else [content]:
        _add_part(turn, part)
    return turn


def _turns_of(written: object) -> Iterator[Turn]:
    if not isinstance(written, Mapping):
        raise UserError(f"expected an object with `role` and `content`, not {brief(written)}")
    if written.get("tool_calls") or written.get("function_call"):
        raise UserError("calls of tools are not read")
    if (speaker := first_present(written, ("role", "from"))) is not None:
        content = first_present(written, ("content", "value", "text"))
        yield _turn(speaker, content, is_learnt=written.get("weight") != 0)
    elif "user" in written and "assistant" in written:  # A whole exchange, as in The Cauldron.
        yield _turn("user", written["user"])
        yield _turn("assistant", written["assistant"])
    else:
        raise UserError(f"needs `role` and `content`, or `from` and `value`; its keys are {brief_list(written)}")


def read_turns(written: Sequence[object]) -> list[Turn]:
    turns: list[Turn] = []
    for number, item in enumerate(written, start=1):
        with located(f"turn {number}"):
            turns += _turns_of(item)
    return turns
