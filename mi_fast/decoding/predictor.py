"""Rows to answers. An image passes the ResNet once, and one encoder output serves the search and the ranking."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mi_fast.data.codes import ImageCoder
from mi_fast.data.dataset import Dataset, open_dataset
from mi_fast.data.decoders import DecoderName, make_decoder
from mi_fast.data.loader import Images
from mi_fast.data.packing import Example, Shape, pack_prompts, power_of_two
from mi_fast.data.rows import ImageKey, Row
from mi_fast.data.sampling import mix
from mi_fast.decoding.constraints import BoxGrammar, CodeGrid, Constraint, FreeText, OptionTrie
from mi_fast.decoding.ranking import rank_options
from mi_fast.decoding.search import NOT_FINITE, Hypothesis, search
from mi_fast.decoding.settings import Decoding
from mi_fast.decoding.tree_decoder import TreeDecoder
from mi_fast.decoding.tries import Tries
from mi_fast.model.bundle import Bundle
from mi_fast.model.encoder import EncoderLayer, Memory
from mi_fast.runtime.batch import Prompts, to_device
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import DTYPES, Precision, explaining_memory, resolve_precision
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.graphs import Graphed
from mi_fast.runtime.prefetch import prefetched
from mi_fast.tokens.boxes import Size
from mi_fast.tokens.codec import Codec
from mi_fast.tokens.templates import Template
from mi_fast.tokens.values import Value

_TOKENS_PER_BATCH = {"cuda": 81920, "cpu": 10240}
_PIXELS_PER_RESNET_PASS = {"cuda": 64 * 384**2, "cpu": 2 * 384**2}  # A CPU is fastest while its cache holds them.
_MOST_GRAPHED_PROMPTS = 8  # Larger batches keep a GPU busy without graphs.
_GRAPHS = 32


class Wording(NamedTuple):
    template: Template
    shown_options: Sequence[Value]


class Request(NamedTuple):
    """A row, the ways to word it, and what to find out for each."""

    row: Row
    wordings: Sequence[Wording]
    max_tokens: int
    generate: bool
    rank: bool


class Answer(NamedTuple):
    value: Value | None  # What was generated, unless that is an image.
    hypothesis: Hypothesis | None
    option_logprobs: np.ndarray | None


class _Question(NamedTuple):
    request: Request
    prompt: list[int]
    options: list[list[int]]
    size: Size


def report_cuts(count: int) -> None:
    if count:
        say(f"{count:,} prompts were too long, and were cut in their longest field.")


def _in_groups(requests: Iterable[Request], count: int) -> Iterator[list[Request]]:
    source = iter(requests)
    return iter(lambda: list(islice(source, count)), [])


class Predictor:
    def __init__(
        self,
        bundle: Bundle,
        device: torch.device,
        precision: Precision = "auto",
        decoder: DecoderName = "auto",
        batch_size: int | None = None,
        cuda_graphs: bool = False,
    ) -> None:
        self.settings, self.instructions, self.device = bundle.settings, bundle.instructions, device
        self.precision = resolve_precision(precision, device)
        self.model = bundle.build().for_inference(device, DTYPES[self.precision])
        self.coder = ImageCoder(bundle.vqgan, self.settings.code_grid, device) if bundle.vqgan else None
        self.codec = Codec(bundle.vocabulary, bundle.bin_grid, self.coder.encode if self.coder else None)
        self.batch_size = batch_size or min(_TOKENS_PER_BATCH[device.type] // (self.settings.grid**2 + 64), 256)
        self.image_decoder = make_decoder(decoder, self.settings.image_size, device)
        self._tree = TreeDecoder(self.model)
        self._graphed: dict[Callable, Graphed] = {}
        if cuda_graphs:
            self._graphed = {
                run: Graphed(run, _GRAPHS) for run in (self.model.resnet, self.model.encode, self._tree.step)
            }
        else:  # A graph would go on reading a bias that a longer one has replaced.
            for layer in self.model.parts(EncoderLayer):
                layer.known_biases = {}
        self._black: Tensor | None = None

    def open(
        self,
        data: Path,
        files: Sequence[Path],
        instructions: Path | None = None,
        image_root: Path | None = None,
        *,
        needs_target: bool = True,
    ) -> Dataset:
        """The rows, worded as this model expects."""
        return open_dataset(
            data, files, instructions, image_root, self.instructions,
            task_names=self.settings.prompt_mode == "task_name", needs_target=needs_target,
        )  # fmt: skip

    def _graph_of(self, function: Callable, count: int) -> Graphed | None:
        return self._graphed.get(function) if count <= _MOST_GRAPHED_PROMPTS else None

    def _prepare(self, requests: list[Request]) -> tuple[Tensor, Images, list[list[_Question]]]:
        images = Images([request.row for request in requests], self.image_decoder)
        questions = []
        for request in requests:
            row = request.row
            with located(row.place):
                _, size = images.find(row)
                options = [self.codec.option(option, size) for option in row.options]
                prompts = (self.codec.prompt(template, row.fields, shown, size) for template, shown in request.wordings)
                questions.append([_Question(request, prompt, options, size) for prompt in prompts])
        return images.pixels, images, questions  # `prefetched` guards the tensors that it finds in the tuple.

    def _features(self, images: Images, rows: Sequence[Row], known: dict[ImageKey | None, Tensor]) -> dict:
        """Each row's ResNet features, taken from `known` where they are there."""
        omits = self.settings.missing_image == "omit"
        slots = {row.image_key: images.find(row)[0] for row in rows if row.image or not omits}
        known = known | ({} if self._black is None else {None: self._black})
        features = {key: known[key] for key in slots if key in known}
        new = [key for key in slots if key not in known]
        at_once = min(max(_PIXELS_PER_RESNET_PASS[self.device.type] // self.settings.image_size**2, 1), self.batch_size)
        for first in range(0, len(new), at_once):
            keys = new[first : first + at_once]
            resnet = self._graph_of(self.model.resnet, len(keys)) or self.model.resnet
            features |= zip(keys, resnet(images.pixels[[slots[key] for key in keys]]))
        if self._black is None and None in features:
            self._black = features[None].clone()
        return features

    def _batches(self, requests: Iterable[Request]) -> Iterator[tuple[list[_Question], Tensor, Prompts]]:
        features: dict[ImageKey | None, Tensor] = {}
        for _, images, by_row in prefetched(self._prepare, _in_groups(requests, self.batch_size), self.device):
            features = self._features(images, [questions[0].request.row for questions in by_row], features)
            every = [question for questions in by_row for question in questions]
            for first in range(0, len(every), self.batch_size):
                batch = every[first : first + self.batch_size]
                yield batch, *self._pack(batch, features)

    def _pack(self, batch: Sequence[_Question], features: dict[ImageKey | None, Tensor]) -> tuple[Tensor, Prompts]:
        keys = [question.request.row.image_key for question in batch]
        slots = {key: slot for slot, key in enumerate(dict.fromkeys(key for key in keys if key in features))}
        examples = [Example(question.prompt, slots.get(key, -1)) for question, key in zip(batch, keys)]
        patches = self.settings.grid**2
        shape = Shape.of(examples, len(slots), patches)
        if self._graph_of(self.model.encode, len(batch)):
            longest = power_of_two(shape.longest_text, 64)
            text = shape.samples * longest
            shape = shape._replace(longest_text=longest, text=text, tokens=shape.tokens - shape.text + text)
        empty = self.model.embed_tokens.new_zeros(0, patches, self.model.resnet.channels)
        stacked = torch.stack([features[key] for key in slots]) if slots else empty
        return stacked, to_device(pack_prompts(examples, self.settings.grid, shape), self.device)

    @torch.inference_mode()
    def encoder_inputs(self, requests: Iterable[Request]) -> Iterator[tuple[list[Request], Tensor, Prompts]]:
        """For analyses of the encoder: each batch's request per prompt, and the arguments of `model.encode`."""
        for batch, features, prompts in self._batches(requests):
            yield [question.request for question in batch], features, prompts

    @torch.inference_mode()
    def answer(self, requests: Iterable[Request], decoding: Decoding) -> Iterator[tuple[Request, list[Answer]]]:
        """An answer for each wording, in the order of the requests. Put rows on one image next to each other."""
        answers: list[Answer] = []
        with explaining_memory(f"lower the batch size from {self.batch_size}, or the beam"):
            for batch, features, prompts in self._batches(requests):
                memory = (self._graph_of(self.model.encode, len(batch)) or self.model.encode)(features, prompts)
                generated, ranked = self._generate(batch, memory, decoding), self._rank(batch, memory)
                for index, question in enumerate(batch):
                    hypothesis = generated.get(index)
                    value = self._value(question, hypothesis, decoding) if hypothesis else None
                    answers.append(Answer(value, hypothesis, ranked.get(index)))
                    if len(answers) == len(question.request.wordings):
                        yield question.request, answers
                        answers = []

    def _rank(self, batch: Sequence[_Question], memory: Memory) -> dict[int, np.ndarray]:
        ranked: dict[int, np.ndarray] = {}
        for codes in (False, True):
            chosen = [i for i, q in enumerate(batch) if q.request.rank and (q.request.row.output == "image") == codes]
            if chosen:
                options = [batch[index].options for index in chosen]
                ranked |= zip(chosen, rank_options(self._tree, memory.select(chosen), options, codes=codes))
        if not all(np.isfinite(logprobs).all() for logprobs in ranked.values()):
            raise UserError(NOT_FINITE)
        return ranked

    def _constraint(self, output: str, walks_trie: bool, questions: list[_Question], decoding: Decoding) -> Constraint:
        vocabulary, limits = self.codec.vocabulary, [question.request.max_tokens for question in questions]
        if walks_trie:
            tries = Tries.build([question.options for question in questions], self.device)
            return OptionTrie(tries, decoding.renormalise, output == "image")
        if output == "image":
            return CodeGrid(len(questions), self.settings.code_grid**2, vocabulary, self.device)
        if output == "text":
            return FreeText(limits, decoding.min_tokens, decoding.no_repeat_ngram, self.device)
        most_boxes = [1 if output == "box" else max(limit // 4, 1) for limit in limits]
        return BoxGrammar(most_boxes, output == "boxes", vocabulary, self.codec.grid.last_bin, self.device)

    def _generate(self, batch: Sequence[_Question], memory: Memory, decoding: Decoding) -> dict[int, Hypothesis]:
        groups = defaultdict(list)
        for index, question in enumerate(batch):
            if question.request.generate:
                groups[question.request.row.output or "text", _walks_trie(question, decoding)].append(index)
        generated: dict[int, Hypothesis] = {}
        for kind, chosen in groups.items():
            questions = [batch[index] for index in chosen]
            seeds = [_seed(question, decoding.seed) for question in questions] if decoding.sample else []
            constraint, step = (
                self._constraint(*kind, questions, decoding),
                self._graph_of(self._tree.step, len(chosen)),
            )
            generated |= zip(chosen, search(self._tree, memory.select(chosen), constraint, decoding, seeds, step))
        return generated

    def _value(self, question: _Question, hypothesis: Hypothesis, decoding: Decoding) -> Value | None:
        row = question.request.row
        if _walks_trie(question, decoding):
            return row.options[question.options.index(hypothesis.tokens)]
        if row.output == "image":
            return None
        value = self.codec.decode(hypothesis.tokens, question.size if row.image else None)
        return Value("boxes", tuple(value.boxes)) if row.output == "boxes" else value


def _walks_trie(question: _Question, decoding: Decoding) -> bool:
    return decoding.decode == "constrained" and bool(question.options)


def _seed(question: _Question, seed: int) -> int:
    """From the row's content, so that its place in the file does not matter."""
    row = question.request.row
    name = (row.image or "").rpartition("/")[2]
    return mix(seed, zlib.crc32(repr((row.id, name, question.prompt)).encode()))
