"""Checks one side of a training case, then measures it."""

import time
from dataclasses import asdict

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from bench import timing
from bench.isolation import Result, resident_megabytes
from bench.plain.training import Baseline
from bench.train_cases import OURS
from bench.train_sides import Job, Ours, Setup, baseline
from mi_fast.data.decoders import DaliDecoder
from mi_fast.runtime.allocators import tune_allocators

# Of the mean loss in nats, and of the gradient's norm as a share.
TOLERANCES = {"fp32": (2e-4, 3e-3), "bf16": (2e-2, 8e-2), "fp16": (2e-2, 8e-2), "fp8": (6e-2, 2e-1)}
BASELINE_WARMUP = 5  # They have one shape.
PROFILED_STEPS, PROFILE_LINES = 3, 40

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


def disagreement(loss: float, norm: float, expected: Result, precision: str) -> str | None:
    loss_tolerance, norm_tolerance = TOLERANCES[precision]
    if not abs(loss - expected["loss"]) <= loss_tolerance:
        return f"the loss is {loss:.5f}, not {expected['loss']:.5f}"
    if expected["norm"] is not None and not abs(norm / expected["norm"] - 1) <= norm_tolerance:
        return f"the gradient's norm is {norm:.5g}, not {expected['norm']:.5g}"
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
    with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]) as profiler:
        for _ in range(PROFILED_STEPS):
            side.step()
        _wait_for(side.device)
    order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    table = profiler.key_averages().table(sort_by=order, row_limit=PROFILE_LINES, max_name_column_width=80)
    print(f"{PROFILED_STEPS} of our steps:\n{table}", flush=True)


def measure(job: Job, name: str, expected: Result, launched_at: float, with_profile: bool) -> Result:
    tune_allocators()  # As the commands do, and for the baselines too.
    setup = Setup(job)
    config, device, compiles = setup.config, setup.device, CompileCounter(setup.device)
    side: Side = Ours(setup, expected["step"]) if name == OURS else baseline(setup, name, expected["step"])
    _set_rate(side, 0)  # The weights must stay the reference's until they are checked.
    side.step()
    _wait_for(device)
    first_step_s = time.time() - launched_at
    loss, norm = map(float, side.step_without_dropout())
    # DALI's pixels differ from the reference's by less than rounding to 16 bits does.
    uses_dali = isinstance(side, Ours) and side.decoder == DaliDecoder.__name__
    if fault := disagreement(loss, norm, expected, "fp8" if config.fp8 else "bf16" if uses_dali else config.precision):
        return {"note": f"wrong: {fault}"}

    _set_rate(side, config.lr)
    compiled_before = compiles.count
    for _ in range(job.warmup if name == OURS else min(job.warmup, BASELINE_WARMUP)):
        side.step()
    _wait_for(device)
    started = time.perf_counter()
    step_time = timing.measure(side.step, device, warmup=0, runs=job.runs)
    seconds = time.perf_counter() - started
    trains_all = not (config.lora_rank or config.freeze_resnet)
    tflops = expected["step_flops"] * job.runs / seconds / 1e12
    result = asdict(step_time) | {
        "samples_per_s": config.batch_size * job.runs / seconds,
        "utilisation": tflops / expected["peak_tflops"] if trains_all else None,
        "peak_tflops": expected["peak_tflops"],
        "peak_mb": torch.cuda.max_memory_allocated() / 1e6 if device.type == "cuda" else resident_megabytes(peak=True),
        "first_step_s": first_step_s,
        "graphs": side.graphs,
        "recompiles": compiles.count - compiled_before,
        "precision": config.precision,
        "loss": loss,
        "norm": norm,
    }
    if isinstance(side, Ours):
        result |= {"data_wait": sum(side.waits_s[-job.runs :]) / seconds, "decoder": side.decoder}
        if with_profile:
            _print_profile(side)
        side.close()
    # ZeRO-3's model runs only inside its engine, which mixes the gathered weights with the activations.
    return result | {"activation_mb": None if job.case.zero == 3 else activation_megabytes(side)}
