"""From the settings to a model, a loader and an engine that are ready for the first step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from mi_fast.data.check import row_texts
from mi_fast.data.decoders import make_decoder
from mi_fast.data.pictures import ImageError
from mi_fast.data.usable import check_ahead
from mi_fast.models.ofa.batches.buckets import GRAPH_LIMIT
from mi_fast.models.ofa.batches.cutting import Forecast
from mi_fast.models.ofa.batches.loader import Loader
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.layouts import from_fairseq
from mi_fast.models.ofa.checkpoints.scratch import scratch_bundle
from mi_fast.models.ofa.checkpoints.sources import find_tokenizer
from mi_fast.models.ofa.network.architecture import Architecture, Settings
from mi_fast.models.ofa.network.encoder import EncoderLayer
from mi_fast.models.ofa.network.layers import Dropping, Layer, Projection
from mi_fast.models.ofa.network.lora import add_adapters
from mi_fast.models.ofa.network.ofa import OFA
from mi_fast.models.ofa.tokens.codec import Codec
from mi_fast.models.ofa.tokens.codes import ImageCoder
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.models.ofa.tokens.vqgan import VQGAN
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, counted
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.curriculum import Curriculum, spread
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.engine import Engine
from mi_fast.training.flat_engine import FlatEngine
from mi_fast.training.memory import capture_planned_graphs, settle_token_budget
from mi_fast.training.partitioned_engine import PartitionedEngine

_DEFAULT_MICRO_BATCH = {"cuda": 32, "cpu": 8}
_DEFAULT_BPE_SIZE = 8000
_BPE_ROWS = 50_000
_ROWS_ENCODED_AHEAD = 2000
_FORECAST_ROWS = 2000
_CALIBRATION_ROWS = 32


def _sample(curriculum: Curriculum, count: int) -> list[int]:
    tasks = curriculum.rows_by_task.values()
    return [index for rows in tasks for index in spread(rows, -(-count // len(tasks)))]


def _texts(curriculum: Curriculum) -> Iterator[str]:
    for number, index in enumerate(_sample(curriculum, _BPE_ROWS)):
        yield from row_texts(curriculum.dataset[index], number)


def train_vocabulary(config: TrainConfig, curriculum: Curriculum, codes: int, bins: int) -> Vocabulary:
    return Vocabulary.train(_texts(curriculum), config.bpe_size or _DEFAULT_BPE_SIZE, codes, bins)


def start_from_scratch(size: Architecture, config: TrainConfig, curriculum: Curriculum) -> Bundle:
    vqgan = VQGAN.read(config.vqgan) if config.vqgan else None
    codes, bins = vqgan.codes if vqgan else 0, config.bins or Settings.bins
    if config.tokenizer:
        vocabulary = Vocabulary.read(find_tokenizer(config.tokenizer), codes, bins)
    else:
        vocabulary = train_vocabulary(config, curriculum, codes, bins)
    side = config.image_size or Settings.image_size
    settings = Settings(size, image_size=side, bin_span=config.bin_span or side, bins=bins, codes=codes)
    return replace(scratch_bundle(settings, vocabulary, config.seed), vqgan=vqgan)


def uses_graphs(config: TrainConfig, plan: DeepSpeedPlan, device: torch.device) -> bool:
    """Padding would change live statistics, and recomputation reads the generator's state, which a capture forbids."""
    is_possible = plan.stage < 3 and config.batchnorm == "frozen" and not config.activation_checkpointing
    return config.cuda_graphs and device.type == "cuda" and is_possible


def make_loader(
    config: TrainConfig, plan: DeepSpeedPlan, bundle: Bundle, curriculum: Curriculum, ranks: Ranks
) -> Loader:
    settings, device = bundle.settings, ranks.device
    coder = ImageCoder(bundle.vqgan, settings.code_grid, device).encode if bundle.vqgan else None
    codec = Codec(bundle.vocabulary, bundle.bin_grid, coder, config.max_prompt_tokens)
    check_ahead((curriculum.dataset[index] for index in _sample(curriculum, _ROWS_ENCODED_AHEAD)), codec)

    share = math.ceil(config.batch_size / ranks.count)
    most_rows = share if config.micro_batch == "auto" and device.type == "cuda" else _DEFAULT_MICRO_BATCH[device.type]
    if isinstance(config.micro_batch, int):
        most_rows = config.micro_batch
    loader = Loader(
        curriculum.dataset,
        codec,
        make_decoder(config.decoder, settings.image_size, device),
        grid=settings.grid,
        seed=config.seed,
        micro_batch=min(most_rows, share),
        rank=ranks.rank,
        ranks=ranks.count,
        templates_per_task=config.templates_per_task,
        shuffle_options=config.shuffle_options,
        omit_missing_images=settings.missing_image == "omit",
    )
    cutter = loader.cutter
    cutter.share_images = config.batchnorm == "frozen"
    if plan.stage == 3:  # All ranks must use the same weights.
        cutter.least = cutter.least._replace(images=1, has_image_targets=bundle.vqgan is not None)
    if device.type == "cuda" or uses_graphs(config, plan, device):
        cutter.forecasts = list(_forecasts(loader, curriculum, share))
    return loader


