"""Default settings on whichever card the null GPU answers as."""

import torch

import mi_fast
from mi_fast.doctor import checks
from tests.null_gpu.counters import counting
from tests.rehearsal.common import FUSED, SMALL, assert_steady, counted_training, varied_lengths, write_rows


def test_training_and_answering(tmp_path, capsys):
    capability = torch.cuda.get_device_capability()
    has_bf16 = capability >= (8, 0)
    # Choosing the kernels compiles every form of each. The oldest and the newest card suffice for that.
    keys = FUSED if capability == (8, 0) else SMALL
    rows = write_rows(tmp_path / "data", 64, varied_lengths, text_share=0.3)
    steps = counted_training(data=rows, output=tmp_path / "run", **keys)
    assert_steady(steps, host_waits=0 if has_bf16 else 1)  # fp16 reads back whether its loss scale overflowed.
    assert f"cuda in {'bf16' if has_bf16 else 'fp16'}" in capsys.readouterr().err

    row = {"instruction": "Pick one. <OPTION>", "options": ["a", "b"], "image": str(rows.with_name("red.jpg"))}
    with counting() as counts:
        results = mi_fast.load(tmp_path / "run").predict([row, {"instruction": "Say something."}])
    assert results[0]["prediction"] in row["options"]
    assert counts["launches"] > 0


def test_doctor_accepts_the_card():
    assert {finding.state for finding in checks.hardware(torch.device("cuda"))} == {"ok"}
