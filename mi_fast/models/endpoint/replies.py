"""What a chat-completions server sends back."""

from typing import NamedTuple

import msgspec


class _Part(msgspec.Struct):
    type: str = "text"
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None  # None if a model has spent all its tokens on reasoning.
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class Reply(NamedTuple):
    text: str
    reached_limit: bool


def parse_reply(body: bytes) -> Reply | None:
    """None for anything but a chat completion that the server has finished."""
    try:
        choices = msgspec.json.decode(body, type=_Completion).choices
    except (ValueError, RecursionError):
        return None
    if not choices or choices[0].finish_reason in ("error", "abort"):
        return None
    choice = choices[0]
    content = choice.message.content or choice.message.refusal or ""
    if isinstance(content, list):
        content = "".join(part.text for part in content if part.type == "text")
    return Reply(text=content, reached_limit=choice.finish_reason == "length")


def complaint(body: bytes) -> str:
    """The server's own words, on one line: its error's message if it has one, else the whole body."""
    text = body.decode(errors="replace")
    try:
        found = msgspec.json.decode(body)
        for key in ("error", "detail", "message"):
            if isinstance(found, dict) and found.get(key):
                found = found[key]
        text = str(found)
    except (ValueError, RecursionError):
        pass
    return " ".join(text.split())
