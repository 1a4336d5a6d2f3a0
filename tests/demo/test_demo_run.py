import pytest

from mi_fast.demo import run as demo
from mi_fast.demo.data import HELD_OUT_TASKS, TRAINED_TASKS, make_demo_data
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json
from mi_fast.training.config import read_config
from mi_fast.training.metrics_log import read_metrics
from mi_fast.training.run import train


def test_the_demo_prints_each_score_beside_the_baseline_and_the_blacked_out_score(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "_ROWS_PER_TASK", 2)
    demo.run_demo(tmp_path, {"steps": "20", "batch_size": "8", "valid_rows_per_task": "0"}, scenes=24)
    assert all(task in (tmp_path / "report.html").read_text() for task in HELD_OUT_TASKS)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    for kind, tasks in (("trained", TRAINED_TASKS), ("held-out", HELD_OUT_TASKS)):
        seen, blind = (read_json(tmp_path / f"evaluation/{kind}{end}/scores.json") for end in ("", "-blacked-out"))
        for task in tasks:
            own = seen["tasks"][task]
            figures = own["mean"], own["std"], own["baseline"]["score"], blind["tasks"][task]["mean"]
            assert [kind, task, str(own["rows"]), own["metric"], *(f"{figure:.1f}" for figure in figures)] in lines
        overall = seen["aggregate"], seen["baseline_aggregate"], blind["aggregate"]
        sensitivity = "meaningless" if seen.get("sensitivity_is_meaningless") else f"{seen['sensitivity']:.1f}"
        assert [kind, *(f"{figure:.1f}" for figure in overall), sensitivity] in lines


@pytest.mark.parametrize(("keys", "message"), [({"data": "mine"}, "sets data itself"), ({"step": "3"}, "unknown key")])
def test_a_bad_key_is_refused_before_any_work(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        demo.run_demo(tmp_path, keys)
    assert not any(tmp_path.iterdir())


def test_a_short_run_learns_from_the_picture(tmp_path):
    data = make_demo_data(tmp_path, scenes=2000)
    for file in (data / "valid").iterdir():
        if file.stem != "image_caption":
            file.unlink()
    keys = {"tasks": "image_caption", "mixture": "multimodal", "steps": 400, "batch_size": 16}
    model = train(read_config("demo", keys | {"data": data, "output": tmp_path / "run"}))
    seen, blacked_out = demo.compare(model, data, ["valid"], tmp_path / "scores")
    seen, blacked_out = seen.to_json(), blacked_out.to_json()
    assert seen["aggregate"] > max(blacked_out["aggregate"], seen["baseline_aggregate"]) + 25


@pytest.mark.gpu
def test_the_fused_and_reference_paths_learn_the_demo_alike(tmp_path):
    data, scores = make_demo_data(tmp_path), {}
    for kernels in ("reference", "auto", "triton"):
        keys = {"tasks": "image_caption,object_grounding", "mixture": "multimodal", "steps": 1500, "kernels": kernels}
        run = train(
            read_config("demo", keys | {"data": data, "output": tmp_path / kernels, "valid_rows_per_task": 150})
        )
        scores[kernels] = read_metrics(run.parent)[-1]
    for last in scores.values():
        assert last["loss"] == pytest.approx(scores["reference"]["loss"], abs=0.05)
        assert last["valid_aggregate"] == pytest.approx(scores["reference"]["valid_aggregate"], abs=5)
