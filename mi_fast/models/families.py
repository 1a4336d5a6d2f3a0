"""The families of models. To add one, make a folder whose family.py has a `FAMILY`, and name it in `FAMILY_MODULES`."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mi_fast.runtime.choices import DecoderName, Precision
from mi_fast.runtime.errors import UserError

if TYPE_CHECKING:
    import torch

    from mi_fast.models.answerer import Answerer
    from mi_fast.models.trainee import Trainable

DEFAULT_MODEL = "OFA-Sys/ofa-large"
# In the order in which they are asked whether a model is theirs. OFA is the default, so it stays last.
FAMILY_MODULES = ("mi_fast.models.ofa.family",)


@dataclass(frozen=True)
class ModelChoice:
    """A model's name, and what the user puts in place of its own parts and settings. None changes nothing."""

    name: str
    tokenizer: str | None = None
    vqgan: Path | None = None
    image_size: int | None = None
    bin_span: int | None = None
    code_image_size: int | None = None


@dataclass(frozen=True)
class Compute:
    """How a model is run. None leaves the choice to it."""

    precision: Precision = "auto"
    decoder: DecoderName = "auto"
    batch_size: int | None = None
    cuda_graphs: bool | None = None


class StoredModel(ABC):
    """A model that has been read. It is not on a device yet, since earlier results may decide its precision."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Its `name`, a `fingerprint` of its weights, and whatever else tells it from other models."""

    @abstractmethod
    def answerer(self, device: "torch.device", compute: Compute) -> "Answerer": ...


class Family(ABC):
    """Its module must be quick to import, so it imports the rest of its folder only when a model is read."""

    @abstractmethod
    def claims(self, name: str) -> bool:
        """Whether the model or checkpoint of that name is of this family. It reads and fetches no weights."""

    @abstractmethod
    def read(self, choice: ModelChoice) -> StoredModel: ...

    def training(self) -> "Trainable":
        raise UserError("this kind of model cannot be trained")

    def model_files(self) -> Collection[str]:
        """The names of the files that its trainee may write. Training never deletes any other from a model folder."""
        return ()


def families() -> list[Family]:
    return [import_module(module).FAMILY for module in FAMILY_MODULES]


def family_of(name: str) -> Family:
    return next(family for family in families() if family.claims(name))


def is_model_file_name(name: str) -> bool:
    return any(name in family.model_files() for family in families())


def read_stored_model(choice: ModelChoice) -> StoredModel:
    return family_of(choice.name).read(choice)
