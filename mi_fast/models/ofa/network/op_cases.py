"""The calls of each op that a model makes, at its own shapes, for proving the ops' back ends."""

from dataclasses import replace

import torch

from mi_fast.kernels.case_sets import model_cases
from mi_fast.kernels.cases import Case
from mi_fast.models.ofa.network.architecture import Settings

_TRAINING_ONLY = ("smoothed_loss", "adamw_update")

# Enough to fill a GPU. The float64 references need several GB for the larger number.
_SAMPLES = 16
_SAMPLES_ON_A_SMALL_CARD = 4
_SMALL_CARD_BYTES = 20e9


def _all_cases(settings: Settings, vocabulary_size: int, device: torch.device) -> list[Case]:
    size = settings.architecture
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    return model_cases(
        width=size.width,
        heads=size.heads,
        resnet_width=size.resnet_width,
        grid=settings.grid,
        vocabulary_size=vocabulary_size,
        samples=_SAMPLES if memory > _SMALL_CARD_BYTES else _SAMPLES_ON_A_SMALL_CARD,
    )


def training_cases(settings: Settings, vocabulary_size: int, device: torch.device) -> list[Case]:
    cases = _all_cases(settings, vocabulary_size, device)
    return [case for case in cases if case.differentiable or case.op in _TRAINING_ONLY]


def inference_cases(settings: Settings, vocabulary_size: int, device: torch.device) -> list[Case]:
    """Without gradients and without dropout."""
    cases = [case.repeatable or case for case in _all_cases(settings, vocabulary_size, device)]
    return [replace(case, differentiable=False) for case in cases if case.op not in _TRAINING_ONLY]
