"""What bench/decode.py measures. Each case gives its sides' rows, and checks their answers before it times them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import mi_fast
from bench import timing, workloads
from bench.isolation import Result, attempted
from bench.plain.decoding import score_options
from bench.plain.evaluation import PlainLoop, Question, Reply
from bench.plain.ofa import Memory, PlainOFA, padded
from mi_fast.data.dataset import Dataset
from mi_fast.data.rows import Row
from mi_fast.decoding.predictor import Predictor, Request
from mi_fast.decoding.settings import Decoding
from mi_fast.evaluation.evaluate import Evaluation, every_instruction
from mi_fast.evaluation.predict import Model
from mi_fast.model.sources import read_model
from mi_fast.runtime.devices import DTYPES
from mi_fast.runtime.ranks import Ranks

OURS, GRAPHED, ENCODER = "ours", "ours, CUDA graphs", "our encoder alone"
EAGER, COMPILED, SHARING = "plain, eager", "plain, compiled", "plain, eager, one ResNet pass a row"
FORCING = "plain, teacher forcing"

ANSWER_TOKENS = 4  # Random weights never stop by themselves, so every answer has this many, and then `</s>`.
FREE = Decoding("free", max_tokens=ANSWER_TOKENS)
TOLERANCES = {"fp32": 2e-3, "bf16": 0.4}  # Of an answer's log-probability, which is about -30.

Sides = Iterator[tuple[str, Result]]


def disagreement(replies: Sequence[Reply], expected: Sequence[Reply], tolerance: float) -> str | None:
    """Generated answers may part only where the plain model's two best tokens are as good as tied."""
    if len(replies) != len(expected):
        return f"{len(replies)} answers, not {len(expected)}"
    for index, (reply, wanted) in enumerate(zip(replies, expected)):
        forks = [step for step, (own, theirs) in enumerate(zip(reply.tokens, wanted.tokens)) if own != theirs]
        if forks and wanted.margins[forks[0]] > tolerance:
            return f"answer {index} is {reply.tokens}, not {wanted.tokens}"
        if not forks and not abs(reply.logprob - wanted.logprob) <= tolerance:
            return f"answer {index} has the log-probability {reply.logprob:.4f}, not {wanted.logprob:.4f}"
        error = np.abs(np.subtract(reply.option_logprobs, wanted.option_logprobs)).max(initial=0)
        if not error <= tolerance:
            return f"answer {index} has an option's log-probability off by {error:.2g}"
    return None


