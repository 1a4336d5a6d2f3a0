"""What `precision=auto` and `int8` mean on each kind of device."""

import pytest
import torch

from mi_fast.runtime import devices
from mi_fast.runtime.errors import UserError
from mi_fast.training.config import read_config

CPU, GPU = torch.device("cpu"), torch.device("cuda", 1)


@pytest.fixture(autouse=True)
def as_for_a_new_user(monkeypatch):
    monkeypatch.delenv(devices.CPU_PRECISION_VARIABLE, raising=False)
    devices._say_once.cache_clear()


def pretend_processor(monkeypatch, *instructions):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(instructions, True))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)


@pytest.mark.parametrize(
    ("instructions", "expected"),
    [
        (["avx2"], "fp32"),
        (["avx512_f", "avx512_vnni"], "fp32"),  # torch would emulate bf16 here.
        (["avx512_f", "avx512_bf16"], "bf16"),
        (["amx_bf16"], "bf16"),
    ],
)
def test_auto_is_bf16_only_with_real_instructions_and_says_so_once(instructions, expected, monkeypatch, capsys):
    pretend_processor(monkeypatch, *instructions)
    assert [devices.resolve_precision("auto", CPU) for _ in range(2)] == [expected, expected]
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Precision: {expected}, as this processor")
    assert devices.activation_dtype("int8") == devices.DTYPES[expected]


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((6, 1), "fp32"), ((7, 0), "fp16"), ((7, 5), "fp16"), ((8, 0), "bf16"), ((12, 0), "bf16")],
)
def test_auto_follows_the_card_that_is_used(capability, expected, monkeypatch):
    monkeypatch.setenv(devices.CPU_PRECISION_VARIABLE, "fp32")
    monkeypatch.setattr(torch.cuda, "get_device_capability", {GPU: capability}.get)
    assert devices.resolve_precision("auto", GPU) == expected


def test_the_environment_fixes_auto_on_a_cpu_and_yields_to_a_named_precision(monkeypatch, capsys):
    pretend_processor(monkeypatch, "avx512_bf16")
    monkeypatch.setenv(devices.CPU_PRECISION_VARIABLE, "fp32")
    assert devices.resolve_precision("auto", CPU) == "fp32"
    assert devices.resolve_precision("bf16", CPU) == "bf16"
    assert not capsys.readouterr().err
    monkeypatch.setenv(devices.CPU_PRECISION_VARIABLE, "half")
    with pytest.raises(UserError, match="MI_FAST_CPU_PRECISION is one of fp32, bf16, fp16, not 'half'"):
        devices.resolve_precision("auto", CPU)


def test_int8_is_for_inference_on_a_cpu():
    assert devices.resolve_precision("int8", CPU) == "int8"
    with pytest.raises(UserError, match="int8 is for inference on a CPU"):
        devices.resolve_precision("int8", GPU)
    with pytest.raises(UserError, match=r"precision is .*int8"):
        read_config(None, {"precision": "int8"})
