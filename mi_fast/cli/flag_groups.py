"""Flags that go together, and that several commands take. See `with_flag_groups`."""

import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mi_fast.cli import options
from mi_fast.data.row_settings import RowSettings, parse_columns
from mi_fast.models.decoding import Decoding, Mode
from mi_fast.models.families import Compute, ModelChoice
from mi_fast.models.placement import is_remote, refuse_for_remote
from mi_fast.runtime.errors import UserError, brief

if TYPE_CHECKING:
    import torch


def _key_and_value(setting: str) -> tuple[str, object]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise UserError(f"--processor {brief(setting)}: write it as KEY=VALUE")
    try:
        return key, json.loads(value)
    except ValueError:
        raise UserError(f'--processor {key}: {brief(value)} is not JSON, such as 512, false or "text"') from None


@dataclass(frozen=True)
class RowFlags:
    """How the rows are read and worded."""

    image_root: options.ImageRoot = None
    instructions: options.Instructions = None
    instruction: options.Instruction = None
    columns: options.Columns = None

    def settings(self) -> RowSettings:
        return RowSettings(
            image_root=self.image_root,
            instructions=self.instructions,
            instruction=self.instruction,
            columns=parse_columns(self.columns),
        )


@dataclass(frozen=True)
class SearchFlags:
    """How an answer is searched for."""

    beam: Annotated[int, Option(help="The beam width; 1 is greedy search.")] = Decoding.beam
    max_tokens: Annotated[int | None, Option(help="The longest answer. [default: by task]")] = Decoding.max_tokens
    min_tokens: Annotated[int, Option(help="The shortest text answer.")] = Decoding.min_tokens
    no_repeat_ngram: Annotated[int, Option(help="Ban repeated n-grams of this size in text.")] = (
        Decoding.no_repeat_ngram
    )
    length_penalty: Annotated[float, Option(help="Beams are compared by log-probability / length ** this.")] = (
        Decoding.length_penalty
    )
    renormalise: Annotated[
        bool, Option("--renormalise", help="With constrained: softmax over the allowed tokens only.")
    ] = Decoding.renormalise
    sample: Annotated[bool, Option("--sample", help="Draw each token instead of searching.")] = Decoding.sample
    temperature: Annotated[float, Option(help="For sampling.")] = Decoding.temperature
    top_k: Annotated[int, Option(help="For sampling: keep this many tokens; 0 keeps all.")] = Decoding.top_k
    top_p: Annotated[float, Option(help="For sampling: keep this much probability.")] = Decoding.top_p
    seed: options.Seed = Decoding.seed

    def decoding(self, decode: Mode) -> Decoding:
        return Decoding(decode=decode, **asdict(self))


@dataclass(frozen=True)
class ModelFlags:
    """What takes the place of a model's own parts and settings."""

    tokenizer: options.Tokenizer = None
    vqgan: options.Vqgan = None
    image_size: options.ImageSize = None
    bin_span: options.BinSpan = None
    revision: options.Revision = None
    missing_image: options.MissingImage = None
    box_convention: options.BoxConvention = None
    processor: options.Processor = None
    endpoint: options.Endpoint = None

    def choice(self, name: str, code_image_size: int | None = None) -> ModelChoice:
        return ModelChoice(
            name=name,
            tokenizer=self.tokenizer,
            vqgan=self.vqgan,
            image_size=self.image_size,
            bin_span=self.bin_span,
            code_image_size=code_image_size,
            revision=self.revision,
            missing_image=self.missing_image,
            box_convention=self.box_convention,
            processor=dict(map(_key_and_value, self.processor)) if self.processor else None,
            endpoint=self.endpoint,
        )


@dataclass(frozen=True)
class ComputeFlags:
    """How a model is run."""

    precision: options.Precision = Compute.precision
    batch_size: options.BatchSize = None
    decoder: options.Decoder = Compute.decoder
    kernels: options.Kernels = "auto"
    concurrency: options.Concurrency = None
    sharing: options.Sharing = None

    def compute(self) -> Compute:
        return Compute(
            precision=self.precision,
            decoder=self.decoder,
            batch_size=self.batch_size,
            concurrency=self.concurrency,
            sharing=self.sharing,
        )

    def select_kernels(self, model: str, device: "torch.device") -> None:
        if not is_remote(model):
            from mi_fast.runtime.devices import select_kernels

            select_kernels(self.kernels, device)
        elif self.kernels != "auto":
            raise refuse_for_remote(model, "--kernels")
