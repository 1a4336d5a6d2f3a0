import pytest

from tests.training.fp16 import allow_fp16


@pytest.fixture
def fp16_on_any_cpu(monkeypatch):
    allow_fp16(monkeypatch.setattr)
