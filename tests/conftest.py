import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from mi_fast.kernels.backend import BROKEN_INTERPRETER
from mi_fast.runtime.errors import UserError

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("fuzz", max_examples=5000, deadline=None, database=None)
settings.load_profile("seeded")

SAMPLES = Path(os.environ.get("MI_FAST_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))


def pytest_configure(config):
    # Only `pytest -m gpu` sees the GPU: the other tests promise exact results, which hold on a CPU.
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    # Exact results also need fp32, on every processor. The tests of the default precision delete this.
    os.environ["MI_FAST_CPU_PRECISION"] = "fp32"
    os.environ["MI_FAST_TRACEBACK"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, and `pytest -m gpu`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except (RuntimeError, UserError) as error:
        if BROKEN_INTERPRETER in str(error):
            pytest.skip(BROKEN_INTERPRETER)
        raise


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


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """A folder with train.jsonl and test.jsonl. Copy it before changing it."""
    from tests.support import write_jsonl, write_squares

    folder = tmp_path_factory.mktemp("squares")
    write_jsonl(folder / "train.jsonl", write_squares(folder, 8))
    write_jsonl(folder / "test.jsonl", write_squares(folder, 4, seed=1))
    return folder


@pytest.fixture(scope="session")
def tuned(squares, tmp_path_factory):
    """The model folder of a run that has learnt the answers' formats."""
    from tests.support import quick_train

    return quick_train(squares, tmp_path_factory.mktemp("tuned") / "run", steps=160, batch_size=8, dropout=0, lr=2e-3)


@pytest.fixture(scope="session")
def start(squares, tmp_path_factory):
    """A model folder that still has everything to learn, so that its gradients are large."""
    from tests.support import quick_train

    return quick_train(squares, tmp_path_factory.mktemp("start") / "run", steps=5)
