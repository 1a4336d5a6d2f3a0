"""Finds out, on the model itself, how its rows must be marked and whether they may be packed.

It computes in fp32, whatever the run's precision, so that rounding cannot hide a difference.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mi_fast.kernels.faults import cause_of
from mi_fast.kernels.internals import tree_map_only
from mi_fast.models.transformers.training.encoding import Encoder, Framed
from mi_fast.models.transformers.training.examples import Batch, Example
from mi_fast.models.transformers.training.network import Network, to_device
from mi_fast.models.transformers.training.packing import Packer, grouped, single
from mi_fast.runtime.errors import UserError

_TOLERANCE = 1e-3  # Of the logits' spread. Rounding stays a hundred times below it.
_PICTURE_SIZE = (96, 24)  # A narrow picture is cut into the fewest tiles.
_SUFFIX_MARK = 1  # Models that read a prompt in both directions are told so where the answer begins.
_TURNS = (("Is it a cat?", "No, a dog"), ("Count them.", "Two or three"))


class _InFp32(TorchFunctionMode):
    """Widens each weight as it is used, so that no second model is needed."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(tensor: Tensor) -> Tensor:
            return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor

        args, kwargs = tree_map_only(Tensor, widened, (args, kwargs or {}))
        return function(*args, **kwargs)


def _agree(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).abs().max() <= _TOLERANCE * expected.std())


def _trial_image() -> Image.Image:
    width, height = _PICTURE_SIZE
    generator = torch.Generator().manual_seed(0)
    return Image.fromarray(torch.randint(256, (height, width, 3), dtype=torch.uint8, generator=generator).numpy())


class Proof:
    """The model is on its device, and DeepSpeed has not seen it yet."""

    def __init__(self, network: Network, encoder: Encoder, *, takes_features: bool, needs_picture: bool) -> None:
        self._network = network
        self._encoder = encoder
        self._takes_features = takes_features
        self._image = _trial_image()
        self._with_picture = encoder.framed(self._image)
        self._without_picture = None if needs_picture else encoder.framed(None)

    def _example(self, framed: Framed, turn: int) -> Example:
        text, answer = _TURNS[turn]
        return self._encoder.of_text(framed, text, answer, get_image=lambda: self._image if framed.photo else None)

    def some_example(self) -> Example:
        """With a picture."""
        return self._example(self._with_picture, turn=0)

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        modes = {module: module.training for module in self._network.modules()}
        self._network.eval()
        try:
            with torch.no_grad(), _InFp32():
                yield
        finally:
            for module, is_training in modes.items():
                module.training = is_training

    def _logits(self, batch: Batch) -> Tensor:
        with self._exactly():
            return self._network.logits(to_device(batch, self._network.whole.device))

    def _alone(self, example: Example) -> Tensor:
        return self._logits(single(example, takes_features=self._takes_features))

    def _hides_the_answer(self) -> bool:
        """Whether the logits of an answer's first token are the same without its later ones."""
        whole = self.some_example()
        end = len(whole.ids) - len(whole.labels) + 1
        marks = {name: values[:end] for name, values in whole.marks.items()}
        prompt_alone = whole._replace(ids=whole.ids[:end], labels=whole.labels[:1], marks=marks)
        return _agree(self._alone(whole)[:1], self._alone(prompt_alone))

    def settle_answer_mark(self) -> None:
        for mark in (None, _SUFFIX_MARK):
            self._encoder.answer_mark = mark
            if self._hides_the_answer():
                return
        raise UserError("this model sees the answer that it is to predict, so it cannot be trained")

    def _rows_to_pack(self) -> list[Example]:
        """Two rows that share a head, one on a second photo, and one without."""
        examples = [self._example(self._with_picture, turn) for turn in range(len(_TURNS))]
        first = examples[0]
        assert first.photo is not None
        examples.append(first._replace(photo=first.photo._replace(key=b"another")))
        if self._without_picture:
            examples.append(self._example(self._without_picture, turn=1))
        return examples

    def exact_packer(self, packer: Packer, picture_ids: Sequence[int], window: int | None) -> Packer | str:
        """The variant of `packer` that gives each row's own logits, or why there is none."""
        examples = self._rows_to_pack()
        if not self._takes_features or not examples[0].head:
            return "its picture cannot be encoded apart from the text"
        if window and max(len(example.ids) for example in examples) > window:
            return f"some of its layers see only {window} tokens"

        groups = grouped(examples)
        first, second, _, *rest = examples
        of_first = self._alone(first)
        expected = torch.cat([of_first, self._alone(second), of_first, *map(self._alone, rest)])
        fault = "that would change its logits"
        for variant in (packer, *(replace(packer, two_way_token=token) for token in picture_ids[:1])):
            try:
                if _agree(self._logits(variant.laid_out([groups])), expected):
                    return variant
            except (RuntimeError, ValueError, TypeError, IndexError, AttributeError, KeyError) as error:
                fault = f"it refuses them ({cause_of(error)})"
        return fault
