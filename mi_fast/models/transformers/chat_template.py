"""Text as token ids, inside the model's own chat template. What users wrote never becomes a control token."""

import re
from typing import Any

from transformers import GenerationConfig, ProcessorMixin

from mi_fast.runtime.errors import UserError

Ids = tuple[int, ...]

_ANY_QUESTION = "Why?"
_ANY_ANSWER = "Because of zebras"
_LOCATION = "<loc"  # Tokens that begin so spell boxes, and some models count them among their control tokens.
_CONTEXT_CHARS = 16  # Of the prompt's end, which decides how an answer's first word is split.


def bare_template(placeholder: str) -> str:
    """For a model that has no chat template: what stands for the picture, and then the text."""
    return (
        "{% for message in messages %}{% for part in message['content'] %}"
        "{% if part['type'] == 'image' %}" + placeholder + "{% else %}{{ part['text'] }}{% endif %}"
        "{% endfor %}{% endfor %}"
    )


def _turn(role: str, text: str, *, has_picture: bool = False) -> dict[str, Any]:
    picture = [{"type": "image"}] if has_picture else []
    return {"role": role, "content": [*picture, {"type": "text", "text": text}]}


def _as_list(ids: int | list[int] | None) -> list[int]:
    return [ids] if isinstance(ids, int) else list(ids or ())


class ChatTemplate:
    def __init__(self, processor: ProcessorMixin, source: str, generation: GenerationConfig) -> None:
        self.tokenizer = processor.tokenizer
        self._source = source
        added = self.tokenizer.added_tokens_decoder
        self.added_ids = frozenset(added)
        self._special_ids = frozenset(id for id, token in added.items() if token.special)
        self._silent_ids = frozenset(id for id in self._special_ids if not added[id].content.startswith(_LOCATION))
        self._added = re.compile(
            "|".join(re.escape(token.content) for token in added.values() if token.content.strip())
        )
        self._special = re.compile("|".join(re.escape(added[id].content) for id in self._special_ids))

        prompt = self.rendered(_ANY_QUESTION, has_picture=False)
        conversation = self._render([_turn("user", _ANY_QUESTION), _turn("assistant", _ANY_ANSWER)])
        before, _, after = conversation.partition(_ANY_ANSWER)
        self._lead = before.removeprefix(prompt) if before.startswith(prompt) else ""  # Such as a space.
        self._context = "" if prompt.endswith(_ANY_QUESTION) else prompt[-_CONTEXT_CHARS:]
        self._context_ids = self._plain_ids(self._context)

        closing = [id for id in self.tokenizer.encode(after, add_special_tokens=False) if id in self._special_ids]
        ends = [*closing[:1], *_as_list(generation.eos_token_id), *_as_list(self.tokenizer.eos_token_id)]
        if not ends:
            raise UserError("the model has no token that ends an answer")
        self.end_id: int = ends[0]  # What the template puts after an answer.
        self.stop_ids: Ids = tuple(dict.fromkeys(ends))  # Any of these ends a generated one.

    def _render(self, turns: list[dict[str, Any]], **options: Any) -> Any:
        options = {"tokenize": False, "sanitize_control_tokens": False} | options
        return self.tokenizer.apply_chat_template(turns, chat_template=self._source, return_dict=False, **options)

    def _plain_ids(self, text: str) -> Ids:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False))

    def control_token_in(self, text: str) -> str | None:
        found = self._special.search(text)
        return found[0] if found else None

    def rendered(self, text: str, *, has_picture: bool) -> str:
        """One user turn, up to where the answer begins."""
        return self._render([_turn("user", text, has_picture=has_picture)], add_generation_prompt=True)

    def prompt_ids(self, text: str, *, has_picture: bool) -> Ids:
        """Of `rendered`, in which the picture is still one placeholder."""
        ids = self._render(
            [_turn("user", text, has_picture=has_picture)],
            add_generation_prompt=True,
            tokenize=True,
            sanitize_control_tokens=bool(self._added.search(text)),  # It is slow, and seldom has anything to do.
            tokenizer_kwargs={"verbose": False},
        )
        return tuple(ids)

    def answer_ids(self, text: str) -> Ids:
        """What the model would have to generate after a prompt to give that answer, with the token that ends it."""
        text = self._lead + text if text else ""
        in_context = self._plain_ids(self._context + text)
        known = len(self._context_ids)
        is_apart = in_context[:known] == self._context_ids
        return (*(in_context[known:] if is_apart else self._plain_ids(text)), self.end_id)

    def text_of(self, ids: Ids) -> str:
        """Of generated tokens, without the control tokens among them."""
        return self.tokenizer.decode([id for id in ids if id not in self._silent_ids]).strip()
