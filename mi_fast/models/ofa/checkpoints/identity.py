"""Tells a model, tokenizer or VQ-GAN on this machine from another by its content, wherever it lies."""

import hashlib
from pathlib import Path

from mi_fast.data.fingerprints import file_digests
from mi_fast.models.ofa.checkpoints import upstream
from mi_fast.models.ofa.checkpoints.folder import MODEL_FILES
from mi_fast.models.runs import model_path

_DECIDING_FILES = frozenset({*MODEL_FILES, upstream.CONFIG_FILE, *upstream.WEIGHT_FILES})


def source_fingerprint(name: str | Path | None) -> str | None:
    """None for what is not here: a hub name, a size to train from scratch, or a path that has gone."""
    path = model_path(str(name)) if name else None
    if path is None:
        return None
    files = [path] if path.is_file() else sorted(file for file in path.iterdir() if file.name in _DECIDING_FILES)
    if not files:
        return None
    digests = file_digests([str(file) for file in files])
    little_endian = digests.astype("<u8").tobytes()  # The same bytes on every machine.
    return hashlib.sha256(little_endian).hexdigest()[:16]
