"""The folder of one run, and the guard against mixing two runs in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mi_fast.evaluation.evaluate import SCORES_FILE
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, read_json, remove, write_json, write_text
from mi_fast.training.checkpoints import Checkpoints, step_name, step_of
from mi_fast.training.config import CONFIG_FILE, FREE_ON_RESUME, TrainConfig, config_to_yaml
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.metrics_log import METRICS_FILE

FORMAT_VERSION = 1
RUN_FILE = "run.json"
DEEPSPEED_FILE, EXPORT_FILE = "ds_config.json", "training.json"
_SHAPE_KEYS = (
    "model",
    "tokenizer",
    "bins",
    "bpe_size",
    "vqgan",
    "lora_rank",
    "lora_alpha",
    "freeze_resnet",
    "optimizer",
)


def headline(scores: Mapping[str, Any]) -> float:
    return scores["text_aggregate"] if scores["aggregate"] is None else scores["aggregate"]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model, self.checkpoints = path, path / "model", Checkpoints(path / "checkpoints")

    def check_is_ours(self) -> None:
        if (self.path / RUN_FILE).exists():
            check_format(self.path / RUN_FILE, read_json(self.path / RUN_FILE).get("format_version"), FORMAT_VERSION)
        elif self.path.is_dir() and any(not path.name.startswith(".") for path in self.path.iterdir()):
            raise UserError(f"{self.path}: holds files and is not a run; choose another output")

    def _has_results(self) -> bool:
        metrics = self.path / METRICS_FILE
        return bool(self.checkpoints.all()) or self.model.exists() or (metrics.exists() and metrics.stat().st_size > 0)

    def changes(self, config: TrainConfig, content: Mapping[str, Any]) -> list[str]:
        """How these settings differ from the run's. `content` describes the data and optimizer."""
        if not (self.path / RUN_FILE).exists() or not self._has_results():
            return []
        stored = read_json(self.path / RUN_FILE)
        defaults = TrainConfig().model_dump(mode="json")  # For keys that are newer than the run.
        before = defaults | stored["settings"] | stored["content"]
        now = config.model_dump(mode="json", exclude=set(FREE_ON_RESUME)) | dict(content)
        differing = [key for key, value in now.items() if before.get(key) != value]
        changes = [
            f"the content of the {key}"
            if key in ("data", "instructions")
            else f"{key} ({before[key]} then, {now[key]} now)"
            for key in differing
        ]
        can_go_on = not set(differing) & set(_SHAPE_KEYS) and bool(self.checkpoints.all())
        if changes and not (config.allow_changes and can_go_on):
            way_on = ", or add allow_changes=true to go on from its checkpoint" if can_go_on else ""
            raise UserError(
                f"{self.path}: holds a run that differs in {', '.join(changes)}; choose another output{way_on}"
            )
        return changes

    def record(self, config: TrainConfig, plan: DeepSpeedPlan, content: Mapping[str, Any], steps: int) -> None:
        settings = config.model_dump(mode="json", exclude=set(FREE_ON_RESUME))
        described = {"format_version": FORMAT_VERSION, "steps": steps, "settings": settings, "content": content}
        write_json(self.path / RUN_FILE, described)
        write_text(self.path / CONFIG_FILE, config_to_yaml(config, {"allow_changes", *plan.replaced_keys(config)}))
        write_json(self.path / DEEPSPEED_FILE, read_json(plan.path))

    def validation(self, step: int) -> Path:
        return self.path / "valid" / step_name(step)

    def forget_validation_after(self, step: int) -> None:
        """Those steps are about to be repeated."""
        for folder in self.path.glob("valid/step-*"):
            if step_of(folder) > step:
                remove(folder)

    def exported_step(self) -> int | None:
        return read_json(self.model / EXPORT_FILE)["step"] if (self.model / EXPORT_FILE).exists() else None

    def best_step(self) -> int | None:
        """Of the checkpoints that exist, the one with the best validation score."""
        files = {step: self.validation(step) / SCORES_FILE for step in map(step_of, self.checkpoints.all())}
        scores = {step: headline(read_json(file)) for step, file in files.items() if file.exists()}
        return max(scores, key=scores.__getitem__, default=None)
