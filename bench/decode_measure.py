"""Checks each side of a decoding case against the eager plain OFA, then times it."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import mi_fast
from bench import flops, rates, timing, workloads
from bench.decode_cases import COMPILED, EAGER, ENCODER, OURS, OURS_INT8, UNGRAPHED, Case
from bench.isolation import Result, Sides, attempted
from bench.plain.evaluation import PlainLoop, Question, Reply
from bench.plain.ofa import PlainOFA
from bench.reporting import UNCHECKED
from mi_fast.data.dataset import Dataset
from mi_fast.evaluation.asking import every_instruction
from mi_fast.evaluation.evaluate import Evaluation
from mi_fast.evaluation.predict import Model
from mi_fast.models.answerer import Request
from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.runtime.allocators import tune_allocators
from mi_fast.runtime.devices import DTYPES
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.rows import Row

ANSWER_TOKENS = 4  # Random weights never stop by themselves, so every answer has this many, and then `</s>`.
FREE = Decoding("free", max_tokens=ANSWER_TOKENS)
# Of an answer's log-probability, which is about -30.
TOLERANCES = {"fp32": 2e-3, "bf16": 0.4, "fp16": 0.4, "int8": 0.8}
GPU_WARMUP = 3  # A shape replays from a graph only from its second call on. On a CPU the check is the warm-up.
LATENCY_RUNS = {"cuda": 10, "cpu": 3}  # One row is quick, so it gets this many times the runs.


class Plan(NamedTuple):
    root: Path
    runs: int
    skipped: Sequence[str]  # Sides.
    checks: bool


class Workload(NamedTuple):
    rows: int
    options: int
    instructions: int
    generates: bool

    @staticmethod
    def of(case: Case) -> "Workload":
        return {
            "evaluation": Workload(rows=case.amount, options=4, instructions=5, generates=True),
            "many-options": Workload(rows=1, options=case.amount, instructions=1, generates=False),
            "four-options": Workload(rows=case.amount, options=4, instructions=1, generates=False),
            "latency": Workload(rows=case.amount, options=0, instructions=1, generates=True),
        }[case.kind]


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


def blindness(replies: Sequence[Reply], on_other_photos: Sequence[Reply]) -> str | None:
    """A model that ignores its pictures would pass every other check, whatever its ResNet computes."""

    def scores(some: Sequence[Reply]) -> np.ndarray:
        return np.array([[reply.logprob, *reply.option_logprobs] for reply in some])

    if np.abs(scores(replies) - scores(on_other_photos)).max() > TOLERANCES["fp32"]:
        return None
    return "two photos give the same output"


def plain_model(folder: Path, device: torch.device, dtype: torch.dtype) -> PlainOFA:
    model = PlainOFA(read_model(str(folder)).weights, device, dtype)
    model.channels_last()
    return model.requires_grad_(False).eval()


def plain_question(predictor: Predictor, row: Row, options: Sequence[Sequence[int]] | None = None) -> Question:
    """`options` are the row's options as tokens, if the caller has kept them."""
    codec = predictor.codec
    size = workloads.PHOTO_SIZE
    prompts = [codec.prompt(template, row.fields, row.options, size) for template in row.templates]
    options = options or [codec.option(option, size) for option in row.options]
    return Question(row.image.name if row.image else "", prompts, options)


class Models:
    """One set of weights at one image size, as ours and as the plain OFA."""

    def __init__(self, root: Path, case: Case) -> None:
        tune_allocators()  # As the commands do, and for the baselines too.
        self.device = timing.default_device()
        self.folder = workloads.model_folder(root, case.size)
        self.load = partial(mi_fast.load, self.folder, image_size=case.image_size)
        self.ours = self.load()

    def plain(self) -> PlainOFA:
        """In the precision that ours takes by default."""
        return plain_model(self.folder, self.device, DTYPES[self.ours.answerer.precision])


def measured(sides: dict[str, Callable[[], Result]], plan: Plan) -> Sides:
    for side, measure in sides.items():
        if side not in plan.skipped:
            yield side, attempted(measure)


def answer_sides(case: Case, plan: Plan) -> Sides:
    """The most telling sides come first, in case the run is cut short."""
    measurement = Measurement(case, plan)
    models = measurement.models
    sides: dict[str, Callable[[], Result]] = {OURS: lambda: measurement.ours(models.ours)}
    if case.with_int8:
        sides[OURS_INT8] = lambda: measurement.ours(models.load(precision="int8"))
    if measurement.on_gpu and case.kind == "latency":
        sides[UNGRAPHED] = lambda: measurement.ours(models.load(cuda_graphs=False))
    if case.kind == "four-options":
        sides[ENCODER] = measurement.our_encoder
    if case.compiles:
        sides[COMPILED] = measurement.compiled
    sides[EAGER] = measurement.eager
    sides[rates.PRODUCTS] = measurement.products
    return measured(sides, plan)


