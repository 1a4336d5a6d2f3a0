"""A transformers model as an answerer. It takes the shared way if a trial shows it to be exact, else the plain one."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import torch
from transformers import PreTrainedModel

from mi_fast.models.answerer import Answer, Answerer, Mishaps, Request, Wording
from mi_fast.models.chat.codec import ChatCodec, check_row, sample_answer
from mi_fast.models.decoding import MAX_TOKENS, Decoding
from mi_fast.models.transformers.answering import trial
from mi_fast.models.transformers.answering.abilities import Abilities, find_abilities
from mi_fast.models.transformers.answering.asking import Asked, Asker
from mi_fast.models.transformers.answering.layers import ready_whole_model
from mi_fast.models.transformers.answering.plain import PlainWay
from mi_fast.models.transformers.answering.questions import Group, Way
from mi_fast.models.transformers.answering.shared import SharedWay
from mi_fast.models.transformers.inputs import Inputs
from mi_fast.models.transformers.settings import Settings
from mi_fast.runtime.choices import Precision
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import explaining_memory
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.prefetch import prefetched
from mi_fast.schema.rows import Row
from mi_fast.schema.values import Value

_DEFAULT_BATCH_SIZES = {"cpu": 160, "cuda": 320}  # Prompts.
_CANNOT_RANK = "this model's forward pass does not give the probabilities with which it generates"
_PICTURES_AHEAD_OF_A_GPU = 16
_MOST_MEASURED_CHARACTERS = 16 * MAX_TOKENS  # More text than this is over any length limit.


class TransformersAnswerer(Answerer):
    """It takes over `model`, which is on its device and in its precision, and changes its layers for inference.

    With `sharing=True`, a model whose work cannot be shared is refused. With False, none is shared.
    """

    is_chat = True

    def __init__(
        self,
        model: PreTrainedModel,
        inputs: Inputs,
        settings: Settings,
        precision: Precision,
        *,
        batch_size: int | None = None,
        sharing: bool | None = None,
    ) -> None:
        self.model = model.eval().requires_grad_(False)
        self.inputs = inputs
        self.settings = settings
        self.precision = precision
        self.instructions = settings.instructions
        self.uses_task_names = settings.prompt_mode == "task_name"
        self.batch_size = batch_size or _DEFAULT_BATCH_SIZES[model.device.type]
        self.codec = ChatCodec(settings.box_convention)
        self._asker = Asker(inputs, self.codec, self.batch_size)

        ready_whole_model(model, int8=precision == "int8")
        self._plain = PlainWay(model)
        with torch.inference_mode(), self._own_device(), explaining_memory("give a smaller --image-size"):
            self._shared = None if sharing is False else self._proven_sharing(is_required=bool(sharing))
            if self._shared:  # Its trial has shown these.
                abilities = Abilities(can_rank=True, needs_picture=inputs.needs_picture)
            else:
                abilities = find_abilities(model, inputs, self._plain, precision)
        self.can_rank = abilities.can_rank
        self.needs_picture = abilities.needs_picture
        if not self.can_rank:
            say(f"Options are not ranked: {_CANNOT_RANK}.")

    def _proven_sharing(self, *, is_required: bool) -> SharedWay | None:
        shared = SharedWay(self.model, self.batch_size)
        fault = trial.fault(self.model, self.inputs, self._plain, shared, self.precision)
        if fault and is_required:
            raise UserError(f"the prompts on a picture cannot share its work in this model: {fault}")
        if fault:
            say(f"Each prompt runs alone, which is slower. Sharing would not be exact in this model: {fault}.")
            return None
        say("The prompts on a picture share its work, which a trial has shown to be exact in this model.")
        return shared

    def _own_device(self) -> AbstractContextManager:
        device = self.model.device
        return torch.cuda.device(device) if device.type == "cuda" else nullcontext()

    def answer(self, requests: Iterable[Request], decoding: Decoding) -> Iterator[tuple[Request, list[Answer]]]:
        """Between answers, the caller has its own device and gradient mode back."""
        with closing(self._answers(requests, decoding)) as answers:
            while True:
                with torch.inference_mode(), self._own_device():
                    answered = next(answers, None)
                if answered is None:
                    return
                yield answered

    def _answers(self, requests: Iterable[Request], decoding: Decoding) -> Generator[tuple[Request, list[Answer]]]:
        is_shared = self._shared is not None and decoding.beam == 1  # The library searches with beams.
        way: Way = self._shared if self._shared and is_shared else self._plain
        waiting: deque[list[Asked]] = deque()

        def groups() -> Iterator[Group]:
            ahead = _PICTURES_AHEAD_OF_A_GPU if self.model.device.type == "cuda" else 0
            jobs = self._asker.by_picture(requests)
            for group, asked in prefetched(
                lambda job: self._asker.ask(job, decoding), jobs, torch.device("cpu"), ahead
            ):
                waiting.append(asked)
                yield self._without_misfits(group) if is_shared else group

        with explaining_memory(f"lower the batch size from {self.batch_size}, the image size or the beam"):
            for _ in way.answered(groups()):
                for asked in waiting.popleft():
                    yield asked.request, self._asker.answers(asked)

    def _without_misfits(self, group: Group) -> Group:
        """Answers the plain way those rare prompts whose text changes the tokens of the picture's frame."""
        misfits = [question for question in group.questions if question.prompt.picture is not group.frame.picture]
        if misfits:
            next(self._plain.answered([Group(group.frame, misfits)]))
        return Group(group.frame, [question for question in group.questions if question not in misfits])

    def written_prompt(self, row: Row, wording: Wording) -> Value:
        return Value("text", (self.codec.prompt(row, wording),))

    def exact_prompt(self, row: Row, wording: Wording) -> str:
        return self.inputs.template.rendered(self.codec.prompt(row, wording), has_picture=bool(row.image))

    def answer_length(self, text: str, boxes: int) -> int:
        return len(self.inputs.template.answer_ids(sample_answer(text[:_MOST_MEASURED_CHARACTERS], boxes)))

    def describe(self) -> dict[str, Any]:
        return {
            "precision": self.precision,
            "image_size": self.settings.image_size,
            "processor": self.settings.processor,
            "sharing": self._shared is not None,
            **self.codec.describe(),
        }

    def check_decoding(self, decoding: Decoding) -> None:
        if not self.can_rank and (decoding.decode == "rank" or decoding.beam > 1):
            raise UserError(f"decode=rank and beam do not apply, since {_CANNOT_RANK}; use free or constrained")

    def check_can_answer(self, row: Row) -> None:
        check_row(row)
        if not row.image and self.needs_picture:
            raise UserError(f"{row.place}: has no image, and this model insists on one")
        self._asker.check_length(row)

    def take_mishaps(self) -> Mishaps:
        mishaps = Mishaps(damaged_pictures=set(self._asker.damaged))
        self._asker.damaged.clear()
        return mishaps
