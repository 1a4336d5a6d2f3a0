"""Sets up a case's sides on the same weights and rows: the product, the two baselines, and the fp32 reference."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from bench import flops, rates
from bench.isolation import Result
from bench.plain import ofa as plain
from bench.plain.training import Baseline, Stock, TunedStock
from bench.train_cases import STOCK, TUNED_EAGER, Case
from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.sampling import mix
from mi_fast.models.ofa.batches.batch import to_device
from mi_fast.models.ofa.batches.loader import Images
from mi_fast.models.ofa.batches.packing import Example
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.training.trainee import OFATrainee
from mi_fast.models.trainee import StepData
from mi_fast.runtime.devices import select_kernels
from mi_fast.runtime.graphs import CAPTURE_LOCK, Graphed
from mi_fast.runtime.prefetch import prefetched
from mi_fast.runtime.ranks import join_ranks
from mi_fast.schema.rows import Row
from mi_fast.training import preparation
from mi_fast.training.checkpoints import Progress
from mi_fast.training.config import find_config
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.deepspeed_config import plan_deepspeed
from mi_fast.training.fast_paths import FastPaths
from mi_fast.training.flat_engine import FlatEngine
from mi_fast.training.monitor import Monitor, StepFacts

REFERENCE_SAMPLES_A_PASS = 4
PLANNED_STEPS = 3000  # A real run's length, for which the shapes of its CUDA graphs are chosen.
PADDING_MULTIPLES = {"cuda": (32, 8), "cpu": (1, 1)}  # Of prompts and targets. A CPU has no graphs to share.


class Job(NamedTuple):
    case: Case
    model: Path
    data: Path
    warmup: int
    runs: int
    checks: bool

    @property
    def timed_steps(self) -> range:
        return range(1 + self.warmup, 1 + self.warmup + self.runs)


class Outcome(NamedTuple):
    loss: float  # The mean over the target tokens.
    norm: float | None  # Of the gradient.


class Setup:
    """What `mi-fast train` does before it builds the model."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.ranks = join_ranks()
        self.device = self.ranks.device
        config = job.case.config(job.model, job.data, max(PLANNED_STEPS, job.timed_steps.stop))
        deepspeed_file = find_config(f"zero{job.case.zero}", ".json")
        self.plan, self.config = plan_deepspeed(deepspeed_file, config, self.device, ranks=1)
        self.bundle: Bundle = read_model(config.model).overridden(
            image_size=config.image_size, missing_image=config.missing_image
        )
        self.curriculum = Curriculum(self.config, {}, task_names=False)
        (self.stage,) = self.curriculum.stages
        self.placement = preparation.make_placement(self.config, self.plan, self.ranks)

    def trainee(self, **keys: str) -> OFATrainee:
        config = self.config.model_copy(update=keys)
        return OFATrainee(self.bundle, config, self.curriculum, self.placement)


