"""Lets the device decide which back end each op runs: the fastest of those that are right on every rank."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import torch

from mi_fast.kernels import backend
from mi_fast.kernels.cases import Case
from mi_fast.kernels.modes import Backend
from mi_fast.kernels.trials import Trial, try_case
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.ranks import Ranks
from mi_fast.runtime.trial_cache import TrialCache

# Times this close count as equal, so that noise does not decide. The more fused back end then wins: it keeps less.
_TIMING_NOISE = 0.03
_UNCHECKED = Trial(fault="could not be checked for lack of memory", is_final=False)


def is_needed(device: torch.device) -> bool:
    """A CPU's kernels are tested where they run, and a choice by timing would make its results vary."""
    return device.type == "cuda" and backend.mode() != "reference"


def prove_kernels(
    cases: Sequence[Case], dtype: torch.dtype, ranks: Ranks, kept: Mapping[str, Backend]
) -> dict[str, Backend]:
    """Chooses for each op in `cases`, in their order, and puts the choices in force. Every rank calls this.

    An op keeps its back end in `kept` as long as that is right here. Under a mode that names a back end there is no
    choice, and one that fails is an error.
    """
    by_op = defaultdict(list)
    for case in cases:
        by_op[case.op].append(case)
    trials = _Trials(ranks.device, dtype)
    settled_before = backend.settled(ranks.device)
    choices = {}
    for op, op_cases in by_op.items():
        if not _has_fast_form(op):
            continue
        by_rank = ranks.each(partial(trials.of_op, op_cases))
        choices[op] = _choose(op, by_rank, kept.get(op))
        if backend.mode() == "auto":
            backend.settle(op, ranks.device, choices[op])  # At once: a later op's reference may call this one.
    torch.cuda.empty_cache()  # The float64 references took several GB.
    is_news = any(settled_before.get(op) != name for op, name in choices.items())
    if is_news:
        say("Kernels: " + ", ".join(f"{op} {name}" for op, name in choices.items()))
    return choices


def _has_fast_form(op: str) -> bool:
    return op in backend.IMPLEMENTED["triton"] | backend.IMPLEMENTED["compiled"]


class _Trials:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device = device
        self._dtype = dtype
        self._cache = TrialCache(device)
        self._has_announced = False

    def of_op(self, cases: Sequence[Case]) -> dict[Backend, Trial]:
        """For each back end, its first fault or its total time."""
        op = cases[0].op
        is_free = backend.mode() == "auto"
        back_ends = backend.candidates(op, self._device) if is_free else [backend.choose(op, self._device)]
        by_case = [self._of_case(case, back_ends) for case in cases]
        totals = {}
        for name in back_ends:
            own = [trials[name] for trials in by_case]
            failed = [trial for trial in own if trial.fault]
            totals[name] = failed[0] if failed else Trial(ms=sum(trial.ms or 0 for trial in own))
        return totals

    def _of_case(self, case: Case, back_ends: Sequence[Backend]) -> dict[Backend, Trial]:
        passes = "forward and backward" if case.differentiable else "forward"
        keys = {name: f"{case.op}, {name}, {self._dtype}, {passes}: {case.label}" for name in back_ends}
        trials = {name: self._cache.trials[key] for name, key in keys.items() if key in self._cache.trials}
        untried = [name for name in back_ends if name not in trials]
        if not untried:
            return trials
        if not self._has_announced:
            say("Checking and timing the kernels for this model on this device; the result is kept for next time.")
            self._has_announced = True
        try:
            for name, trial in try_case(case, untried, self._device, self._dtype):
                trials[name] = trial
                if trial.is_final:
                    self._cache.add(keys[name], trial)
                if trial.lost_device:
                    raise UserError(
                        f"the {name} form of {case.op} {trial.fault}, which ends this process's use of the GPU; "
                        "the same command will now go on without it"
                    )
        except torch.OutOfMemoryError:
            trials = dict.fromkeys(untried, _UNCHECKED) | trials
        return trials


def _choose(op: str, by_rank: Sequence[Mapping[Backend, Trial]], kept: Backend | None) -> Backend:
    times: dict[Backend, float] = {}
    faults: dict[Backend, str] = {}
    for name in by_rank[0]:
        trials = [own.get(name, Trial(fault="is not installed")) for own in by_rank]
        if name == kept and all(trial == _UNCHECKED or not trial.fault for trial in trials):
            # It has passed before, so it counts as right even where there was no memory to check it again.
            # That happens in a validation, beside the training that uses it.
            trials = [Trial(ms=0)]
        failing = [rank for rank, trial in enumerate(trials) if trial.fault]
        if failing:
            where = f" on rank {failing[0]}" if len(by_rank) > 1 else ""
            faults[name] = f"{op}: its {name} form {trials[failing[0]].fault}{where}"
        else:
            times[name] = max(trial.ms or 0 for trial in trials)  # All wait for the slowest.
    if faults and backend.mode() != "auto":
        raise UserError(f"{next(iter(faults.values()))}; set kernels=auto to replace it")

    chosen = kept if kept in times else _fastest(times)
    for name, fault in faults.items():
        if name != chosen:
            say(f"{fault}, so the {chosen} form is used.")
    if kept and kept != chosen and kept not in faults:
        say(f"{op}: its {kept} form is not available here, so the {chosen} form is used.")
    return chosen


def _fastest(times: Mapping[Backend, float]) -> Backend:
    """`times` are in the order of preference."""
    if not times:
        return "reference"
    good_enough = min(times.values()) * (1 + _TIMING_NOISE)
    return next(name for name, ms in times.items() if ms <= good_enough)
