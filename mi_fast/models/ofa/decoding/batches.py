"""Requests to the encoder's inputs. An image passes the ResNet once, however many prompts are on it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from mi_fast.data.decoders import PillowDecoder
from mi_fast.models.answerer import Request
from mi_fast.models.ofa.batches.batch import Prompts, to_device
from mi_fast.models.ofa.batches.loader import Images
from mi_fast.models.ofa.batches.packing import Example, Shape, pack_prompts, power_of_two
from mi_fast.models.ofa.decoding.options import OptionEncoder, OptionSet
from mi_fast.models.ofa.network.architecture import Settings
from mi_fast.models.ofa.network.ofa import OFA
from mi_fast.models.ofa.tokens.codec import Codec
from mi_fast.runtime.errors import located
from mi_fast.runtime.graphs import Graphed
from mi_fast.runtime.prefetch import prefetched
from mi_fast.schema.geometry import Size
from mi_fast.schema.images import ImageSource
from mi_fast.schema.rows import Row

_PIXELS_PER_RESNET_PASS = {"cuda": 64 * 384**2, "cpu": 2 * 384**2}  # A CPU is fastest while its cache holds them.
_LEAST_GRAPHED_TEXT = 64
_BLACK = None  # The key of the picture that a row without one sees.
_NO_IMAGE = -1  # The slot of a prompt without patches.

Features = dict[ImageSource | None, Tensor]
GraphOf = Callable[[Callable, int], Graphed | None]  # The graphs of a function for so many inputs, if it has any.


class Question(NamedTuple):
    """One wording of a request, as tokens."""

    request: Request
    prompt: list[int]
    options: OptionSet
    size: Size  # Of the picture, before resizing.


class EncoderBatch(NamedTuple):
    questions: list[Question]
    features: Tensor  # [images, patches, channels]
    prompts: Prompts


class _Group(NamedTuple):
    """Some requests, with their pictures decoded."""

    pixels: Tensor  # Those of `images`, where `prefetched` finds and guards them.
    images: Images
    rows: list[Row]
    questions: list[Question]


def _in_groups(requests: Iterable[Request], count: int) -> Iterator[list[Request]]:
    source = iter(requests)
    while group := list(islice(source, count)):
        yield group


@dataclass
class Batcher:
    model: OFA
    settings: Settings
    codec: Codec
    device: torch.device
    batch_size: int
    graph_of: GraphOf

    def __post_init__(self) -> None:
        self._options = OptionEncoder(self.codec)
        self._black_features: Features = {}

    def batches(self, requests: Iterable[Request], image_decoder: PillowDecoder) -> Generator[EncoderBatch]:
        def prepare(group: list[Request]) -> _Group:
            return self._prepare(group, image_decoder)

        features: Features = {}
        for group in prefetched(prepare, _in_groups(requests, self.batch_size), self.device):
            features = self._features(group, known=features)
            for first in range(0, len(group.questions), self.batch_size):
                yield self._pack(group.questions[first : first + self.batch_size], features)

    def _prepare(self, requests: list[Request], image_decoder: PillowDecoder) -> _Group:
        rows = [request.row for request in requests]
        images = Images(rows, image_decoder)
        questions = []
        for request in requests:
            row = request.row
            with located(row.place):
                _, size = images.find(row)
                options = self._options.encode(row.options, size)
                for template, shown_options in request.wordings:
                    prompt = self.codec.prompt(template, row.fields, shown_options, size)
                    questions.append(Question(request, prompt, options, size))
        return _Group(images.pixels, images, rows, questions)

    def _features(self, group: _Group, known: Features) -> Features:
        """Each row's ResNet features, taken from `known` where they are there."""
        shows_black = self.settings.missing_image == "black"
        slots = {}
        for row in group.rows:
            if row.image or shows_black:
                slots[row.image], _ = group.images.find(row)
        known = known | self._black_features
        features = {key: known[key] for key in slots if key in known}
        new = [key for key in slots if key not in known]

        fitting = _PIXELS_PER_RESNET_PASS[self.device.type] // self.settings.image_size**2
        at_once = min(max(fitting, 1), self.batch_size)
        for first in range(0, len(new), at_once):
            keys = new[first : first + at_once]
            resnet = self.graph_of(self.model.resnet, len(keys)) or self.model.resnet
            pixels = group.pixels[[slots[key] for key in keys]]
            features.update(zip(keys, resnet(pixels)))
        if _BLACK in new:
            self._black_features = {_BLACK: features[_BLACK].clone()}  # A view would keep its whole pass alive.
        return features

    def _pack(self, questions: list[Question], features: Features) -> EncoderBatch:
        keys = [question.request.row.image for question in questions]
        distinct = dict.fromkeys(key for key in keys if key in features)
        slots = {key: slot for slot, key in enumerate(distinct)}
        examples = [Example(question.prompt, image=slots.get(key, _NO_IMAGE)) for question, key in zip(questions, keys)]
        prompts = pack_prompts(examples, self.settings.grid, self._shape(examples, len(slots)))
        if slots:
            stacked = torch.stack([features[key] for key in slots])
        else:
            stacked = self.model.embed_tokens.new_zeros(0, self.settings.grid**2, self.model.resnet.channels)
        return EncoderBatch(questions, stacked, to_device(prompts, self.device))

    def _shape(self, examples: Sequence[Example], images: int) -> Shape:
        """Under graphs, the text is padded so that shapes recur."""
        shape = Shape.of(examples, images, self.settings.grid**2)
        if not self.graph_of(self.model.encode, len(examples)):
            return shape
        longest = power_of_two(shape.longest_text, _LEAST_GRAPHED_TEXT)
        text = shape.samples * longest
        return shape._replace(longest_text=longest, text=text, tokens=shape.tokens - shape.text + text)
