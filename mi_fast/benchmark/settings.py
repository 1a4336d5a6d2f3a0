"""The settings that decide which rows a build writes. The manifest keeps them."""

from dataclasses import dataclass

from mi_fast.runtime.errors import UserError


@dataclass(frozen=True)
class Settings:
    cap: int | None  # The most rows of a training task, train and valid together.
    test_cap: int | None  # The most rows of a held-out task.
    valid_fraction: float  # The share of photos whose rows go to valid/.
    seed: int
    keep_overlap: bool  # Whether training keeps its rows on photos that held-out tasks use.
    train_splits_only: bool = False  # Whether the datasets' own splits for evaluation stay out of training.

    def __post_init__(self) -> None:
        for name, cap in (("cap", self.cap), ("test_cap", self.test_cap)):
            if cap is not None and cap < 1:
                raise UserError(f"{name}={cap} would keep no row; give 1 or more")
        if not 0 <= self.valid_fraction < 1:
            raise UserError(f"valid_fraction={self.valid_fraction} must be at least 0 and below 1")
