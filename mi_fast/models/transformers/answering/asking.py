"""From requests to questions in tokens, and from what was found back to answers."""

import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mi_fast.data.pictures import decode_picture, open_picture
from mi_fast.data.sampling import mix
from mi_fast.models.answerer import Answer, Request, Wording, best_first
from mi_fast.models.chat.codec import ChatCodec
from mi_fast.models.decoding import Decoding
from mi_fast.models.transformers.answering.drafts import Draft, Rules
from mi_fast.models.transformers.answering.questions import Group, Question
from mi_fast.models.transformers.chat_template import Ids
from mi_fast.models.transformers.inputs import Frame, Inputs, Prompt
from mi_fast.runtime.errors import UserError, located
from mi_fast.schema.geometry import Size
from mi_fast.schema.images import ImageSource
from mi_fast.schema.rows import Row
from mi_fast.schema.templates import OPTIONS

_REMEMBERED_OPTIONS = 1 << 15
_MOST_CHARS_PER_TOKEN = 32  # No text is tokenized that would need longer tokens than this to fit.


class Asked(NamedTuple):
    request: Request
    size: Size | None  # Of its picture.
    options: tuple[Ids, ...]
    questions: list[Question]  # One for each wording.


class _Seen(NamedTuple):
    source: ImageSource | None
    size: Size | None
    frame: Frame


class Job(NamedTuple):
    """Requests on one picture."""

    requests: list[Request]
    is_first: bool  # Otherwise the job before it had the same picture.


def _seed(row: Row, prompt: Prompt, seed: int) -> int:
    """From the row's content, so that its place in the file does not matter."""
    name = row.image.name.rpartition("/")[2] if row.image else ""
    return mix(seed, zlib.crc32(repr((row.id, name, prompt.ids)).encode()))


def _only_the_best(logprobs: np.ndarray | None, top: int | None) -> np.ndarray | None:
    if logprobs is not None and top is not None:
        logprobs[best_first(logprobs)[top:]] = -np.inf
    return logprobs


class Asker:
    def __init__(self, inputs: Inputs, codec: ChatCodec, batch_size: int) -> None:
        self._inputs = inputs
        self._codec = codec
        self._batch_size = batch_size
        self._option_ids = lru_cache(_REMEMBERED_OPTIONS)(inputs.template.answer_ids)
        self._latest: _Seen | None = None
        self.damaged: set[str] = set()  # Names of the pictures that were read only in part.

    def check_length(self, row: Row) -> None:
        """Refuses early a row whose text alone is too long. Few rows have enough text to be worth tokenizing here."""
        context = self._inputs.context
        texts = [value.text for value in row.fields.values()]
        if any(OPTIONS in template.slots for template in row.templates):
            texts += [option.text for option in row.options]
        characters = sum(map(len, texts)) + max(len("".join(template.texts)) for template in row.templates)
        if not context or characters < context:
            return
        for template in row.templates:
            text = self._codec.prompt(row, Wording(template, row.options))
            with located(row.place):
                self._refuse_far_too_long(text)
                self._room_after(len(self._inputs.template.prompt_ids(text, has_picture=False)), needed=1)

    def by_picture(self, requests: Iterable[Request]) -> Iterator[Job]:
        """Neighbours on the same picture, up to a batch of prompts at a time."""
        for _, neighbours in groupby(requests, key=lambda request: request.row.image):
            job = Job([], is_first=True)
            prompts = 0
            for request in neighbours:
                if job.requests and prompts + len(request.wordings) > self._batch_size:
                    yield job
                    job = Job([], is_first=False)
                    prompts = 0
                job.requests.append(request)
                prompts += len(request.wordings)
            yield job

    def ask(self, job: Job, decoding: Decoding) -> tuple[Group, list[Asked]]:
        row = job.requests[0].row
        seen = self._latest
        if job.is_first or seen is None or seen.source != row.image:
            seen = self._latest = self._look_at(row)
        rules = Rules(decoding=decoding, stop_ids=self._inputs.template.stop_ids, banned_ids=self._inputs.picture_ids)
        asked = [self._asked(request, seen, rules) for request in job.requests]
        return Group(seen.frame, [question for own in asked for question in own.questions]), asked

    def _look_at(self, row: Row) -> _Seen:
        with located(row.place):
            if not row.image:
                return _Seen(None, None, self._inputs.frame(None))
            picture = open_picture(row.image)
            image = decode_picture(picture)
            if picture.is_damaged:
                self.damaged.add(picture.name)
            try:
                return _Seen(row.image, picture.size, self._inputs.frame(image))
            except ValueError as error:  # Such as for a picture that is too narrow.
                raise UserError(f"image {picture.name}: the model's processor refuses it: {error}") from None

    def _asked(self, request: Request, seen: _Seen, rules: Rules) -> Asked:
        row = request.row
        is_constrained = request.generate and rules.decoding.decode == "constrained" and bool(row.options)
        options: tuple[Ids, ...] = ()
        if request.rank or is_constrained:
            options = tuple(self._option_ids(self._codec.answer(row, option, seen.size)) for option in row.options)
        longest_option = max(map(len, options), default=0)

        questions = []
        for wording in request.wordings:
            text = self._codec.prompt(row, wording, seen.size)
            with located(row.place):
                self._refuse_far_too_long(text)
                prompt = self._inputs.prompt(seen.frame, text)
                room = self._room_after(len(prompt.ids), needed=longest_option or 1)
            question = Question(prompt, options=options if request.rank else (), top=request.top)
            if request.generate:
                question.draft = Draft(
                    rules=rules,
                    limit=longest_option if is_constrained else int(min(request.max_tokens, room)),
                    choices=options if is_constrained else (),
                    seed=_seed(row, prompt, rules.decoding.seed) if rules.decoding.sample else 0,
                )
            questions.append(question)
        return Asked(request, seen.size, options, questions)

    def _refuse_far_too_long(self, text: str) -> None:
        context = self._inputs.context
        if context and len(text) > _MOST_CHARS_PER_TOKEN * context:
            raise UserError(f"the prompt has {len(text):,} characters, and the model takes {context:,} tokens")

    def _room_after(self, prompt_tokens: int, needed: int) -> float:
        """How many tokens an answer may have."""
        context = self._inputs.context
        if not context:
            return np.inf
        if prompt_tokens + needed > context:
            raise UserError(
                f"the prompt has {prompt_tokens:,} tokens, its answer needs {needed:,}, "
                f"and the model takes {context:,}; shorten the text, or give a smaller --image-size"
            )
        return context - prompt_tokens

    def answers(self, asked: Asked) -> list[Answer]:
        return [self._answer(asked, question) for question in asked.questions]

    def _answer(self, asked: Asked, question: Question) -> Answer:
        row = asked.request.row
        draft = question.draft
        ranked = _only_the_best(question.option_logprobs, question.top)
        if draft is None:
            return Answer(option_logprobs=ranked)
        if draft.choices:
            chosen = row.options[asked.options.index(draft.tokens)]
            return Answer(value=chosen, logprob=draft.logprob, option_logprobs=ranked)
        text = self._inputs.template.text_of(draft.tokens[:-1] if draft.has_ended else draft.tokens)
        value = self._codec.read(row, text, asked.size)
        return Answer(
            value=value,
            text=None if value.kind == "text" else text,
            logprob=draft.logprob,
            option_logprobs=ranked,
            reached_limit=not draft.has_ended,
        )