def _forecasts(loader: Loader, curriculum: Curriculum, share: int) -> Iterator[Forecast]:
    for stage in curriculum.stages:
        positions = range(min(len(stage.mixture), stage.samples, _FORECAST_ROWS))
        if examples := loader.preview(stage.mixture, positions):
            yield Forecast(examples, rows_per_step=share, steps=stage.steps)


def calibrate(model: OFA, loader: Loader, curriculum: Curriculum) -> None:
    """New weights get their BatchNorm statistics from the same few pictures on every rank."""
    rows = (curriculum.dataset[index] for index in _sample(curriculum, 8 * _CALIBRATION_ROWS))
    keys = list(dict.fromkeys(row.image for row in rows if row.image))
    opened = loader.decoder.open(keys[:: max(len(keys) // _CALIBRATION_ROWS, 1)][:_CALIBRATION_ROWS])
    pixels, _ = loader.decoder.decode([picture for picture in opened if not isinstance(picture, ImageError)])
    # Noise keeps the variances away from 0, however few or plain the pictures are.
    shape = max(len(pixels) // 8, 2), *pixels.shape[1:]
    noise = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    model.resnet.to(pixels.device).calibrate(torch.cat([pixels, noise.to(pixels.device)]))
    model.resnet.cpu()


def make_model(config: TrainConfig, bundle: Bundle) -> OFA:
    model = bundle.build()
    if config.lora_rank:
        torch.manual_seed(config.seed)
        add_adapters(model, config.lora_rank, config.lora_scale)
        if any(".lora_" in name for name in bundle.weights):
            adapters = [name for name in model.state_dict() if ".lora_" in name]
            model.load_state_dict(from_fairseq(bundle.weights, adapters, 0), strict=False)
    if config.freeze_resnet:
        model.resnet.requires_grad_(False)
    model.resnet.live_statistics = config.batchnorm == "live"
    model.resnet.recompute = config.activation_checkpointing
    for module in model.parts(Dropping):
        module.dropout = config.dropout
    for layer in model.parts(Layer):
        layer.recompute = config.activation_checkpointing
        for projection in layer.modules() if isinstance(layer, EncoderLayer) else ():
            if isinstance(projection, Projection):
                projection.use_fp8 = config.fp8
    return model.train()


def _prime(engine: Engine, loader: Loader) -> int:
    """Returns how many bytes of a GPU the step's end borrowed."""
    if engine.ranks.device.type != "cuda":
        engine.prime(loader.synthetic())
        return 0
    torch.cuda.reset_peak_memory_stats()
    engine.prime(loader.synthetic())
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def make_engine(
    config: TrainConfig,
    plan: DeepSpeedPlan,
    model: OFA,
    loader: Loader,
    ranks: Ranks,
    prove_graphs: Callable[[Engine, Loader], None] | None = None,
) -> Engine:
    """Also settles the loader's token budget and buckets, and captures their graphs."""
    on_gpu = ranks.device.type == "cuda"
    if config.fp8 and on_gpu and torch.cuda.get_device_capability() < (8, 9):
        raise UserError(f"fp8=true needs a GPU of sm_89 or later, and this is a {torch.cuda.get_device_name()}")
    engine: Engine
    if plan.stage == 3:
        engine = PartitionedEngine(model, config, plan, ranks)
    else:
        graph_limit = GRAPH_LIMIT if uses_graphs(config, plan, ranks.device) else 0
        engine = FlatEngine(model, config, plan, ranks, graph_limit)
    step_end_bytes = _prime(engine, loader)
    if prove_graphs:
        prove_graphs(engine, loader)

    cutter = loader.cutter
    passes = f"micro-batch {cutter.most_rows}"
    if on_gpu:
        settle_token_budget(engine, loader, step_end_bytes)
        passes += f" within {cutter.token_budget:,.0f} tokens"
    if isinstance(engine, FlatEngine) and engine.graphs:
        capture_planned_graphs(engine.graphs, loader)
        passes += f", {counted(engine.graphs.count, 'CUDA graph')}"

    trained = sum(shape.numel() for shape in engine.shapes.values())
    say(
        f"Training {trained:,} parameters on {ranks.count} x {ranks.device.type} in {config.precision} under "
        f"ZeRO-{plan.stage}: batch {config.batch_size}, {passes}."
    )
    return engine
