"""Finds out what a model can do the plain way, before any row is asked."""

from typing import NamedTuple

from transformers import PreTrainedModel

from mi_fast.kernels.faults import cause_of
from mi_fast.models.decoding import Decoding
from mi_fast.models.transformers.answering.drafts import Draft, Rules
from mi_fast.models.transformers.answering.plain import PlainWay
from mi_fast.models.transformers.answering.trial import TOLERANCES, trial_frames
from mi_fast.models.transformers.inputs import Inputs, Prompt
from mi_fast.runtime.errors import UserError

_TEXT = "What colour is the sky?"
_TOKENS = 2
_WRONG_INPUTS = (TypeError, ValueError, IndexError, AttributeError)  # What a model raises for inputs not meant for it.


class Abilities(NamedTuple):
    can_rank: bool  # Whether `forward` agrees with `generate`, which some models wrap in rules of their own.
    needs_picture: bool


def _generated(plain: PlainWay, inputs: Inputs, prompt: Prompt) -> Draft:
    decoding = Decoding(min_tokens=_TOKENS)
    rules = Rules(decoding=decoding, stop_ids=inputs.template.stop_ids, banned_ids=inputs.picture_ids)
    draft = Draft(rules=rules, limit=_TOKENS)
    plain.generate(prompt, draft)
    return draft


def _forward_agrees(plain: PlainWay, prompt: Prompt, draft: Draft, precision: str) -> bool:
    try:
        logprobs = plain.logprobs(prompt, draft.tokens[:-1])
    except _WRONG_INPUTS:
        return False
    difference = logprobs[range(_TOKENS), list(draft.tokens)].sum() - draft.logprob
    return bool(difference.abs() <= _TOKENS * TOLERANCES[precision] * logprobs.std())


def _needs_picture(plain: PlainWay, inputs: Inputs) -> bool:
    if inputs.needs_picture:
        return True
    try:
        _generated(plain, inputs, inputs.prompt(inputs.frame(None), _TEXT))
    except _WRONG_INPUTS:
        return True
    return False


def find_abilities(model: PreTrainedModel, inputs: Inputs, plain: PlainWay, precision: str) -> Abilities:
    """Refuses a model that cannot be asked at all."""
    prompt = inputs.prompt(trial_frames(model, inputs)[0], _TEXT)
    try:
        draft = _generated(plain, inputs, prompt)
    except _WRONG_INPUTS as error:
        raise UserError(f"this model does not answer a picture and a text: {cause_of(error)}") from None
    return Abilities(
        can_rank=_forward_agrees(plain, prompt, draft, precision), needs_picture=_needs_picture(plain, inputs)
    )
