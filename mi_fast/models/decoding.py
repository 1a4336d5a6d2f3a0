"""How answers are searched for."""

from dataclasses import dataclass
from typing import Literal, get_args

from mi_fast.runtime.errors import UserError

Mode = Literal["rank", "constrained", "free"]
MAX_BEAM = 64
MAX_TOKENS = 1023


@dataclass(frozen=True)
class Decoding:
    """`decode` matters for rows with options; other rows are always generated."""

    decode: Mode = "rank"
    beam: int = 1
    max_tokens: int | None = None  # None: each task's own limit.
    min_tokens: int = 1
    no_repeat_ngram: int = 0
    length_penalty: float = 1.0
    renormalise: bool = False  # Whether `constrained` takes each softmax over the allowed tokens only.
    sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        samples_only = (self.temperature, self.top_k, self.top_p) != (1.0, 0, 1.0)
        rules = {
            f"decode is one of {', '.join(get_args(Mode))}": self.decode in get_args(Mode),
            f"beam is 1 to {MAX_BEAM}": 1 <= self.beam <= MAX_BEAM,
            f"max_tokens is 1 to {MAX_TOKENS}": self.max_tokens is None or 1 <= self.max_tokens <= MAX_TOKENS,
            "min_tokens, no_repeat_ngram and top_k are not negative": (
                min(self.min_tokens, self.no_repeat_ngram, self.top_k) >= 0
            ),
            "temperature is above 0, and top_p is above 0 and at most 1": self.temperature > 0 and 0 < self.top_p <= 1,
            "temperature, top_k and top_p need sample": self.sample or not samples_only,
            "sampling takes a beam of 1": not self.sample or self.beam == 1,
        }
        for rule, holds in rules.items():
            if not holds:
                raise UserError(f"decoding: {rule}")
