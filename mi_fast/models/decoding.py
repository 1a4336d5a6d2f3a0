"""How answers are searched for."""

from dataclasses import dataclass
from typing import Literal, get_args

from mi_fast.runtime.errors import UserError

Mode = Literal["rank", "constrained", "free"]
MAX_BEAM = 64
MAX_TOKENS = 1023


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise UserError(f"decoding: {rule}")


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
        _require(self.decode in get_args(Mode), f"decode is one of {', '.join(get_args(Mode))}")
        _require(1 <= self.beam <= MAX_BEAM, f"beam is 1 to {MAX_BEAM}")
        _require(self.max_tokens is None or 1 <= self.max_tokens <= MAX_TOKENS, f"max_tokens is 1 to {MAX_TOKENS}")
        _require(
            min(self.min_tokens, self.no_repeat_ngram, self.top_k) >= 0,
            "min_tokens, no_repeat_ngram and top_k are not negative",
        )
        _require(
            self.temperature > 0 and 0 < self.top_p <= 1,
            "temperature is above 0, and top_p is above 0 and at most 1",
        )
        if self.sample:
            _require(self.beam == 1, "sampling takes a beam of 1")
        else:
            is_unchanged = self.temperature == 1 and self.top_k == 0 and self.top_p == 1
            _require(is_unchanged, "temperature, top_k and top_p need sample")
