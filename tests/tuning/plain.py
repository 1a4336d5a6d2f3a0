"""Training as the library's documentation does it, one row at a time, and a run of ours with the same settings."""

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from mi_fast.training.config import TrainConfig
from mi_fast.training.metrics_log import read_metrics
from mi_fast.training.run import train
from tests.support import read_jsonl

STEPS = 2
# Each step takes all eight rows. A large eps keeps Adam from blowing the rounding of tiny gradients up.
KEYS = {"steps": STEPS, "batch_size": 8, "lr": 1e-2, "eps": 1e-3, "weight_decay": 0, "clip_norm": 0, "warmup": 0}
KEYS |= {"schedule": "constant", "precision": "fp32", "log_every": 1}


def tune(model, rows, output, ds_config=None, **keys):
    """The folder of the tuned model."""
    return train(TrainConfig(**KEYS | {"model": str(model), "data": rows, "output": output} | keys), ds_config)


def losses_of(model_folder):
    return [line["loss"] for line in read_metrics(model_folder.parent) if "loss" in line]


def load(folder):
    return AutoModelForImageTextToText.from_pretrained(folder)


def parameters_of(model):
    return {name: weight.detach() for name, weight in model.named_parameters()}


def _labelled(processor, record, folder):
    images = [[Image.open(folder / record["image"])]] if "image" in record else None
    if processor.chat_template is None:  # PaliGemma's processor makes the labels itself.
        text = "<image>" + record["instruction"]
        return processor(text=[text], images=images, suffix=[record["target"]], return_tensors="pt")
    content = [{"type": "image"}] * bool(images) + [{"type": "text", "text": record["instruction"]}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    asked, whole = (
        processor(text=[text], images=images, return_tensors="pt", add_special_tokens=False)
        for text in (prompt, prompt + record["target"] + "<end>")
    )
    whole["labels"] = whole["input_ids"].clone()
    whole["labels"][:, : asked["input_ids"].shape[1]] = -100
    return whole


def plain_losses(model, folder, rows, steps=STEPS):
    """Trains whatever of `model` requires a gradient. `folder` has its processor."""
    processor = AutoProcessor.from_pretrained(folder)
    batches = [_labelled(processor, record, rows.parent) for record in read_jsonl(rows)]
    counts = [int((batch["labels"] != -100).sum()) for batch in batches]
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=KEYS["lr"], eps=KEYS["eps"], weight_decay=0)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = sum(model(**batch).loss * count for batch, count in zip(batches, counts)) / sum(counts)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
