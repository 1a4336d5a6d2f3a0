"""One id space: byte-level BPE text, then image codes, then location bins."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from mi_fast import _native
from mi_fast.runtime.errors import UserError, brief

BOS, PAD, EOS, UNK = range(4)
TOKENIZER_FILES = ("vocab.json", "merges.txt")
_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
_NOT_TEXT = re.compile(r"<(code|bin)_\d+>")


def _byte_level(model: models.Model) -> Tokenizer:
    # No token is registered as special, so `</s>` in a user's text is spelt out like any other characters.
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


class Vocabulary:
    """`codes` and `bins` are how many of each follow the text's tokens."""

    def __init__(self, bpe: models.Model, codes: int, bins: int) -> None:
        self._tokenizer = _byte_level(bpe)
        self.codes = codes
        self.bins = bins
        self.first_code = self._tokenizer.get_vocab_size()
        self.first_bin = self.first_code + codes
        self.size = self.first_bin + bins

    @classmethod
    def read(cls, folder: Path, codes: int, bins: int) -> "Vocabulary":
        vocab_path, merges_path = (folder / name for name in TOKENIZER_FILES)
        for path in (vocab_path, merges_path):
            if not path.is_file():
                raise UserError(f"{path}: no such file; a tokenizer is {' and '.join(TOKENIZER_FILES)}")
        try:
            ids, merges = models.BPE.read_file(str(vocab_path), str(merges_path))
            ids = {token: index for token, index in ids.items() if not _NOT_TEXT.fullmatch(token)}
            bpe = models.BPE(ids, merges)
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{folder}: cannot read {' and '.join(TOKENIZER_FILES)}: {error}") from None
        if [ids.get(token) for token in _SPECIALS] != [BOS, PAD, EOS, UNK]:
            raise UserError(f"{vocab_path}: ids 0 to 3 must be {', '.join(_SPECIALS)}, as in facebook/bart-base")
        if not ids.keys() >= set(pre_tokenizers.ByteLevel.alphabet()):
            raise UserError(f"{vocab_path}: not a byte-level vocabulary, so some characters would be lost")
        return cls(bpe, codes, bins)

    @classmethod
    def train(cls, texts: Iterable[str], text_size: int, codes: int, bins: int) -> "Vocabulary":
        tokenizer = _byte_level(models.BPE())
        trainer = trainers.BpeTrainer(
            vocab_size=text_size,
            special_tokens=list(_SPECIALS),
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(tokenizer.model, codes, bins)

    def write(self, folder: Path) -> None:
        self._tokenizer.model.save(str(folder))

    def kind_of(self, token: int) -> Literal["text", "code", "bin"]:
        if token < self.first_code:
            return "text"
        return "code" if token < self.first_bin else "bin"

    def encode(self, text: str) -> list[int]:
        try:
            return self._tokenizer.encode_batch_fast([text])[0].ids  # Faster than `encode`, which finds offsets too.
        except (TypeError, UnicodeError):  # The library's answer to half a character, as from a Latin-1 shell.
            raise UserError(f"{brief(text)} is not valid Unicode") from None

    def token_starts(self, text: str) -> list[int]:
        """The index in `text` of the character at which each token starts."""
        return [start for start, _ in self._tokenizer.encode(text).offsets]

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids)

    def code_ids(self, codes: np.ndarray) -> list[int]:
        return _native.shift_range(codes, 0, self.first_code, self.codes).tolist()

    def codes_of(self, ids: Sequence[int]) -> np.ndarray:
        return _native.shift_range(np.array(ids, np.int32), self.first_code, 0, self.codes)
