"""Rows to answers. One encoder output serves the search and the ranking."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import Dataset, open_dataset
from mi_fast.data.decoders import DecoderName, make_decoder
from mi_fast.data.sampling import mix
from mi_fast.kernels import backend
from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.batches.batch import Prompts
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.decoding.batches import Batcher, EncoderBatch, Question
from mi_fast.models.ofa.decoding.constraints import BoxGrammar, CodeGrid, Constraint, FreeText, OptionTrie
from mi_fast.models.ofa.decoding.requests import Answer, Request, Wording
from mi_fast.models.ofa.decoding.search import Hypothesis, search
from mi_fast.models.ofa.decoding.top_options import top_options
from mi_fast.models.ofa.decoding.tree_decoder import TreeDecoder
from mi_fast.models.ofa.decoding.tries import Tries
from mi_fast.models.ofa.network.encoder import EncoderLayer, Memory
from mi_fast.models.ofa.network.op_cases import inference_cases
from mi_fast.models.ofa.tokens.codec import Codec
from mi_fast.models.ofa.tokens.codes import ImageCoder
from mi_fast.runtime import kernel_proof
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import Precision, activation_dtype, explaining_memory, resolve_precision
from mi_fast.runtime.graph_proof import ProvenGraphs
from mi_fast.runtime.graphs import Graphed
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.values import Value

__all__ = ["Answer", "Predictor", "Request", "Wording", "report_cuts"]

Item = TypeVar("Item")

_TOKENS_PER_BATCH = {"cuda": 81920, "cpu": 10240}
_USUAL_PROMPT_TOKENS = 64
_LARGEST_DEFAULT_BATCH = 256
_MOST_GRAPHED_PROMPTS = 8  # Larger batches keep a GPU busy without graphs.
_GRAPHS = 32
_TOKENS_PER_BOX = 4
_ROWS_WORTH_COMPILING = 256  # A GPU answers fewer with the plain ops sooner than it compiles its kernels.


def report_cuts(count: int) -> None:
    if count:
        say(f"{count:,} prompts were too long, and were cut in their longest field.")


def _compiles_kernels(device: torch.device) -> bool:
    return device.type == "cuda"


class Predictor:
    """With `cuda_graphs=None`, a GPU replays small batches from graphs once it has warmed up; with True, at once."""

    def __init__(
        self,
        bundle: Bundle,
        device: torch.device,
        precision: Precision = "auto",
        decoder: DecoderName = "auto",
        batch_size: int | None = None,
        cuda_graphs: bool | None = None,
    ) -> None:
        self.settings = bundle.settings
        self.instructions = bundle.instructions
        self.device = device
        self.batch_size = batch_size or self._default_batch_size()
        with self._own_device():
            self.precision = resolve_precision(precision, device)
            dtype = activation_dtype(self.precision)
            self.model = bundle.build().for_inference(device, dtype, int8=self.precision == "int8")
            self.coder = ImageCoder(bundle.vqgan, self.settings.code_grid, device) if bundle.vqgan else None
            self.image_decoder = make_decoder(decoder, self.settings.image_size, device)
        self.codec = Codec(bundle.vocabulary, bundle.bin_grid, self.coder.encode if self.coder else None)
        self._batcher = Batcher(self.model, self.settings, self.codec, device, self.batch_size, self._graph_of)
        self._tree = TreeDecoder(self.model)
        self._graphed: dict[Callable, Graphed] = {}
        self._rows_so_far = 0
        self._is_warm = False
        self._uses_graphs = _compiles_kernels(device) if cuda_graphs is None else cuda_graphs
        self._keep_biases()
        if cuda_graphs or not _compiles_kernels(device):
            self.warm_up()

    def warm_up(self, ranks: Ranks | None = None) -> None:
        """Changes from the plain ops to a GPU's fast kernels and graphs, once they are proven.

        Answering does that by itself when it has seen enough rows. With `ranks`, all call this and choose alike.
        """
        if self._is_warm:
            return
        if kernel_proof.is_needed(self.device):
            cases = inference_cases(self.settings, self.model.vocabulary_size, self.device)
            dtype = activation_dtype(self.precision)
            in_use = backend.settled(self.device)  # As by the training run that this predictor validates.
            with torch.inference_mode(), self._own_device():
                kernel_proof.prove_kernels(cases, dtype, ranks or Ranks(self.device), kept=in_use)
            self._keep_biases()  # Afresh: kernels differ in how they want a bias padded.
        if self._uses_graphs:
            self._graphed = {
                self.model.resnet: ProvenGraphs(self.model.resnet, _GRAPHS, "the ResNet"),
                self.model.encode: ProvenGraphs(self._encode_without_kept_biases, _GRAPHS, "the encoder"),
                self._tree.step: ProvenGraphs(self._tree.step, _GRAPHS, "a decoding step"),
            }
        self._is_warm = True

    def warm_up_for(self, rows: int, ranks: Ranks) -> None:
        """Before the ranks share out a job of that many rows, so that all answer with the same kernels."""
        if rows >= _ROWS_WORTH_COMPILING:
            self.warm_up(ranks)

    def _keep_biases(self) -> None:
        for layer in self.model.parts(EncoderLayer):
            layer.known_biases = {}

    def _encode_without_kept_biases(self, features: Tensor, prompts: Prompts) -> Memory:
        """A graph would go on reading a kept bias that a longer one has replaced."""
        kept = {layer: layer.known_biases for layer in self.model.parts(EncoderLayer)}
        for layer in kept:
            layer.known_biases = None
        try:
            return self.model.encode(features, prompts)
        finally:
            for layer, biases in kept.items():
                layer.known_biases = biases

    def _warmed_for(self, requests: Iterable[Request]) -> Iterable[Request]:
        """The same requests. It looks ahead, so that a long job runs on one set of kernels from its first row."""
        if self._is_warm:
            return requests
        remaining = iter(requests)
        first = list(islice(remaining, _ROWS_WORTH_COMPILING))
        self._rows_so_far += len(first)
        if self._rows_so_far >= _ROWS_WORTH_COMPILING:
            self.warm_up()
        return chain(first, remaining)

    def _kernels(self) -> AbstractContextManager:
        """Kernels that the user has asked for by name are used from the start."""
        is_unproven = not self._is_warm and backend.mode() == "auto"
        return backend.use("reference") if is_unproven else nullcontext()

    def _default_batch_size(self) -> int:
        tokens_per_prompt = self.settings.grid**2 + _USUAL_PROMPT_TOKENS
        return min(_TOKENS_PER_BATCH[self.device.type] // tokens_per_prompt, _LARGEST_DEFAULT_BATCH)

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
            data,
            files,
            instructions,
            image_root,
            self.instructions,
            task_names=self.settings.prompt_mode == "task_name",
            needs_target=needs_target,
            built_ins=BUILT_INS,
        )

    def _graph_of(self, function: Callable, count: int) -> Graphed | None:
        return self._graphed.get(function) if count <= _MOST_GRAPHED_PROMPTS else None

    def _own_device(self) -> AbstractContextManager:
        """Triton's kernels, streams and graphs use the current GPU, wherever their tensors are."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def _computed(self, items: Generator[Item]) -> Iterator[Item]:
        """Works out each item on this predictor's device. Between items, the caller has its own settings back."""
        with closing(items):
            while True:
                with torch.inference_mode(), self._own_device(), self._kernels():
                    item = next(items, None)
                if item is None:
                    return
                yield item

    def encoder_inputs(self, requests: Iterable[Request]) -> Iterator[tuple[list[Request], Tensor, Prompts]]:
        """For analyses of the encoder: each batch's request per prompt, and the arguments of `model.encode`."""
        for batch in self._computed(self._batcher.batches(self._warmed_for(requests), self.image_decoder)):
            yield [question.request for question in batch.questions], batch.features, batch.prompts

    def answer(self, requests: Iterable[Request], decoding: Decoding) -> Iterator[tuple[Request, list[Answer]]]:
        """An answer for each wording, in the order of the requests. Put rows on one image next to each other."""
        return self._computed(self._answers(self._warmed_for(requests), decoding))

    def _answers(self, requests: Iterable[Request], decoding: Decoding) -> Generator[tuple[Request, list[Answer]]]:
        answers: list[Answer] = []  # A request's wordings may lie in two batches.
        with explaining_memory(f"lower the batch size from {self.batch_size}, or the beam"):
            for batch in self._batcher.batches(requests, self.image_decoder):
                for question, answer in zip(batch.questions, self._answer_batch(batch, decoding)):
                    answers.append(answer)
                    if len(answers) == len(question.request.wordings):
                        yield question.request, answers
                        answers = []

    def _answer_batch(self, batch: EncoderBatch, decoding: Decoding) -> list[Answer]:
        encode = self._graph_of(self.model.encode, len(batch.questions)) or self.model.encode
        memory = encode(batch.features, batch.prompts)
        generated = self._generate(batch.questions, memory, decoding)
        ranked = self._rank(batch.questions, memory)
        answers = []
        for index, question in enumerate(batch.questions):
            hypothesis = generated.get(index)
            value = self._value(question, hypothesis, decoding) if hypothesis else None
            answers.append(Answer(value, hypothesis, ranked.get(index)))
        return answers

    def _rank(self, questions: Sequence[Question], memory: Memory) -> dict[int, np.ndarray]:
        """By the index of each question that asks for it."""
        groups = defaultdict(list)  # Image codes have positions of their own, so they go apart from text.
        for index, question in enumerate(questions):
            if question.request.rank:
                groups[question.request.row.output == "image"].append(index)

        ranked: dict[int, np.ndarray] = {}
        for codes, chosen in groups.items():
            options = [questions[index].options for index in chosen]
            tops = [questions[index].request.top for index in chosen]
            ranked.update(zip(chosen, top_options(self._tree, memory.select(chosen), options, tops, codes=codes)))
        return ranked

    def _generate(self, questions: Sequence[Question], memory: Memory, decoding: Decoding) -> dict[int, Hypothesis]:
        """By the index of each question that asks for it."""
        groups = defaultdict(list)  # One search has one kind of constraint.
        for index, question in enumerate(questions):
            if question.request.generate:
                groups[question.request.row.output or "text", _walks_trie(question, decoding)].append(index)

        generated: dict[int, Hypothesis] = {}
        for (output, walks_trie), chosen in groups.items():
            group = [questions[index] for index in chosen]
            hypotheses = search(
                self._tree,
                memory.select(chosen),
                self._constraint(output, walks_trie, group, decoding),
                decoding,
                seeds=[_seed(question, decoding.seed) for question in group] if decoding.sample else [],
                graphed_step=self._graph_of(self._tree.step, len(chosen)),
            )
            generated.update(zip(chosen, hypotheses))
        return generated

    def _constraint(self, output: str, walks_trie: bool, questions: list[Question], decoding: Decoding) -> Constraint:
        vocabulary = self.codec.vocabulary
        limits = [question.request.max_tokens for question in questions]
        if walks_trie:
            tries = Tries.build([question.options.tokens for question in questions], self.device)
            return OptionTrie(tries, decoding.renormalise, codes=output == "image")
        if output == "image":
            return CodeGrid(len(questions), self.settings.code_grid**2, vocabulary, self.device)
        if output == "text":
            return FreeText(limits, decoding.min_tokens, decoding.no_repeat_ngram, self.device)
        is_list = output == "boxes"
        most_boxes = [max(limit // _TOKENS_PER_BOX, 1) if is_list else 1 for limit in limits]
        return BoxGrammar(most_boxes, is_list, vocabulary, self.codec.grid.last_bin, self.device)

    def _value(self, question: Question, hypothesis: Hypothesis, decoding: Decoding) -> Value | None:
        row = question.request.row
        if _walks_trie(question, decoding):
            return row.options[question.options.tokens.index(hypothesis.tokens)]
        if row.output == "image":
            return None
        value = self.codec.decode(hypothesis.tokens, question.size if row.image else None)
        return Value("boxes", tuple(value.boxes)) if row.output == "boxes" else value


def _walks_trie(question: Question, decoding: Decoding) -> bool:
    return decoding.decode == "constrained" and bool(question.request.row.options)


def _seed(question: Question, seed: int) -> int:
    """From the row's content, so that its place in the file does not matter."""
    row = question.request.row
    name = row.image.name.rpartition("/")[2] if row.image else ""
    return mix(seed, zlib.crc32(repr((row.id, name, question.prompt)).encode()))