@dataclass
class Bench:
    """One model at one image size, as ours and as the plain OFA."""

    root: Path
    size: str
    image_size: int
    runs: int
    compiles: bool = False

    def __post_init__(self) -> None:
        self.device, self.folder = timing.default_device(), workloads.model_folder(self.root, self.size)
        self.on_gpu = self.device.type == "cuda"
        self.model = mi_fast.load(self.folder, image_size=self.image_size)
        self.predictor = self.model.predictor

    def _new_plain(self) -> PlainOFA:
        model = PlainOFA(read_model(str(self.folder)).weights, self.device, DTYPES[self.predictor.precision])
        model.channels_last()
        return model.requires_grad_(False).eval()

    @cached_property
    def _plain(self) -> PlainOFA:
        return self._new_plain()

    def _loop(self, side: str, batch: int) -> PlainLoop:
        model = self._new_plain() if side == COMPILED else self._plain
        return PlainLoop(
            model, self.image_size, batch, ANSWER_TOKENS, compiled=side == COMPILED, shares_features=side == SHARING
        )

    def _dataset(self, rows: int, options: int, instructions: int) -> Dataset:
        written = workloads.question_rows(self.root, rows, options, instructions)
        path = workloads.write_rows(self.root / f"questions-{rows}-{options}-{instructions}.jsonl", written)
        return self.predictor.open(path, [path])

    def _question(self, row: Row) -> Question:
        codec, size = self.predictor.codec, workloads.PHOTO_SIZE
        prompts = [codec.prompt(template, row.fields, row.options, size) for template in row.templates]
        return Question(str(row.image), prompts, [codec.option(option, size) for option in row.options])

    def _timed(self, work: Callable[[], object], runs: int | None = None) -> Result:
        """A GPU gets a warm-up for its graphs; otherwise the check before has served as one."""
        return asdict(timing.measure(work, self.device, warmup=2 * self.on_gpu, runs=runs or self.runs))

    def _checked(self, replies: Sequence[Reply], expected: Sequence[Reply], time: Callable[[], Result]) -> Result:
        fault = disagreement(replies, expected, TOLERANCES[self.predictor.precision])
        return {"note": f"wrong: {fault}"} if fault else time()

    def _plain_sides(
        self, sides: Sequence[str], rows: Sequence[Row], batch: int, expected: list[Reply], runs: int
    ) -> Sides:
        def measure(side: str) -> Result:
            loop = self._loop(side, batch)

            def work() -> list[Reply]:
                return loop.answer([self._question(row) for row in rows])

            return self._checked(expected if side == EAGER else work(), expected, lambda: self._timed(work, runs))

        for side in sides:
            if side != COMPILED or self.compiles:
                yield side, attempted(partial(measure, side))

    def evaluation(self, rows: int) -> Sides:
        """Five instructions a row, each generated freely and ranked over four options.

        Ours also checks the rows, and writes and scores its predictions; the plain loop stops at token ids.
        """
        dataset, batch = self._dataset(rows, options=4, instructions=5), min(rows, 64 if self.on_gpu else 4)
        parsed = list(dataset)
        expected = self._loop(EAGER, batch).answer([self._question(row) for row in parsed])

        def evaluate() -> None:
            with tempfile.TemporaryDirectory(dir=self.root) as output:
                Evaluation(dataset).run(self.predictor, Path(output), FREE, {"name": self.size}, Ranks(self.device))

        replies = _replies(self.predictor, Evaluation(dataset).requests(np.arange(rows), self.predictor, FREE))
        yield OURS, self._checked(replies, expected, lambda: self._timed(evaluate))
        yield from self._plain_sides((EAGER, SHARING, COMPILED), parsed, batch, expected, self.runs)

    def many_options(self, options: int) -> Sides:
        """One row, from its file to its options' scores. A CPU times the baseline on a sample of the options."""
        (row,) = self._dataset(1, options, instructions=1)
        requests = [Request(row, every_instruction(row), ANSWER_TOKENS, generate=False, rank=True)]
        at_once, count = (256, options) if self.on_gpu else (16, min(options, 32))
        loop, plain = self._loop(EAGER, 1), self._plain

        def encode() -> tuple[Question, Memory]:
            question = self._question(row)
            (images,) = loop.images([question])
            return question, plain.encode(images, padded(question.prompts).to(self.device), None)

        question, memory = encode()
        sample = np.linspace(0, options - 1, count).astype(int)
        order = sorted(sample.tolist(), key=lambda index: len(question.options[index]))  # For the least padding.

        def force() -> list[float]:
            chunks = (order[first : first + at_once] for first in range(0, count, at_once))
            targets = (padded([question.options[index] for index in chunk]).to(self.device) for chunk in chunks)
            return torch.cat([score_options(plain, memory, chunk[None])[0] for chunk in targets]).tolist()

        (reply,) = _replies(self.predictor, requests)
        sampled = reply._replace(option_logprobs=[reply.option_logprobs[index] for index in order])
        work = partial(_replies, self.predictor, requests)
        yield OURS, self._checked([sampled], [Reply([], 0, force())], lambda: self._timed(work))
        encoding, forcing = self._timed(encode), self._timed(force)
        scaled = {field: encoding[field] + forcing[field] * options / count for field in ("median_ms", "spread_ms")}
        yield FORCING, forcing | scaled | ({"remark": f"scaled from {count} options"} if count < options else {})

    def four_options(self, rows: int) -> Sides:
        """Both sides read the pictures and run the ResNet and the encoder; ours then ranks."""
        parsed, predictor = list(self._dataset(rows, options=4, instructions=1)), self.predictor
        requests = [Request(row, every_instruction(row), ANSWER_TOKENS, generate=False, rank=True) for row in parsed]
        answered = self._loop(EAGER, 64).answer([self._question(row) for row in parsed])
        expected = [Reply([], 0, reply.option_logprobs) for reply in answered]

        @torch.inference_mode()
        def encode() -> list[Tensor]:
            inputs = predictor.encoder_inputs(requests)
            return [predictor.model.encode(features, prompts).starts for _, features, prompts in inputs]

        work = partial(_replies, predictor, requests)
        yield OURS, self._checked(work(), expected, lambda: self._timed(work))
        yield ENCODER, self._timed(encode)

    def latency(self, rows: int) -> Sides:
        """From a photo's path and a question to a short answer."""
        dataset, runs = self._dataset(rows, options=0, instructions=1), self.runs * (10 if self.on_gpu else 1)
        parsed, records = list(dataset), [dataset.record(index) for index in range(rows)]
        expected = self._loop(EAGER, rows).answer([self._question(row) for row in parsed])
        requests = [Request(row, every_instruction(row), ANSWER_TOKENS, generate=True, rank=False) for row in parsed]

        def measure(model: Model) -> Result:
            for _ in range(3 if self.on_gpu else 1):  # A shape replays from a graph only from its second call on.
                replies = _replies(model.predictor, requests)
            work = partial(model.predict, records, max_tokens=ANSWER_TOKENS)
            return self._checked(replies, expected, lambda: self._timed(work, runs))

        yield OURS, measure(self.model)
        if self.on_gpu:
            load = partial(mi_fast.load, self.folder, image_size=self.image_size, cuda_graphs=True)
            yield GRAPHED, attempted(lambda: measure(load()))
        yield from self._plain_sides((EAGER, COMPILED), parsed, rows, expected, runs)


def _replies(predictor: Predictor, requests: Iterable[Request]) -> list[Reply]:
    return [
        Reply(
            hypothesis.tokens if hypothesis else [],
            hypothesis.logprob if hypothesis else 0,
            [] if option_logprobs is None else option_logprobs.tolist(),
        )
        for _, answers in predictor.answer(requests, FREE)
        for _, hypothesis, option_logprobs in answers
    ]
