"""`doctor` passes on a sound machine, and fails on each fault that it looks for."""

import subprocess
from dataclasses import replace

import pytest
import torch

from mi_fast.cli.main import main
from mi_fast.data.decoders import DaliDecoder
from mi_fast.doctor import checks
from mi_fast.kernels import backend, cases, native, verify
from tests.support import run_cli

CPU = torch.device("cpu")


@pytest.fixture
def one_small_case(monkeypatch):
    """All the cases have tests of their own, and take the interpreter a minute."""
    listed = [cases.gelu_norm_case(5, 48)]
    monkeypatch.setattr(verify, "awkward_cases", lambda: listed)
    monkeypatch.setattr(verify, "product_cases", list)
    return listed


def test_a_sound_machine_passes(one_small_case, capsys):
    status, table, _ = run_cli(capsys, "doctor")
    assert (status, "FAILED" in table) == (0, False)
    assert torch.__version__.partition("+")[0] in table
    assert "gelu_norm kernel" in table


@pytest.mark.parametrize("faulty", ["triton", "native"])
def test_a_wrong_kernel_fails_the_command_and_is_named(faulty, one_small_case, capsys):
    if faulty == "native" and not native.is_available():
        pytest.skip("this processor has no C++ ops")
    (right,) = one_small_case
    wrong = replace(right, call=lambda *inputs: right.call(*inputs) + (backend.choose(right.op, CPU) == faulty))
    one_small_case.append(wrong)
    status, table, _ = run_cli(capsys, "doctor")
    failed = [line for line in table.splitlines() if "FAILED" in line]
    assert status == 1
    assert [line.split()[0] for line in failed] == ["gelu_norm"]


@pytest.mark.parametrize(("change", "state"), [(torch.clone, "ok"), (lambda pixels: pixels.flip(-1), "FAILED")])
def test_dali_is_compared_with_pillow(change, state, monkeypatch):
    pytest.importorskip("nvidia.dali")
    decode = DaliDecoder.decode
    monkeypatch.setattr(checks, "choose_decoder", lambda *_: (DaliDecoder, "DALI"))
    monkeypatch.setattr(DaliDecoder, "decode", lambda *arguments: (change(decode(*arguments)[0]), {}))
    assert {finding.subject: finding.state for finding in checks.image_decoder(CPU)}["DALI"] == state


@pytest.mark.parametrize(("difference", "state"), [([], "ok"), (["lr=2e-3"], "FAILED"), (["seed=x"], "FAILED")])
def test_ranks_that_step_differently_or_not_at_all_are_found(difference, state, monkeypatch):
    """Real ranks have tests of their own. Here both runs are in this process, and the second may differ."""

    def run(command, **_):
        arguments = [part for part in command[3:] if not part.startswith("--gpus")]
        with pytest.raises(SystemExit) as ended:
            main(arguments + (difference if "--gpus=2" in command else []))
        return subprocess.CompletedProcess(command, ended.value.code or 0, "", "the cause")

    monkeypatch.setattr(checks, "subprocess", type("Processes", (), {"run": staticmethod(run)}))
    (finding,) = checks.ranks_agree(2)
    assert finding.state == state, finding
