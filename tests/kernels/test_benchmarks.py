import json
import os
import subprocess
import sys
from dataclasses import replace

import torch

from bench import attention, ops, timing
from mi_fast.kernels import cases

CPU = torch.device("cpu")


def test_attention_benchmark_runs_as_a_script_and_lists_every_peer(tmp_path):
    command = [sys.executable, attention.__file__, "--runs", "1", "--json", "results.json"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert {row["name"] for row in rows if row.get("median_ms")} == {"ours", "eager", "SDPA"}
    assert {row["name"] for row in rows} == {"ours", *(peer.name for peer in attention.PEERS)}


def test_wrong_attention_is_not_timed():
    def halving_the_bias(problem):
        return lambda qkv, bias: attention.eager(problem)(qkv, bias / 2)

    result = attention.run(attention.Contender("", halving_the_bias), attention.Problem([5, 3], 1, 16, CPU), runs=1)
    assert list(result) == ["note"]
    assert result["note"].startswith("wrong")


def test_an_op_is_timed_only_if_it_is_right():
    right = cases.gelu_norm_case(4, 16)
    wrong = replace(right, op="fp8_linear", call=lambda x, weight: x @ weight, shapes=[(4, 16), (16, 16)])
    assert ops.run(right, "reference", CPU, runs=1)["median_ms"] > 0
    assert ops.run(wrong, "reference", CPU, runs=1) == {"note": "wrong"}


def test_timing_leaves_out_the_warm_up_and_resists_an_outlier(monkeypatch):
    durations, clock = [9.0, 0.001, 0.002, 0.003, 0.004, 5.0], [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[-1])
    result = timing.measure(lambda: clock.append(clock[-1] + durations.pop(0)), CPU, warmup=1, runs=5)
    assert (round(result.median_ms, 6), round(result.spread_ms, 6)) == (3, 2)
