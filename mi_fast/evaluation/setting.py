"""What a command that measures a model has in hand once it has loaded everything."""

from dataclasses import dataclass

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.evaluation.descriptions import Description
from mi_fast.evaluation.origin import FindOrigin
from mi_fast.models.answerer import Answerer
from mi_fast.runtime.ranks import Ranks


@dataclass(frozen=True, kw_only=True)
class Setting:
    answerer: Answerer
    model: Description  # Names the weights, and tells them from others.
    dataset: Dataset
    rows: np.ndarray  # Sorted indices of `dataset`.
    origin_of: FindOrigin
    ranks: Ranks