class Measurement:
    """One case. Every side answers the rows, and the same rows on other photos."""

    def __init__(self, case: Case, plan: Plan) -> None:
        self.case = case
        self.plan = plan
        self.models = Models(plan.root, case)
        self.workload = Workload.of(case)
        self.on_gpu = self.models.device.type == "cuda"
        is_one_quick_row = case.amount == 1 and case.kind in ("latency", "four-options")
        self.runs = plan.runs * LATENCY_RUNS[self.models.device.type] if is_one_quick_row else plan.runs

        count = self.workload.rows
        self.records = workloads.question_rows(plan.root, count, self.workload.options, self.workload.instructions)
        other_photos = workloads.photos(plan.root, count + 1)[1:]
        moved = [record | {"image": photo} for record, photo in zip(self.records, other_photos)]
        self.dataset = self._open("questions", self.records)
        self.row_sets = list(self.dataset), list(self._open("moved-questions", moved))
        predictor = self.models.ours.answerer
        self.questions = [[plain_question(predictor, row) for row in rows] for rows in self.row_sets]
        self._eager_loop = self._loop(compiled=False)
        self.expected = [self._eager_loop.answer(questions) for questions in self.questions]

    def _open(self, name: str, records: Sequence[dict[str, object]]) -> Dataset:
        path = workloads.write_rows(self.plan.root / f"{name}.jsonl", records)
        return self.models.ours.answerer.open(path, [path])

    def _timed(self, work: Callable[[], object]) -> Result:
        warmup = GPU_WARMUP if self.on_gpu else 0
        return asdict(timing.measure(work, self.models.device, warmup=warmup, runs=self.runs))

    def _checked_and_timed(self, replies: list[list[Reply]], precision: str, work: Callable[[], object]) -> Result:
        if not self.plan.checks:
            return self._timed(work) | {"remark": UNCHECKED}
        for own, wanted in zip(replies, self.expected):
            if fault := disagreement(own, wanted, TOLERANCES[precision]):
                return {"note": f"wrong: {fault}"}
        if fault := blindness(*replies):
            return {"note": f"wrong: {fault}"}
        return self._timed(work) | {"remark": precision}

    def _requests(self, rows: Sequence[Row]) -> list[Request]:
        generate = self.workload.generates
        rank = bool(self.workload.options)
        return [Request(row, every_instruction(row), ANSWER_TOKENS, generate=generate, rank=rank) for row in rows]

    def ours(self, model: Model[Predictor]) -> Result:
        """Timed as users call it: with checking the rows, and in an evaluation with writing and scoring the answers."""
        predictor = model.answerer

        def evaluate() -> None:
            with tempfile.TemporaryDirectory(dir=self.plan.root) as output:
                described = {"name": self.case.size}
                Evaluation(self.dataset).run(predictor, Path(output), FREE, described, Ranks(predictor.device))

        def predict() -> None:
            model.predict(self.records, max_tokens=ANSWER_TOKENS)

        work = evaluate if self.case.kind == "evaluation" else predict
        if self.on_gpu:
            predictor.warm_up()
        for _ in range(GPU_WARMUP if self.on_gpu else 1):  # So that the check sees the graphs that are timed.
            work()
        replies = [_replies(predictor, self._requests(rows)) for rows in self.row_sets]
        return self._checked_and_timed(replies, predictor.precision, work)

    def our_encoder(self) -> Result:
        predictor = self.models.ours.answerer
        requests = self._requests(self.row_sets[0])

        @torch.inference_mode()
        def encode() -> None:
            for _, features, prompts in predictor.encoder_inputs(requests):
                predictor.model.encode(features, prompts)

        return self._timed(encode)

    def products(self) -> Result:
        """Each photo passes the ResNet once, and each prefix of an option the decoder."""
        predictor = self.models.ours.answerer
        size = predictor.settings.architecture
        vocabulary_size = predictor.codec.vocabulary.size
        total = 0
        for question in self.questions[0]:
            prefixes = {tuple(option[:length]) for option in question.options for length in range(len(option))}
            passes = []  # The tokens in each pass of the decoder.
            if prefixes:
                passes.append(len(prefixes))
            if self.workload.generates:
                passes += [1] * (ANSWER_TOKENS + 1)
            total += flops.resnet_flops(size, self.case.image_size)
            for prompt in question.prompts:
                source = predictor.settings.grid**2 + len(prompt)
                total += flops.encoder_flops(size, source)
                total += sum(flops.decoder_flops(size, vocabulary_size, source, count) for count in passes)
        precision = predictor.precision
        return rates.products_result(total, rates.best_tflops(predictor.device, precision), precision)

    def _loop(self, *, compiled: bool) -> PlainLoop:
        max_tokens = ANSWER_TOKENS if self.workload.generates else 0
        return PlainLoop(self.models.plain(), self.case.image_size, max_tokens, compiled=compiled)

    def eager(self) -> Result:
        return self._plain(self._eager_loop, self.expected)

    def compiled(self) -> Result:
        loop = self._loop(compiled=True)
        return self._plain(loop, [loop.answer(questions) for questions in self.questions])

    def _plain(self, loop: PlainLoop, replies: list[list[Reply]]) -> Result:
        """The plain loop stops at token ids, and its options are tokenized ahead."""
        predictor = self.models.ours.answerer

        def work() -> None:
            known = zip(self.row_sets[0], self.questions[0])
            loop.answer([plain_question(predictor, row, question.options) for row, question in known])

        return self._checked_and_timed(replies, predictor.precision, work)


def _replies(predictor: Predictor, requests: Sequence[Request]) -> list[Reply]:
    replies = []
    for _, answers in predictor.answer(requests, FREE):
        for answer in answers:
            generated = answer.hypothesis
            scores = [] if answer.option_logprobs is None else answer.option_logprobs.tolist()
            replies.append(Reply(generated.tokens, generated.logprob, scores) if generated else Reply([], 0, scores))
    return replies
