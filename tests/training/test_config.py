"""Recipes, keys, DeepSpeed files and the choice of rows."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import torch

from mi_fast.runtime.errors import UserError
from mi_fast.training.config import CONFIGS, TrainConfig, parse_overrides, read_config
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.deepspeed_config import OPTIMIZERS, plan_deepspeed
from mi_fast.training.run import train
from tests.processes import ROOT
from tests.support import largest_difference, quick_train, read_jsonl, weights_of, write_jsonl


def recipe(tmp_path, text, *overrides):
    (tmp_path / "r.yaml").write_bytes(text.encode())
    return read_config(str(tmp_path / "r.yaml"), parse_overrides(overrides))


def test_a_recipe_as_people_type_it(tmp_path):
    text = "\ufefflr: 1e-5\r\nepochs: 2\r\ntasks: a, b\r\nweights: {a: 2}\r\nseed:\r\n"
    config = recipe(tmp_path, text, "steps=7", "weights.b=0.5", "output=1e5", "clusters=1,2", "freeze_resnet=yes")
    assert (config.lr, config.steps, config.tasks, config.weights) == (1e-5, 7, ["a", "b"], {"a": 2, "b": 0.5})
    assert (str(config.output), config.clusters, config.freeze_resnet, config.seed) == ("1e5", [1, 2], True, 0)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("lr: 1\nbatchsize: 3", [], r"r.yaml:2: unknown key 'batchsize'; did you mean 'batch_size'"),
        ("", ["dropuot=0"], "command line: unknown key 'dropuot'; did you mean 'dropout'"),
        ("learning_rate: 1", [], "r.yaml:1: unknown key 'learning_rate'; did you mean 'lr'"),
        ("\nlr: fast", [], "r.yaml:2: lr is 'fast'"),
        ("lr: .nan", [], "r.yaml:1: lr is nan"),
        ("steps: yes", [], "r.yaml:1: steps is True"),
        ("lr: 1\nlr: 2", [], "r.yaml:2: .*'lr' is given twice"),
        ("steps: 1\nepochs: 2", [], "r.yaml:2: give steps or epochs"),
        ("lr: 1\n\tseed: 2", [], "r.yaml:2: not valid YAML"),
        ("lr: !!python/object/apply:os.getcwd []", [], "r.yaml:1: not valid YAML"),
        ("lr: " + "[" * 100_000, [], "r.yaml:1: .*nest"),
        (f"lr: [&a0 [x], {', '.join(f'&a{n + 1} [*a{n}, *a{n}]' for n in range(60))}]", [], "r.yaml:1: lr is"),
        ("", ["lr"], "expected key=value"),
        ("", ["lr=1", "lr.x=2"], "lr"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_key_is_named_with_its_place(text, overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        recipe(tmp_path, text, *overrides)


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_recipe_is_found_by_its_bare_name(path):
    assert read_config(path.stem, {}) == read_config(path.name, {}) == read_config(str(path), {})


def test_help_lists_every_key_with_its_default_and_needs_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "mi_fast", "train", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert not re.search(r"\| +torch$", shown.stderr, re.M)
    keys = " ".join(shown.stdout.partition("Keys:")[2].split())
    for name, key in TrainConfig.model_fields.items():
        assert f" {name} {key.description.split()[0]}" in keys
    assert keys.count("[default: ") == len(TrainConfig.model_fields)
    for default in ("AdamW's. [default: 0.9,0.999]", "share of steps that warm up. [default: 0.06]", "[default: true]"):
        assert default in keys


def plan(tmp_path, document, ranks=1, **keys):
    (tmp_path / "ds.json").write_text(json.dumps(document))
    return plan_deepspeed(tmp_path / "ds.json", TrainConfig(**keys), torch.device("cpu"), ranks)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"train_batch_size": 48}, (48, None)),
        ({"train_micro_batch_size_per_gpu": 3, "gradient_accumulation_steps": 4}, (24, 3)),
        ({"train_batch_size": 48, "gradient_accumulation_steps": 4}, (48, 6)),
        (
            {"train_batch_size": "auto", "train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": "auto"},
            (64, 4),
        ),
        ({"train_micro_batch_size_per_gpu": 4}, (64, 4)),
    ],
)
def test_a_deepspeed_files_batch_sizes_are_honoured(document, expected, tmp_path):
    config = plan(tmp_path, document, ranks=2)[1]
    assert (config.batch_size, config.micro_batch) == expected


@pytest.mark.parametrize(
    ("document", "keys", "message"),
    [
        ({"train_batch_size": 8}, {"batch_size": 4}, "train_batch_size gives batch_size=8.*batch_size=4"),
        (
            {"optimizer": {"type": "AdamW", "params": {"lr": 0.1}}},
            {"lr": 0.2},
            "optimizer.params.lr gives lr=0.1.*lr=0.2",
        ),
        ({"gradient_clipping": 0}, {"clip_norm": 2}, "gradient_clipping.*clip_norm=2"),
        ({"fp16": {"enabled": True}}, {"precision": "bf16"}, "fp16.enabled.*precision=bf16"),
        ({"bf16": {"enabled": False}}, {"precision": "bf16"}, "bf16.enabled.*precision=bf16"),
        ({"scheduler": {"type": "WarmupLR"}}, {"warmup": 0.1}, "scheduler.params.warmup_num_steps.*warmup=0.1"),
        (
            {"scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 1}}},
            {"lr": 0.1},
            "scheduler.params.warmup_max_lr.*lr=0.1",
        ),
        ({"train_batch_size": 8, "train_micro_batch_size_per_gpu": 3, "gradient_accumulation_steps": 2}, {}, "is 6"),
        ({"zero_optimisation": {}}, {}, "zero_optimisation .*did you mean 'zero_optimization'"),
        ({"activation_checkpointing": {}}, {}, "activation_checkpointing=true"),
        ({"optimizer": {"type": "Lamb"}}, {}, "Lamb is not supported"),
        ({"train_batch_size": -1}, {}, "train_batch_size: batch_size is -1"),
    ],
)
def test_a_clash_or_an_idle_setting_is_refused(document, keys, message, tmp_path):
    with pytest.raises(UserError, match=f"ds.json: .*{message}"):
        plan(tmp_path, document, **keys)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"zero_optimization": {"stage": 2, "overlap_com": True}}, "overlap_com"),
        ({"bf16": {"enabeld": True}}, "enabeld"),
        ({"optimizer": {"type": "SGD", "params": {"momentun": 0.9}}}, "momentun"),
        ({"scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": "auto", "warmup": 3}}}, "warmup"),
    ],
)
def test_a_misspelt_setting_inside_a_section_is_refused(document, message, squares, tmp_path):
    (tmp_path / "ds.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match=f"ds.json: .*{message}"):
        quick_train(squares, tmp_path / "run", tmp_path / "ds.json", steps=1)


def test_a_deepspeed_files_optimizer_and_scheduler_are_used(squares, tuned, tmp_path):
    automatic = dict.fromkeys(("warmup_min_lr", "warmup_max_lr", "total_num_steps"), "auto")
    scheduler = {"type": "WarmupDecayLR", "params": automatic | {"warmup_num_steps": 2, "warmup_type": "linear"}}
    optimizer = {"type": "SGD", "params": {"lr": "auto", "weight_decay": 0}}
    document = {
        "optimizer": optimizer,
        "scheduler": scheduler,
        "gradient_clipping": 1e-2,
        "zero_optimization": {"stage": 2},
    }
    (tmp_path / "ds.json").write_text(json.dumps(document))
    keys = {"model": str(tuned), "bins": None, "bpe_size": None, "lr": 1, "log_every": 1, "steps": 6, "save_every": 3}
    quick_train(squares, tmp_path / "run", tmp_path / "ds.json", **keys)
    assert [line["lr"] for line in read_jsonl(tmp_path / "run/metrics.jsonl")] == pytest.approx(
        [0, 0, 0.5, 1, 0.75, 0.5]
    )
    before, after = weights_of(tuned), weights_of(tmp_path / "run/checkpoints/step-00000003")
    moved = sum((after[name].double() - before[name]).square().sum() for name in before) ** 0.5
    assert moved == pytest.approx(0.5 * 1e-2, rel=2e-3)  # One clipped step of plain SGD.
    again = train(
        read_config(str(tmp_path / "run/config.yaml"), {"output": tmp_path / "again"}),
        str(tmp_path / "run/ds_config.json"),
    )
    assert largest_difference(weights_of(again), weights_of(tmp_path / "run/model")) == 0


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_resumes_bit_for_bit(optimizer, squares, tmp_path):
    document = {"optimizer": {"type": optimizer}, "zero_optimization": {"stage": 2}}
    (ds_config := tmp_path / "ds.json").write_text(json.dumps(document))
    whole = quick_train(squares, tmp_path / "a", ds_config, steps=3, save_every=2)
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("model", "step-*3"))
    resumed = quick_train(squares, tmp_path / "b", ds_config, steps=3, save_every=2)
    assert largest_difference(weights_of(whole), weights_of(resumed)) == 0


@pytest.fixture
def benchmark(tmp_path):
    def rows(task, count):
        return [{"task": task, "instruction": "<N>", "n": n, "target": "x"} for n in range(count)]

    for task, count in (("VQA", 10), ("GC", 20), ("image_caption", 30)):
        write_jsonl(tmp_path / f"train/{task}.jsonl", rows(task, count))
        write_jsonl(tmp_path / f"valid/{task}.jsonl", rows(task, 2))
    write_jsonl(tmp_path / "test/text_vqa.jsonl", rows("text_vqa", 5))
    write_jsonl(tmp_path / "text_train/task1_a.jsonl", rows("task1_a", 8))
    return tmp_path


@pytest.mark.parametrize(
    ("keys", "quotas"),
    [
        ({}, [{"GC": 20, "VQA": 10, "image_caption": 30}]),
        ({"clusters": [1, 2], "max_rows_per_task": 15}, [{"GC": 15, "VQA": 10}]),
        ({"groups": ["VQA"], "mixture": "mixed", "weights": {"text": 0.5, "VQA": 2}}, [{"VQA": 20, "task1_a": 4}]),
        ({"mixture": "text"}, [{"task1_a": 8}]),
        ({"mixture": "sequential", "tasks": ["GC"]}, [{"task1_a": 8}, {"GC": 20}]),
        ({"exclude_tasks": ["GC", "VQA"]}, [{"image_caption": 30}]),
    ],
)
def test_keys_choose_the_tasks(keys, quotas, benchmark):
    curriculum = Curriculum(TrainConfig(data=benchmark, **keys), {}, False)
    assert [stage.mixture.quotas for stage in curriculum.stages] == quotas
    validation = curriculum.validation
    validated = {validation.dataset[index].task for index in validation.rows} if validation else set()
    assert validated == quotas[-1].keys() - {"task1_a"}


def test_a_misspelt_task_gets_a_suggestion(benchmark):
    with pytest.raises(UserError, match=r"tasks: .*'image_captions'; did you mean 'image_caption'"):
        Curriculum(TrainConfig(data=benchmark, tasks=["image_captions"]), {}, False)


def test_valid_fraction_splits_by_image(squares):
    curriculum = Curriculum(TrainConfig(data=squares, valid_fraction=0.25), {}, False)
    trained = {index for rows in curriculum.rows_by_task.values() for index in rows.tolist()}
    held = set(curriculum.validation.rows.tolist())
    assert sorted([*trained, *held]) == list(range(24))
    images = [{curriculum.dataset[index].image for index in side} - {None} for side in (trained, held)]
    assert images[1]
    assert not images[0] & images[1]


def test_fp8_changes_the_numbers_and_not_the_course(squares, tuned, tmp_path):
    keys = {"model": str(tuned), "bins": None, "bpe_size": None, "steps": 3, "log_every": 1}
    models = [quick_train(squares, tmp_path / str(fp8), fp8=fp8, **keys) for fp8 in (False, True)]
    plain, rounded = ([line["loss"] for line in read_jsonl(model.parent / "metrics.jsonl")] for model in models)
    assert rounded == pytest.approx(plain, rel=0.05)
    assert largest_difference(*map(weights_of, models)) > 0
