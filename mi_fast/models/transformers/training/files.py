"""The names of the files that training may write into a model folder."""

from mi_fast.models.transformers.settings import SETTINGS_FILE
from mi_fast.models.transformers.sources import ADAPTER_FILE

ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"

MODEL_FILES = frozenset({
    # The model, or its adapters.
    "config.json", "generation_config.json", "model.safetensors", ADAPTER_FILE, ADAPTER_WEIGHTS_FILE, SETTINGS_FILE,
    # The processor. Which of these it has depends on its kind.
    "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json", "chat_template.jinja",
    "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json",
    "vocab.json", "vocab.txt", "merges.txt",
})  # fmt: skip
