"""What evaluations and analyses write, for readers that must not import torch."""

from pathlib import Path

PREDICTIONS_FILE, SCORES_FILE = "predictions.jsonl", "scores.json"
ATTENTION_FILE, PROBES_FILE = "attention.json", "probes.json"
PROGRESS_FOLDER, PROGRESS_FILE = ".progress", "description.json"
HEAT_MAPS_FOLDER = "heat_maps"
ANALYSIS_FORMAT_VERSION = 1


def heat_map_file(folder: Path, example: int, *, by_layer: bool = False) -> Path:
    return folder / HEAT_MAPS_FOLDER / f"{example}{'-layers' * by_layer}.png"
