"""The loop that a competent user would write around the plain OFA to answer rows."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bench import timing
from bench.plain.decoding import greedy, score_options
from bench.plain.ofa import EOS, PAD, PlainOFA, padded

COMPILED_PADDING = 16  # Prompts are padded to a multiple of this, so that few shapes need compiling.


class Question(NamedTuple):
    image: str
    prompts: Sequence[Sequence[int]]  # One for each instruction.
    options: Sequence[Sequence[int]]  # Equally many in all questions.


class Reply(NamedTuple):
    tokens: list[int]
    logprob: float
    option_logprobs: list[float]
    margins: Sequence[float] = ()


def replayed(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """`function` of tensors, from a CUDA graph for each shape. The next call overwrites the result."""
    graphs: dict[tuple[torch.Size, ...], tuple[list[Tensor], list[Any], Callable[[], object]]] = {}

    def call(*tensors: Tensor) -> Any:
        if (shapes := tuple(tensor.shape for tensor in tensors)) not in graphs:
            fixed, held = [tensor.clone() for tensor in tensors], [None]
            graphs[shapes] = fixed, held, timing.graphed(lambda: held.__setitem__(0, function(*fixed)), device)
        inputs, result, replay = graphs[shapes]
        for target, tensor in zip(inputs, tensors):
            target.copy_(tensor)
        replay()
        return result[0]

    return call


class PlainLoop:
    """Pictures are decoded once, in threads, ahead of the model. One encoder pass serves the search and the options.

    Each instruction is a call of the whole model, unless `shares_features` lets a row's instructions share the ResNet.
    """

    def __init__(
        self, model: PlainOFA, side: int, batch: int, max_tokens: int, *, compiled: bool, shares_features: bool = False
    ) -> None:
        self._model, self._side, self._batch, self._max_tokens = model, side, batch, max_tokens
        self._device, self._shares_features = model.encoder.embed_tokens.weight.device, shares_features
        self._padding, self._threads = COMPILED_PADDING if compiled else 1, ThreadPoolExecutor()
        self._resnet: Callable[[Tensor], Tensor] = model.encoder.embed_images
        self._answer: Callable[..., tuple[Tensor, ...]] = self._answer_batch
        if compiled:
            model.compile_layers()
            self._resnet, self._answer = replayed(self._resnet, self._device), replayed(self._answer, self._device)

    def _pixels(self, path: str) -> np.ndarray:
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB").resize((self._side, self._side), Image.Resampling.BICUBIC))

    def images(self, questions: Sequence[Question]) -> Iterator[Tensor]:
        pictures = self._threads.map(self._pixels, [question.image for question in questions])
        for first in range(0, len(questions), self._batch):
            chosen = [next(pictures) for _ in questions[first : first + self._batch]]
            yield torch.from_numpy(np.stack(chosen)).to(self._device)

    def _answer_batch(self, features: Tensor, prompts: Tensor, options: Tensor) -> tuple[Tensor, ...]:
        visible = torch.nn.functional.pad(prompts != PAD, (features.shape[1], 0), value=True)
        memory = self._model.encoder(features, prompts, visible if len(prompts) > 1 or self._padding > 1 else None)
        sources = self._model.decoder.project(memory)
        scores = score_options(self._model, memory, options, sources) if options.numel() else options.flatten(1)
        return *greedy(self._model, memory, sources, self._max_tokens), scores

    @torch.inference_mode()
    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        """By question, then by instruction."""
        replies: list[Reply] = []
        for first, images in zip(range(0, len(questions), self._batch), self.images(questions)):
            batch = questions[first : first + self._batch]
            listed = [option for question in batch for option in question.options]
            options = padded(listed).unflatten(0, (len(batch), -1)) if listed else torch.empty(len(batch), 0, 0)
            options = options.to(self._device)
            shared = self._resnet(images) if self._shares_features else None
            by_instruction = []
            for prompts in zip(*(question.prompts for question in batch)):
                ids = padded(prompts, self._padding).to(self._device)
                outputs = self._answer(self._resnet(images) if shared is None else shared, ids, options)
                by_instruction.append([_reply(*fields) for fields in zip(*(output.tolist() for output in outputs))])
            replies += (reply for own in zip(*by_instruction) for reply in own)
        return replies


def _reply(tokens: list[int], logprobs: list[float], margins: list[float], option_logprobs: list[float]) -> Reply:
    return Reply(tokens[: tokens.index(EOS) + 1], sum(logprobs), option_logprobs, margins)
