import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import pytest
import torch

from mi_fast.kernels import backend, cases, native
from mi_fast.kernels.fp8_linear import fp8_linear


def test_auto_is_native_code_on_a_cpu_and_the_table_on_a_gpu():
    assert backend.choose("self_attention", "cpu") == ("native" if native.is_available() else "reference")
    assert backend.choose("self_attention", "cpu", torch.float64) == "reference"
    assert {op: chosen for op, chosen, _ in backend.describe("cuda")} == backend.GPU_DEFAULTS
    assert all(op in backend.IMPLEMENTED[chosen] for op, chosen in backend.GPU_DEFAULTS.items())


def test_use_restores_the_mode_after_an_error():
    with pytest.raises(KeyError), backend.use("reference"):
        assert backend.choose("self_attention", "cuda") == "reference"
        raise KeyError
    assert backend.choose("self_attention", "cuda") == "triton"


def test_unknown_names_are_refused():
    with pytest.raises(ValueError, match="auto, triton, reference"):
        backend.set_mode("fast")
    with pytest.raises(ValueError, match="unknown op 'softmax'"):
        backend.choose("softmax", "cpu")


def test_triton_on_a_cpu_needs_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with backend.use("triton"), pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
        backend.choose("gelu_norm", "cpu")


@pytest.mark.skipif(not backend.interpreting(), reason="needs Triton's interpreter")
def test_the_interpreter_is_not_trusted_with_bfloat16():
    case = cases.gelu_norm_case(2, 16)
    with backend.use("triton"), pytest.raises(ValueError, match="bfloat16"):
        case.run(case.inputs("cpu", torch.bfloat16))


def test_references_work_where_triton_is_not_installed():
    script = """
import sys
sys.modules["triton"] = None
import torch
from mi_fast.kernels import backend, case_sets, fp8_linear, verify
for case in case_sets.awkward_cases():
    case.outputs(case.inputs("cpu", torch.float32))
backend.choose("self_attention", "cuda")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "RuntimeError: self_attention: the triton back end needs the triton package" in done.stderr


@pytest.mark.parametrize(
    "make_case",
    [
        lambda rows: cases.gelu_norm_case(rows, 48),
        lambda rows: cases.residual_norm_case(rows, 48, dropout=0.1),
        lambda rows: cases.conv_epilogue_case(rows, 8, 3, residual=True),
        lambda rows: cases.smoothed_loss_case(rows, 70, 0.1),
        lambda rows: cases.Case("fp8_linear", "", fp8_linear, [(16 * rows, 32), (48, 32)]),
    ],
    ids=lambda make_case: make_case(1).op,
)
def test_compiled_back_end_traces_once_for_all_row_counts(make_case, monkeypatch):
    """Tracing, autograd and guards are the real ones; generating code would take a C++ compiler half a minute."""

    def run(rows, mode):
        case = make_case(rows)
        torch.manual_seed(0)
        with backend.use(mode):
            return case.run(case.inputs("cpu", torch.float32))

    monkeypatch.undo()  # The compiler must meet torch's own allocating functions.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    monkeypatch.setattr(backend, "_compile", cache(backend._compile.__wrapped__))
    torch.compiler.reset()
    run(5, "compiled")
    assert backend._compile.cache_info().currsize == 1
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows in (7, 48, 200):
            torch.testing.assert_close(run(rows, "compiled"), run(rows, "reference"))
