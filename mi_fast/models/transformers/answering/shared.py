"""The shared way: a picture's head is read once, and all that is asked of it grows from there."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mi_fast.models.transformers.answering.drafts import Draft, advance
from mi_fast.models.transformers.answering.forest import Forest, Node
from mi_fast.models.transformers.answering.heads import Head, HeadReader
from mi_fast.models.transformers.answering.questions import Group, Question
from mi_fast.models.transformers.answering.ranking import rank
from mi_fast.models.transformers.inputs import Frame

# Attention costs each token its whole lane, and a further lane costs a copy of the head.
_LANE_TOKENS = 512
_MOST_SLOTS = {"cpu": 16384, "cuda": 131072}  # Of one batch. They bound the activations.
_CPU_POOL_BYTES = 2 << 30
_GPU_POOL_SHARE = 0.3  # Of the memory beside the weights.
_GPU_HEAD_TOKENS = 4096  # Of the heads that are read together. A CPU gains nothing from that.
_MOST_HEADS_AT_ONCE = 32


@dataclass
class _Lane:
    head: Head
    questions: list[Question] = field(default_factory=list)
    tokens: int = 0  # The most that it will hold, beside its head and its options.
    completes: Group | None = None  # If it is the last lane of that group.

    @property
    def slots(self) -> int:
        return self.head.length + self.tokens


def _lanes_of(group: Group, head: Head) -> list[_Lane]:
    lanes = [_Lane(head)]
    for question in sorted(group.questions, key=lambda question: question.prompt.ids):
        tokens = len(question.prompt.ids) - head.length + (question.draft.limit if question.draft else 0)
        if lanes[-1].questions and lanes[-1].tokens + tokens > max(_LANE_TOKENS, head.length):
            lanes.append(_Lane(head))
        lanes[-1].questions.append(question)
        lanes[-1].tokens += tokens
    lanes[-1].completes = group
    return lanes


def _generate(forest: Forest, drafts: Sequence[Draft], ends: Sequence[Node], logprobs: Tensor) -> None:
    """`ends` are the drafts' latest nodes, and `logprobs` those of their next tokens."""
    while True:
        advance(drafts, logprobs)
        going = [(draft, end) for draft, end in zip(drafts, ends) if not draft.is_finished]
        if not going:
            return
        drafts = [draft for draft, _ in going]
        ends = [forest.add(end, draft.tokens[-1:])[0] for draft, end in going]
        logprobs = forest.run(ends)


class SharedWay:
    """The model must use our attention. `batch_size` is the most prompts at a time."""

    def __init__(self, model: PreTrainedModel, batch_size: int) -> None:
        self._model = model
        self._batch_size = batch_size
        self.layers = frozenset(model.get_decoder().modules())
        self._most_slots = _MOST_SLOTS[model.device.type]
        self.head_reader = HeadReader(model, self.layers)

    def forest(self, heads: Sequence[Head]) -> Forest:
        return Forest(self._model, self.layers, heads)

    def fit_memory(self, bytes_per_slot: int) -> None:
        budget: float = _CPU_POOL_BYTES
        if self._model.device.type == "cuda":
            memory = torch.cuda.get_device_properties(self._model.device).total_memory
            budget = _GPU_POOL_SHARE * (memory - self._model.get_memory_footprint())
        self._most_slots = min(self._most_slots, int(budget // bytes_per_slot))

    def answered(self, groups: Iterable[Group]) -> Iterator[Group]:
        for lanes in self._batches(self._lanes(groups)):
            self._answer(lanes)
            yield from (lane.completes for lane in lanes if lane.completes)

    def _lanes(self, groups: Iterable[Group]) -> Iterator[_Lane]:
        remaining = iter(groups)
        heads: dict[Frame, Head] = {}
        for first in remaining:
            together = [first, *islice(remaining, self._heads_at_once(first.frame) - 1)]
            frames = [group.frame for group in together]
            heads = {frame: heads[frame] for frame in frames if frame in heads}
            heads |= self.head_reader.read([frame for frame in frames if frame not in heads])
            for group in together:
                yield from _lanes_of(group, heads[group.frame])

    def _heads_at_once(self, frame: Frame) -> int:
        if self._model.device.type == "cpu":
            return 1
        return max(min(_GPU_HEAD_TOKENS // max(len(frame.head), 1), _MOST_HEADS_AT_ONCE, self._batch_size), 1)

    def _batches(self, lanes: Iterable[_Lane]) -> Iterator[list[_Lane]]:
        """Every lane of a batch takes as many slots as its longest."""
        batch: list[_Lane] = []
        prompts = longest = 0
        for lane in lanes:
            is_too_large = (len(batch) + 1) * max(longest, lane.slots) > self._most_slots
            if batch and (is_too_large or prompts + len(lane.questions) > self._batch_size):
                yield batch
                batch = []
                prompts = longest = 0
            batch.append(lane)
            prompts += len(lane.questions)
            longest = max(longest, lane.slots)
        if batch:
            yield batch

    def _answer(self, lanes: Sequence[_Lane]) -> None:
        forest = self.forest([lane.head for lane in lanes])
        questions = [question for lane in lanes for question in lane.questions]
        if not questions:
            return
        ends = [
            forest.add(forest.root(number), question.prompt.ids[lane.head.length :])[-1]
            for number, lane in enumerate(lanes)
            for question in lane.questions
        ]
        logprobs = forest.run(ends)
        rank(forest, questions, ends, logprobs)
        if drafts := {row: question.draft for row, question in enumerate(questions) if question.draft}:
            _generate(forest, list(drafts.values()), [ends[row] for row in drafts], logprobs[list(drafts)])
