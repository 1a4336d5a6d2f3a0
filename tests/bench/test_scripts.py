"""Each benchmark runs at its smallest, refuses to time a wrong answer, and reports what it measured."""

import json
import sys
from dataclasses import replace

import pytest
import torch

from bench import (
    data,
    decode,
    decode_cases,
    decode_measure,
    rates,
    reporting,
    train,
    train_cases,
    train_measure,
    workloads,
)
from bench.plain.evaluation import Reply, read_pixels
from bench.train_sides import Outcome
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.runtime.errors import UserError


def run_main(monkeypatch, script, *arguments):
    monkeypatch.setattr(sys, "argv", [script.__file__, *map(str, arguments)])
    script.main()


def rows_of(path):
    return json.loads(path.read_text())["rows"]


def test_all_sides_of_a_training_case_agree_and_are_published(monkeypatch, tmp_path):
    monkeypatch.setattr(reporting, "RESULTS", tmp_path / "results")
    case, output = "nano/32/2 lengths=ragged baselines=eager", tmp_path / "train.json"
    run_main(monkeypatch, train, "--case", case, "--runs", 1, "--json", output, "--update-docs")
    *rows, products = rows_of(output)
    assert products["side"] == rates.PRODUCTS
    assert [row["side"] for row in rows] == list(train_cases.SIDES)
    assert all(row["samples_per_s"] > 0 and row["activation_mb"] > 0 for row in rows)
    assert f"| {case} | tuned stock |" in next(reporting.RESULTS.glob("train-*.md")).read_text()
    assert any(reporting.RESULTS.glob("train-*.png"))


def test_the_fp8_curve_differs_from_the_plain_one_only_by_rounding(monkeypatch, tmp_path):
    run_main(monkeypatch, train, "--fp8-curve", "--runs", 2, "--json", tmp_path / "fp8.json")
    plain, rounded = (row["losses"] for row in rows_of(tmp_path / "fp8.json"))
    assert rounded != plain
    assert rounded == pytest.approx(plain, abs=0.2)


def test_every_kind_of_decoding_case_agrees_with_the_plain_model(monkeypatch, tmp_path):
    cases = [f"{kind} nano/32/{20 if kind == 'many-options' else 1}" for kind in decode_cases.KINDS]
    cases.remove("encoder nano/32/1")
    run_main(monkeypatch, decode, "--case", *cases, "--runs", 1, "--json", tmp_path / "decode.json")
    rows = rows_of(tmp_path / "decode.json")
    assert all(sum(row["case"] == case and row["median_ms"] > 0 for row in rows) >= 3 for case in cases)


def test_the_data_benchmark_opens_every_row(monkeypatch, tmp_path):
    monkeypatch.setattr(data, "BATCH", 4)
    run_main(monkeypatch, data, "--rows", 50, "--runs", 1, "--json", tmp_path / "data.json")
    assert [row["items"] for row in rows_of(tmp_path / "data.json") if row["case"] == data.OPEN] == [5, 50]


@pytest.mark.parametrize(("loss", "norm"), [(11.1, 2.0), (11.0, 2.4), (float("nan"), 2.0), (11.0, float("nan"))])
def test_a_wrong_step_is_not_timed(loss, norm):
    expected = [Outcome(11.0, 2.0), Outcome(10.99, 2.0)]
    assert train_measure.disagreement([Outcome(11.001, 2.01), expected[1]], expected, "bf16") is None
    assert train_measure.disagreement([Outcome(loss, norm), expected[1]], expected, "bf16")
    assert train_measure.disagreement([expected[0], Outcome(loss, norm)], expected, "bf16")


def test_a_side_that_ignores_its_photos_is_not_timed():
    expected = [Outcome(11.0, 2.0), Outcome(10.99, 2.0)]
    assert "same loss" in train_measure.disagreement([expected[0]] * 2, expected, "bf16")
    reply = Reply([7, 2], -9.0, [-1.0, -2.0])
    assert decode_measure.blindness([reply], [reply])
    assert decode_measure.blindness([reply], [reply._replace(option_logprobs=[-1.0, -2.1])]) is None


def test_a_resnet_as_deep_as_ofa_larges_gives_features_that_fit_fp16_and_tell_photos_apart(monkeypatch, tmp_path):
    sizes = workloads.SIZES
    monkeypatch.setitem(sizes, "deep", replace(sizes["pico"], resnet_blocks=sizes["large"].resnet_blocks))
    resnet = read_model(str(workloads.model_folder(tmp_path, "deep"))).build().resnet.eval()
    with torch.no_grad():
        first, second = (resnet(torch.from_numpy(read_pixels(p, 384))[None]) for p in workloads.photos(tmp_path, 2))
    assert first.abs().max() < 1000
    assert (first - second).norm() > 0.2 * first.norm()


def test_answers_may_part_only_at_a_tie():
    wanted = Reply([7, 8, 2], -9.0, [-1.0, -2.0], margins=[1.0, 0.001, 1.0])

    def fault(**changes):
        return decode_measure.disagreement([wanted._replace(**changes)], [wanted], tolerance=0.01)

    assert fault(tokens=[7, 9, 2], logprob=-5.0) is None
    assert fault(tokens=[6, 8, 2])
    assert fault(logprob=-9.1)
    assert fault(option_logprobs=[-2.0, -1.0])


def test_every_listed_case_is_valid_and_a_mistyped_one_is_refused():
    for grid in (*train_cases.GPU_GRIDS.values(), *train_cases.CPU_GRIDS.values()):
        assert [train_cases.Case.parse(name) for name in grid]
    for grid in (*decode.GPU_GRIDS.values(), *decode.CPU_GRIDS.values()):
        assert [decode.Case.parse(name) for name in grid]
    for name in ("big/384/8", "tiny/64/2 lora=4", "tiny/64/2 lengths=long", "tiny/64/2 fp8=true baselines=eager"):
        with pytest.raises(UserError, match=name):
            train_cases.Case.parse(name)


def write_gpu_results(path, case, times):
    rows = [{"case": case, "side": side, "median_ms": ms, "spread_ms": 0} for side, ms in zip(train_cases.SIDES, times)]
    path.write_text(json.dumps({"environment": {"device": "a made-up GPU"}, "gpu": True, "rows": rows}))
    return path


def test_stored_results_are_joined_compared_and_judged(monkeypatch, capsys, tmp_path):
    first = write_gpu_results(tmp_path / "first.json", train_cases.BATCH_32, [10, 25, 40])
    second = write_gpu_results(tmp_path / "second.json", train_cases.BATCH_8, [10, 15, 40])
    earlier = write_gpu_results(tmp_path / "earlier.json", train_cases.BATCH_8, [20, 15, 40])
    run_main(monkeypatch, train, "--load", first, second, "--compare", earlier)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Batch 32: tuned stock's time / ours at least 2 2.50 met" in lines
    assert "Batch 8: tuned stock's time / ours at least 2 1.50 missed" in lines
    assert "Ragged: tuned stock's time / ours at least 2.5 not measured" in lines
    assert "large/384/8 ours 20 10 0.500" in lines
