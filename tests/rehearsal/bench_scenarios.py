"""The GPU branches of bench/, on a small model. Every side runs in this process, which spares the imports."""

import json
import sys

import pytest

from bench import attention, decode, ops, train
from mi_fast.kernels import backend


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setattr(train, "isolated", lambda measure, *arguments: measure(*arguments))
    monkeypatch.setattr(decode, "isolated_sides", lambda measure, *arguments: measure(*arguments))

    def run_script(script, *arguments):
        monkeypatch.setattr(sys, "argv", ["bench", *arguments, "--runs=2", f"--json={tmp_path / 'rows.json'}"])
        with backend.use("auto"):
            script.main()
        rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
        assert [row["note"] for row in rows if row.get("note", "").startswith(("failed", "wrong", "cannot"))] == []
        return [row for row in rows if "median_ms" in row]

    return run_script


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return "--unchecked", f"--cache={tmp_path_factory.mktemp('inputs')}"


def test_train(run, shared):
    rows = {row["side"]: row for row in run(train, "--case=nano/64/4 lengths=ragged baselines=eager", *shared)}
    assert {"ours", "stock", "tuned stock"} <= rows.keys()
    assert rows["ours"]["graphs"] >= rows["tuned stock"]["graphs"] == 1
    assert rows["ours"]["recompiles"] == 0


@pytest.mark.parametrize("case", ["evaluation nano/64/2", "latency nano/64/1", "many-options nano/64/40"])
def test_decode(case, run, shared):
    assert {"ours", "plain, eager"} <= {row["side"] for row in run(decode, f"--case={case}", *shared)}


def test_attention(run):
    assert [row["name"] for row in run(attention, "--quick")] == ["ours", "FlexAttention, tuned"]


def test_ops(run):
    assert {row["backend"] for row in run(ops, "--ops=option_logprobs")} == {"reference", "triton"}
