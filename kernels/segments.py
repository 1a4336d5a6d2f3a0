"""Sequences that lie end to end in one tensor."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mi_fast.kernels.checks import expect


@dataclass(frozen=True)
class Segments:
    """Segment b owns rows starts[b]:starts[b + 1]. It may be empty, and rows past starts[-1] are padding."""

    starts: Tensor
    """int32 [B + 1], rising from 0."""
    offsets: Tensor | None
    """int32 [B]: the bias index of each segment's first row. None stands for zeros."""
    longest: int
    """An upper bound on the lengths, known to the host."""

    def __post_init__(self) -> None:
        expect("starts", self.starts, (None,), torch.int32)
        if self.count < 1:
            raise ValueError("starts must describe at least one segment")
        if self.offsets is not None:
            expect("offsets", self.offsets, (self.count,), torch.int32)
        if self.longest < 0:
            raise ValueError(f"longest must not be negative, but is {self.longest}")

    @property
    def count(self) -> int:
        return len(self.starts) - 1


@dataclass(frozen=True)
class Pattern:
    """How attention pairs packed queries with packed keys: all that it takes but q, k, v and the bias."""

    queries: Segments
    keys: Segments
    bias_rows: Tensor | None
    """int32 [query rows]: each query's row of the bias. None in self-attention, where it is the key's bias index."""
    scale: float
    causal: bool


def padded_rows(segments: Segments) -> tuple[Tensor, Tensor]:
    """The row of each position (long [B, longest]; 0 past a segment's end), and which positions exist."""
    rows = segments.starts[:-1, None] + torch.arange(segments.longest, device=segments.starts.device)
    valid = rows < segments.starts[1:, None]
    return rows * valid, valid


def packed_slots(segments: Segments, rows: int) -> tuple[Tensor, Tensor]:
    """The inverse of `padded_rows`: each row's place in the flat [B * longest], and which rows are not padding."""
    starts = segments.starts.long()
    row = torch.arange(rows, device=starts.device)
    segment = torch.searchsorted(starts, row, right=True) - 1
    valid = segment < segments.count
    slots = segment * segments.longest + row - starts[segment]
    return slots * valid, valid
