import pytest
import torch

from mi_fast.kernels import backend


@pytest.fixture(autouse=True)
def poisoned_buffers(monkeypatch):
    """Fills fresh buffers with NaN, so that a value which a kernel fails to write is seen."""

    def poisoning(allocate):
        def allocate_poisoned(*args, **kwargs):
            buffer = allocate(*args, **kwargs)
            return buffer.fill_(torch.nan) if buffer.is_floating_point() and buffer.numel() else buffer

        return allocate_poisoned

    for owner, name in ((torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty")):
        monkeypatch.setattr(owner, name, poisoning(getattr(owner, name)))
    torch.manual_seed(0)


@pytest.fixture
def device():
    """Where Triton kernels can run: the interpreter is on only if there is no GPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(params=["reference", "triton"])
def mode(request):
    with backend.use(request.param):
        yield request.param
