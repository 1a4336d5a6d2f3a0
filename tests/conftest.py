import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

SAMPLES = Path(os.environ.get("MI_FAST_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def samples():
    """Real records and photos, which their licences keep out of this repository."""
    if not (SAMPLES / "raw_datasets").is_dir():
        pytest.skip("the real sample data is absent; set MI_FAST_SAMPLES to its folder")
    return SAMPLES


@pytest.fixture(scope="session")
def bart_sized_tokenizer(tmp_path_factory):
    from tests.support import write_bart_sized_tokenizer

    return write_bart_sized_tokenizer(tmp_path_factory.mktemp("tokenizer"))
