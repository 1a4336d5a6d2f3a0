"""OFA as an answerer. It owns the model on its device, and decides when fast kernels and graphs take over."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from copy import copy
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from mi_fast.data.decoders import make_decoder
from mi_fast.kernels import backend
from mi_fast.models.answerer import Answerer, Mishaps, PromptAttention, Request, Wording
from mi_fast.models.decoding import MAX_TOKENS, Decoding
from mi_fast.models.ofa.batches.batch import Prompts
from mi_fast.models.ofa.batches.loader import Images
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.decoding.answers import BatchDecoder, DecodedAnswer
from mi_fast.models.ofa.decoding.attention import patch_attention
from mi_fast.models.ofa.decoding.batches import Batcher, EncoderBatch, Question
from mi_fast.models.ofa.decoding.constraints import TOKENS_PER_BOX
from mi_fast.models.ofa.decoding.tree_decoder import TreeDecoder
from mi_fast.models.ofa.network.encoder import EncoderLayer, Memory
from mi_fast.models.ofa.network.op_cases import inference_cases
from mi_fast.models.ofa.tokens.codec import MAX_TEXT_TOKENS
from mi_fast.models.ofa.tokens.codes import ImageCoder
from mi_fast.runtime import kernel_proof
from mi_fast.runtime.choices import DecoderName, Precision
from mi_fast.runtime.devices import activation_dtype, explaining_memory, resolve_precision
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.graph_proof import ProvenGraphs
from mi_fast.runtime.graphs import Graphed
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.rows import Row
from mi_fast.schema.values import Value

Item = TypeVar("Item")

_TOKENS_PER_BATCH = {"cuda": 81920, "cpu": 10240}
_USUAL_PROMPT_TOKENS = 64
_LARGEST_DEFAULT_BATCH = 256
_MOST_GRAPHED_PROMPTS = 8  # Larger batches keep a GPU busy without graphs.
_GRAPHS = 32
_MOST_MEASURED_CHARACTERS = 16 * MAX_TOKENS  # More text than this is over any length limit.
_ROWS_WORTH_COMPILING = 256  # A GPU answers fewer with the plain ops sooner than it compiles its kernels.


def _compiles_kernels(device: torch.device) -> bool:
    return device.type == "cuda"


class Predictor(Answerer):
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
        self.uses_task_names = self.settings.prompt_mode == "task_name"
        self.device = device
        self.batch_size = batch_size or self._default_batch_size()
        with self._own_device():
            self.precision = resolve_precision(precision, device)
            dtype = activation_dtype(self.precision)
            self.model = bundle.build().for_inference(device, dtype, int8=self.precision == "int8")
            self.coder = ImageCoder(bundle.vqgan, self.settings.code_grid, device) if bundle.vqgan else None
            self.image_decoder = make_decoder(decoder, self.settings.image_size, device)
        self.codec = bundle.codec(self.coder.encode if self.coder else None)
        self._batcher = Batcher(self.model, self.settings, self.codec, device, self.batch_size, self._graph_of)
        self._tree = TreeDecoder(self.model)
        self._batch_decoder = BatchDecoder(self._tree, self.codec, self.coder, device, self._graph_of)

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

    def prepare_for(self, rows: int, ranks: Ranks) -> None:
        """Warms up now or not at all, so that all ranks answer with the same kernels."""
        if rows >= _ROWS_WORTH_COMPILING:
            self.warm_up(ranks)

    def _keep_biases(self) -> None:
        """Has each encoder layer build its position bias once, since the weights no longer change."""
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

    def answer(self, requests: Iterable[Request], decoding: Decoding) -> Iterator[tuple[Request, list[DecodedAnswer]]]:
        return self._computed(self._answers(self._warmed_for(requests), decoding))

    def _answers(
        self, requests: Iterable[Request], decoding: Decoding
    ) -> Generator[tuple[Request, list[DecodedAnswer]]]:
        answers: list[DecodedAnswer] = []  # A request's wordings may lie in two batches.
        with explaining_memory(f"lower the batch size from {self.batch_size}, or the beam"):
            for batch in self._batcher.batches(requests, self.image_decoder):
                for question, answer in zip(batch.questions, self._answer_batch(batch, decoding)):
                    answers.append(answer)
                    if len(answers) == len(question.request.wordings):
                        yield question.request, answers
                        answers = []

    def _answer_batch(self, batch: EncoderBatch, decoding: Decoding) -> list[DecodedAnswer]:
        encode = self._graph_of(self.model.encode, len(batch.questions)) or self.model.encode
        memory = encode(batch.features, batch.prompts)
        if self.settings.variant.priming != "none":
            memory = memory._replace(primers=[self._primer(question) for question in batch.questions])
        return self._batch_decoder.answers(batch.questions, memory, decoding)

    def _primer(self, question: Question) -> list[int]:
        request = question.request
        primer = self.settings.variant.primer(question.prompt)
        longest_option = question.options.longest if request.row.options else 0
        longest_answer = max(request.max_tokens if request.generate else 0, longest_option)
        if request.row.output != "image" and len(primer) + longest_answer > MAX_TEXT_TOKENS:
            raise UserError(
                f"{request.row.place}: this model's decoder reads the prompt again, and has no room for its "
                f"{len(primer):,} tokens and an answer of {longest_answer:,}; shorten it, or lower --max-tokens"
            )
        return primer

    def encoder_inputs(self, requests: Iterable[Request]) -> Iterator[tuple[list[Request], Tensor, Prompts]]:
        """Each batch's request per prompt, and the arguments of `model.encode`."""
        batches = self._batcher.batches(self._warmed_for(requests), self.image_decoder)
        for batch in self._computed(batches):
            yield [question.request for question in batch.questions], batch.features, batch.prompts

    def attention(self, requests: Iterable[Request]) -> Iterator[PromptAttention]:
        with explaining_memory(f"lower the batch size from {self.batch_size}"):
            for asked, features, prompts in self.encoder_inputs(requests):
                grid = prompts.grid
                weights = patch_attention(self.model, features, prompts).unflatten(-1, (grid, grid)).cpu().numpy()
                if not np.isfinite(weights).all():
                    raise UserError("the attention weights are not finite; try --precision fp32")
                patch_shares = grid**2 / prompts.starts.diff()
                for request, own_weights, uniform in zip(asked, weights, patch_shares.tolist()):
                    yield PromptAttention(request.row, own_weights, uniform)

    def written_prompt(self, row: Row, wording: Wording) -> Value:
        return Value("parts", tuple(self.codec.prompt_runs(wording.template, row.fields, wording.shown_options)))

    def exact_prompt(self, row: Row, wording: Wording) -> str:
        with located(row.place):
            _, size = Images([row], self.image_decoder).find(row)
            uncounted = copy(self.codec)  # Answering the row counts its cut.
            uncounted.cuts = Counter()
            ids = uncounted.prompt(wording.template, row.fields, wording.shown_options, size)
        return self.codec.spelt(ids)

    def answer_length(self, text: str, boxes: int) -> int:
        text_tokens = self.codec.vocabulary.encode(text[:_MOST_MEASURED_CHARACTERS])
        return len(text_tokens) + TOKENS_PER_BOX * boxes

    def describe(self) -> dict[str, Any]:
        return {"precision": self.precision, **self.settings.describe()}

    def check_can_answer(self, row: Row) -> None:
        if row.output == "image" and self.coder is None:
            raise UserError(f"{row.place}: an image as the answer needs a VQ-GAN; give --vqgan")
        if row.output in ("box", "boxes"):
            with located(row.place):
                self.codec.grid.check_covers_picture()

    def take_mishaps(self) -> Mishaps:
        mishaps = Mishaps(cut_prompts=self.codec.cuts["prompts"], damaged_pictures=set(self.image_decoder.damaged))
        self.codec.cuts.clear()
        self.image_decoder.damaged.clear()
        return mishaps
