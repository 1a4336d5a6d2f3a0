"""Answers rows through a chat-completions server."""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import lru_cache
from typing import Any, NamedTuple

from mi_fast.data.picture_forms import data_uri
from mi_fast.models.answerer import Answer, Answerer, Mishaps, Request, Wording
from mi_fast.models.chat.codec import ChatCodec, check_row, sample_answer
from mi_fast.models.chat.pictures import portable_picture
from mi_fast.models.decoding import Decoding
from mi_fast.models.endpoint.client import Body, ChatClient
from mi_fast.models.endpoint.replies import Reply
from mi_fast.runtime.errors import UserError, located
from mi_fast.schema.geometry import Size
from mi_fast.schema.images import ImageSource
from mi_fast.schema.rows import Row
from mi_fast.schema.values import Value

# Answers are yielded in order, so a slow one holds up those behind it. This many for each connection keep the server
# busy meanwhile, and are all that an interruption can lose.
_PROMPTS_AHEAD = 4
_BYTES_PER_TOKEN = 2  # The server's tokenizer is unknown. English has about four, and digits one.
_SEED_MASK = 0x7FFFFFFF
# The protocol has no field for these, and a server that ignored one would give other answers than were asked for.
_NOT_IN_THE_PROTOCOL = ("beam", "min_tokens", "no_repeat_ngram", "length_penalty", "renormalise", "top_k")
_CANNOT_RANK = "a chat-completions server gives no probabilities for options; use --decode free"


class _Picture(NamedTuple):
    uri: str
    size: Size


class _Sent(NamedTuple):
    request: Request
    size: Size | None
    replies: list[Future[Reply]]  # One for each wording.


def _user_turn(prompt: str, picture: _Picture | None) -> Body:
    if picture is None:  # A server of text alone may not know lists of parts.
        return {"role": "user", "content": prompt}
    parts = [{"type": "image_url", "image_url": {"url": picture.uri}}, {"type": "text", "text": prompt}]
    return {"role": "user", "content": parts}


def _search_settings(decoding: Decoding, row: Row, prompt: str, picture: _Picture | None) -> Body:
    if not decoding.sample:
        return {"temperature": 0}
    # One seed for all would give every prompt the same random numbers.
    seed = zlib.crc32(repr((decoding.seed, row.id, prompt, picture)).encode()) & _SEED_MASK
    settings: Body = {"temperature": decoding.temperature, "seed": seed}
    if decoding.top_p != 1:
        settings["top_p"] = decoding.top_p
    return settings


class EndpointAnswerer(Answerer):
    is_chat = True
    can_rank = False

    def __init__(self, *, served_name: str, client: ChatClient, codec: ChatCodec, longest_side: int | None) -> None:
        self._served_name = served_name
        self._client = client
        self._codec = codec
        self._longest_side = longest_side
        self._mishaps = Mishaps()

    def written_prompt(self, row: Row, wording: Wording) -> Value:
        return Value("text", (self._codec.prompt(row, wording),))

    def exact_prompt(self, row: Row, wording: Wording) -> str:
        """The user's turn. Only the server knows its chat template."""
        return self._codec.prompt(row, wording)

    def answer_length(self, text: str, boxes: int) -> int:
        return len(sample_answer(text, boxes).encode()) // _BYTES_PER_TOKEN + 1

    def describe(self) -> dict[str, Any]:
        return {"image_size": self._longest_side, **self._codec.describe()}

    def check_can_answer(self, row: Row) -> None:
        check_row(row)

    def check_decoding(self, decoding: Decoding) -> None:
        if decoding.decode != "free":
            raise UserError(f"--decode {decoding.decode}: {_CANNOT_RANK}")
        for setting in _NOT_IN_THE_PROTOCOL:
            if getattr(decoding, setting) != getattr(Decoding, setting):
                raise UserError(f"--{setting.replace('_', '-')} cannot be asked of a chat-completions server")

    def take_mishaps(self) -> Mishaps:
        mishaps, self._mishaps = self._mishaps, Mishaps()
        return mishaps

    def answer(self, requests: Iterable[Request], decoding: Decoding) -> Iterator[tuple[Request, Sequence[Answer]]]:
        self.check_decoding(decoding)
        picture_of = lru_cache(maxsize=1)(self._picture)  # Rows on one picture come together.
        most_ahead = _PROMPTS_AHEAD * self._client.concurrency
        waiting: deque[_Sent] = deque()
        try:
            for request in requests:
                try:
                    waiting.append(self._send(request, decoding, picture_of))
                except UserError:
                    yield from self._received(waiting, leave=0)  # These are paid for, and a later sitting keeps them.
                    raise
                yield from self._received(waiting, leave=most_ahead)
            yield from self._received(waiting, leave=0)
        finally:
            for sent in waiting:
                for reply in sent.replies:
                    reply.cancel()

    def _picture(self, source: ImageSource) -> _Picture:
        picture = portable_picture(source, self._longest_side)
        if picture.is_damaged:
            self._mishaps.damaged_pictures.add(source.name)
        return _Picture(uri=data_uri(picture.content), size=picture.size)

    def _send(self, request: Request, decoding: Decoding, picture_of: Callable[[ImageSource], _Picture]) -> _Sent:
        row = request.row
        if request.rank:
            raise UserError(f"{row.place}: {_CANNOT_RANK}")
        check_row(row)
        with located(row.place):
            picture = picture_of(row.image) if row.image else None
        size = picture.size if picture else None
        prompts = [self._codec.prompt(row, wording, size) for wording in request.wordings]
        replies = []
        for prompt in prompts:
            body = {
                "model": self._served_name,
                "messages": [_user_turn(prompt, picture)],
                **_search_settings(decoding, row, prompt, picture),
            }
            replies.append(self._client.submit(body, request.max_tokens))
        return _Sent(request, size, replies)

    def _received(self, waiting: deque[_Sent], leave: int) -> Iterator[tuple[Request, list[Answer]]]:
        """Takes from the front until at most `leave` prompts wait."""
        while sum(len(sent.replies) for sent in waiting) > leave:
            request, size, futures = waiting[0]
            with located(request.row.place):
                replies = [future.result() for future in futures]
            waiting.popleft()
            yield request, [self._as_answer(request.row, reply, size) for reply in replies]

    def _as_answer(self, row: Row, reply: Reply, size: Size | None) -> Answer:
        value = self._codec.read(row, reply.text, size)
        text = None if value.kind == "text" else reply.text
        return Answer(value=value, text=text, reached_limit=reply.reached_limit)
