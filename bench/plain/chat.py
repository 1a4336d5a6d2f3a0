"""How a transformers model is usually asked: a loop over padded batches of `generate`, by hand or in lmms-eval."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText


class Ask(NamedTuple):
    photo: str
    text: str


def _opened(asks: Sequence[Ask]) -> dict[str, Image.Image]:
    return {photo: Image.open(photo).convert("RGB") for photo in {ask.photo for ask in asks}}


class GenerateLoop:
    def __init__(self, folder: Path, processor: Any, device: torch.device, dtype: torch.dtype) -> None:
        self._model = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype).to(device)
        self._processor = processor

    def _inputs(self, asks: Sequence[Ask]) -> Any:
        images = _opened(asks)
        conversations = [
            [{"role": "user", "content": [{"type": "image", "image": images[photo]}, {"type": "text", "text": text}]}]
            for photo, text in asks
        ]
        inputs = self._processor.apply_chat_template(
            conversations,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True, "padding_side": "left"},
        )
        return inputs.to(self._model.device, self._model.dtype)

    @torch.inference_mode()
    def answers(self, asks: Sequence[Ask], batch_size: int, max_tokens: int) -> list[str]:
        answers = []
        for first in range(0, len(asks), batch_size):
            inputs = self._inputs(asks[first : first + batch_size])
            ids = self._model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False, repetition_penalty=1.0)
            answers += self._processor.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return [answer.strip() for answer in answers]

    @torch.inference_mode()
    def shortfall(self, ask: Ask, tokens: Sequence[int]) -> float:
        """The most, in nats, by which a token of that answer is less likely than the best token in its place."""
        inputs = self._inputs([ask])
        answer = torch.tensor([tokens], device=self._model.device)
        prompt_shape = inputs["input_ids"].shape
        added = {"input_ids": answer, "attention_mask": torch.ones_like(answer)}
        for key, value in inputs.items():
            if value.shape == prompt_shape:
                inputs[key] = torch.cat([value, added.get(key, torch.zeros_like(answer))], dim=1)
        logits = self._model(**inputs, logits_to_keep=len(tokens) + 1).logits[0, :-1].float()
        return (logits.amax(dim=1) - logits.gather(1, answer.T)[:, 0]).max().item()


class _WithoutEmptyMedia:
    """lmms-eval 0.7 passes `audios=[]`, which transformers 5.27 refuses, and pads on the tokenizer's side."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor

    def __call__(self, *, audios: list, videos: list, **arguments: Any) -> Any:
        return self._processor(padding_side="left", **arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._processor, name)


class LmmsEval:
    """Its `huggingface` model, which is always in bf16, without the start-up of its tasks."""

    def __init__(self, folder: Path, processor: Any, device: torch.device) -> None:
        from lmms_eval.models.chat.huggingface import Huggingface

        with patch("lmms_eval.models.chat.huggingface.AutoModel", AutoModelForImageTextToText):
            # Left alone, lmms-eval 0.7 falls back on the model without its output layer, which cannot generate.
            self._model = Huggingface(pretrained=str(folder), device=str(device), device_map=str(device))
        self._model.processor = _WithoutEmptyMedia(processor)  # It has no setting for the pictures' size.

    def answers(self, asks: Sequence[Ask], batch_size: int, max_tokens: int) -> list[str]:
        images = _opened(asks)

        def messages(ask: Ask) -> list[dict[str, Any]]:
            content = [{"type": "image", "url": images[ask.photo]}, {"type": "text", "text": ask.text}]
            return [{"role": "user", "content": content}]

        self._model.batch_size_per_gpu = batch_size
        self._model.task_dict = {"bench": {"test": asks}}
        settings = {"max_new_tokens": max_tokens}
        requests = [
            SimpleNamespace(args=("", messages, settings, index, "bench", "test")) for index in range(len(asks))
        ]
        return [result.text.strip() for result in self._model.generate_until(requests)]
