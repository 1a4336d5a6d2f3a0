"""Reads a model's processor and its weights. Code that comes with a model is never run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForImageTextToText,
    AutoProcessor,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    ProcessorMixin,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
from transformers.utils import logging

from mi_fast.kernels.faults import cause_of
from mi_fast.models.transformers import sources
from mi_fast.models.transformers.inputs import Inputs
from mi_fast.models.transformers.settings import Settings
from mi_fast.runtime.errors import UserError, brief, first_few, suggestion
from mi_fast.runtime.files import read_settings_file
from mi_fast.runtime.hub import CONFIG_FILE

_ONLY_FILES: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_LARGEST_IMAGE_SIZE = 8192


@contextmanager
def quietly() -> Iterator[None]:
    """Without the library's progress bars and advice."""
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def _reading(folder: Path, part: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # A damaged folder can make the library raise nearly anything.
        raise UserError(f"{folder}: transformers cannot read {part}: {cause_of(error)}") from None


def check_kind(name: str, revision: str | None = None) -> None:
    """Refuses a model of another kind, from its config.json alone."""
    folder = sources.find_config(name, revision)
    if sources.is_adapter(folder):
        check_kind(*sources.base_of(folder))
        return
    config = read_settings_file(folder / CONFIG_FILE)
    model_type = config.get("model_type")
    if isinstance(model_type, str) and model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return
    if "auto_map" in config:
        raise UserError(f"{name}: needs the code that comes with it, which mi_fast never runs; look for an -hf version")
    raise UserError(f"{name}: its model_type {brief(model_type)} is no image-text-to-text model of this transformers")


def _model_folder(folder: Path) -> Path:
    """Where the config is, which for an adapter is with its base."""
    return sources.find_processor(*sources.base_of(folder)) if sources.is_adapter(folder) else folder


def read_config(folder: Path) -> PreTrainedConfig:
    folder = _model_folder(folder)
    with _reading(folder, CONFIG_FILE):
        config = AutoConfig.from_pretrained(folder, **_ONLY_FILES)
    # A config may name an implementation on the hub, which is code. The defaults take its place, in every part.
    config._attn_implementation = None
    config._experts_implementation = None
    return config


def _read_generation_config(folder: Path, config: PreTrainedConfig) -> GenerationConfig:
    folder = _model_folder(folder)
    with _reading(folder, "its generation settings"):
        if (folder / "generation_config.json").exists():
            return GenerationConfig.from_pretrained(folder, local_files_only=True)
        return GenerationConfig.from_model_config(config)


def _size_for(image_processor: Any, side: int) -> dict[str, int]:
    """The image processor's `size` that comes closest to pictures of that side."""
    if not 1 <= side <= _LARGEST_IMAGE_SIZE:
        raise UserError(f"image_size is 1 to {_LARGEST_IMAGE_SIZE}")
    size = {key: value for key, value in dict(getattr(image_processor, "size", None) or {}).items() if value}
    if size.keys() == {"longest_edge"}:
        return {"longest_edge": side}
    if size.keys() == {"shortest_edge", "longest_edge"} and hasattr(image_processor, "merge_size"):
        area = side * side  # Qwen's processors give these names to the least and the most pixels.
        return {"shortest_edge": min(size["shortest_edge"], area), "longest_edge": area}
    if set(size.values()) != {side}:
        raise UserError(f"image_size does not apply to this model, whose pictures have the fixed size {size}")
    return size


def _changed(image_processor: Any, settings: Settings) -> Any:
    own = image_processor.to_dict()
    known = {*own, *image_processor.valid_kwargs.__annotations__}
    for key in settings.processor:
        if key not in known:
            raise UserError(f"the image processor has no setting {brief(key)}{suggestion(key, known)}")
    size = {} if settings.image_size is None else {"size": _size_for(image_processor, settings.image_size)}
    if size and "size" in settings.processor:
        raise UserError("give either image_size or the processor's size")
    return type(image_processor).from_dict(own | size | settings.processor)


def read_processor(folder: Path, settings: Settings) -> ProcessorMixin:
    """With the user's settings in it, so that `save_pretrained` keeps them."""
    has_its_own = any(folder.glob("*processor_config.json"))
    source = folder if has_its_own else _model_folder(folder)
    with _reading(source, "its processor"):
        processor = AutoProcessor.from_pretrained(source, **_ONLY_FILES)
        if not hasattr(processor, "image_processor") or not hasattr(processor, "tokenizer"):
            raise UserError(f"{source}: has no processor for pictures and text, as `processor.save_pretrained` writes")
        if settings.processor or settings.image_size is not None:
            processor.image_processor = _changed(processor.image_processor, settings)
    return processor


def read_inputs(folder: Path, settings: Settings) -> Inputs:
    """All that turns pictures and text into the model's inputs. It reads no weights."""
    config = read_config(folder)
    processor = read_processor(folder, settings)
    generation = _read_generation_config(folder, config)
    with _reading(folder, "a picture and a text with its processor and these settings"):
        return Inputs(processor, config, generation, changed=settings.processor)


def read_model(folder: Path, dtype: torch.dtype) -> PreTrainedModel:
    """On the CPU, and in evaluation mode. An adapter is merged into its base."""
    if sources.is_adapter(folder):
        return _merged(folder, dtype)
    config = read_config(folder)
    with _reading(folder, "its weights"):
        model, report = AutoModelForImageTextToText.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            output_loading_info=True,
            use_kernels=False,  # On a GPU the library would otherwise fetch kernels from the hub, and run them.
            **_ONLY_FILES,
        )
    if missing := sorted(report["missing_keys"]):  # The library would fill them with random numbers.
        raise UserError(f"{folder}: its weights lack {first_few(missing, 3)}")
    return model.eval()


def _merged(adapter: Path, dtype: torch.dtype) -> PreTrainedModel:
    from peft import PeftModel

    folder = sources.find_model(*sources.base_of(adapter))
    trained_on = Settings.read(adapter).base_fingerprint
    if trained_on and trained_on != sources.folder_fingerprint(folder):
        raise UserError(f"{adapter}: its adapters were trained on other weights than {folder} holds now")
    base = read_model(folder, torch.float32)
    with _reading(adapter, "the adapter"):
        merged = PeftModel.from_pretrained(base, adapter, torch_device="cpu").merge_and_unload()
    return with_dtype(merged, dtype).eval()


def with_dtype(model: PreTrainedModel, dtype: torch.dtype) -> PreTrainedModel:
    """Rounds the parameters in place. Unlike `to`, it spares the buffers: rotary frequencies need their fp32."""
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.data = parameter.data.to(dtype)
    return model
