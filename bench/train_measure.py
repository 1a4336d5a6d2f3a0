"""Checks one side of a training case, then measures it."""

import time
from collections.abc import Sequence
from dataclasses import asdict

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from bench import timing
from bench.isolation import Result, resident_megabytes
from bench.plain.training import Baseline
from bench.reporting import UNCHECKED
from bench.train_cases import OURS
from bench.train_sides import Job, Ours, Outcome, Setup, baseline
from mi_fast.data.decoders import DaliDecoder
from mi_fast.runtime.allocators import tune_allocators
from mi_fast.training.config import TrainConfig

# Of the mean loss in nats, and of the gradient's norm as a share.
TOLERANCES = {"fp32": (2e-4, 3e-3), "bf16": (2e-2, 8e-2), "fp16": (2e-2, 8e-2), "fp8": (6e-2, 2e-1)}
LEAST_PHOTO_EFFECT = 1e-5  # On the mean loss. Summing it in another order changes it less.
PROFILED_STEPS = 3
PROFILE_LINES = 40

Side = Ours | Baseline


class CompileCounter:
    """Counts torch.compile's graphs and the Triton kernels that are compiled outside it."""

    def __init__(self, device: torch.device) -> None:
        self._kernels = 0
        if device.type == "cuda":
            from triton import knobs

            knobs.runtime.jit_post_compile_hook = self._add_kernel

    def _add_kernel(self, **_: object) -> None:
        self._kernels += 1

    @property
    def count(self) -> int:
        return self._kernels + torch._dynamo.utils.counters["stats"]["unique_graphs"]


def disagreement(outcomes: Sequence[Outcome], expected: Sequence[Outcome], precision: str) -> str | None:
    """Of a step on the photos, and of one on their negatives."""
    loss_tolerance, norm_tolerance = TOLERANCES[precision]
    for (loss, norm), wanted in zip(outcomes, expected, strict=True):
        if not abs(loss - wanted.loss) <= loss_tolerance:
            return f"the loss is {loss:.5f}, not {wanted.loss:.5f}"
        if wanted.norm is not None and not (norm and abs(norm - wanted.norm) <= norm_tolerance * wanted.norm):
            return f"the gradient's norm is {norm:.5g}, not {wanted.norm:.5g}"
    on_photos, on_negatives = outcomes
    if abs(on_photos.loss - on_negatives.loss) < LEAST_PHOTO_EFFECT:
        return "other photos give the same loss"
    return None


def activation_megabytes(side: Side) -> float:
    """What a forward pass keeps for the backward pass, weights aside."""
    if side.device.type == "cuda":
        before = torch.cuda.memory_allocated()
        loss = side.forward()
        return (torch.cuda.memory_allocated() - before - loss.nbytes) / 1e6
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        side.forward()
    weights = {parameter.untyped_storage().data_ptr() for parameter in side.model.parameters()}
    return sum(size for address, size in saved.items() if address not in weights) / 1e6


def _set_rate(side: Side, rate: float) -> None:
    for group in side.optimizer.param_groups:
        if isinstance(group["lr"], Tensor):  # A graph reads it from there.
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream().synchronize()


def _print_profile(side: Side) -> None:
    on_gpu = side.device.type == "cuda"
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if on_gpu else [ProfilerActivity.CPU]
    with profile(activities=activities) as profiler:
        for _ in range(PROFILED_STEPS):
            side.step()
        _wait_for(side.device)
    order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    table = profiler.key_averages().table(sort_by=order, row_limit=PROFILE_LINES, max_name_column_width=80)
    print(f"{PROFILED_STEPS} of our steps:\n{table}", flush=True)


def _least_exact_precision(config: TrainConfig, side: Side) -> str:
    """The one whose tolerances apply."""
    if config.fp8:
        return "fp8"
    if isinstance(side, Ours) and side.decoder == DaliDecoder.__name__:
        return "bf16"  # DALI's pixels differ from the reference's by less than rounding to 16 bits does.
    return config.precision


def measure(job: Job, name: str, expected: Result, launched_at: float, with_profile: bool) -> Result:
    tune_allocators()  # As the commands do, and for the baselines too.
    setup = Setup(job)
    config = setup.config
    device = setup.device
    compiles = CompileCounter(device)
    side: Side = Ours(setup, expected["step"]) if name == OURS else baseline(setup, name, expected["step"])
    _set_rate(side, 0)  # The weights must stay the reference's until they are checked.
    side.step()
    _wait_for(device)
    first_step_s = time.time() - launched_at
    outcomes = [Outcome(*map(float, side.step_without_dropout(negatives=negatives))) for negatives in (False, True)]
    least_exact = _least_exact_precision(config, side)
    if job.checks and (fault := disagreement(outcomes, expected["outcomes"], least_exact)):
        return {"note": f"wrong: {fault}"}

    _set_rate(side, config.lr)
    compiled_before = compiles.count
    for _ in range(job.warmup):
        side.step()
    _wait_for(device)
    started = time.perf_counter()
    step_time = timing.measure(side.step, device, warmup=0, runs=job.runs)
    seconds = time.perf_counter() - started
    utilisation = None
    if expected["step_flops"]:
        tflops = expected["step_flops"] * job.runs / seconds / 1e12
        utilisation = tflops / expected["peak_tflops"]
    result = asdict(step_time) | {
        "samples_per_s": config.batch_size * job.runs / seconds,
        "utilisation": utilisation,
        "peak_tflops": expected["peak_tflops"],
        "peak_mb": torch.cuda.max_memory_allocated() / 1e6 if device.type == "cuda" else resident_megabytes(peak=True),
        "first_step_s": first_step_s,
        "graphs": side.graphs,
        "recompiles": compiles.count - compiled_before,
        "precision": config.precision,
        "loss": outcomes[0].loss,
        "norm": outcomes[0].norm,
    }
    if not job.checks:
        result["remark"] = UNCHECKED
    if isinstance(side, Ours):
        result |= {"data_wait": sum(side.waits_s[-job.runs :]) / seconds, "decoder": side.decoder}
        if with_profile:
            _print_profile(side)
        side.close()
    # ZeRO-3's model runs only inside its engine, which mixes the gathered weights with the activations.
    return result | {"activation_mb": None if job.case.zero == 3 else activation_megabytes(side)}