@dataclass
class PlainData:
    """The loader's rows, as the plain OFA takes them."""

    setup: Setup

    def __post_init__(self) -> None:
        self._loader = self.setup.trainee(decoder="pillow").loader

    def rows(self, step: int) -> list[Row]:
        stage = self.setup.stage
        return [self._loader.dataset[stage.mixture.row(position)] for position in stage.positions(step)]

    def examples(self, step: int) -> list[Example]:
        examples = []
        for position, row in zip(self.setup.stage.positions(step), self.rows(step)):
            has_no_patches = self._loader.omit_missing_images and not row.image
            image = -1 if has_no_patches else 0
            examples.append(self._loader.example(row, position, image, (1, 1)))  # No boxes, so any size will do.
        return examples

    def median_step(self) -> int:
        """The timed step whose padded batch is of the median size."""

        def longest_prompt(step: int) -> int:
            return max(len(example.prompt) for example in self.examples(step))

        steps = sorted(self.setup.job.timed_steps, key=longest_prompt)
        return steps[(len(steps) - 1) // 2]

    def batch(self, step: int) -> plain.Batch:
        loader = self._loader
        device = self.setup.device
        rows = self.rows(step)
        examples = self.examples(step)
        images = Images(rows, PillowDecoder(loader.decoder.side, torch.device("cpu")))
        prompt_multiple, target_multiple = PADDING_MULTIPLES[device.type]
        prompts = plain.padded([example.prompt for example in examples], prompt_multiple)
        has_patches = torch.tensor([example.image >= 0 for example in examples])
        batch = plain.Batch(
            images=images.pixels[[images.find(row)[0] for row in rows]],
            prompts=prompts,
            targets=plain.padded([example.target for example in examples], target_multiple),
            visible=plain.visible_keys(prompts, loader.grid**2, has_patches),
        )
        return to_device(batch, device)


def _loss_and_norm(model: plain.PlainOFA, batch: plain.Batch, smoothing: float) -> Outcome:
    model.zero_grad()
    tokens = int((batch.targets != plain.PAD).sum())
    loss = 0.0
    for first in range(0, len(batch.images), REFERENCE_SAMPLES_A_PASS):
        rows = slice(first, first + REFERENCE_SAMPLES_A_PASS)
        visible = None if batch.visible is None else batch.visible[rows]
        chunk = plain.Batch(batch.images[rows], batch.prompts[rows], batch.targets[rows], visible)
        part = model(chunk, smoothing) / tokens
        loss += part.item()
        if part.requires_grad:
            part.backward()
    squares = [p.grad.double().square().sum().item() for p in model.parameters() if p.grad is not None]
    return Outcome(loss, sum(squares) ** 0.5 if squares else None)


def _step_flops(data: PlainData, step: int) -> int:
    """The least that the step needs: no padding, and one ResNet pass for all its black pictures."""
    settings = data.setup.bundle.settings
    size = settings.architecture
    vocabulary_size = data.setup.bundle.vocabulary.size
    examples = data.examples(step)
    pictures = {row.image for row, example in zip(data.rows(step), examples) if example.image >= 0}
    forward = len(pictures) * flops.resnet_flops(size, settings.image_size)
    for example in examples:
        source = len(example.prompt) + (settings.grid**2 if example.image >= 0 else 0)
        forward += flops.encoder_flops(size, source)
        forward += flops.decoder_flops(size, vocabulary_size, source, len(example.target))
    return 3 * forward  # The backward pass has two products for each.


def reference(job: Job) -> Result:
    """What every side must give on the median step, from the eager plain OFA in fp32."""
    setup = Setup(job)
    data = PlainData(setup)
    config = setup.config
    peak_tflops = rates.best_tflops(setup.device, config.precision)
    step = data.median_step()
    batch = data.batch(step)
    torch.backends.cudnn.allow_tf32 = False
    model = plain.PlainOFA(setup.bundle.weights, setup.device, torch.float32)
    model.requires_grad_(not config.lora_rank)  # It has no adapters, so only the loss can be compared then.
    trains_all = not (config.lora_rank or config.freeze_resnet)
    model.encoder.embed_images.requires_grad_(trains_all)
    negatives = batch._replace(images=batch.images.bitwise_not())
    return {
        "step": step,
        "outcomes": [_loss_and_norm(model, own, config.label_smoothing) for own in (batch, negatives)],
        "step_flops": sum(_step_flops(data, timed) for timed in job.timed_steps) / job.runs if trains_all else None,
        "peak_tflops": peak_tflops,
        "precision": config.precision,
    }


class Ours:
    """The product's loader, prefetching, engine and monitor, called as its training loop calls them."""

    def __init__(self, setup: Setup, checked_step: int) -> None:
        self.config = setup.config
        self.device = setup.device
        self._stage = setup.stage
        select_kernels(self.config.kernels, self.device)
        trainee = setup.trainee()
        setup.bundle = replace(setup.bundle, weights={})
        self._loader = trainee.loader
        paths = FastPaths(self.config, setup.ranks)
        paths.prove_kernels(trainee)
        self._engine = preparation.make_engine(self.config, setup.plan, trainee, setup.placement, paths.prove_graphs)
        self.model = self._engine.model
        self.optimizer = self._engine.optimizer
        self.decoder = type(self._loader.decoder).__name__
        self._filler = self._loader.synthetic()
        self._checked_step = checked_step
        self._monitor = Monitor(Progress(), log=None, scales_loss=self.config.precision == "fp16")
        self._steps = prefetched(self._load, range(1 << 31), self.device)
        self.waits_s: list[float] = []

    def _load(self, step: int) -> StepData:
        first = step * self.config.batch_size  # Past the last timed step too, so that the prefetching never idles.
        return self._loader.step(self._stage.mixture, range(first, first + self.config.batch_size))

    def _update(self, data: StepData) -> Tensor:
        return self._engine.step(data.batches, len(data.batches), data.tokens, self._filler)

    def step(self) -> None:
        started = time.perf_counter()
        data = next(self._steps)
        self.waits_s.append(time.perf_counter() - started)
        step = len(self.waits_s)
        torch.manual_seed(mix(self.config.seed, step, 0))
        facts = StepFacts(
            step=step,
            samples=len(data.places),
            tokens=data.tokens,
            lr=self.config.lr,
            wait_s=self.waits_s[-1],
            places=data.places,
            is_logged=False,
        )
        self._monitor.add(facts, self._update(data))

    def step_without_dropout(self, *, negatives: bool) -> Sequence[Tensor]:
        """Also without a graph, which would keep the dropout that it was captured with."""
        with CAPTURE_LOCK:  # The prefetching thread holds it while it uses the loader.
            self._checked = self._load(self._checked_step)
        if negatives:
            for batch in self._checked.batches:
                batch.images.bitwise_not_()
        engine = self._engine
        graphs = engine.graphs if isinstance(engine, FlatEngine) else None
        self._release_graphs()
        self._use_graphs(None)
        self.model.eval()
        loss, norm, skipped = self._update(self._checked)
        while skipped and self.config.precision == "fp16" and engine.loss_scale > 1:  # The scale is finding its level.
            loss, norm, skipped = self._update(self._checked)
        self.model.train()
        self._use_graphs(graphs)
        return loss, norm

    def _release_graphs(self) -> None:
        """A pass beside them would need its memory twice. The next step captures them again."""
        if isinstance(self._engine, FlatEngine) and self._engine.graphs:
            self._engine.graphs.release()

    def _use_graphs(self, graphs: Graphed | None) -> None:
        if isinstance(self._engine, FlatEngine):
            self._engine.graphs = graphs

    @property
    def graphs(self) -> int:
        return self._engine.graphs.count if isinstance(self._engine, FlatEngine) and self._engine.graphs else 0

    def forward(self) -> Tensor:
        return self.model(self._checked.batches[0], self.config.label_smoothing)

    def close(self) -> None:
        self._steps.close()
        self._release_graphs()


def baseline(setup: Setup, side: str, step: int) -> Baseline:
    kind = Stock if side == STOCK else TunedStock
    batch = PlainData(setup).batch(step)
    weights = setup.bundle.weights
    setup.bundle = replace(setup.bundle, weights={})
    is_eager = side == TUNED_EAGER or setup.job.case.baselines == "eager"
    return kind(weights, batch, setup.config, compiled=not is_eager)
