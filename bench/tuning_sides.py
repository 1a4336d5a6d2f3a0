"""The two sides of bench/tuning.py. Each trains the same adapters on the same rows, in the same order."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from bench.isolation import Result, resident_megabytes
from mi_fast.data.sampling import Mixture
from mi_fast.training.config import TrainConfig
from mi_fast.training.flat_engine import FlatEngine
from mi_fast.training.metrics_log import read_metrics
from mi_fast.training.run import train

TASK = "describe"
EPOCHS = 2
RANK = 16
LEARNING_RATE = 2e-4
SEED = 0


@dataclass(frozen=True)
class Job:
    model: str
    rows: Path
    output: Path
    image_size: int
    batch_size: int
    precision: str


class _StepClock:
    """Both the wall's time and this process's, which other work on the machine disturbs less."""

    def __init__(self) -> None:
        self._marks: list[tuple[float, float]] = []

    def mark(self) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self._marks.append((time.perf_counter(), time.process_time()))

    def result(self, losses: Sequence[float]) -> Result:
        steps_per_epoch = (len(self._marks) - 1) // EPOCHS
        epochs = list(pairwise(self._marks[::steps_per_epoch]))
        return {
            "epoch_s": [end[0] - start[0] for start, end in epochs],
            "epoch_cpu_s": [end[1] - start[1] for start, end in epochs],
            "losses": list(losses),
            "peak_mb": resident_megabytes(peak=True),
        }


def ours(job: Job) -> Result:
    """A whole `mi-fast train`. The empty step that sets the optimizer up starts the clock."""
    clock = _StepClock()
    take_step = FlatEngine.step

    def marked_step(*arguments: Any, **options: Any) -> torch.Tensor:
        outcome = take_step(*arguments, **options)
        clock.mark()
        return outcome

    keys: dict[str, Any] = {"model": job.model, "data": job.rows, "output": job.output, "image_size": job.image_size}
    keys |= {"epochs": EPOCHS, "batch_size": job.batch_size, "precision": job.precision, "seed": SEED, "log_every": 1}
    keys |= {"lora_rank": RANK, "lr": LEARNING_RATE, "schedule": "constant", "warmup": 0}
    with patch.object(FlatEngine, "step", marked_step):
        train(TrainConfig(**keys))
    return clock.result([line["loss"] for line in read_metrics(job.output)])


class _Collator:
    """As in the library's guides: the chat template, the processor, padding to the batch's longest row, and labels."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor

    def __call__(self, records: Sequence[dict[str, str]]) -> Any:
        processor = self._processor
        texts = []
        answer_lengths = []
        for record in records:
            question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": record["instruction"]}]}
            answer = {"role": "assistant", "content": [{"type": "text", "text": record["target"]}]}
            prompt = processor.apply_chat_template([question], add_generation_prompt=True)
            texts.append(processor.apply_chat_template([question, answer]).rstrip("\n"))
            answer_lengths.append(len(processor.tokenizer.encode(texts[-1].removeprefix(prompt))))
        images = [[Image.open(record["image"]).convert("RGB")] for record in records]
        batch = processor(text=texts, images=images, padding=True, padding_side="right", return_tensors="pt")

        ends = batch["attention_mask"].sum(dim=1, keepdim=True)
        places = torch.arange(batch["input_ids"].shape[1])
        is_answer = (places < ends) & (places >= ends - torch.tensor(answer_lengths)[:, None])
        batch["labels"] = batch["input_ids"].masked_fill(~is_answer, -100)
        return batch


def _in_our_order(rows: Path) -> list[dict[str, str]]:
    """All epochs, one after the other."""
    records = [json.loads(line) for line in rows.read_text().splitlines()]
    mixture = Mixture({TASK: np.arange(len(records))}, weights={}, seed=SEED)
    return [records[mixture.row(position)] for position in range(EPOCHS * len(records))]


def trainer_with_peft(job: Job) -> Result:
    """Weights in the job's precision, SDPA, fused AdamW, no checkpointing, and no gradient through the vision tower."""
    import transformers
    from peft import LoraConfig, get_peft_model

    is_bf16 = job.precision == "bf16"
    on_gpu = torch.cuda.is_available()
    processor = transformers.AutoProcessor.from_pretrained(job.model, size={"longest_edge": job.image_size})
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        job.model, dtype=torch.bfloat16 if is_bf16 else torch.float32, attn_implementation="sdpa"
    )
    of_decoder = {layer for layer in model.get_decoder().modules() if isinstance(layer, torch.nn.Linear)}
    adapted = [name for name, layer in model.named_modules() if layer in of_decoder]
    torch.manual_seed(SEED)  # Then the adapters start as ours do.
    model = get_peft_model(model, LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=adapted))

    clock = _StepClock()

    class Marks(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            clock.mark()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            clock.mark()

    settings = transformers.TrainingArguments(
        output_dir=job.output,
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        per_device_train_batch_size=job.batch_size,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        weight_decay=TrainConfig().weight_decay,
        optim="adamw_torch_fused",
        bf16=is_bf16,
        use_cpu=not on_gpu,
        dataloader_num_workers=4 if on_gpu else 0,  # On a CPU they would only take the model's cores.
        remove_unused_columns=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model, settings, data_collator=_Collator(processor), train_dataset=_in_our_order(job.rows), callbacks=[Marks()]
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return clock.result([line["loss"] for line in trainer.state.log_history if "loss" in line])
