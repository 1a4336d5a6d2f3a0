"""The vocabulary of a model from scratch, learnt from its rows."""

from collections.abc import Iterator

from mi_fast.data.training_rows import TrainingRows
from mi_fast.models.ofa.tokens.row_texts import row_texts
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.models.training_keys import TraineeKeys

_DEFAULT_BPE_SIZE = 8000
_BPE_ROWS = 50_000


def train_vocabulary(keys: TraineeKeys, rows: TrainingRows, codes: int, bins: int) -> Vocabulary:
    return Vocabulary.train(_texts(rows), keys.bpe_size or _DEFAULT_BPE_SIZE, codes, bins)


def _texts(rows: TrainingRows) -> Iterator[str]:
    for number, index in enumerate(rows.sample(_BPE_ROWS)):
        yield from row_texts(rows.dataset[index], number)
