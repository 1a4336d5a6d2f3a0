"""Self-attention with a learned bias, forward and backward: ours against the libraries.

    python bench/attention.py [--quick] [--json FILE]

Each result is checked against plain fp32 attention before it is timed. FLOPs are counted as 14 * heads * width * the
sum of squared lengths: two products forward and five backward. Libraries get a padded batch; ours gets a packed one.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.util import find_spec
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench import timing
from bench.ops import noting_failure
from mi_fast.kernels import backend
from mi_fast.kernels.attention import self_attention
from mi_fast.kernels.segments import Segments
from mi_fast.runtime.console import print_table

TOLERANCES = {torch.bfloat16: 2e-2, torch.float32: 1e-5}
FLEX_TILES = {"fwd_BLOCK_M": 64, "fwd_BLOCK_N": 64, "fwd_num_stages": 2}  # Faster than its defaults on an H100.

Attend = Callable[[Tensor, Tensor], Tensor]
"""(qkv [B, L, 3, H, D], bias [H, L, L]) to [B, L, H, D]; when packed, [B, L] is one axis of tokens."""


@dataclass(frozen=True)
class Problem:
    lengths: list[int]
    heads: int
    width: int
    device: torch.device

    def __str__(self) -> str:
        lengths = f"{min(self.lengths)}..{self.side}" if self.ragged else self.side
        return f"{len(self.lengths)} x {lengths}, {self.heads} heads of {self.width}"

    @property
    def side(self) -> int:
        return max(self.lengths)

    @property
    def ragged(self) -> bool:
        return min(self.lengths) < self.side

    @property
    def scale(self) -> float:
        return (2 * self.width) ** -0.5

    @property
    def flops(self) -> int:
        return 14 * self.heads * self.width * sum(length**2 for length in self.lengths)

    @cached_property
    def valid(self) -> Tensor:
        return (torch.arange(self.side) < torch.tensor(self.lengths)[:, None]).to(self.device)

    def packed(self, padded: Tensor) -> Tensor:
        """[B, L, ...] to [tokens, ...]."""
        return torch.cat([sample[:length] for sample, length in zip(padded, self.lengths)])

    def batch_bias(self, bias: Tensor) -> Tensor:
        """[B, H, L, L], with the padding masked."""
        if self.ragged:
            return torch.where(self.valid[:, None, None], bias, -torch.inf)
        return bias.expand(len(self.lengths), -1, -1, -1)


def problems(device: torch.device) -> list[Problem]:
    if device.type != "cuda":
        return [
            Problem([64] * 16, heads=4, width=32, device=device),
            Problem([256, 64, 200, 130], heads=4, width=64, device=device),
        ]
    batches = [
        [640] * 32,
        [640] * 8,
        [1024] * 16,
        [320] * 32,
        [640 - 2 * sample for sample in range(32)],
        [640, 96] * 16,
    ]
    of_ofa_large = [Problem(lengths, heads=16, width=64, device=device) for lengths in batches]
    of_ofa_huge = Problem([640] * 16, heads=16, width=80, device=device)
    return [*of_ofa_large, of_ofa_huge]


def _heads_first(qkv: Tensor) -> tuple[Tensor, ...]:
    return tuple(part.transpose(1, 2) for part in qkv.unbind(2))


def ours(problem: Problem) -> Attend:
    starts = torch.tensor([0, *accumulate(problem.lengths)], dtype=torch.int32, device=problem.device)
    segments = Segments(starts, offsets=None, longest=problem.side)
    return lambda qkv, bias: self_attention(qkv, bias, segments, problem.scale)


def eager(problem: Problem) -> Attend:
    def attend(qkv: Tensor, bias: Tensor) -> Tensor:
        q, k, v = _heads_first(qkv)
        weights = ((q * problem.scale) @ k.mT + problem.batch_bias(bias)).softmax(-1)
        return (weights @ v).transpose(1, 2)

    return attend


def sdpa(problem: Problem) -> Attend:
    def attend(qkv: Tensor, bias: Tensor) -> Tensor:
        q, k, v = _heads_first(qkv)
        return F.scaled_dot_product_attention(q, k, v, problem.batch_bias(bias), scale=problem.scale).transpose(1, 2)

    return attend


def flex(problem: Problem) -> Attend:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def both_exist(sample: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (query < lengths[sample]) & (key < lengths[sample])

    lengths = torch.tensor(problem.lengths, device=problem.device)
    side = problem.side
    mask = create_block_mask(both_exist, len(lengths), None, side, side, problem.device) if problem.ragged else None

    def attend(qkv: Tensor, bias: Tensor) -> Tensor:
        def add_bias(score: Tensor, sample: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return score + bias[head, query, key]

        q, k, v = _heads_first(qkv)
        options: Any = FLEX_TILES
        return flex_attention(q, k, v, add_bias, mask, problem.scale, kernel_options=options).transpose(1, 2)

    torch.compiler.reset()  # Each shape gets code of its own, however many came before.
    return torch.compile(attend, dynamic=False, fullgraph=True)


def xformers(problem: Problem) -> Attend:
    from xformers.ops import memory_efficient_attention

    return lambda qkv, bias: memory_efficient_attention(*qkv.unbind(2), problem.batch_bias(bias), scale=problem.scale)


def flash_attn(problem: Problem) -> Attend:
    from flash_attn import flash_attn_qkvpacked_func

    return lambda qkv, bias: flash_attn_qkvpacked_func(qkv, softmax_scale=problem.scale)


def cudnn(problem: Problem) -> Attend:
    def attend(qkv: Tensor, bias: Tensor) -> Tensor:
        q, k, v = _heads_first(qkv)
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, scale=problem.scale).transpose(1, 2)

    return attend


@dataclass(frozen=True)
class Contender:
    name: str
    build: Callable[[Problem], Attend]
    package: str | None = None
    gpu_only: bool = False
    has_bias: bool = True

    def obstacle(self, problem: Problem) -> str | None:
        if self.package and find_spec(self.package) is None:
            return "not installed"
        if self.gpu_only and problem.device.type != "cuda":
            return "needs a GPU"
        if problem.ragged and not self.has_bias:
            return "a ceiling only at equal lengths"
        return None


OURS = Contender("ours", ours)
FLEX = Contender("FlexAttention, tuned", flex, gpu_only=True)
PEERS = [
    FLEX,
    Contender("eager", eager),
    Contender("SDPA", sdpa),
    Contender("xformers", xformers, "xformers", gpu_only=True),
    Contender("flash-attn, no bias", flash_attn, "flash_attn", gpu_only=True, has_bias=False),
    Contender("cuDNN, no bias", cudnn, gpu_only=True, has_bias=False),
]


def forward_and_backward(attend: Attend, qkv: Tensor, bias: Tensor, dout: Tensor) -> list[Tensor]:
    """The output, and the gradients of qkv and, if it takes one, of the bias."""
    out = attend(qkv, bias)
    leaves = (qkv, bias) if bias.requires_grad else (qkv,)
    return [out.detach(), *torch.autograd.grad(out, leaves, dout)]


def run(contender: Contender, problem: Problem, runs: int) -> dict[str, Any]:
    device = problem.device
    valid = problem.valid
    packed = contender is OURS
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    torch.manual_seed(0)
    qkv = torch.randn(*valid.shape, 3, problem.heads, problem.width, device=device, dtype=dtype)
    bias = torch.randn(problem.heads, problem.side, problem.side, device=device, dtype=dtype)
    if not contender.has_bias:
        bias.zero_()
    dout = torch.randn_like(qkv[:, :, 0]) * valid[:, :, None, None]

    def prepare(qkv: Tensor, dout: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        return (
            qkv.to(dtype, copy=True).requires_grad_(),
            bias.to(dtype, copy=True).requires_grad_(contender.has_bias),
            dout.to(dtype),
        )

    def without_padding(results: list[Tensor]) -> list[Tensor]:
        out, dqkv, *dbias = results
        return [problem.packed(out), problem.packed(dqkv), *dbias]

    exact = without_padding(forward_and_backward(eager(problem), *prepare(qkv, dout, torch.float32)))
    attend = contender.build(problem)
    inputs = prepare(problem.packed(qkv), problem.packed(dout), dtype) if packed else prepare(qkv, dout, dtype)

    def work() -> list[Tensor]:
        return forward_and_backward(attend, *inputs)

    results = work() if packed else without_padding(work())
    error = torch.stack([(got - want).norm() / want.norm() for got, want in zip(results, exact)]).max().item()
    if not error <= TOLERANCES[dtype]:
        return {"note": f"wrong: relative error {error:.1e}"}
    peak_mb = timing.peak_megabytes(work, device)
    time = timing.measure(timing.graphed(work, device), device, runs=runs)
    return {**asdict(time), "tflops": problem.flops / time.median_ms / 1e9, "peak_mb": peak_mb, "error": error}


def attempt(contender: Contender, problem: Problem, runs: int) -> dict[str, Any]:
    if obstacle := contender.obstacle(problem):
        return {"note": obstacle}
    return noting_failure(lambda: run(contender, problem, runs))


def cells(row: dict[str, Any], ours_ms: float | None) -> list[str]:
    if "note" in row:
        return [row["name"], *[""] * 5, row["note"]]
    time = timing.Timing(row["median_ms"], row["spread_ms"], row["runs"])
    peak = "" if row["peak_mb"] is None else f"{row['peak_mb']:.0f}"
    ratio = f"{time.median_ms / ours_ms:.2f}" if ours_ms else ""
    return [row["name"], str(time), ratio, f"{row['tflops']:.3g}", peak, f"{row['error']:.1e}", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, help="also write the results to this file, after each row")
    parser.add_argument("--quick", action="store_true", help="only the first problem, against FlexAttention")
    parser.add_argument("--runs", type=int, default=20, help="timed runs of each contender")
    arguments = parser.parse_args()
    device = timing.default_device()
    print(f"{timing.environment_line(device)}\nOurs runs its {backend.choose('self_attention', device)} back end.\n")
    chosen = problems(device)[:1] if arguments.quick else problems(device)
    contenders = [OURS, FLEX] if arguments.quick else [OURS, *PEERS]
    rows: list[dict[str, Any]] = []
    for problem in chosen:
        for contender in contenders:
            rows.append({"problem": str(problem), "name": contender.name} | attempt(contender, problem, arguments.runs))
            if arguments.json:
                timing.save(arguments.json, device, rows)
        table = rows[-len(contenders) :]
        columns = "", "ms", "time / ours", "TFLOP/s", "peak MB", "error", ""
        ours_ms = table[0].get("median_ms")
        print_table(columns, [cells(row, ours_ms) for row in table], str(problem))
    # A peer that cannot run is a finding; ours is a fault.
    if faults := [row for row in rows if row["name"] == OURS.name and "note" in row]:
        sys.exit("\n".join(f"{row['problem']}, ours: {row['note']}" for row in faults))


if __name__ == "__main__":
    main()
