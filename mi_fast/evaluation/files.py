"""What evaluations and analyses write, for readers that must not import torch."""

from pathlib import Path

PREDICTIONS_FILE = "predictions.jsonl"
SCORES_FILE = "scores.json"
PROGRESS_FOLDER = ".progress"
PROGRESS_FILE = "description.json"

ATTENTION_FILE = "attention.json"
HEAT_MAPS_FOLDER = "heat_maps"
PROBES_FILE = "probes.json"
ANALYSIS_FORMAT_VERSION = 1


def heat_map_file(folder: Path, example: int, *, by_layer: bool = False) -> Path:
    name = f"{example}-layers.png" if by_layer else f"{example}.png"
    return folder / HEAT_MAPS_FOLDER / name
