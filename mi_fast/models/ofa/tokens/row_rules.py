"""OFA's rules for rows, as `mi-fast check` applies them."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.image_sources import find_image
from mi_fast.data.model_rules import ModelRules
from mi_fast.data.picture_survey import PictureSurvey
from mi_fast.models.ofa.tokens.boxes import BinGrid
from mi_fast.models.ofa.tokens.codec import Codec
from mi_fast.models.ofa.tokens.row_texts import row_texts
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.runtime.errors import UserError

_STAND_IN_ROWS = 20_000  # Of each split, at most.
_STAND_IN_TEXT_SIZE = 50_000
_STAND_IN_BINS = 1000


def _counting_codec(vocabulary: Vocabulary, pictures: PictureSurvey, codes_per_picture: int | None) -> Codec:
    """Gives the right lengths, but not the right bins or codes. With None for `codes_per_picture`, it refuses codes."""
    grid = BinGrid(image_size=1, span=1, bins=vocabulary.bins)
    if codes_per_picture is None:
        return Codec(vocabulary, grid)

    def blank_codes(path: str) -> np.ndarray:
        pictures.size(find_image(path))  # Raises the picture's fault, if it has one.
        return np.zeros(codes_per_picture, np.int32)

    return Codec(vocabulary, grid, image_codes=blank_codes)


def _stand_in_codec(datasets: Iterable[Dataset], pictures: PictureSurvey) -> Codec:
    """With a BPE trained on the rows themselves, so that checking needs no model."""
    texts: list[str] = []
    for dataset in datasets:
        step = len(dataset) // _STAND_IN_ROWS + 1
        for index in range(0, len(dataset), step):
            with suppress(UserError):  # The check reports it.
                texts += row_texts(dataset[index], index)
    vocabulary = Vocabulary.train(texts, text_size=_STAND_IN_TEXT_SIZE, codes=0, bins=_STAND_IN_BINS)
    return _counting_codec(vocabulary, pictures, codes_per_picture=0)


def row_rules(model: str | None) -> ModelRules:
    """Without a model, lengths are estimates, and torch is not imported."""
    if not model:
        return ModelRules(make_encoder=_stand_in_codec, has_exact_lengths=False)

    from mi_fast.models.ofa.checkpoints.sources import read_model

    bundle = read_model(model)
    vocabulary = bundle.vocabulary
    codes_per_picture = bundle.settings.code_grid**2 if vocabulary.codes else None
    return ModelRules(
        make_encoder=lambda _, pictures: _counting_codec(vocabulary, pictures, codes_per_picture),
        has_exact_lengths=True,
        instructions=bundle.instructions,
        task_names=bundle.settings.prompt_mode == "task_name",
    )
