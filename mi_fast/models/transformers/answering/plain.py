"""The plain way, which suits any architecture: each prompt alone, through the model's own `generate` and `forward`.

Only the vision tower's output is shared, where the model takes it as an input.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList, PreTrainedModel

from mi_fast.models.token_sampling import NOT_FINITE
from mi_fast.models.transformers.answering.drafts import Draft, advance, restricted
from mi_fast.models.transformers.answering.questions import Group, Question
from mi_fast.models.transformers.chat_template import Ids
from mi_fast.models.transformers.features import FEATURES_KEY, for_model, with_features
from mi_fast.models.transformers.inputs import Frame, Prompt
from mi_fast.runtime.errors import UserError

# PaliGemma marks the answer's tokens with 1, since they alone may not look ahead. Elsewhere 0 is text.
_ANSWER_MARKS = {"paligemma": 1}
_REPEATING_MARKS = ("cross_attention_mask",)  # Which pictures a token sees: the same as the one before it.


class _Steering(LogitsProcessor):
    """Has `generate` follow a draft's rules."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.prompt_length = -1  # As `generate` counts it, which depends on the architecture.

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        draft = self._draft
        if self.prompt_length < 0:
            self.prompt_length = input_ids.shape[1]
        if draft.rules.decoding.beam > 1:  # Beam search hands over log-probabilities, and chooses for itself.
            histories = [tuple(tokens) for tokens in input_ids[:, self.prompt_length :].tolist()]
            return restricted(scores, [draft] * len(histories), histories)
        advance([draft], scores.float().log_softmax(dim=1))
        only_choice = torch.full_like(scores, -torch.inf)
        only_choice[0, draft.tokens[-1]] = 0
        return only_choice


class PlainWay:
    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        own = model.generation_config
        start = own.bos_token_id if own.decoder_start_token_id is None else own.decoder_start_token_id
        self._decoder_start = tuple(id for id in (start, own.forced_bos_token_id) if id is not None)
        # The model's own penalties and sampling would otherwise apply wherever ours are at their defaults.
        model.generation_config = GenerationConfig(bos_token_id=own.bos_token_id, decoder_start_token_id=start)

    def answered(self, groups: Iterable[Group]) -> Iterator[Group]:
        frame: Frame | None = None
        picture: Mapping[str, Any] = {}
        for group in groups:
            if group.frame is not frame:
                frame = group.frame
                picture = with_features(self._model, frame.picture)
            for question in group.questions:
                prompt = question.prompt
                self._answer(question, replace(prompt, picture=picture) if prompt.picture is frame.picture else prompt)
            yield group

    def _answer(self, question: Question, prompt: Prompt) -> None:
        if question.draft:
            self.generate(prompt, question.draft)
        if question.options:
            question.option_logprobs = np.array([self._logprob(prompt, option) for option in question.options])

    def _inputs(self, prompt: Prompt) -> dict[str, Any]:
        inputs = for_model(prompt.tensors(), self._model)
        if FEATURES_KEY in inputs:  # Beam search would put its copies into the shared object.
            inputs[FEATURES_KEY] = {kind: copy.copy(output) for kind, output in inputs[FEATURES_KEY].items()}
        return inputs

    def generate(self, prompt: Prompt, draft: Draft) -> None:
        decoding = draft.rules.decoding
        inputs = self._inputs(prompt)
        if self._model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.tensor([self._decoder_start], device=self._model.device)
        beams = {"num_beams": decoding.beam, "length_penalty": decoding.length_penalty, "early_stopping": True}
        config = GenerationConfig(
            max_new_tokens=draft.limit,
            eos_token_id=list(draft.rules.stop_ids),
            pad_token_id=draft.rules.stop_ids[0],
            **(beams if decoding.beam > 1 else {}),
        )
        steering = _Steering(draft)
        ids = self._model.generate(**inputs, generation_config=config, logits_processor=LogitsProcessorList([steering]))
        if decoding.beam > 1:
            for token in ids[0, steering.prompt_length :].tolist():
                if not draft.has_ended:
                    draft.tokens += (token,)
            draft.logprob = self._logprob(prompt, draft.tokens)

    def _logprob(self, prompt: Prompt, answer: Ids) -> float:
        logprobs = self.logprobs(prompt, answer[:-1])
        total = logprobs[range(len(answer)), list(answer)].double().sum().item()
        if not np.isfinite(total):
            raise UserError(NOT_FINITE)
        return total

    def logprobs(self, prompt: Prompt, answer: Ids) -> Tensor:
        """[len(answer) + 1, vocabulary]: of the token after the prompt, and after each token of the answer."""
        if self._model.config.is_encoder_decoder:
            decoder_ids = torch.tensor([self._decoder_start + answer], device=self._model.device)
            inputs = self._inputs(prompt) | {"decoder_input_ids": decoder_ids}
        else:
            marks = {key: self._longer(key, mark, len(answer)) for key, mark in prompt.marks.items()}
            inputs = self._inputs(replace(prompt, ids=prompt.ids + answer, marks=marks))
        kept = len(answer) + 1
        logits = self._model(**inputs, use_cache=False, logits_to_keep=kept).logits
        return logits[0, -kept:].float().log_softmax(dim=1)

    def _longer(self, key: str, mark: Tensor, count: int) -> Tensor:
        added = mark[:, -1:].repeat_interleave(count, dim=1)
        if key not in _REPEATING_MARKS:
            added = torch.full_like(added, _ANSWER_MARKS.get(self._model.config.model_type, 0))
        return torch.cat([mark, added], dim=1)
