"""Proves a run's kernels, image decoder and CUDA graphs before its first step, and records what was chosen.

All ranks choose alike. A resumed run keeps each choice, unless that is wrong on the machine where it resumes.
"""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from mi_fast.data.decoders import DaliDecoder, PillowDecoder
from mi_fast.data.pictures import ImageError
from mi_fast.data.training_rows import TrainingRows
from mi_fast.kernels.modes import Backend
from mi_fast.models.trainee import Trainee
from mi_fast.runtime import kernel_proof
from mi_fast.runtime.choices import ChosenDecoder
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import DTYPES, tuning_convolutions
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json, write_json
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.engine import Engine
from mi_fast.training.flat_engine import FlatEngine

FAST_PATHS_FILE = "fast_paths.json"  # In a run folder.

_PICTURES_CHECKED = 32
_ROWS_PER_TASK = 4


class Choices(BaseModel):
    """None, or no entry, where there has been nothing to choose."""

    kernels: dict[str, Backend] = {}
    decoder: ChosenDecoder | None = None
    cuda_graphs: bool | None = None


class FastPaths:
    """Every rank calls each `prove` method."""

    def __init__(self, config: TrainConfig, ranks: Ranks, *, is_resumed: bool = False) -> None:
        self._config = config
        self._ranks = ranks
        self._path: Path = config.output / FAST_PATHS_FILE
        self._choices = ranks.first(self._read) if is_resumed else Choices()

    def _read(self) -> Choices:
        if not self._path.exists():
            return Choices()
        try:
            return Choices.model_validate(read_json(self._path))
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise UserError(f"{self._path}: {place}: {fault['msg']}; delete the file to choose afresh") from None

    def record(self) -> None:
        """On the first rank, once the folder is this run's."""
        if self._choices == Choices():
            self._path.unlink(missing_ok=True)  # That of a run which this one replaces.
        else:
            write_json(self._path, self._choices.model_dump())

    def prove_kernels(self, trainee: Trainee) -> None:
        """Call it before the model takes the device's memory."""
        device = self._ranks.device
        if not kernel_proof.is_needed(device):
            return
        cases = trainee.kernel_cases()
        dtype = DTYPES[self._config.precision]
        with tuning_convolutions(self._config.cuda_graphs):
            self._choices.kernels = kernel_proof.prove_kernels(cases, dtype, self._ranks, kept=self._choices.kernels)

    def prove_decoder(self, trainee: Trainee, rows: TrainingRows) -> None:
        decoder = trainee.decoder
        if decoder is None:
            return
        has_dali = isinstance(decoder, DaliDecoder)
        if not any(self._ranks.gather(has_dali)) and self._ranks.device.type != "cuda":
            return
        keeps_pillow = self._config.decoder == "auto" and self._choices.decoder == "pillow"
        passed = self._ranks.each(lambda: not keeps_pillow and _dali_passes(decoder, rows))
        if has_dali and not all(passed):
            trainee.decoder = PillowDecoder(decoder.side, decoder.device)
            if keeps_pillow:
                say("Pillow decodes the images, as it has so far in this run; set decoder=dali to change that.")
            elif any(passed):
                say("Pillow decodes the images on every rank, as DALI does not work on all.")
        self._choices.decoder = "dali" if all(passed) else "pillow"

    def prove_graphs(self, engine: Engine) -> None:
        """Call it before the engine's own graphs take their memory."""
        planner = engine.trainee.planner
        if planner is None or not isinstance(engine, FlatEngine) or engine.graphs is None:
            return
        if self._choices.cuda_graphs is False:
            faults = [f"failed earlier in this run ({self._path})"]
        else:
            own_fault = engine.graph_fault(planner.trial_batch())
            faults = [fault for fault in self._ranks.gather(own_fault) if fault]
        if faults:
            say(f"The CUDA graph of a training pass {faults[0]}, so the run goes without graphs.")
            engine.graphs = None
        self._choices.cuda_graphs = not faults


def _dali_passes(decoder: PillowDecoder, rows: TrainingRows) -> bool:
    """Has it decode its first batch now, when the ranks can still agree on what follows."""
    if not isinstance(decoder, DaliDecoder):
        return False
    sample = (rows.dataset[index] for index in rows.sample_of_each_task(_ROWS_PER_TASK))
    images = list(dict.fromkeys(row.image for row in sample if row.image))
    opened = decoder.open(images[:_PICTURES_CHECKED])
    decoder.decode([picture for picture in opened if not isinstance(picture, ImageError)])
    return not decoder.is_replaced
