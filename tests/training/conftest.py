import pytest
import torch

from mi_fast.training.engine import import_deepspeed


@pytest.fixture
def fp16_on_any_cpu(monkeypatch):
    """DeepSpeed refuses fp16 on processors without instructions for it, though torch can emulate them."""
    accelerator = import_deepspeed(torch.device("cpu")).get_accelerator()
    monkeypatch.setattr(accelerator, "is_fp16_supported", lambda: True)
    monkeypatch.setattr(accelerator, "supported_dtypes", lambda: [torch.float32, torch.bfloat16, torch.float16])
