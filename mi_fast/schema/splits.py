"""The splits of a data folder, and the file that marks one which `mi-fast build` wrote."""

from typing import Literal, get_args

Split = Literal["train", "valid", "test", "text_train", "text_test"]
SPLITS: tuple[Split, ...] = get_args(Split)
TRAINING_SPLITS: tuple[Split, ...] = ("train", "text_train")

MANIFEST = "manifest.json"
DATA_FORMAT_VERSION = 1
