"""Flags that go together, and that several commands take. See `with_flag_groups`."""

from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Option

from mi_fast import DEFAULT_MODEL
from mi_fast.cli import options
from mi_fast.models.decoding import Decoding, Mode


@dataclass(frozen=True)
class ModelFlags:
    """Which model answers, and how it is run."""

    model: options.Model = DEFAULT_MODEL
    tokenizer: options.Tokenizer = None
    vqgan: options.Vqgan = None
    image_size: options.ImageSize = None
    bin_span: options.BinSpan = None
    precision: options.Precision = "auto"
    batch_size: options.BatchSize = None
    decoder: options.Decoder = "auto"
    kernels: options.Kernels = "auto"


@dataclass(frozen=True)
class HeldOutFlags:
    """Which test rows a model is measured on."""

    data: options.TestData
    tasks: options.TestTasks = None
    image_root: options.ImageRoot = None
    instructions: options.Instructions = None


@dataclass(frozen=True)
class SearchFlags:
    """How an answer is searched for."""

    beam: Annotated[int, Option(help="The beam width; 1 is greedy search.")] = 1
    max_tokens: Annotated[int | None, Option(help="The longest answer. [default: by task]")] = None
    min_tokens: Annotated[int, Option(help="The shortest text answer.")] = 1
    no_repeat_ngram: Annotated[int, Option(help="Ban repeated n-grams of this size in text.")] = 0
    length_penalty: Annotated[float, Option(help="Beams are compared by log-probability / length ** this.")] = 1.0
    renormalise: Annotated[
        bool, Option("--renormalise", help="With constrained: softmax over the allowed tokens only.")
    ] = False
    sample: Annotated[bool, Option("--sample", help="Draw each token instead of searching.")] = False
    temperature: Annotated[float, Option(help="For sampling.")] = 1.0
    top_k: Annotated[int, Option(help="For sampling: keep this many tokens; 0 keeps all.")] = 0
    top_p: Annotated[float, Option(help="For sampling: keep this much probability.")] = 1.0

    def decoding(self, decode: Mode, seed: int) -> Decoding:
        return Decoding(decode=decode, seed=seed, **asdict(self))
