"""Ahead-of-time compilation, in a process of its own because the interpreter is on in this one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

SCRIPT = """
import json
from mi_fast.kernels import case_sets, cases, resources

def sized(n):
    return [
        cases.self_attention_case([n, 0] * n, 16, 64, offsets=[0, 576] * n),
        cases.cross_attention_case([n] * n, [n] * n, 16, 64, n),
        cases.tree_attention_case([n] * n, n, 16, 64),
        cases.absorbed_attention_case([n] * n, 576 + 64 * n, 16, 64, padding=n),
        cases.pool_epilogue_case(n, 64, n, n),
        cases.bottlenecks_case(n, 256, 128, n, stride=2),
        cases.scale_weights_case([(n + 1, 576)] * 2),
        cases.gelu_norm_case(n, 4096),
        cases.residual_norm_case(n, 1024, dropout=0.1),
        cases.conv_epilogue_case(n, 1024, n, residual=True),
        cases.position_bias_case(16, 576 + 64 * n, 24),
        cases.smoothed_loss_case(n, case_sets.OFA_VOCABULARY, 0.1),
        cases.option_logprobs_case(n, n, case_sets.OFA_VOCABULARY, 1024),
        cases.adamw_update_case(64 * n),
    ]

def compilations(n):
    return sorted({kernel.hash for case in sized(n) for kernel in resources.compile_case(case, 90)})

everything = [*sized(3), cases.self_attention_case([640], 16, 80, causal=True), cases.gelu_norm_case(8, 5120)]
usages = {arch: [usage._asdict() for usage in resources.measure(everything, arch)] for arch in (80, 90)}
print(json.dumps({**usages, "compilations": [compilations(n) for n in (1, 3, 16, 65)]}))
"""


@pytest.fixture(scope="module")
def report():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, env=environment))


@pytest.mark.parametrize(("arch", "shared_limit"), [("80", 163 * 1024), ("90", 227 * 1024)])
def test_every_kernel_compiles_and_fits(report, arch, shared_limit):
    sources = "".join(path.read_text() for path in (ROOT / "kernels").glob("*_triton.py"))
    launched = {name for name in re.findall(r"^def (\w+)\(", sources, re.M) if f" {name}[" in sources}
    assert {usage["kernel"] for usage in report[arch]} == launched
    assert [usage for usage in report[arch] if usage["shared_bytes"] > shared_limit] == []
    assert [usage for usage in report[arch] if usage["spill_bytes"] > 128] == []


def test_lengths_cause_no_compilation(report):
    first, *others = report["compilations"]
    assert all(other == first for other in others)
