"""The loop that a competent user would write around the plain OFA to answer rows.

Pictures are decoded in threads, ahead of the model. A row's instructions share one ResNet pass. The search and the
options share one encoder pass and one projection of its output. Attention biases are built once for each length.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from bench import timing
from bench.plain.decoding import greedy, score_options
from bench.plain.layers import KeysValues
from bench.plain.ofa import PAD, Memory, PlainOFA, padded

PROMPTS_PER_BATCH = {"cuda": 80, "cpu": 10}
OPTION_TOKENS_PER_PASS = {"cuda": 8192, "cpu": 256}
FEW_OPTIONS = 16  # More are scored one prompt at a time, in groups of one length.
GRAPHED_PADDING = 16  # Under CUDA graphs, prompts are padded to a multiple of this, so that shapes recur.


class Question(NamedTuple):
    image: str
    prompts: Sequence[Sequence[int]]  # One for each instruction. Equally many in all questions.
    options: Sequence[Sequence[int]]  # Equally many in all questions.


class Reply(NamedTuple):
    tokens: list[int]
    logprob: float
    option_logprobs: list[float]
    margins: Sequence[float] = ()


def read_pixels(path: str, side: int) -> np.ndarray:
    with Image.open(path) as image:
        return np.array(image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC))


def replayed(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """`function` of tensors, from a CUDA graph for each shape. The next call overwrites the result."""
    graphs: dict[tuple[torch.Size, ...], tuple[list[Tensor], list[Any], Callable[[], object]]] = {}

    def capture(tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Any], Callable[[], object]]:
        inputs = [tensor.clone() for tensor in tensors]
        result = [None]

        def work() -> None:
            result[0] = function(*inputs)

        return inputs, result, timing.graphed(work, device)

    def call(*tensors: Tensor) -> Any:
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in graphs:
            graphs[shapes] = capture(tensors)
        inputs, result, replay = graphs[shapes]
        for target, tensor in zip(inputs, tensors):
            target.copy_(tensor)
        replay()
        return result[0]

    return call


class PlainLoop:
    """Generates answers of up to `max_tokens`, unless that is 0, and scores the options of questions that have any."""

    def __init__(self, model: PlainOFA, side: int, max_tokens: int, *, compiled: bool) -> None:
        self._model = model
        self._side = side
        self._max_tokens = max_tokens
        self._device = model.encoder.embed_tokens.weight.device
        self._threads = ThreadPoolExecutor()
        self._layout = cache(model.encoder.layout)
        self._padding = 1
        self._resnet: Callable[[Tensor], Tensor] = model.encoder.embed_images
        self._answer: Callable[..., tuple[Tensor, ...]] = self._answer_batch
        if compiled:
            model.compile_for_inference()
        if compiled and self._device.type == "cuda":
            self._padding = GRAPHED_PADDING
            self._resnet = replayed(self._resnet, self._device)
            self._answer = replayed(self._answer, self._device)

    @torch.inference_mode()
    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        """By question, then by instruction."""
        instructions = len(questions[0].prompts)
        has_many_options = len(questions[0].options) > FEW_OPTIONS
        at_once = 1 if has_many_options else max(PROMPTS_PER_BATCH[self._device.type] // instructions, 1)
        replies: list[Reply] = []
        for batch, images in self._batches(questions, at_once):
            features = self._resnet(images).repeat_interleave(instructions, 0)
            prompts = padded([prompt for question in batch for prompt in question.prompts], self._padding)
            prompts = prompts.to(self._device)
            if has_many_options:
                outputs = self._rank_many(features, prompts, batch[0].options)
            else:
                options = _padded_options(batch).repeat_interleave(instructions, 0)
                outputs = self._answer(features, prompts, options.to(self._device))
            replies += (_reply(*fields) for fields in zip(*(output.tolist() for output in outputs)))
        return replies

    def _batches(self, questions: Sequence[Question], at_once: int) -> Iterator[tuple[Sequence[Question], Tensor]]:
        pictures = self._threads.map(lambda question: read_pixels(question.image, self._side), questions)
        for first in range(0, len(questions), at_once):
            batch = questions[first : first + at_once]
            pixels = np.stack([next(pictures) for _ in batch])
            yield batch, torch.from_numpy(pixels).to(self._device)

    def _encode(self, features: Tensor, prompts: Tensor) -> tuple[Memory, list[KeysValues]]:
        patches = features.shape[1]
        may_be_padded = len(prompts) > 1 or self._padding > 1
        visible = F.pad(prompts != PAD, (patches, 0), value=True) if may_be_padded else None
        memory = self._model.encoder(features, prompts, visible, self._layout(patches, prompts.shape[1]))
        return memory, self._model.decoder.project(memory)

    def _generate(self, memory: Memory, sources: list[KeysValues]) -> tuple[Tensor, ...]:
        if self._max_tokens:
            return greedy(self._model, memory, sources, self._max_tokens)
        nothing = memory.states.new_zeros(len(memory.states), 0)
        return nothing, nothing, nothing

    def _answer_batch(self, features: Tensor, prompts: Tensor, options: Tensor) -> tuple[Tensor, ...]:
        memory, sources = self._encode(features, prompts)
        scores = score_options(self._model, memory, sources, options) if options.numel() else options.flatten(1)
        return *self._generate(memory, sources), scores

    def _rank_many(self, features: Tensor, prompts: Tensor, options: Sequence[Sequence[int]]) -> tuple[Tensor, ...]:
        memory, sources = self._encode(features, prompts)
        by_length = defaultdict(list)
        for index, option in enumerate(options):
            by_length[len(option)].append(index)
        scores = torch.empty(len(prompts), len(options), device=self._device)
        for length, indices in by_length.items():
            at_once = max(OPTION_TOKENS_PER_PASS[self._device.type] // (length * len(prompts)), 1)
            tokens = torch.tensor([options[index] for index in indices], device=self._device)
            chunks = (chunk.expand(len(prompts), -1, -1) for chunk in tokens.split(at_once))
            scores[:, indices] = torch.cat([score_options(self._model, memory, sources, chunk) for chunk in chunks], 1)
        return *self._generate(memory, sources), scores


def _padded_options(questions: Sequence[Question]) -> Tensor:
    """[questions, options, length]."""
    listed = [option for question in questions for option in question.options]
    return padded(listed).unflatten(0, (len(questions), -1)) if listed else torch.empty(len(questions), 0, 0)


def _reply(tokens: list[int], logprobs: list[float], margins: list[float], option_logprobs: list[float]) -> Reply:
    return Reply([token for token in tokens if token != PAD], sum(logprobs), option_logprobs, margins)
