"""The families of models. To add one, make a folder whose family.py has a `FAMILY`, and name it in `FAMILY_MODULES`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mi_fast.models.training_keys import MissingImage
from mi_fast.runtime.choices import DecoderName, Precision
from mi_fast.runtime.errors import UserError

if TYPE_CHECKING:
    import torch

    from mi_fast.data.model_rules import ModelRules
    from mi_fast.models.answerer import Answerer
    from mi_fast.models.trainee import Trainable

DEFAULT_MODEL = "OFA-Sys/ofa-large"
# In the order in which they are asked whether a model is theirs. OFA is the default, so it stays last.
FAMILY_MODULES = ("mi_fast.models.endpoint.family", "mi_fast.models.transformers.family", "mi_fast.models.ofa.family")


@dataclass(frozen=True)
class ModelChoice:
    """A model's name, and what the user puts in place of its own parts and settings. None changes nothing."""

    name: str
    tokenizer: str | None = None
    vqgan: Path | None = None
    image_size: int | None = None
    bin_span: int | None = None
    code_image_size: int | None = None
    revision: str | None = None  # Of a hub model.
    missing_image: MissingImage | None = None
    box_convention: str | None = None  # How a chat model writes boxes.
    processor: Mapping[str, Any] | None = None  # Settings of a transformers model's image processor.
    endpoint: str | None = None  # The address of a chat-completions server.


@dataclass(frozen=True)
class Compute:
    """How a model is run. None leaves the choice to it."""

    precision: Precision = "auto"
    decoder: DecoderName = "auto"
    batch_size: int | None = None
    cuda_graphs: bool | None = None
    concurrency: int | None = None  # Requests to a server at a time.
    sharing: bool | None = None  # Whether the prompts on a picture share its work. None: where that proves exact.


class StoredModel(ABC):
    """A model that has been read. It is not on a device yet, since earlier results may decide its precision."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Its `name`, a `fingerprint` of its weights, and whatever else tells it from other models."""

    @abstractmethod
    def answerer(self, device: "torch.device", compute: Compute) -> "Answerer": ...


class Family(ABC):
    """Its module must be quick to import, so it imports the rest of its folder only when a model is read."""

    kind: str = "another kind of model"  # What messages call one of its models.
    # The fields of `ModelChoice` and `Compute` that it acts on. The others are refused.
    settings: Collection[str] = ()
    is_remote: bool = False  # Whether its models run elsewhere, and so need no device, no ranks and no torch.

    @abstractmethod
    def claims(self, name: str) -> bool:
        """Whether the model or checkpoint of that name is of this family. It reads and fetches no weights."""

    def claims_revision(self, name: str, revision: str | None) -> bool:
        """For a family that tells by the files of a hub model, which may differ between its revisions."""
        return self.claims(name)

    @abstractmethod
    def read(self, choice: ModelChoice) -> StoredModel: ...

    def row_rules(self, name: str) -> "ModelRules":
        """What `check` holds rows against. By default it estimates lengths, and knows no limits."""
        from mi_fast.data.model_rules import ModelRules

        return ModelRules()

    def training(self) -> "Trainable":
        raise UserError("this kind of model cannot be trained")

    def model_files(self) -> Collection[str]:
        """The names of the files that its trainee may write. Training never deletes any other from a model folder."""
        return ()


def families() -> list[Family]:
    return [import_module(module).FAMILY for module in FAMILY_MODULES]


def family_of(name: str, revision: str | None = None) -> Family:
    return next(family for family in families() if family.claims_revision(name, revision))


def is_model_file_name(name: str) -> bool:
    return any(name in family.model_files() for family in families())


def _changed_settings(settings: ModelChoice | Compute) -> list[str]:
    optional = [field for field in fields(settings) if field.name != "name"]
    return [field.name for field in optional if getattr(settings, field.name) != field.default]


def read_stored_model(choice: ModelChoice, compute: Compute | None = None) -> StoredModel:
    """A setting of `choice` or `compute` that the model's family would ignore is refused, before anything is read."""
    family = family_of(choice.name, choice.revision)
    for setting in _changed_settings(choice) + _changed_settings(compute or Compute()):
        if setting not in family.settings:
            flag = "--" + setting.replace("_", "-")
            raise UserError(f"{flag} does not apply to {choice.name}, which is {family.kind}")
    return family.read(choice)
