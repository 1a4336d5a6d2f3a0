import math

import pytest
import torch

from mi_fast.kernels import adamw_update as op
from mi_fast.kernels import backend
from mi_fast.kernels.adamw_update import AdamW, adamw_update, squared_norm

SETTINGS = AdamW(lr=1e-2, beta1=0.9, beta2=0.999, eps=1e-6, weight_decay=0.1)
COUNT = 4099


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(op, "_CPU_PIECE", 1000)


@pytest.fixture(params=["reference", "triton", "native"])
def mode(request, device):
    if request.param not in backend.candidates("adamw_update", device):
        pytest.skip(f"the {request.param} back end cannot run here")
    with backend.use(request.param):
        yield request.param


def noise(seed, device):
    return torch.randn(COUNT, generator=torch.Generator().manual_seed(seed)).to(device)


def scalar(value, device):
    return torch.tensor(value, dtype=torch.float32, device=device)


@pytest.mark.parametrize("settings", [SETTINGS, SETTINGS._replace(beta1=0.0, weight_decay=0)], ids=["usual", "zeros"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_it_follows_torchs_adamw_in_float64(dtype, settings, device, mode):
    if dtype == torch.bfloat16 and mode == "triton" and backend.interpreting():
        pytest.skip("Triton's interpreter rounds wrongly to bfloat16")
    master = noise(0, device) / 100  # Small, so that its own rounding hides no error in the update.
    exp_avg, exp_avg_sq = torch.zeros_like(master), torch.zeros_like(master)
    weights = None if dtype == torch.float32 else master.to(dtype)
    exact = master.double()
    betas = settings.beta1, settings.beta2
    optimizer = torch.optim.AdamW([exact], settings.lr, betas, settings.eps, settings.weight_decay)
    for step, divisor in enumerate([1.0, 37.5, 4096.0], start=1):
        gradient = noise(step, device).to(dtype)
        exact.grad = gradient.double() / divisor
        optimizer.step()
        scalars = scalar(step, device), scalar(divisor, device)
        adamw_update(master, exp_avg, exp_avg_sq, gradient, weights, *scalars, settings)
        assert torch.equal(gradient, noise(step, device).to(dtype))
        torch.testing.assert_close(master.double(), exact, rtol=0, atol=2e-8)
        torch.testing.assert_close(exp_avg.double(), optimizer.state[exact]["exp_avg"], rtol=0, atol=5e-7)
        torch.testing.assert_close(exp_avg_sq.double(), optimizer.state[exact]["exp_avg_sq"], rtol=1e-6, atol=0)
        assert weights is None or torch.equal(weights, master.to(dtype))


@pytest.mark.filterwarnings("ignore:invalid value")  # From the interpreter, as the kernel tests the divisor.
@pytest.mark.parametrize("divisor", [math.inf, math.nan])
def test_a_divisor_that_is_not_finite_changes_nothing(divisor, device, mode):
    master = noise(0, device)
    dtype = torch.bfloat16 if mode == "native" else torch.float16
    state = [master, noise(1, device), noise(2, device).square(), master.to(dtype)]
    before = [tensor.clone() for tensor in state]
    gradient = torch.full_like(master, math.nan).to(dtype)
    adamw_update(*state[:3], gradient, state[3], scalar(0, device), scalar(divisor, device), SETTINGS)
    assert all(map(torch.equal, state, before))


def test_strided_tensors_are_refused():
    flats = [torch.zeros(4) for _ in range(3)]
    with pytest.raises(ValueError, match="contiguous"):
        adamw_update(*flats, torch.zeros(8)[::2], None, scalar(1, "cpu"), scalar(1, "cpu"), SETTINGS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_norm_keeps_its_digits_and_shows_what_is_not_finite(dtype, device, mode):
    x = torch.full((3_000_001,), 300.0, dtype=dtype, device=device)  # One square alone would overflow fp16.
    square = squared_norm(x)
    assert square.dtype == torch.float32
    assert square.item() == pytest.approx(len(x) * 300.0**2, rel=1e-6)
    for fault in (math.inf, math.nan):
        x[-1] = fault
        assert not squared_norm(x).isfinite()
