"""Sets up OFA's loader for a run."""

from collections.abc import Iterator

from mi_fast.data.decoders import make_decoder
from mi_fast.data.training_rows import TrainingRows
from mi_fast.data.usable import check_ahead
from mi_fast.models.ofa.batches.cutting import Forecast
from mi_fast.models.ofa.batches.loader import Loader
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.tokens.codes import ImageCoder
from mi_fast.models.trainee import Placement
from mi_fast.models.training_keys import TraineeKeys

_ROWS_ENCODED_AHEAD = 2000
_FORECAST_ROWS = 2000


def make_loader(bundle: Bundle, keys: TraineeKeys, rows: TrainingRows, placement: Placement) -> Loader:
    """Refuses data of which a sample cannot be encoded."""
    settings = bundle.settings
    ranks = placement.ranks
    coder = ImageCoder(bundle.vqgan, settings.code_grid, ranks.device).encode if bundle.vqgan else None
    codec = bundle.codec(coder, keys.max_prompt_tokens)
    check_ahead((rows.dataset[index] for index in rows.sample(_ROWS_ENCODED_AHEAD)), codec)

    loader = Loader(
        rows.dataset,
        codec,
        make_decoder(keys.decoder, settings.image_size, ranks.device),
        grid=settings.grid,
        seed=keys.seed,
        micro_batch=placement.micro_batch,
        rank=ranks.rank,
        ranks=ranks.count,
        templates_per_task=keys.templates_per_task,
        shuffle_options=keys.shuffle_options,
        omit_missing_images=settings.missing_image == "omit",
        variant=settings.variant,
    )
    cutter = loader.cutter
    cutter.share_images = keys.batchnorm == "frozen"  # Live statistics must count a picture once for each row.
    if placement.is_partitioned:  # Then every pass goes through the ResNet, and through the image codes' positions.
        cutter.least = cutter.least._replace(images=1, has_image_targets=bundle.vqgan is not None)
    if placement.plans_passes:
        cutter.forecasts = list(_forecasts(loader, rows, placement.rows_per_step))
    return loader


def _forecasts(loader: Loader, rows: TrainingRows, rows_per_step: int) -> Iterator[Forecast]:
    for stage in rows.stages:
        positions = range(min(len(stage.mixture), stage.samples, _FORECAST_ROWS))
        if examples := loader.preview(stage.mixture, positions):
            yield Forecast(examples, rows_per_step=rows_per_step, steps=stage.steps)
