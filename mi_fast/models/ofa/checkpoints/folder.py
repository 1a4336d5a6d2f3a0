"""Our own model folder: safetensors, settings, tokenizer, templates and, if it has one, the VQ-GAN."""

from dataclasses import asdict
from pathlib import Path

import yaml

from mi_fast.models.ofa.checkpoints.bundle import Bundle, weight_shapes
from mi_fast.models.ofa.network.architecture import checked_settings
from mi_fast.models.ofa.network.lora import merge_adapters
from mi_fast.models.ofa.tokens.vocabulary import TOKENIZER_FILES, Vocabulary
from mi_fast.models.ofa.tokens.vqgan import VQGAN
from mi_fast.runtime.errors import located
from mi_fast.runtime.files import check_format, read_settings_file, read_yaml, write_json
from mi_fast.runtime.tensor_files import check_tensors, read_tensors, write_tensors

FORMAT_VERSION = 2  # It brought `variant` and `doubles_leading_space`, which a reader of format 1 would ignore.
SETTINGS_FILE = "settings.json"
WEIGHTS_FILE = "model.safetensors"
INSTRUCTIONS_FILE = "instructions.yaml"
_VQGAN_FILE = "vqgan.safetensors"
MODEL_FILES = (SETTINGS_FILE, WEIGHTS_FILE, INSTRUCTIONS_FILE, _VQGAN_FILE, "vqgan.yaml", *TOKENIZER_FILES)


def write_all_but_weights(bundle: Bundle, folder: Path, lora_scale: float = 0.0) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    header = {"format_version": FORMAT_VERSION, "lora_scale": lora_scale}
    write_json(folder / SETTINGS_FILE, header | asdict(bundle.settings))
    bundle.vocabulary.write(folder)
    templates = yaml.safe_dump(bundle.instructions, allow_unicode=True, width=1000)
    (folder / INSTRUCTIONS_FILE).write_text(templates, encoding="utf-8")
    if bundle.vqgan:
        bundle.vqgan.write(folder / _VQGAN_FILE)


def write_folder(bundle: Bundle, folder: Path, lora_scale: float = 0.0) -> None:
    """With `lora_scale`, the weights hold adapters, which reading merges."""
    write_all_but_weights(bundle, folder, lora_scale)
    write_tensors(bundle.weights, folder / WEIGHTS_FILE)


def read_all_but_weights(folder: Path) -> tuple[Bundle, float]:
    """A bundle with no weights, and the scale of its adapters."""
    path = folder / SETTINGS_FILE
    stored = read_settings_file(path)
    stored_version = stored.get("format_version")
    check_format(path, stored_version, FORMAT_VERSION)
    with located(path):
        settings = checked_settings({"doubles_leading_space": stored_version == 1} | stored)
    vocabulary = Vocabulary.read(folder, settings.codes, settings.bins)
    vqgan = VQGAN.read(folder / _VQGAN_FILE) if (folder / _VQGAN_FILE).exists() else None
    instructions, _ = read_yaml(folder / INSTRUCTIONS_FILE)
    with located(path):
        bundle = Bundle(weights={}, settings=settings, vocabulary=vocabulary, instructions=instructions, vqgan=vqgan)
    return bundle, stored.get("lora_scale", 0.0)


def read_folder(folder: Path) -> Bundle:
    bundle, lora_scale = read_all_but_weights(folder)
    weights = read_tensors(folder / WEIGHTS_FILE)
    bundle.weights.update(merge_adapters(weights, lora_scale) if lora_scale else weights)
    with located(folder / WEIGHTS_FILE):
        check_tensors(bundle.weights, weight_shapes(bundle.settings, bundle.vocabulary.size))
    return bundle
