"""What training needs of a model family. The loop, the engines and checkpoints know nothing else of it.

A run asks the family's `Trainable` for a `Start`, reads the data as that start words it, and then gets its `Trainee`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.sampling import Mixture
from mi_fast.data.training_rows import TrainingRows
from mi_fast.kernels.cases import Case
from mi_fast.models.answerer import Answerer
from mi_fast.models.pass_planner import Batch, PassPlanner
from mi_fast.models.study_models import StudyModels
from mi_fast.models.training_keys import FAMILY_KEYS, TraineeKeys
from mi_fast.runtime.ranks import Ranks

NamedTensors = dict[str, Tensor]

# Cuts a step's rows again, into smaller micro-batches. It returns None if they cannot get any smaller.
Recut = Callable[[], list[Batch] | None]


class StepData(NamedTuple):
    """One rank's part of a step."""

    batches: list[Batch]  # On the rank's device.
    tokens: int  # How many terms the batches' summed losses have.
    places: list[str]  # The `file:line` of each row in the batches.
    skipped: list[str]  # Why each row that is left out could not be used.
    cuts: int = 0  # How many prompts and targets were cut to fit.
    recut: Recut | None = None  # For when memory runs out.


@dataclass(frozen=True)
class Placement:
    """How a run spreads its work."""

    ranks: Ranks
    rows_per_step: int  # Of one rank.
    micro_batch: int  # The most rows in one pass.
    is_partitioned: bool  # ZeRO-3: weights are gathered as they are used, so every pass must use the same ones.
    plans_passes: bool  # Whether the trainee's `planner` will be used.


class Trainee(ABC):
    """One model with one run's rows. Only the abstract methods are needed; the others serve speed or storage."""

    planner: PassPlanner | None = None  # Without one, a GPU's memory is not budgeted and there are no CUDA graphs.
    # If its pictures go through one of our decoders. Training replaces a DALI that is wrong.
    decoder: PillowDecoder | None = None

    @abstractmethod
    def step_data(self, mixture: Mixture, positions: range) -> StepData:
        """This rank's part of the global batch at `positions`. On a GPU, a thread calls it ahead of time."""

    @abstractmethod
    def filler(self) -> Batch:
        """A batch that adds nothing to the loss, for a rank that must make a pass and has no rows left."""

    @abstractmethod
    def build(self) -> nn.Module:
        """The model, on the CPU and equal on all ranks, with what is trained in fp32. It is called once."""

    @abstractmethod
    def loss(self, model: Callable[..., Any], batch: Batch) -> Tensor:
        """Summed over the batch's targets. `model` may be DeepSpeed's wrapper, so do nothing with it but call it."""

    @abstractmethod
    def write(self, weights: NamedTensors, folder: Path, *, is_final: bool) -> None:
        """Makes a model folder from the model's parameters and buffers.

        Unless it is final, the folder is part of a checkpoint, from which `Trainable.start` must get the same weights.
        """

    @abstractmethod
    def answerer(self, weights: NamedTensors) -> tuple[Answerer, str]:
        """For validation: the model with these weights, and a fingerprint of them."""

    def place(self, model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        model.to(device, dtype)

    def prepare_partitioning(self, model: nn.Module, declare: Callable[[nn.Module, Tensor], None]) -> None:  # noqa: B027
        """For ZeRO-3. Calls `declare(module, parameter)` where a module uses a parameter without calling its owner."""

    def damaged_pictures(self) -> set[str]:
        """The names of those that were read only in part, so far."""
        return self.decoder.damaged if self.decoder else set()

    def kernel_cases(self) -> Sequence[Case]:
        """Our ops at the model's shapes, so that each op's back ends can be checked and timed."""
        return ()

    def to_stored(self, tensors: Mapping[str, Tensor]) -> NamedTensors:
        """The optimizer's moments by parameter name, under the names and in the shapes that checkpoints hold."""
        return dict(tensors)

    def from_stored(self, tensors: Mapping[str, Tensor], names: Iterable[str]) -> NamedTensors:
        """The inverse of `to_stored`, for the parameters with these names."""
        return {name: tensors[name] for name in names}


@dataclass(frozen=True)
class Start:
    """The weights that a run begins with. They come before the rows, since they have a say in how those are worded."""

    make_trainee: Callable[[TrainingRows, Placement], Trainee]
    templates: Mapping[str, Any]  # Those that were saved with the model, by task.
    prompt_mode: str | None = None  # The one that it was trained with.


class Trainable(ABC):
    """A family's way into training."""

    acts_on: Collection[str] = FAMILY_KEYS  # Those of `FAMILY_KEYS` that mean something to it.

    @abstractmethod
    def start(self, keys: TraineeKeys, checkpoint: Path | None) -> Start:
        """From `checkpoint` if the run resumes, and otherwise from `keys.model`."""

    @abstractmethod
    def source_fingerprint(self, name: str | Path | None) -> str | None:
        """Tells a model or tokenizer on this machine from others by its content. None if it is not here."""

    def defaults(self, keys: TraineeKeys) -> Mapping[str, Any]:
        """For the training keys whose usual defaults, which are OFA's, do not suit this family."""
        return {}

    def check_keys(self, keys: TraineeKeys) -> None:  # noqa: B027
        """Refuses values that it cannot act on, before any weights or rows are read."""

    def for_studies(self) -> StudyModels:
        return StudyModels()
